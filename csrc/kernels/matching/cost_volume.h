// The core of correlation, with kernel size 1, stride 1 and no padding:
//
//     volume[n, p, q, y, x] = scale * sum over c of
//                             a[n, c, y, x] * b[n, c, y + rows(p), x + columns(q)]
//
// and 0 where that falls outside b. correlation.c reduces every other case to this one.
#pragma once

#include "primitives/copy.h"
#include "runtime/budgets.h"
#include "runtime/lookahead.h"
#include "runtime/parallel.h"
#include "runtime/tiles.h"

BUILT_FOR(UP_TO_512_BITS);

// The progression first, first + step, ..., with a positive step.
typedef struct {
    isize first, step, count;
} shifts;

INLINE isize shift_at(shifts s, isize index) {
    return s.first + index * s.step;
}

// The indices of the shifts that lie in [low, high).
INLINE range shifts_within(shifts s, isize low, isize high) {
    return clip_range(ceil_div(low - s.first, s.step), ceil_div(high - s.first, s.step), s.count);
}

// The indices of the shifts under which some of `count` positions from `x` land in [0, size).
INLINE range shifts_reaching(shifts s, isize x, isize count, isize size) {
    return size > 0 ? shifts_within(s, 1 - x - count, size - x) : (range){0, 0};
}

// The part of [0, size) from the first position that these land on to the last.
INLINE range columns_reached(shifts s, range columns, isize size) {
    return clip_range(columns.begin + s.first, columns.end + shift_at(s, s.count - 1), size);
}

// The negated shifts, in rising order.
INLINE shifts mirrored(shifts s) {
    return (shifts){-shift_at(s, s.count - 1), s.step, s.count};
}

typedef struct {
    tensor a, b;   // (N, C, height, width), each with its own height and width
    tensor volume; // (N, rows.count, columns.count, a's height, a's width)
    shifts rows, columns;
    real scale;
    // Backward only, and optional: 0 for each row and column of `a` that is to be left out. A
    // weight of 0 would not do that beside an infinity.
    const real *is_read[2];
} cost_volume;

// Memory for any volume no larger than the one that it was reserved for. Reserving it first
// means that no allocation can fail once the output has been touched.
typedef struct {
    int workers;
    isize chunk; // columns in one task, a multiple of LANES
    char *private;
    isize worker_bytes;
} volume_workspace;

INLINE void *own_memory(const volume_workspace *workspace, int worker) {
    return workspace->private + worker * workspace->worker_bytes;
}

// One row of cells would fill half of a tall tile. Flat ones make stereo 1.4 times as fast.
INLINE int tile_height(shifts rows) {
    return rows.count > 1 ? TALLEST_TILE : 1;
}

// Up to a vector of zeros may follow each copied row.
INLINE void copy_image_row(real *to, isize pitch, const tensor *image, isize n, range channels,
                           isize y, range columns) {
    const matrix from = {tensor_at(image, n, channels.begin, y, columns.begin), image->stride[1],
                         image->stride[3]};
    const isize count = range_size(channels), width = range_size(columns),
                whole = width / LANES * LANES;
    if (from.column_stride != 1) {
        copy_matrix((matrix){to, pitch, 1}, from, count, width);
        return;
    }
    const real *row = from.data;
    for (isize c = 0; c < count; c++, row += from.row_stride, to += pitch) {
        for (isize x = 0; x < whole; x += LANES)
            vec_store(to + x, vec_load(row + x));
        if (whole < width)
            vec_store(to + whole, vec_load_range(row + whole, (range){0, width - whole}));
    }
}

// The length of a packed row that a chunk reads, with room for a vector on either side. It is an
// odd number of cache lines, so that the rows spread over all of the cache's sets.
INLINE isize panel_pitch(shifts columns, isize chunk, isize width) {
    const isize line = CACHE_LINE / sizeof(real),
                reach = chunk + (columns.count - 1) * columns.step;
    return (ceil_div(imin(reach, width) + (isize)2 * LANES, line) | 1) * line;
}

enum {
    WIDEST_CHUNK = 16 * LANES / TALLEST_TILE,
    MOST_STRIPS = WIDEST_CHUNK / LANES * TALLEST_TILE
};

// The widest chunk that splits `width` evenly, keeps `per_column` elements for each of its columns
// in the cache, and leaves each worker several turns when a chunk has this many.
INLINE isize choose_chunk(isize width, isize per_column, isize turns, int workers) {
    const isize vectors = imax(ceil_div(width, LANES), 1);
    const isize fitting =
        iclamp(RESIDENT_BUDGET / VECTOR_BYTES / per_column, 1, WIDEST_CHUNK / LANES);
    const isize for_threads = workers > 1 ? ceil_div((isize)4 * workers, turns) : 1;
    return ceil_div(vectors, imax(ceil_div(vectors, fitting), for_threads)) * LANES;
}

INLINE range chunk_at(const volume_workspace *workspace, isize index, isize width) {
    return clip_range(index * workspace->chunk, (index + 1) * workspace->chunk, width);
}

// For each strip of a chunk, one tile wide, the shifts under which it meets [0, width). Returns
// their number, which is a multiple of `height`.
INLINE isize find_reaching(shifts s, range chunk, isize width, const int height,
                           range reaching[MOST_STRIPS]) {
    const isize strips = ceil_div(range_size(chunk), LANES) * height,
                last = shift_at(s, s.count - 1);
    for (isize i = 0; i < strips; i++) {
        const isize x = chunk.begin + i * LANES / height,
                    count = imin(LANES / height, chunk.end - x);
        reaching[i] = count <= 0                             ? (range){0, 0}
                      : x + s.first >= 0 && x + last < width ? (range){0, s.count}
                                                             : shifts_reaching(s, x, count, width);
    }
    return strips;
}

INLINE int volume_workers(const cost_volume *v) {
    const isize *a = v->a.shape;
    const double pixels = (double)a[0] * (double)a[2] * (double)round_up(a[3], LANES);
    const double cells = (double)v->rows.count * (double)v->columns.count;
    return parallel_workers(pixels * (cells + 16) * (double)(a[1] + 8) * 0.5 / LANES);
}

volume_workspace KERNEL(reserve_volume)(const cost_volume *largest, scratch *memory);
void KERNEL(fill_volume)(const cost_volume *v, const volume_workspace *workspace);

// Here v->volume holds the volume's gradient. grad_a and grad_b are shaped as a and b, or have
// no data if they are not needed.
volume_workspace KERNEL(reserve_volume_gradients)(const cost_volume *largest, scratch *memory);
void KERNEL(volume_gradients)(const cost_volume *v, const tensor *grad_a, const tensor *grad_b,
                              bool accumulate, const volume_workspace *workspace);
