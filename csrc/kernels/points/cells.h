// Cells are a (P, D) tensor of int32: each point's place on a grid.
#pragma once

#include "runtime/tensor.h"

static inline int32_t coordinate_of(const tensor *cells, isize point, isize axis) {
    return READ_ONCE((const int32_t *)cells->data + point * cells->stride[0] +
                     axis * cells->stride[1]);
}
