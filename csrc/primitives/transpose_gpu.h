// Changes the layout of features.
#pragma once

#include "runtime/gpu/stored.h"

// Both tensors are a stack of matrices: axis 0 counts those, axes 1 and 2 make their rows, and axes
// 3 and 4 their columns. Each tensor may split them in its own way, and have any strides. It is
// fast if `from` is contiguous down the rows, and `to` along the columns.
typedef struct {
    tensor from, to;    // columns that `from` lacks are 0
    const stored *bias; // optional: one for each row
    isize bias_stride;
    isize more_terms, term_stride; // further tensors like `from`, which are added to it
} transposition;

void KERNEL(transpose)(gpu *device, const transposition *args);

// (N, C, H, W) with a row for each pixel.
static inline tensor by_pixel(const tensor *t) {
    return (tensor){t->data,
                    {t->shape[0], t->shape[2], t->shape[3], 1, t->shape[1]},
                    {t->stride[0], t->stride[2], t->stride[3], 0, t->stride[1]}};
}

// A C-contiguous stack.
static inline tensor dense_stack(void *data, isize count, isize rows, isize columns) {
    return (tensor){data, {count, 1, rows, 1, columns}, {rows * columns, 0, columns, 0, 1}};
}

// Copies (N, C, H, W) to C-contiguous (N, H, W, C).
static inline void copy_channels_last(gpu *device, const tensor *from, stored *to) {
    const isize *shape = from->shape;
    KERNEL(transpose)(
        device,
        &(transposition){by_pixel(from), dense_stack(to, shape[0], shape[2] * shape[3], shape[1])});
}
