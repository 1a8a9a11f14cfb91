// Finds the shapes that may overlap another by more than a threshold. An IoU is at most the ratio
// of the areas, so where sizes differ widely, as from a diverged network, each class of sizes has a
// tree of its own. Large shapes would otherwise touch all the small ones, and cost quadratic time.
#pragma once

#include "primitives/geometry/bounds.h"

BUILT_FOR(UP_TO_256_BITS);

enum { MOST_SIZE_CLASSES = 64 };

typedef struct {
    bounds_tree room, trees[MOST_SIZE_CLASSES];
    const bounds *bounds;
    const double *sizes;
    double least_share; // of a shape's size, that a rival must have
    int64_t least_rank, ranks_per_class;
    isize count;
} size_classes;

void KERNEL(reserve_classes)(size_classes *classes, isize capacity, scratch *memory);
// Shapes with NaN bounds are left out. The others' sizes are positive.
void KERNEL(build_classes)(size_classes *classes, const bounds *all, const double *sizes,
                           isize count, double least_share);

// A positive double's bits are nearly its logarithm, with 2^52 ranks in each factor of two.
INLINE int64_t rank_of(double size) {
    int64_t bits;
    memcpy(&bits, &size, sizeof bits);
    return bits & INT64_MAX;
}

INLINE isize class_of(const size_classes *c, double size) {
    return c->count == 1
               ? 0
               : iclamp((rank_of(size) - c->least_rank) / c->ranks_per_class, 0, c->count - 1);
}

typedef struct {
    const size_classes *classes;
    tree_search within;
    double least, most; // of a rival's size
    isize class, last_class;
} rival_search;

INLINE void begin_rivals(rival_search *s, const size_classes *c, isize shape) {
    s->classes = c;
    s->least = c->sizes[shape] * c->least_share;
    s->most = c->sizes[shape] / c->least_share;
    s->class = class_of(c, s->least);
    s->last_class = class_of(c, s->most);
    begin_search(&s->within, &c->trees[s->class], c->bounds[shape]);
}

// Another shape, in no particular order, or -1.
INLINE isize next_rival(rival_search *s) {
    for (;;) {
        const isize match = next_match(&s->within);
        if (match >= 0) {
            const double *size = &s->classes->sizes[match];
            if (s->classes->count == 1 || (*size >= s->least && *size <= s->most))
                return match;
        } else if (s->class < s->last_class) {
            begin_search(&s->within, &s->classes->trees[++s->class], s->within.query);
        } else {
            return -1;
        }
    }
}
