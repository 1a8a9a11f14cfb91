// What grouping's kernels share on a GPU. A cloud's slots are counted through M and S, and its
// terms through those and K. Each cloud has fewer than 2^31 terms, and as few points.
#pragma once

#include "kernels/neighbours/grouping.h"
#include "kernels/neighbours/stack_rows.h"
#include "runtime/gpu/divisor.h"
#include "runtime/gpu/together.h"

typedef struct {
    grouping_args args;
    int slots, terms;
    divisor slots_in_row, terms_in_slot;
    bool is_plain; // one row of slots, each of which is a copy of one point
} grouping;

static inline grouping describe(gpu *device, const grouping_args *args) {
    const isize *shape = args->indices.shape;
    gpu_small_count(device, imax(args->features.shape[1], args->features.shape[2]));
    return (grouping){*args,
                      gpu_small_count(device, shape[1] * shape[2]),
                      gpu_small_count(device, shape[1] * shape[2] * shape[3]),
                      divisor_of(shape[2]),
                      divisor_of(shape[3]),
                      shape[1] == 1 && !args->weights.data};
}

typedef struct {
    unsigned m, s, k;
} term;

INLINE term first_term_of(const grouping *g, unsigned slot, const bool is_plain) {
    if (is_plain)
        return (term){0, slot};
    const unsigned s = (unsigned)take_remainder(&slot, g->slots_in_row);
    return (term){slot, s};
}

INLINE term term_at(const grouping *g, unsigned number, const bool is_plain) {
    const unsigned k = is_plain ? 0 : (unsigned)take_remainder(&number, g->terms_in_slot);
    const term first = first_term_of(g, number, is_plain);
    return (term){first.m, first.s, k};
}

INLINE isize offset_of_term(const tensor *t, isize cloud, term at) {
    return cloud * t->stride[0] + at.m * t->stride[1] + at.s * t->stride[2] + at.k * t->stride[3];
}

// Within one channel of `grouped`.
INLINE isize offset_of_slot(const grouping *g, term at) {
    return at.m * g->args.grouped.stride[2] + at.s * g->args.grouped.stride[3];
}

// Or NO_ROW, or BAD_ROW.
INLINE int point_of_term(const grouping *g, isize cloud, term at) {
    const tensor *indices = &g->args.indices;
    const isize offset = offset_of_term(indices, cloud, at);
    const int64_t index = g->args.has_int32_indices ? ((const int32_t *)indices->data)[offset]
                                                    : ((const int64_t *)indices->data)[offset];
    if ((uint64_t)index < (uint64_t)g->args.features.shape[2])
        return (int)index;
    return g->args.is_stacked && index == NO_ROW ? NO_ROW : BAD_ROW;
}

INLINE real weight_of_term(const grouping *g, isize cloud, term at) {
    const real *weights = g->args.weights.data;
    return weights ? weights[offset_of_term(&g->args.weights, cloud, at)] : 1;
}

// How the blocks share the work: each has one part of the slots or terms of some channels of one
// cloud.
typedef struct {
    unsigned channel_groups, parts;
    isize part_slots, slots;
} division;

typedef struct {
    isize cloud, channel;
    range slots;
} share;

static inline division divide(const grouping_args *args, int channels, isize slots, isize parts,
                              isize slot_multiple) {
    const isize part_slots = round_up(ceil_div(imax(slots, 1), imax(parts, 1)), slot_multiple);
    return (division){(unsigned)ceil_div(args->features.shape[1], channels),
                      (unsigned)ceil_div(imax(slots, 1), part_slots), part_slots, slots};
}

static inline isize blocks_of(const grouping_args *args, division d) {
    return args->features.shape[0] * d.channel_groups * d.parts;
}

INLINE share share_of(division d, int channels, unsigned block) {
    const unsigned part = block % d.parts, group = block / d.parts;
    return (share){group / d.channel_groups, (isize)(group % d.channel_groups) * channels,
                   clip_range(part * d.part_slots, (part + 1) * d.part_slots, d.slots)};
}

// The last channel stands for those beyond it.
INLINE real *row_of(const tensor *t, share own, int channel) {
    const isize row = imin(own.channel + channel, t->shape[1] - 1);
    return (real *)t->data + own.cloud * t->stride[0] + row * t->stride[1];
}
