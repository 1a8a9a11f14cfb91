// Finds the 3D boxes that hold some points.
//
// Points go down the tree of bounds in packets, with a bit mask of those that reach each node.
// Neighbours in a scan mostly take the same path, so they share its branches; points in no order
// cost what they would alone. A box that is reached tests a vector of points at a time, in double.
#pragma once

#include "kernels/points/placement.h"
#include "primitives/geometry/box_set.h"

enum { PACKET = 32, GROUP_BITS = (1 << DLANES) - 1 };

_Static_assert(PACKET % DLANES == 0, "a packet is whole groups");
_Static_assert(PACKET <= 8 * sizeof(int32_t), "a lane of a mask holds a bit for each point");

typedef struct {
    box_set set; // each z is the box's bottom
    bounds_tree tree;
} box_index;

static inline box_index reserve_index(isize capacity, scratch *memory) {
    return (box_index){KERNEL(reserve_boxes)(capacity, 7, VIEW_AS_GIVEN, false, memory),
                       KERNEL(reserve_trees)(capacity, 1, memory)};
}

static inline void build_index(box_index *index, matrix rows, isize count, bool z_at_centre) {
    KERNEL(prepare_boxes)(&index->set, rows, count);
    for (isize i = 0; z_at_centre && i < count; i++)
        lower_to_bottom(&index->set.boxes[i]);
    KERNEL(build_tree)(&index->tree, index->set.bounds, count);
}

// DLANES consecutive points and a box that may hold them.
typedef struct {
    isize first_point, box;
    unsigned inside; // a bit for each point
    placement place;
} point_group;

// Sees each box's groups in the order of the points, but the boxes in no particular order.
typedef void group_visitor(void *context, const point_group *group);

typedef struct {
    isize first;
    real xyz[3][PACKET];
} packet;

// A block of the tree, or at level -1 an item, with the points that reach it.
typedef struct {
    isize entry;
    int level;
    unsigned points;
} tree_stop;

INLINE void visit_box(const box_index *index, const packet *p, tree_stop stop, group_visitor *visit,
                      void *context) {
    point_group g = {.box = index->tree.items[stop.entry].index};
    const box *b = &index->set.boxes[g.box];
    while (stop.points) {
        const int i = __builtin_ctz(stop.points) & -DLANES;
        g.place = place_in(b, dvec_load_reals(p->xyz[0] + i), dvec_load_reals(p->xyz[1] + i),
                           dvec_load_reals(p->xyz[2] + i));
        g.inside = (stop.points >> i) & dvec_bits(g.place.is_inside);
        g.first_point = p->first + i;
        visit(context, &g);
        stop.points &= ~((unsigned)GROUP_BITS << i);
    }
}

// Pushes each entry of the block that some point reaches, and returns the new top of the stack.
INLINE tree_stop *push_children(const bounds_tree *tree, const packet *p, tree_stop stop,
                                tree_stop *top) {
    const bounds_block *block = &tree->levels[stop.level][stop.entry];
    vec_mask reached[FAN / LANES] = {0};
    while (stop.points) {
        const int i = pop_bit(&stop.points);
        const real x = p->xyz[0][i], y = p->xyz[1][i];
        UNROLL
        for (int k = 0; k < FAN; k += LANES)
            reached[k / LANES] |=
                touching_lanes(block, k, (bounds){{x, y}, {x, y}}) & (int32_t)(1U << i);
    }
    UNROLL
    for (int k = 0; k < FAN; k++) {
        *top = (tree_stop){stop.entry * FAN + k, stop.level - 1,
                           (unsigned)reached[k / LANES][k % LANES]};
        top += top->points != 0;
    }
    return top;
}

INLINE void search_points(const box_index *index, matrix points, range indices,
                          group_visitor *visit, void *context) {
    packet p = {0};
    tree_stop stack[MAX_LEVELS * FAN];
    for (p.first = indices.begin; p.first < indices.end; p.first += PACKET) {
        const isize count = imin(PACKET, indices.end - p.first);
        copy_matrix_inline((matrix){p.xyz[0], PACKET, 1},
                           transposed(matrix_from(points, p.first, 0)), 3, count);
        stack[0] = (tree_stop){0, index->tree.top, ~0U >> (PACKET - count)};
        for (tree_stop *top = stack + 1; top > stack;) {
            const tree_stop stop = *--top;
            if (stop.level < 0)
                visit_box(index, &p, stop, visit, context);
            else
                top = push_children(&index->tree, &p, stop, top);
        }
    }
}
