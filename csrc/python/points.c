// Wrappers for the kernels of points in boxes.
#include "python/call.h"
#include "kernels/points/hits.h"
#include "kernels/points/points_in_boxes.h"
#include "kernels/points/pool.h"
#include "kernels/points/roiaware.h"
#include "kernels/points/roipoint.h"

WRAPPER(points_in_boxes) {
    points_in_boxes_args args = {0};
    args.points = take_input(call, "points", REAL, "bp3");
    args.boxes = take_input(call, "boxes", REAL, "br7");
    args.z_at_centre = take_flag(call, "z_at_centre");
    args.all = take_flag(call, "all");
    args.output = take_output(call, "output", args.all ? BOOL : INT32, args.all ? "bpr" : "bp");
    require_int32_count(call, args.boxes.shape[1]);
    RUN_ON_EITHER(call, points_in_boxes, &args);
}

WRAPPER(find_hits) {
    hit_list result = {0};
    find_hits_args args = {.result = &result};
    args.boxes = take_input(call, "boxes", REAL, "r7");
    args.points = take_input(call, "points", REAL, "p3");
    double cells = (double)args.boxes.shape[0];
    for (int axis = 0; axis < 3; axis++) {
        args.grid[axis] = take_integer(call, "out_size", 1, OPTION_LIMIT);
        cells *= (double)args.grid[axis];
    }
    args.cap = take_integer(call, "cap", 0, INT32_MAX);
    args.z_at_centre = take_flag(call, "z_at_centre");
    args.rim = take_double(call, "rim");
    args.most_hits = take_integer(call, "most_hits", 0, PTRDIFF_MAX);
    require_int32_count(call, imax(args.boxes.shape[0], args.points.shape[0]));
    require(call, cells <= 0x1p62, "out_size to give at most 2**62 voxels in all");
    RUN_KERNEL(call, find_hits, &args);
    if (!all_taken(call) || !result.starts)
        return;
    return_array(call, INT64, result.cells, result.voxels);
    return_array(call, INT64, result.starts, result.voxels + 1);
    return_array(call, INT64, result.points, result.starts[result.voxels]);
}

static pool_args take_hits(call *call) {
    pool_args args = {0};
    args.cells = take_input(call, "cells", INT64, "k");
    args.starts = take_input(call, "starts", INT64, "s");
    args.points = take_input(call, "points", INT64, "h");
    require(call, args.starts.shape[0] == args.cells.shape[0] + 1, "one more start than cells");
    return args;
}

// The kernels replace a bad index with 0, so there must be something at 0.
static void require_indexable(call *call, const pool_args *args, isize cells) {
    const isize points = args->features.shape[0];
    require_int32_count(call, points);
    require(call,
            args->cells.shape[0] == 0 || (args->points.shape[0] > 0 && points > 0 && cells > 0),
            "no hits without points and voxels");
}

WRAPPER(pool_forward) {
    pool_args args = take_hits(call);
    args.features = take_input(call, "features", REAL, "pc");
    args.reduction = (reduction)take_integer(call, "reduction", REDUCE_MAXIMUM, REDUCE_SUM);
    args.pooled = take_output(call, "output", REAL, "rvc");
    require_indexable(call, &args, args.pooled.shape[0] * args.pooled.shape[1]);
    RUN_KERNEL(call, pool_forward, &args);
}

WRAPPER(pool_argmax) {
    pool_args args = take_hits(call);
    args.features = take_input(call, "features", REAL, "pc");
    args.argmax = take_output(call, "argmax", INT32, "kc");
    require_indexable(call, &args, 1);
    RUN_KERNEL(call, pool_argmax, &args);
}

WRAPPER(pool_backward) {
    pool_args args = take_hits(call);
    args.pooled = take_input(call, "grad_output", REAL, "rvc");
    args.reduction = (reduction)take_integer(call, "reduction", REDUCE_MAXIMUM, REDUCE_SUM);
    args.argmax = (args.reduction == REDUCE_MAXIMUM ? take_input : take_optional_input)(
        call, "argmax", INT32, "kc");
    args.features = take_output(call, "grad_features", REAL, "pc");
    require_indexable(call, &args, args.pooled.shape[0] * args.pooled.shape[1]);
    RUN_KERNEL(call, pool_backward, &args);
}

// The three tables lie in one array, which is all that a pass saves.
static roiaware_args take_roiaware(call *call, bool backward) {
    roiaware_args args = {0};
    args.rois = take_input(call, "rois", REAL, "r7");
    args.points = take_input(call, "points", REAL, "pd");
    args.features = (backward ? take_output : take_input)(call, "features", REAL, "pc");
    args.pooled = (backward ? take_input : take_output)(call, "pooled", REAL, "rxyzc");
    const tensor tables = (backward ? take_input : take_output)(call, "tables", INT32, "t");
    args.cap = take_integer(call, "cap", 0, INT32_MAX);
    args.is_mean = take_flag(call, "is_mean");
    args.z_at_centre = take_flag(call, "z_at_centre");
    args.rim = take_double(call, "rim");

    const isize *shape = args.pooled.shape, volume = shape[1] * shape[2] * shape[3];
    const isize holders = HOLDER_WORDS * args.points.shape[0], cells = shape[0] * volume;
    require(call, args.points.shape[1] >= 3, "points with x, y and z");
    require_int32_count(call, imax(shape[0], args.points.shape[0]));
    require(call, volume > 0 && volume <= INT32_MAX, "out_size to give fewer than 2**31 voxels");
    require(call,
            tables.shape[0] >= holders + cells + cells * (args.is_mean ? 1 : shape[4]) &&
                tables.stride[0] == 1 &&
                (uintptr_t)tables.data % sizeof(int32_t[HOLDER_WORDS]) == 0,
            "the forward pass's tables");
    if (!call->failed) {
        args.holders = tables.data;
        args.counts = (int32_t *)tables.data + holders;
        args.winners = args.counts + cells;
    }
    return args;
}

WRAPPER(gpu_roiaware_forward) {
    roiaware_args args = take_roiaware(call, false);
    const tensor lists = take_optional_output(call, "lists", INT32, "rxyzs");
    require(call, !lists.data || lists.shape[4] == 1 + args.cap,
            "a slot for each point and the count");
    args.lists = lists.data;
    RUN_LAUNCHER(call, roiaware_forward, &args);
}

WRAPPER(gpu_roiaware_backward) {
    const roiaware_args args = take_roiaware(call, true);
    RUN_LAUNCHER(call, roiaware_backward, &args);
}

WRAPPER(gpu_listed_gradient) {
    listed_gradient_args args = {0};
    args.lists = take_input(call, "lists", INT32, "rvs");
    args.winners = take_input(call, "winners", INT32, "rvc");
    args.pooled = take_input(call, "pooled", REAL, "rvc");
    args.is_mean = take_flag(call, "is_mean");
    args.features = take_output(call, "features", REAL, "pc");
    require_int32_count(call, imax(args.pooled.shape[1], args.features.shape[0]));
    require(call, args.lists.shape[2] > 0, "a slot for each voxel's count");
    check_even_if_empty(call);
    RUN_LAUNCHER(call, listed_gradient, &args);
}

WRAPPER(gpu_sample_boxes) {
    sample_boxes_args args = {0};
    args.points = take_input(call, "points", REAL, "bp3");
    args.boxes = take_input(call, "boxes", REAL, "br7");
    args.z_at_centre = take_flag(call, "z_at_centre");
    args.slots = take_output(call, "slots", INT32, "brs");
    require_int32_count(call, args.points.shape[1]);
    RUN_LAUNCHER(call, sample_boxes, &args);
}

WRAPPER(repeat_hits) {
    const pool_args hits = take_hits(call);
    const repeat_hits_args args = {hits.cells, hits.starts, hits.points,
                                   take_output(call, "slots", INT64, "rn")};
    RUN_KERNEL(call, repeat_hits, &args);
}

WRAPPER(gather_slots) {
    gather_slots_args args = {0};
    args.points = take_input(call, "points", REAL, "bp3");
    args.features = take_input(call, "features", REAL, "bpc");
    args.slots = take_input(call, "slots", call->device ? INT32 : INT64, "brs");
    args.output = take_output(call, "output", REAL, "brsd");
    args.is_empty = take_output(call, "is_empty", INT32, "br");
    require(call, args.output.shape[2] > 0 && args.output.shape[3] == 3 + args.features.shape[2],
            "slots, with 3 + C channels");
    RUN_ON_EITHER(call, gather_slots, &args);
}

PyMethodDef points_methods[] = {
    METHOD(points_in_boxes),       METHOD(find_hits),           METHOD(pool_forward),
    METHOD(pool_argmax),           METHOD(pool_backward),       METHOD(gpu_roiaware_forward),
    METHOD(gpu_roiaware_backward), METHOD(gpu_listed_gradient), METHOD(gpu_sample_boxes),
    METHOD(repeat_hits),           METHOD(gather_slots),        {0},
};
