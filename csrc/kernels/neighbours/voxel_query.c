// Each centre scans the cells around its own, until its slots are full. A LiDAR grid is nearly
// empty, so a row of cells is first tested whole, by the AND of its sign bits.
#include "kernels/neighbours/voxel_query.h"

#include "kernels/neighbours/voxel_window.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

typedef struct {
    const voxel_query_args *args;
    atomic_bool *has_bad_index;
} query_job;

typedef struct {
    voxel_window window;
    int32_t *slots;
    isize count;
} query;

INLINE bool is_empty_row(const int32_t *row, range columns, isize stride) {
    int32_t signs = -1;
    for (isize x = columns.begin; x < columns.end; x++)
        signs &= row[x * stride];
    return signs < 0;
}

static void scan_row(const query_job *job, query *q, const int32_t *row, range columns) {
    const voxel_query_args *args = job->args;
    for (isize x = columns.begin; x < columns.end && q->count < args->indices.shape[1]; x++) {
        const int32_t point = READ_ONCE(row + x * args->table.stride[3]);
        if (point >= args->points.shape[0])
            *job->has_bad_index = true;
        if (!in_range(point, (range){0, args->points.shape[0]}))
            continue;
        q->slots[q->count] = point;
        q->count += is_within(args, &q->window, point);
    }
}

static void scan_cells(const query_job *job, query *q) {
    const voxel_query_args *args = job->args;
    const int32_t *grid = q->window.grid;
    if (!grid) {
        *job->has_bad_index = true;
        return;
    }
    const isize *stride = args->table.stride;
    const range *spans = q->window.spans;
    for (isize z = spans[0].begin; z < spans[0].end && q->count < args->indices.shape[1]; z++)
        for (isize y = spans[1].begin; y < spans[1].end; y++) {
            const int32_t *row = grid + z * stride[1] + y * stride[2];
            if (!is_empty_row(row, spans[2], stride[3]))
                scan_row(job, q, row, spans[2]);
        }
}

static void run_queries(const void *context, range centres, int worker) {
    const query_job *job = context;
    const voxel_query_args *args = job->args;
    const isize slots = args->indices.shape[1];
    for (isize i = centres.begin; i < centres.end; i++) {
        query q = {window_around(args, i), (int32_t *)args->indices.data + i * slots};
        scan_cells(job, &q);
        const int32_t first = q.count ? q.slots[0] : 0;
        for (isize k = q.count; k < slots; k++)
            q.slots[k] = first;
        ((int32_t *)args->counts.data)[i] = (int32_t)q.count;
    }
}

status KERNEL(voxel_query)(const voxel_query_args *args, scratch *memory) {
    atomic_bool has_bad_index = false;
    const query_job job = {args, &has_bad_index};
    const isize centres = args->centres.shape[0];
    double cells = 1;
    for (int axis = 0; axis < 3; axis++)
        cells *= (double)imin(2 * args->reach[axis] + 1, args->table.shape[1 + axis]);
    const double ns_per_centre = 20 + 0.5 * cells + (double)args->indices.shape[1];
    parallel_for(parallel_workers(ns_per_centre * (double)centres), centres, run_queries, &job);
    return has_bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
