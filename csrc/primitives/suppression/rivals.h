// Finds the shapes of a group that may overlap another by more than the threshold. Usually those
// are the ones whose bounds touch its own, in one tree.
//
// Where sizes differ widely, as from a diverged network, large and long shapes touch most others,
// and that would take quadratic time. Two facts then narrow the search. An IoU is at most the ratio
// of the areas, so each class of sizes gets a tree of its own. And a convex rival's centroid lies
// close to the shape, so the trees hold centroids, and a long shape searches only a thin slab.
#pragma once

#include "primitives/suppression/suppression.h"

BUILT_FOR(UP_TO_256_BITS);

enum { MOST_SIZE_CLASSES = 64 };

// Its shapes count from the start of the group.
typedef struct {
    const rivalry *rivals;
    isize first_shape;
    double least_share;
    bounds_tree room, trees[MOST_SIZE_CLASSES];
    bounds *centroids;
    isize classes;
    int64_t least_rank, ranks_per_class;
} rival_index;

// A rival's size is at least this share of a shape's own.
INLINE double least_share(const rivalry *rivals) {
    return 0.999 * sqrt(fmin(fmax(rivals->threshold, 0), 1));
}

void KERNEL(reserve_rivals)(rival_index *index, isize capacity, scratch *memory);
void KERNEL(index_rivals)(rival_index *index, const rivalry *rivals, range group);

typedef struct {
    const rival_index *index;
    tree_search in_class;
    isize class, last_class;
    double least, most; // of a rival's size
    slab within;
} rival_search;

void KERNEL(begin_by_classes)(rival_search *s, isize shape);

// The shape has bounds.
INLINE void begin_rivals(rival_search *s, const rival_index *index, isize shape) {
    s->index = index;
    s->class = s->last_class = 0;
    if (index->classes > 1)
        KERNEL(begin_by_classes)(s, shape);
    else
        begin_search(&s->in_class, index->trees, index->rivals->bounds[index->first_shape + shape],
                     NULL);
}

// Another shape, in no particular order, or -1.
INLINE isize next_rival(rival_search *s) {
    const rival_index *index = s->index;
    for (;;) {
        const isize match = next_match(&s->in_class);
        if (match >= 0) {
            if (index->classes == 1)
                return match;
            const double size = index->rivals->sizes[index->first_shape + match];
            if (size >= s->least && size <= s->most)
                return match;
        } else if (s->class < s->last_class) {
            begin_search(&s->in_class, &index->trees[++s->class], s->in_class.query, &s->within);
        } else {
            return -1;
        }
    }
}
