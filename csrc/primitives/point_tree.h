// The spatial index of point clouds. Leaves hold points in k-d order, a row for each coordinate,
// and a node holds the bounds of its branches in the first three coordinates.
//
// Searches give exactly what brute force gives. A squared distance is summed axis by axis, without
// fusing, and so is the one to a branch's bounds. Rounding keeps order, so that one is never
// larger.
#pragma once

#include "primitives/clouds.h"
#include "runtime/dispatch.h"
#include "runtime/strided.h"

#include <math.h>

BUILT_FOR(UP_TO_256_BITS);

enum { LEAF = 32, LEAF_VECS = LEAF / LANES, BRANCHES = 8, NODE_VECS = BRANCHES / LANES };
enum { MOST_TREE_LEVELS = 10 }; // for 2^31 points

_Static_assert(BRANCHES % LANES == 0 && LEAF % LANES == 0, "nodes and leaves are whole vectors");

// An unused branch is inside out, and so infinitely far from everything.
typedef struct {
    real low[3][BRANCHES], high[3][BRANCHES];
    int32_t least_index[BRANCHES]; // which lets a search skip ties
} point_node;

// Branch b of node n leads to number n * BRANCHES + b of the level below, or at level 0 to that
// leaf. Points that are not finite are left out. An unused place in a leaf is NaN.
typedef struct {
    isize axes; // at least 3: missing coordinates are 0
    range rows; // of the cloud
    isize count;
    isize first_leaf, first_node; // within its forest
    real *coordinates;            // (leaves, axes, LEAF)
    int32_t *indices;             // (leaves, LEAF), within the cloud
    point_node *levels[MOST_TREE_LEVELS];
    int top;
} point_tree;

INLINE isize leaves_for(isize points) {
    return imax(ceil_div(points, LEAF), 1);
}

// The trees of some consecutive clouds. Their layout is the same for every instruction set.
typedef struct forest {
    range clouds;
    const point_tree *trees;
    isize leaves, nodes, most_points; // of all, and of the largest
} forest;

typedef status forest_visitor(const void *args, const forest *trees, scratch *memory);

// Of fewer than 2^31 rows. Many clouds are visited some at a time, and the visitor's scratch is
// freed between.
status KERNEL(visit_forests)(const tensor *points, const cloud_sizes *sizes, forest_visitor *visit,
                             const void *args, scratch *memory);

// Of one cloud. It is valid unless the memory is exhausted, and searches only read it.
const forest *KERNEL(plant_one_tree)(const tensor *points, scratch *memory);

// The point that a search is about.
typedef struct {
    vec at[3];
    const real *row;
    isize stride;
    bool is_finite;
} probe;

INLINE probe probe_of(const tensor *points, isize row) {
    probe p = {.row = tensor_at(points, row, 0, 0, 0), .stride = points->stride[1]};
    real zero = 0;
    UNROLL
    for (isize axis = 0; axis < 3; axis++) {
        const real value = axis < points->shape[1] ? READ_ONCE(p.row + axis * p.stride) : 0;
        p.at[axis] = vec_splat(value);
        zero *= value;
    }
    for (isize axis = 3; axis < points->shape[1]; axis++)
        zero *= p.row[axis * p.stride];
    p.is_finite = zero == 0;
    return p;
}

INLINE void measure_branches(const point_node *node, const probe *p, vec squares[NODE_VECS]) {
    UNROLL
    for (isize v = 0; v < NODE_VECS; v++) {
        UNROLL
        for (isize axis = 0; axis < 3; axis++) {
            const vec below = vec_load(node->low[axis] + v * LANES) - p->at[axis];
            const vec above = p->at[axis] - vec_load(node->high[axis] + v * LANES);
            const vec gap = vec_max(vec_max(below, above), (vec){0});
            squares[v] = axis ? squares[v] + gap * gap : gap * gap;
        }
    }
}

// To the furthest corner of each branch. With three axes, no point's distance is larger.
INLINE void measure_far_corners(const point_node *node, const probe *p, vec squares[NODE_VECS]) {
    UNROLL
    for (isize v = 0; v < NODE_VECS; v++) {
        UNROLL
        for (isize axis = 0; axis < 3; axis++) {
            const vec gap = vec_max(vec_load(node->high[axis] + v * LANES) - p->at[axis],
                                    p->at[axis] - vec_load(node->low[axis] + v * LANES));
            squares[v] = axis ? squares[v] + gap * gap : gap * gap;
        }
    }
}

INLINE void measure_leaf(const point_tree *tree, isize leaf, const probe *p,
                         vec squares[LEAF_VECS]) {
    const real *rows = tree->coordinates + leaf * tree->axes * LEAF;
    UNROLL
    for (isize v = 0; v < LEAF_VECS; v++) {
        UNROLL
        for (isize axis = 0; axis < 3; axis++) {
            const vec gap = vec_load(rows + axis * LEAF + v * LANES) - p->at[axis];
            squares[v] = axis ? squares[v] + gap * gap : gap * gap;
        }
    }
    for (isize axis = 3; axis < tree->axes; axis++) {
        UNROLL
        for (isize v = 0; v < LEAF_VECS; v++) {
            const vec gap = vec_load(rows + axis * LEAF + v * LANES) - p->row[axis * p->stride];
            squares[v] += gap * gap;
        }
    }
}

// Bit i is set if element i is at most `limit`.
INLINE unsigned at_most(const vec *values, int vecs, vec limit) {
    unsigned bits = 0;
    UNROLL
    for (isize v = 0; v < vecs; v++)
        bits |= vec_bits(values[v] <= limit) << (v * LANES);
    return bits;
}

// In every lane. NaNs are skipped.
INLINE vec least_of(const vec *values, int vecs) {
    vec least = vec_splat(INFINITY);
    UNROLL
    for (isize v = 0; v < vecs; v++)
        least = vec_min(values[v], least);
    return vec_least(least);
}

// Of the positions in `bits`, which has at least one, that with the lowest index.
INLINE int first_by_index(unsigned bits, const int32_t *indices) {
    int first = pop_bit(&bits);
    while (bits) {
        const int other = pop_bit(&bits);
        first = indices[other] < indices[first] ? other : first;
    }
    return first;
}
