// What upright and rotated RoIAlign share on a GPU: their RoIs, and the backward pass's plan.
//
// Backward, a warp owns a tile of 8x8 pixels in a slab of 32 channels, one for each lane. It adds
// the RoIs that meet the tile in their order, and stores once. So no gradient is zeroed or added
// atomically, and every run gives the same bits. If there are few tiles, several warps share one's
// RoIs, and are summed in order.
#pragma once

#include "primitives/long_sum_gpu.h"
#include "primitives/transpose_gpu.h"
#include "runtime/gpu/together.h"

enum { THREADS = 128, SLAB = WARP, TILE = 8 };
enum { TILE_WARPS = 4 / REAL_WORDS, ENOUGH_WARPS = 8192 }; // in a block, and in the grid

// The tiles that a RoI may meet. Their rows are counted through all images.
typedef struct {
    _Alignas(16) int top;
    int bottom, left, right;
} tile_box;

// Where one image's RoIs lie. Both fields grow from 0.
typedef struct {
    _Alignas(8) int from_last;
    int end;
} roi_extent;

typedef struct {
    tensor input;  // (N, C, H, W); backward writes its gradient here
    tensor listed; // the RoIs, each of which starts with its image
    tensor output; // (R, C, bins); backward reads its gradient here
    bool are_float32;
    int rois, channels, slabs;
    int size[2], bins[2], tiles[2]; // rows, and then columns
    int32_t *status;                // only forward
    // Only backward:
    int share_bits; // this power of two of warps share a tile
    stored *grads;  // (R, slabs, rows, columns, SLAB)
    tile_box *boxes;
    roi_extent *extents;
} regions;

// Unlike an index, this keeps the pair in registers.
INLINE int along(const int pair[2], int axis) {
    return axis ? pair[1] : pair[0];
}

// A NaN becomes `low`.
INLINE double clamped(double value, double low, double high) {
    return fmin(fmax(value, low), high);
}

// ---- RoIs

INLINE double roi_field(const regions *r, int roi, int field) {
    const isize offset = roi * r->listed.stride[0] + field * r->listed.stride[1];
    return r->are_float32 ? ((const float *)r->listed.data)[offset]
                          : ((const double *)r->listed.data)[offset];
}

// Or -1. That RoI meets no pixel, and gives NaN in a graph, where the status cannot be read.
INLINE int checked_image(const regions *r, int roi) {
    const double index = roi_field(r, roi, 0);
    if (index >= 0 && index < (double)r->input.shape[0] && index == floor(index))
        return (int)index;
    if (r->status)
        *r->status = STATUS_BAD_INDEX;
    return -1;
}

// For a RoI whose samples lie from `low` to `high` along this axis. `image` must be
// checked_image's.
INLINE void note_tiles(const regions *r, int roi, int axis, int image, double low, double high) {
    if (!r->boxes)
        return;
    const int last = along(r->size, axis) - 1, begin = (int)clamped(low, 0, last) / TILE;
    const int end = image < 0 ? 0 : (int)clamped(high + 1, 0, last) / TILE + 1;
    tile_box *box = r->boxes + roi;
    if (axis) {
        box->left = begin, box->right = end;
        return;
    }
    box->top = image * r->tiles[0] + begin, box->bottom = image * r->tiles[0] + end;
    if (image >= 0 && (roi == 0 || roi_field(r, roi - 1, 0) != image))
        atomic_max(&r->extents[image].from_last, r->rois - roi);
    if (image >= 0 && (roi == r->rois - 1 || roi_field(r, roi + 1, 0) != image))
        atomic_max(&r->extents[image].end, roi + 1);
}

// ---- Tiles

typedef struct {
    int warp, share, slab, image, row, column, corner[2];
    int first_roi, end_roi; // the lanes have looked at WARP of this share's RoIs from the first
    unsigned meeting;       // and these are still to come
} tile;

INLINE tile tile_of_warp(const regions *r) {
    const unsigned rows = (unsigned)r->tiles[0], all_rows = (unsigned)r->input.shape[0] * rows;
    const unsigned line = (unsigned)block_x() / (unsigned)r->tiles[1], row = line % all_rows;
    const int column = (int)((unsigned)block_x() % (unsigned)r->tiles[1]), warp = warp_index();
    const int share = warp & ((1 << r->share_bits) - 1);
    const int slab = ((int)(line / all_rows) * TILE_WARPS + warp) >> r->share_bits;
    const roi_extent extent = r->extents[row / rows];
    return (tile){warp,
                  share,
                  slab,
                  (int)(row / rows),
                  (int)row,
                  column,
                  {(int)(row % rows) * TILE, column * TILE},
                  r->rois - extent.from_last + share - (WARP << r->share_bits),
                  slab < r->slabs ? extent.end : 0};
}

// Or -1 after the last.
INLINE int next_roi(const regions *r, tile *t) {
    while (!t->meeting) {
        t->first_roi += WARP << r->share_bits;
        if (t->first_roi >= t->end_roi)
            return -1;
        const int own = t->first_roi + (lane_index() << r->share_bits);
        const tile_box box = r->boxes[least(own, t->end_roi - 1)];
        t->meeting = warp_ballot((own < t->end_roi) & (t->row >= box.top) & (t->row < box.bottom) &
                                 (t->column >= box.left) & (t->column < box.right));
    }
    return t->first_roi + (pop_bit(&t->meeting) << r->share_bits);
}

// This lane's channel of one bin's gradient. The next bin's is SLAB further on.
INLINE const stored *grad_of_bin(const regions *r, const tile *t, int roi, int p, int q) {
    return r->grads +
           ((((isize)roi * r->slabs + t->slab) * r->bins[0] + p) * r->bins[1] + q) * SLAB +
           lane_index();
}

typedef struct {
    rare_total *totals;
    term_count terms;
} tile_carries;

typedef real pixel_sums[SLAB + 1]; // padded against bank conflicts

// Stores the upper or lower half of a tile, from block memory where each warp's is `step` reals
// after the last one's. The lanes go along the pixels, and each takes 8 channels at a time.
INLINE void store_half(const regions *r, const tile *t, int half, const real *own, int step) {
    const isize *stride = r->input.stride;
    const int y = t->corner[0] + half * TILE / 2 + lane_index() / TILE;
    const int x = t->corner[1] + lane_index() % TILE, shares = 1 << r->share_bits;
    const int channels = y < r->size[0] && x < r->size[1] ? r->channels - t->slab * SLAB : 0;
    UNROLL_NONE
    for (int first = t->share * TILE; first < least(channels, SLAB); first += shares * TILE) {
        const real *from = own - t->share * step + lane_index() * (SLAB + 1) + first;
        real sums[TILE] = {0};
        UNROLL_NONE
        for (int share = 0; share < shares; share++, from += step) {
            UNROLL_ALL
            for (int i = 0; i < TILE; i++)
                sums[i] += from[i];
        }
        stored *to = (stored *)r->input.data + t->image * stride[0] +
                     (t->slab * SLAB + first) * stride[1] + y * stride[2] + x;
        UNROLL_ALL
        for (int i = 0; i < TILE; i++, to += stride[1])
            if (first + i < channels)
                *to = narrow(sums[i]);
    }
}

#ifdef ON_HOST
// From a stack with a column for each channel to (N, slabs, rows, SLAB).
static inline stored *in_slabs(gpu *device, tensor from) {
    const isize rows = from.shape[1] * from.shape[2], slabs = ceil_div(from.shape[4], SLAB);
    const tensor to = {GPU_ARRAY(device, stored, from.shape[0] * slabs * rows * SLAB),
                       {from.shape[0], 1, rows, slabs, SLAB},
                       {slabs * rows * SLAB, 0, SLAB, rows * SLAB, 1}};
    KERNEL(transpose)(device, &(transposition){from, to});
    return to.data;
}

static inline bool reads_in_quads(const tensor *t) {
    return t->stride[1] == 1 &&
           (t->stride[0] | t->stride[2] | t->stride[3] | t->shape[1]) % 4 == 0 &&
           (uintptr_t)t->data % QUAD_ALIGNMENT == 0;
}

static inline regions plan_regions(gpu *device, tensor input, tensor rois, tensor output,
                                   const isize bins[2], bool are_float32) {
    const isize *shape = input.shape;
    gpu_small_count(device, imax(shape[0], output.shape[2]));
    return (regions){input,
                     rois,
                     output,
                     are_float32,
                     gpu_small_count(device, rois.shape[0]),
                     gpu_small_count(device, shape[1]),
                     (int)ceil_div(shape[1], SLAB),
                     {(int)shape[2], (int)shape[3]},
                     {(int)bins[0], (int)bins[1]},
                     {(int)ceil_div(shape[2], TILE), (int)ceil_div(shape[3], TILE)}};
}

// Returns the grid for the tiles. The shares depend on the shapes alone, so all cards give the same
// bits.
static inline gpu_grid plan_tiles(gpu *device, regions *r) {
    const isize images = r->input.shape[0],
                tiles = gpu_small_count(device, images * r->tiles[0] * r->tiles[1]);
    r->boxes = GPU_ARRAY(device, tile_box, r->rois);
    r->extents = GPU_ARRAY(device, roi_extent, images);
    gpu_zero(device, r->extents, images * (isize)sizeof(roi_extent));
    tensor by_bin = r->output;
    by_bin.shape[3] = 1;
    r->grads = in_slabs(device, by_pixel(&by_bin));
    while (1 << r->share_bits < TILE_WARPS && (TILE_WARPS >> r->share_bits > r->slabs ||
                                               tiles * r->slabs << r->share_bits < ENOUGH_WARPS))
        r->share_bits++;
    return (gpu_grid){
        gpu_small_count(device, tiles * ceil_div((isize)r->slabs << r->share_bits, TILE_WARPS))};
}
#endif
