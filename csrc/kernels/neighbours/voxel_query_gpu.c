// A warp takes a centre, and looks at 32 of the cells around it at a time, until its slots are
// full.
#include "kernels/neighbours/voxel_query.h"

#include "runtime/gpu/together.h"

#include "kernels/neighbours/voxel_window.h"

enum { THREADS = 128, CENTRES = THREADS / WARP };

typedef struct {
    voxel_query_args args;
    int32_t *result;
} query_job;

// The point in the window's cell of this number, or -1 after the last.
INLINE int32_t point_in_cell(const voxel_query_args *args, const voxel_window *w, isize number) {
    const isize x = take_digit(&number, range_size(w->spans[2]));
    const isize y = take_digit(&number, range_size(w->spans[1])), *stride = args->table.stride;
    if (number >= range_size(w->spans[0]))
        return -1;
    return w->grid[(w->spans[0].begin + number) * stride[1] + (w->spans[1].begin + y) * stride[2] +
                   (w->spans[2].begin + x) * stride[3]];
}

GPU_KERNEL(query_voxels, query_job, THREADS, 4) {
    const voxel_query_args *args = &job->args;
    const isize centre = (isize)block_x() * CENTRES + thread_index() / WARP;
    if (centre >= args->centres.shape[0])
        return;
    const voxel_window w = window_around(args, centre);
    const isize cells =
        w.grid ? range_size(w.spans[0]) * range_size(w.spans[1]) * range_size(w.spans[2]) : 0;
    const isize room = args->indices.shape[1];
    int32_t *slots = (int32_t *)args->indices.data + centre * room, first = 0;
    isize count = 0;
    bool is_bad = !w.grid;
    for (isize done = 0; done < cells && count < room; done += WARP) {
        const int32_t point = point_in_cell(args, &w, done + lane_index());
        const bool is_hit =
            in_range(point, (range){0, args->points.shape[0]}) && is_within(args, &w, point);
        const unsigned hits = warp_ballot(is_hit);
        const isize slot = count + __builtin_popcount(hits & lanes_below());
        is_bad |= slot < room && point >= args->points.shape[0];
        if (is_hit && slot < room)
            slots[slot] = point;
        if (count == 0 && hits)
            first = warp_get(point, __builtin_ctz(hits));
        count = imin(count + __builtin_popcount(hits), room);
    }
    for (isize slot = count + lane_index(); slot < room; slot += WARP)
        slots[slot] = first;
    if (lane_index() == 0)
        ((int32_t *)args->counts.data)[centre] = (int32_t)count;
    if (is_bad)
        *job->result = STATUS_BAD_INDEX;
}

#ifdef ON_HOST
status KERNEL(voxel_query)(const voxel_query_args *args, gpu *device) {
    const query_job job = {*args, gpu_status_word(device)};
    LAUNCH(device, query_voxels, (gpu_grid){ceil_div(args->centres.shape[0], CENTRES)}, 0, &job);
    return gpu_await_status(device, job.result);
}
#endif
