// Groups of shapes are independent, so each thread takes whole ones.
#pragma once

#include "primitives/geometry/sieve.h"
#include "primitives/suppression/rivals.h"

BUILT_FOR(UP_TO_256_BITS);

// What one thread needs for a group.
typedef struct {
    rival_index index;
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

// Groups of over `most_shared` shapes run one at a time, and so may use the threads themselves.
status KERNEL(for_each_group)(const rivalry *rivals, group_loop loop, int workers,
                              isize most_shared, scratch *memory);
