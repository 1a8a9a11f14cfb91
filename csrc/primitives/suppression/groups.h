// Groups of shapes are independent, so each thread takes whole ones.
#pragma once

#include "primitives/geometry/sieve.h"
#include "primitives/geometry/size_classes.h"
#include "primitives/suppression/suppression.h"

BUILT_FOR(UP_TO_256_BITS);

// A rival's size is at least this share of a shape's own.
static inline double least_share(const rivalry *rivals) {
    return 0.999 * sqrt(fmin(fmax(rivals->threshold, 0), 1));
}

// What one thread needs for a group.
typedef struct {
    size_classes classes; // their indices count from the start of the group
    sieve *sieve;
    void *per_shape;
} workspace;

typedef void group_body(const void *context, range group, workspace *w);

typedef struct {
    group_body *body;
    const void *context;
    isize per_shape_bytes;
    bool needs_sieve;
    range *groups;         // set by the loop
    workspace *workspaces; // likewise
} group_loop;

static inline void index_group(size_classes *classes, const rivalry *rivals, range group) {
    KERNEL(build_classes)(classes, rivals->bounds + group.begin, rivals->sizes + group.begin,
                          range_size(group), least_share(rivals));
}

// Groups of over `most_shared` shapes run one at a time, and so may use the threads themselves.
status KERNEL(for_each_group)(const rivalry *rivals, group_loop loop, int workers,
                              isize most_shared, scratch *memory);
