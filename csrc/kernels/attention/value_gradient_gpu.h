// The values' gradient has the same bits on every run, because each pixel has one owner, who adds
// in a fixed order. With many queries, the points are sorted by pixel, and a team gathers one
// pixel's gradient. With few, a sort's launches cost too much: a warp owns a run of pixels, and the
// points mark themselves in its bit set.
#pragma once

#include "kernels/attention/teams_gpu.h"
#include "primitives/cell_lists_gpu.h"

// A point, for the values' gradient. A fraction's sign is set if the pixel after the cell's own is
// not read.
typedef struct {
    _Alignas(16) unsigned source; // the query, and then level_bits for the level
    real right, down, weight;
} noted_point;

// One lane's part of an owner's bit set.
typedef struct {
    _Alignas(16) uint64_t low;
    uint64_t high;
} lane_marks;

// Points are numbered by (plane, level, query, point). A point's cell is its top left pixel.
typedef struct {
    noted_point *noted; // NULL if the gradient is not needed
    int level_bits;
    // With many queries:
    cell_lists by_cell;
    noted_point *listed;
    // With few:
    int32_t *cells;
    lane_marks *marks; // [plane][level][owner][marks_per_owner]
    int owners, marks_per_owner;
} point_notes;

typedef struct {
    attention_job job;
    point_notes notes;
} backward_job;

// For chunks of up to this size.
point_notes KERNEL(reserve_notes)(gpu *device, const attention_job *largest);
// Before and after a chunk's points are noted.
void KERNEL(clear_notes)(gpu *device, backward_job *both);
void KERNEL(gather_value_gradient)(gpu *device, const backward_job *both);

INLINE int bits_of(int value) {
    return value > 0 ? 32 - __builtin_clz((unsigned)value) : 0;
}

// Every level has as many points, so it gets as many owners, each of 2^shift pixels. A repeated
// level has those of its first listing. And if the levels overlap or leave gaps, the first one's
// owners take all the pixels.
typedef struct {
    int index, first, size, shift;
} territory;

INLINE territory territory_of(const attention_job *job, const point_notes *notes, int l) {
    const level on = job->table->levels[l];
    while (l > 0 && is_same_level(job->table->levels[l - 1], on))
        l--;
    const int pixels = job->pixels, in_a_row = job->table->are_in_a_row;
    territory t = {in_a_row * l, in_a_row * on.first, pixels + in_a_row * (on.area - pixels)};
    t.shift = t.size ? bits_of(quotient(t.size - 1, notes->owners)) : 0;
    return t;
}

INLINE lane_marks *marks_of(const attention_job *job, const point_notes *notes, int plane,
                            territory t, int owner) {
    return notes->marks + (((isize)plane * job->levels + t.index) * notes->owners + owner) *
                              notes->marks_per_owner;
}
