// Orders the candidate vertices of an intersection polygon, for code that builds that polygon
// itself. Each vertex is ranked by comparing it with all the others at once.
#pragma once

#include "kernels/boxes/sort_vertices.h"
#include "runtime/strided.h"

#include <math.h>

_Static_assert(CANDIDATES % DLANES == 0, "the candidates are whole vectors");

// The valid candidates, padded to whole vectors with NaN, which compares false.
typedef struct {
    double x[CANDIDATES], y[CANDIDATES], angle[CANDIDATES];
    int32_t index[CANDIDATES];
    int count;
} polygon;

static inline void add_if_new(polygon *p, double x, double y, int32_t index) {
    dvec_mask seen = {0};
    for (int i = 0; i < p->count; i += DLANES)
        seen |= (dvec_load(p->x + i) == x) & (dvec_load(p->y + i) == y);
    if (dvec_bits(seen) || !__builtin_isfinite(x) || !__builtin_isfinite(y))
        return;
    p->x[p->count] = x;
    p->y[p->count] = y;
    p->index[p->count++] = index;
}

// Rises from 0 to 4 over one turn, as the angle does, without trigonometry.
INLINE dvec pseudo_angle(dvec x, dvec y) {
    const dvec longest = dvec_max(dvec_splat(DBL_MIN), dvec_max(dvec_abs(x), dvec_abs(y)));
    x /= longest, y /= longest;
    const dvec rise = y / dvec_max(dvec_splat(DBL_MIN), dvec_abs(x) + dvec_abs(y));
    return dvec_select(x < 0, 2 - rise, dvec_select(y < 0, 4 + rise, rise));
}

static inline void order_by_angle(polygon *p, int order[CANDIDATES]) {
    for (int i = 0; i < p->count; i += DLANES)
        dvec_store(p->angle + i, pseudo_angle(dvec_load(p->x + i), dvec_load(p->y + i)));
    for (int vertex = 0; vertex < p->count; vertex++) {
        dvec_mask before = {0};
        for (int i = 0; i < p->count; i += DLANES) {
            const dvec angle = dvec_load(p->angle + i);
            before -= (angle < p->angle[vertex]) |
                      ((angle == p->angle[vertex]) & (dvec_iota() < (double)(vertex - i)));
        }
        int64_t rank = 0;
        for (int lane = 0; lane < DLANES; lane++)
            rank += before[lane];
        order[rank] = vertex;
    }
}

static inline void drop_flattest(polygon *p, int order[CANDIDATES]) {
    int flattest = 0;
    double least = INFINITY;
    for (int i = 0; i < p->count; i++) {
        const int a = order[(i + p->count - 1) % p->count], b = order[i],
                  c = order[(i + 1) % p->count];
        const double area = fabs((p->x[a] - p->x[b]) * (p->y[c] - p->y[b]) -
                                 (p->y[a] - p->y[b]) * (p->x[c] - p->x[b]));
        if (area < least) {
            least = area;
            flattest = i;
        }
    }
    p->count--;
    memmove(order + flattest, order + flattest + 1, (size_t)(p->count - flattest) * sizeof *order);
}

// Returns whether the row's count is that of its mask.
INLINE bool sort_row(const sort_vertices_args *args, isize row) {
    const unsigned char *mask = (unsigned char *)args->mask.data + row * args->mask.stride[0];
    unsigned valid = 0;
    _Pragma("GCC unroll 24") for (int i = 0; i < CANDIDATES; i++) valid |=
        (unsigned)(mask[i * args->mask.stride[1]] != 0) << i;
    const double count = ((const double *)args->counts.data)[row * args->counts.stride[0]];
    const bool is_counted = count == __builtin_popcount(valid);
    int32_t padding = __builtin_ctz(~valid & ~0U << CORNER_CANDIDATES);

    polygon p;
    p.count = 0;
    for (int i = 0; i < CANDIDATES && DLANES > 1; i++)
        p.x[i] = p.y[i] = NAN;
    while (valid) {
        const int i = pop_bit(&valid);
        add_if_new(&p, *tensor_at(&args->vertices, row, i, 0, 0),
                   *tensor_at(&args->vertices, row, i, 1, 0), i);
    }
    int order[CANDIDATES];
    order_by_angle(&p, order);
    while (p.count > MAX_VERTICES)
        drop_flattest(&p, order);
    if (padding == CANDIDATES)
        padding = p.count > 0 ? p.index[order[0]] : 0;
    int32_t *output = (int32_t *)args->output.data + row * (MAX_VERTICES + 1);
    for (int i = 0; i <= MAX_VERTICES; i++)
        output[i] = p.count >= 3 && i <= p.count ? p.index[order[i < p.count ? i : 0]] : padding;
    return is_counted;
}
