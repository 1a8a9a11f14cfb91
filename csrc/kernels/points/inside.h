// Finds the 3D boxes that hold a point: the one inside test of every point operator. A tree of
// bounds culls eight boxes at a step, and the few that remain are tested in double.
#pragma once

#include "kernels/geometry/box_set.h"

typedef struct {
    box_set set; // each z is the box's bottom
    bounds_tree tree;
} box_index;

static inline box_index reserve_index(isize capacity, scratch *memory) {
    return (box_index){KERNEL(reserve_boxes)(capacity, 7, memory),
                       KERNEL(reserve_tree)(capacity, memory)};
}

static inline void build_index(box_index *index, matrix rows, isize count, bool z_at_centre) {
    KERNEL(prepare_boxes)(&index->set, rows, count);
    for (isize i = 0; z_at_centre && i < count; i++)
        index->set.boxes[i].z -= index->set.boxes[i].depth / 2;
    KERNEL(build_tree)(&index->tree, index->set.bounds, count);
}

typedef struct {
    tree_search candidates;
    const box *boxes;
    double x, y, z;
    double local[3]; // the last match's: from the centre along x and y, and from the bottom
} point_search;

INLINE void begin_point_search(point_search *s, const box_index *index, matrix points,
                               isize point) {
    const real x = *matrix_at(points, point, 0), y = *matrix_at(points, point, 1);
    s->boxes = index->set.boxes;
    s->x = x, s->y = y, s->z = *matrix_at(points, point, 2);
    begin_search(&s->candidates, &index->tree, (bounds){{x, y}, {x, y}});
}

// The index of another box that holds the point, in no particular order, or -1.
INLINE isize next_holder(point_search *s) {
    for (isize i = next_match(&s->candidates); i >= 0; i = next_match(&s->candidates)) {
        const box *b = &s->boxes[i];
        const double dx = s->x - b->x, dy = s->y - b->y, up = s->z - b->z;
        const double along = dx * b->cos + dy * b->sin, across = dy * b->cos - dx * b->sin;
        if (up >= 0 && up <= b->depth && fabs(along) < b->w / 2 && fabs(across) < b->h / 2) {
            s->local[0] = along, s->local[1] = across, s->local[2] = up;
            return i;
        }
    }
    return -1;
}
