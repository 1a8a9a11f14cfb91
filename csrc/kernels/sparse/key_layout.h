// How a site's coordinates are packed into the bits of one key, on either processor.
#pragma once

#include "kernels/sparse/tables.h"
#include "primitives/radix.h"

enum { KEY_BITS = 62 };

// The last axis has the lowest bits, and the batch index all above the first axis.
typedef struct {
    isize axes;
    int widths[MOST_SPARSE_AXES], shifts[MOST_SPARSE_AXES], batch_shift;
} key_layout;

// Each input axis has room for `padding` beyond its sites, so a step off one end of a row never
// lands on a site of the next. With a width of 3 bits for 6 sites, (y, x) = (2, 0) minus 1 is (1,
// 7).
static inline key_layout layout_of(const sparse_table_args *args, bool of_output) {
    key_layout layout = {.axes = args->coordinates.shape[1] - 1};
    for (isize i = layout.axes - 1; i >= 0; i--) {
        const sparse_axis *axis = &args->axes[i];
        const isize room = of_output ? axis->output_size : axis->size + axis->padding;
        layout.shifts[i] = layout.batch_shift;
        layout.batch_shift += layout.widths[i] = bits_for((uint64_t)room - 1);
    }
    return layout;
}

static inline isize position_in(uint64_t key, const key_layout *layout, isize axis) {
    return (isize)(key >> layout->shifts[axis] & (((uint64_t)1 << layout->widths[axis]) - 1));
}

// Going back from a site, only one tap in every `period` can land on a multiple of the stride.
static inline isize most_reached(const sparse_axis *axis, bool transposed) {
    isize period = 1;
    while (!transposed && period < axis->kernel && period * axis->dilation % axis->stride)
        period++;
    return imin(ceil_div(axis->kernel, period), imax(axis->output_size, 1));
}

// The most output sites that one input site reaches.
static inline isize most_per_site(const sparse_table_args *args) {
    isize count = 1;
    for (isize i = 0; i < args->coordinates.shape[1] - 1; i++)
        count *= most_reached(&args->axes[i], args->transposed);
    return count;
}
