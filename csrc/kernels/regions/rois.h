// What upright and rotated RoIs share: their order, and their results as vectors across channels.
#pragma once

#include "primitives/buckets.h"
#include "primitives/copy.h"
#include "primitives/image/block.h"

#include <math.h>

// Channels go by in blocks of this many vectors, and results in batches.
enum { BLOCK_VECTORS = 8, BLOCK = BLOCK_VECTORS * LANES, BATCH = 64 };

typedef vec result_batch[BATCH][BLOCK_VECTORS];

// One field of float64 boxes.
INLINE double box_field(const tensor *boxes, isize row, isize field) {
    return READ_ONCE((const double *)boxes->data + row * boxes->stride[0] +
                     field * boxes->stride[1]);
}

// RoIs by image: item i is RoI rois[i]. Only the images of the footprints are filled in.
typedef struct {
    image_items items;
    const isize *rois;
} roi_order;

static inline status order_rois(const tensor *rois, isize images, roi_order *order,
                                scratch *memory) {
    const isize count = rois->shape[0];
    const buckets by_image = reserve_buckets(count, images, memory);
    isize *keys = SCRATCH_ARRAY(memory, isize, count);
    *order = (roi_order){reserve_items(count, 0, memory), by_image.items};
    order->items.starts = by_image.starts;
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize roi = 0; roi < count; roi++) {
        const double image = box_field(rois, roi, 0);
        if (!(image >= 0 && image < (double)images))
            return STATUS_BAD_INDEX;
        keys[roi] = (isize)image;
    }
    fill_buckets(&by_image, keys);
    for (isize item = 0; item < count; item++)
        order->items.footprints[item].n = keys[order->rois[item]];
    return STATUS_OK;
}

// Some results of a (rows, C, results) tensor, as [result][channel].
INLINE matrix results_at(const tensor *t, isize row, isize channel, isize first) {
    return (matrix){tensor_at(t, row, channel, first, 0), t->stride[2], t->stride[1]};
}

INLINE void store_results(matrix to, vec (*from)[BLOCK_VECTORS], isize count, isize channels) {
    copy_matrix(transposed(to), (matrix){(real *)from, 1, BLOCK}, channels, count);
}

// The last vector of each is padded with zeros.
INLINE void load_results(vec (*to)[BLOCK_VECTORS], matrix from, isize count, isize channels) {
    for (isize i = 0; i < count && channels % LANES; i++)
        to[i][channels / LANES] = (vec){0};
    copy_matrix((matrix){(real *)to, BLOCK, 1}, from, count, channels);
}

// At least those of the `count` whose bits are set. They go by whole vectors, which transpose well.
INLINE void load_chosen_results(vec (*to)[BLOCK_VECTORS], matrix from, uint64_t chosen, isize count,
                                isize channels) {
    while (chosen) {
        const isize first = imax(imin(__builtin_ctzll(chosen), count - LANES), 0);
        isize end = imin(first + LANES, count);
        while (end < count && chosen >> end & first_lanes(LANES))
            end = imin(end + LANES, count);
        load_results(to + first, matrix_from(from, first, 0), end - first, channels);
        chosen = end < count ? chosen >> end << end : 0;
    }
}

INLINE void fill_with_nan(vec result[BLOCK_VECTORS]) {
    for (int k = 0; k < BLOCK_VECTORS; k++)
        result[k] = vec_splat(NAN);
}
