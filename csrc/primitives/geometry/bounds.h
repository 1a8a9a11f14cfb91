// Axis-aligned bounds in the ground plane, and a tree of them. Culling only ever says "maybe":
// an exact test always follows.
#pragma once

#include "primitives/geometry/kd_order.h"

#include <math.h>

BUILT_FOR(UP_TO_256_BITS);

enum { FAN = 8, MAX_LEVELS = 16 };

_Static_assert(FAN % LANES == 0, "a block of bounds is whole vectors");

typedef struct {
    real low[2], high[2];
} bounds;

// NaN fails every comparison, so these touch nothing, not even infinite bounds.
#define NO_BOUNDS ((bounds){{NAN, NAN}, {NAN, NAN}})

typedef struct {
    real low[2][FAN], high[2][FAN];
} bounds_block;

INLINE void set_bounds(bounds_block *blocks, isize index, bounds b) {
    const size_t block = (size_t)index / FAN, entry = (size_t)index % FAN;
    for (int axis = 0; axis < 2; axis++) {
        blocks[block].low[axis][entry] = b.low[axis];
        blocks[block].high[axis][entry] = b.high[axis];
    }
}

// Fills the last block after `count` entries.
INLINE void pad_bounds(bounds_block *blocks, isize count) {
    for (isize index = count; index % FAN; index++)
        set_bounds(blocks, index, NO_BOUNDS);
}

// Whether each of the LANES entries from `first` touches `query`.
INLINE vec_mask touching_lanes(const bounds_block *block, int first, bounds query) {
    return (vec_load(block->low[0] + first) <= query.high[0]) &
           (vec_load(block->high[0] + first) >= query.low[0]) &
           (vec_load(block->low[1] + first) <= query.high[1]) &
           (vec_load(block->high[1] + first) >= query.low[1]);
}

// Bit i is set if entry i touches `query`.
INLINE unsigned touching(const bounds_block *block, bounds query) {
    unsigned bits = 0;
    UNROLL
    for (int i = 0; i < FAN; i += LANES)
        bits |= vec_bits(touching_lanes(block, i, query)) << i;
    return bits;
}

// The points between two parallel lines: normal . point is from `low` to `high`.
typedef struct {
    real normal[2], low, high;
} slab;

// Bit i is set unless entry i lies wholly on one side.
INLINE unsigned crossing(const bounds_block *block, const slab *s) {
    const bool rises[2] = {s->normal[0] > 0, s->normal[1] > 0};
    unsigned bits = 0;
    UNROLL
    for (int i = 0; i < FAN; i += LANES) {
        vec least = {0}, most = {0};
        UNROLL
        for (int axis = 0; axis < 2; axis++) {
            least += s->normal[axis] * vec_load((rises[axis] ? block->low : block->high)[axis] + i);
            most += s->normal[axis] * vec_load((rises[axis] ? block->high : block->low)[axis] + i);
        }
        bits |= vec_bits(~((least > s->high) | (most < s->low))) << i;
    }
    return bits;
}

// Entry e of a level covers block e of the level below. Level 0's entries are the items.
typedef struct {
    kd_item *items;
    bounds_block *levels[MAX_LEVELS];
    int top;
} bounds_tree;

// Room for some trees, one after another. Together they hold `capacity` items, which is below 2^31.
bounds_tree KERNEL(reserve_trees)(isize capacity, isize trees, scratch *memory);
void KERNEL(build_tree)(bounds_tree *tree, const bounds *all, isize count);
// Of those alone whose indices have been put into the first `entries` items.
void KERNEL(build_tree_of_items)(bounds_tree *tree, const bounds *all, isize entries);

typedef struct {
    const bounds_tree *tree;
    bounds query;
    const slab *within; // optional
    int level;
    size_t block;
    unsigned pending[MAX_LEVELS];
} tree_search;

INLINE unsigned matches_in(const tree_search *s, const bounds_block *block) {
    const unsigned bits = touching(block, s->query);
    return s->within ? bits & crossing(block, s->within) : bits;
}

INLINE void begin_search(tree_search *s, const bounds_tree *tree, bounds query,
                         const slab *within) {
    s->within = within;
    s->tree = tree;
    s->query = query;
    s->level = tree->top;
    s->block = 0;
    s->pending[tree->top] = matches_in(s, tree->levels[tree->top]);
}

// The index of another item that touches the query, in no particular order, or -1.
INLINE isize next_match(tree_search *s) {
    for (;;) {
        for (; !s->pending[s->level]; s->level++, s->block /= FAN)
            if (s->level == s->tree->top)
                return -1;
        const size_t entry = s->block * FAN + (size_t)pop_bit(&s->pending[s->level]);
        if (s->level == 0)
            return s->tree->items[entry].index;
        s->level--;
        s->block = entry;
        s->pending[s->level] = matches_in(s, &s->tree->levels[s->level][entry]);
    }
}
