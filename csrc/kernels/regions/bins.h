// The pixels that the bins of upright RoIs read. A bin's samples form a grid, so it has one list of
// taps for its rows and one for its columns.
//
// For a mean, a list holds each pixel once, with the summed weight of all samples. Two samples at
// 3.25 and 3.75 give (3, 0.5) and (4, 0.5). For a maximum of samples it holds two taps for each,
// with pixel -1 for one outside the image. For a maximum of pixels it holds just those.
#pragma once

#include "kernels/regions/roi_pool.h"
#include "kernels/regions/rois.h"

BUILT_FOR(UP_TO_256_BITS);

typedef struct {
    int32_t pixel;
    real weight;
} tap;

typedef struct {
    isize first;
    int32_t count;
    bool is_finite; // or else it is empty, and the bin is NaN
} tap_list;

typedef struct {
    tap *taps;
    // If the RoIs move: the derivative of each weight by the offset, or by each of two corners.
    tap *slopes[2];
    tap_list *lists;
    isize lists_per_axis[2];
    roi_order order;
} bin_table;

status KERNEL(find_bins)(const roi_pool_args *args, bin_table *table, scratch *memory);

INLINE int count_movers(const roi_pool_args *args) {
    return !args->grad_offset.data ? 0 : args->kind == POOL_INTEGRAL ? 2 : 1;
}

// Otherwise all the bins of a row share their list of rows, and alike for columns.
INLINE bool bins_move_apart(const roi_pool_args *args) {
    return args->offset.data || args->places.data;
}

INLINE const tap_list *lists_of(const bin_table *table, isize roi, int axis) {
    const isize *counts = table->lists_per_axis;
    return table->lists + roi * (counts[0] + counts[1]) + axis * counts[0];
}

typedef struct {
    tap_list rows, columns;
} bin;

// Goes through the bins of one RoI, along their rows.
typedef struct {
    const tap_list *rows, *columns;
    isize q, row_length; // which is 0 if each bin has its own two lists
} bin_walk;

INLINE bin_walk walk_from(const roi_pool_args *args, const bin_table *table, isize roi,
                          isize first) {
    const tap_list *rows = lists_of(table, roi, 0), *columns = lists_of(table, roi, 1);
    if (bins_move_apart(args))
        return (bin_walk){rows + first, columns + first, .row_length = 0};
    return (bin_walk){rows + first / args->bins[1], columns, first % args->bins[1], args->bins[1]};
}

INLINE bin take_bin(bin_walk *walk) {
    const bin b = {*walk->rows, walk->columns[walk->q]};
    walk->q++;
    const bool ends_row = walk->q == walk->row_length;
    walk->rows += ends_row || !walk->row_length;
    walk->q = ends_row ? 0 : walk->q;
    return b;
}

// Fills the output or, if it has data, the offset's gradient.
status KERNEL(read_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory);
// Fills the input's gradient.
status KERNEL(spread_bins)(const roi_pool_args *args, const bin_table *table, scratch *memory);
