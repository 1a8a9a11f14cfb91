// What both passes of multi-scale deformable attention share. Vectors run across a query's points
// to find their taps, and then across the channels. The work goes head by head, since neighbouring
// queries of one head read the same pixels: to primitives/image, a head is a block of channels.
#pragma once

#include "kernels/attention/deformable.h"
#include "primitives/bilinear/quads.h"
#include "primitives/image/packed.h"

BUILT_FOR(UP_TO_256_BITS);

enum { PREFETCH_QUERIES = 4 };

typedef struct {
    const deformable_attention_args *args;
    isize images, heads, queries, points, pixels, channels;
    isize point_vectors; // of one query
    image_lanes *levels; // of each of those
    real *zeros;
    isize *starts; // for read_blocks
    quads *found;  // for each worker
    int workers;
    packed_image values;
} attention;

// Without `reads_values`, they are left in place.
status KERNEL(plan_attention)(const deformable_attention_args *args, bool backward,
                              bool reads_values, attention *plan, scratch *memory);

// Of a (B, Q, heads, ...) tensor.
INLINE matrix head_of(const tensor *t, const block_task *task) {
    return (matrix){tensor_at(t, task->n, 0, task->block, 0), t->stride[1], t->stride[3]};
}

INLINE pixel_list values_of(const attention *a, const block_task *task) {
    return whole_list(task->pixels.data, a->zeros, task->pixels.column_stride, a->channels);
}

// Each query of a head lies in other cache lines, too far apart for the hardware to foresee.
INLINE void prefetch_row(const attention *a, matrix m, isize query, range columns) {
    for (isize i = columns.begin; i < columns.end && query + PREFETCH_QUERIES < a->queries;
         i += CACHE_LINE / sizeof(real))
        __builtin_prefetch(m.data + (query + PREFETCH_QUERIES) * m.row_stride + i);
}

// Fills found[v] for each of these vectors of a query's points.
INLINE void locate_points(const attention *a, matrix locations, matrix weights, isize query,
                          range vectors, quads *found) {
    const range points = clip_range(vectors.begin * LANES, vectors.end * LANES, a->points);
    prefetch_row(a, locations, query, (range){2 * points.begin, 2 * points.end});
    prefetch_row(a, weights, query, points);
    for (isize v = vectors.begin; v < vectors.end; v++) {
        const isize first = v * LANES, count = a->points - first;
        const image_lanes on = a->levels[v];
        const real *xs = matrix_at(locations, query, first),
                   *ys = xs + a->args->locations.stride[4];
        const vec x = vec_load_first(xs, locations.column_stride, count),
                  y = vec_load_first(ys, locations.column_stride, count);
        const vec half = vec_splat((real)-0.5), width = __builtin_convertvector(on.width, vec),
                  height = __builtin_convertvector(on.height, vec);
        const taps t = {locate(vec_fma(x, width, half), (vec_int32){0}, 0, false),
                        locate(vec_fma(y, height, half), (vec_int32){0}, 0, false)};
        find_quads(t,
                   vec_load_first(matrix_at(weights, query, first), weights.column_stride, count),
                   on, found + v);
    }
}
