// The core of correlation, with kernel size 1, stride 1 and no padding:
//
//     volume[n, p, q, y, x] = scale * sum over c of a[n, c, y, x] * b[n, c, y + rows(p), x +
//     columns(q)]
//
// and 0 where that falls outside b. correlation.c reduces every other case to this one.
#pragma once

#include "runtime/dispatch.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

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
    real *packed;
    real *private; // worker_size elements for each worker
    isize worker_size;
} volume_workspace;

// The widest chunk up to `limit` that splits `width` evenly and leaves each worker several tasks.
INLINE isize choose_chunk(isize width, isize limit, isize rows, int workers) {
    const isize strips = imax(ceil_div(width, LANES), 1);
    const isize for_cache = ceil_div(strips, imax(limit / LANES, 1));
    const isize for_threads = workers > 1 ? ceil_div((isize)4 * workers, imax(rows, 1)) : 1;
    return ceil_div(strips, imax(for_cache, for_threads)) * LANES;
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
