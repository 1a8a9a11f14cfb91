// Andrew's monotone chain. Small sets are sorted by counting ranks, which takes no branch.
#include "primitives/geometry/hull.h"

#include "primitives/geometry/box.h"

#include <stdlib.h>

enum { MOST_RANKED = 32 };

static int compare_vertices(const void *first, const void *second) {
    const vertex *a = first, *b = second;
    if (a->x != b->x)
        return a->x < b->x ? -1 : 1;
    if (a->y != b->y)
        return a->y < b->y ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

// Returns false, with nothing moved, if two points share an x.
static bool sort_by_rank(vertex *points, isize count, vertex *spare) {
    double xs[MOST_RANKED];
    for (isize i = 0; i < count; i++)
        xs[i] = points[i].x;
    uint64_t taken = 0;
    for (isize i = 0; i < count; i++) {
        isize rank = 0;
        for (isize j = 0; j < count; j++)
            rank += xs[j] < xs[i];
        spare[rank] = points[i];
        taken |= (uint64_t)1 << rank;
    }
    if (taken + 1 != (uint64_t)1 << count)
        return false;
    memcpy(points, spare, (size_t)count * sizeof *points);
    return true;
}

// From the two edges, whose directions are right even if one is a single rounding long. Measured
// from `a` alone, a corner beside its near twin could hide a deep dent.
INLINE bool turns_left(const vertex *a, const vertex *b, const vertex *c, double scale) {
    if (REAL_BITS == 32)
        return (b->x - a->x) * (c->y - b->y) > (b->y - a->y) * (c->x - b->x);
    const double x = b->x * scale, y = b->y * scale;
    return (x - a->x * scale) * (c->y * scale - y) > (y - a->y * scale) * (c->x * scale - x);
}

isize KERNEL(convex_hull)(vertex *points, isize count, vertex *hull) {
    if (count > MOST_RANKED || !sort_by_rank(points, count, hull))
        qsort(points, (size_t)count, sizeof *points, compare_vertices);
    isize distinct = 1;
    double largest = __builtin_fabs(points[0].x) + __builtin_fabs(points[0].y);
    for (isize i = 1; i < count; i++) {
        if (points[i].x != points[distinct - 1].x || points[i].y != points[distinct - 1].y)
            points[distinct++] = points[i];
        const double size = __builtin_fabs(points[i].x) + __builtin_fabs(points[i].y);
        largest = size > largest ? size : largest;
    }
    const double scale = normalising_scale(dvec_splat(largest))[0];
    isize size = 0;
    for (isize i = 0; i < distinct; i++) {
        while (size > 1 && !turns_left(&hull[size - 2], &hull[size - 1], &points[i], scale))
            size--;
        hull[size++] = points[i];
    }
    for (isize i = distinct - 2, lower = size; i >= 0; i--) {
        while (size > lower && !turns_left(&hull[size - 2], &hull[size - 1], &points[i], scale))
            size--;
        hull[size++] = points[i];
    }
    return imax(size - 1, 1);
}
