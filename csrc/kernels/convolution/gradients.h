// The two passes of a deformable convolution's gradient.
#pragma once

#include "kernels/convolution/columns.h"
#include "runtime/parallel.h"

BUILT_FOR(UP_TO_512_BITS);

status KERNEL(find_weight_gradient)(const convolution *conv, scratch *memory);
// Those of the input, the offset and the mask.
status KERNEL(find_data_gradients)(const convolution *conv, scratch *memory);

// The output's gradient in the piece's group, as [output][position].
INLINE matrix upstream_of(const convolution *conv, const chunk *c, const piece *p) {
    const tensor *grad = &conv->args->output;
    return (matrix){tensor_at(grad, c->n, p->group * conv->group_outputs, c->first, 0),
                    grad->stride[1], grad->stride[2]};
}

INLINE void take_chunk(const convolution *conv, isize n, isize first, isize size, chunk *c) {
    c->n = n;
    c->first = first;
    c->count = imin(size, conv->positions - first);
    KERNEL(place_chunk)(conv, NULL, c);
}

// For either pass.
INLINE int count_gradient_workers(const convolution *conv) {
    const double samples =
        (double)(conv->images * conv->positions) * (double)(conv->cut.channels * conv->taps);
    return parallel_workers(0.03 * samples * (double)(conv->group_outputs + PANEL));
}
