// The definition of correlation's gradient at one pixel, which all its GPU sources use.
#pragma once

#include "kernels/matching/correlation.h"
#include "primitives/long_sum.h"
#include "runtime/gpu/kernel.h"

enum { GATHERED_CHANNELS = 8 };

INLINE isize displacement(const correlation_args *args, int axis, isize cell) {
    const correlation_axis *o = &args->axes[axis];
    return (cell - (args->output.shape[1 + axis] - 1) / 2) * o->patch_dilation + o->offset;
}

INLINE bool within(isize index, isize size) {
    return (size_t)index < (size_t)size;
}

// The outputs along an axis whose windows span a position of input1.
INLINE range windows_over(const correlation_args *args, int axis, isize position) {
    const correlation_axis *o = &args->axes[axis];
    const isize last = position + o->padding, first = imax(last - (o->kernel - 1) * o->dilation, 0);
    const isize begin = (first + o->stride - 1) / o->stride;
    return clip_range(begin, last / o->stride + 1, args->output.shape[3 + axis]);
}

INLINE bool has_tap_at(const correlation_axis *o, isize window, isize position) {
    return o->dilation == 1 || (position + o->padding - window * o->stride) % o->dilation == 0;
}

// Only these are summed in double, which most cards are slow at.
INLINE bool has_long_windows(const correlation_args *args) {
    return REAL_BITS == 32 && args->axes[0].kernel * args->axes[1].kernel > LONG_SUM;
}

// Adds the gradients of the windows that read pixel (y, x) of input1 for cell (p, q), and returns
// whether there are any. `rows` span y.
INLINE bool add_upstream(real *sum, const correlation_args *args, isize n, isize p, isize q,
                         range rows, isize y, isize x, const bool is_long) {
    const range columns = windows_over(args, 1, x);
    double total = 0;
    bool is_read = false;
    UNROLL_NONE
    for (isize i = rows.begin; i < rows.end; i++) {
        UNROLL_NONE
        for (isize j = columns.begin; j < columns.end; j++) {
            if (has_tap_at(&args->axes[0], i, y) && has_tap_at(&args->axes[1], j, x)) {
                const real term = tensor_at(&args->output, n, p, q, i)[j * args->output.stride[4]];
                if (is_long)
                    total += term;
                else
                    *sum += term;
                is_read = true;
            }
        }
    }
    if (is_long)
        *sum += (real)total;
    return is_read;
}

// Writes one pixel of a gradient, for up to GATHERED_CHANNELS from `channel`.
INLINE void gather_gradient(const correlation_args *args, bool second, isize n, isize channel,
                            isize y, isize x) {
    const tensor *other = second ? &args->input1 : &args->input2, *upstream = &args->output;
    const isize *shape = args->input1.shape;
    const int channels = (int)imin(shape[1] - channel, GATHERED_CHANNELS), sign = second ? -1 : 1;
    real sums[GATHERED_CHANNELS] = {0};
    for (isize p = 0; p < upstream->shape[1]; p++) {
        const isize other_y = y + sign * displacement(args, 0, p), y1 = second ? other_y : y;
        if (!within(other_y, shape[2]))
            continue;
        const range rows = windows_over(args, 0, y1);
        for (isize q = 0; q < upstream->shape[2]; q++) {
            const isize other_x = x + sign * displacement(args, 1, q), x1 = second ? other_x : x;
            if (!within(other_x, shape[3]))
                continue;
            real weight = 0;
            if (!(has_long_windows(args)
                      ? add_upstream(&weight, args, n, p, q, rows, y1, x1, true)
                      : add_upstream(&weight, args, n, p, q, rows, y1, x1, false)))
                continue;
            const real *from = tensor_at(other, n, channel, other_y, other_x);
            UNROLL_ALL
            for (int c = 0; c < GATHERED_CHANNELS; c++) {
                sums[c] = fused(weight, *from, sums[c]);
                from += c + 1 < channels ? other->stride[1] : 0;
            }
        }
    }
    const tensor *gradient = second ? &args->grad2 : &args->grad1;
    UNROLL_ALL
    for (int c = 0; c < GATHERED_CHANNELS; c++)
        if (c < channels)
            *tensor_at(gradient, n, channel + c, y, x) = sums[c] * (real)args->scale;
}

// Of a contiguous tensor.
static inline isize bytes_of(const tensor *t) {
    return t->shape[0] * t->stride[0] * (isize)sizeof(real);
}
