// Wrappers for voxelization and for scattering by voxel.
#include "python/call.h"
#include "kernels/points/assign_slots.h"
#include "kernels/points/pool.h"
#include "kernels/points/sort_by_voxel.h"
#include "kernels/points/voxelize.h"
#include "primitives/narrow.h"

WRAPPER(locate_voxels) {
    locate_voxels_args args = {0};
    args.points = take_input(call, "points", REAL, "p3");
    args.coordinates = take_output(call, "coordinates", INT32, "p3");
    for (int axis = 0; axis < 3; axis++) {
        args.origin[axis] = take_double(call, "origin");
        args.end[axis] = take_double(call, "end");
        args.size[axis] = take_double(call, "size");
        args.grid[axis] = take_integer(call, "grid", 0, MAX_GRID_CELLS);
    }
    RUN_ON_EITHER(call, locate_voxels, &args);
}

WRAPPER(assign_slots) {
    slot_sizes sizes = {0};
    assign_slots_args args = {.sizes = &sizes};
    args.coordinates = take_input(call, "coordinates", INT32, "p3");
    args.max_points = take_integer(call, "max_points", 0, INT32_MAX);
    args.slots = take_output(call, "slots", INT32, "p2");
    args.voxels = take_output(call, "voxels", INT32, "v3");
    args.counts = take_output(call, "counts", INT32, "v");
    require_int32_count(call, args.counts.shape[0]);
    RUN_ON_EITHER(call, assign_slots, &args);
    return_integers(call, sizes.used, sizes.fullest);
}

WRAPPER(fill_slots) {
    fill_slots_args args = {0};
    args.points = take_input(call, "points", REAL, "pc");
    args.slots = take_input(call, "slots", INT32, "p2");
    args.output = take_output(call, "output", REAL, "vsc");
    RUN_ON_EITHER(call, fill_slots, &args);
}

WRAPPER(sort_by_voxel) {
    sorted_sizes sizes = {0};
    sort_by_voxel_args args = {.sizes = &sizes};
    args.coordinates = take_input(call, "coordinates", INT32, "pd");
    args.rule = (negative_rule)take_integer(call, "rule", KEEP_NEGATIVE, DROP_MARKED);
    args.voxel_of_point = take_output(call, "voxel_of_point", INT32, "p");
    args.starts = take_output(call, "starts", INT64, "s");
    args.points = take_output(call, "points", INT64, "p");
    args.cells = take_output(call, "cells", INT32, "pd");
    args.counts = take_output(call, "counts", INT32, "p");
    require(call, args.starts.shape[0] == args.points.shape[0] + 1, "one more start than points");
    require_int32_count(call, args.points.shape[0]);
    RUN_ON_EITHER(call, sort_by_voxel, &args);
    return_integers(call, sizes.voxels, sizes.kept);
}

static scatter_args take_scatter(call *call, bool backward) {
    scatter_args args = {0};
    args.features = (backward ? take_output : take_input)(call, "features", REAL, "pc");
    args.pooled = (backward ? take_input : take_output)(call, "pooled", REAL, "vc");
    const tensor state = (backward ? take_input : take_output)(call, "state", INT32, "t");
    args.reduction = (reduction)take_integer(call, "reduction", REDUCE_MAXIMUM, REDUCE_SUM);
    const isize *shape = args.pooled.shape,
                each = 1 + (args.reduction == REDUCE_MAXIMUM) * shape[1];
    require_int32_count(call, args.features.shape[0]);
    require(call,
            state.shape[0] == args.features.shape[0] + shape[0] * each && state.stride[0] == 1,
            "the forward pass's state");
    args.state = state.data;
    return args;
}

WRAPPER(gpu_scatter_forward) {
    scatter_args args = take_scatter(call, false);
    args.voxel_of_point = take_input(call, "voxel_of_point", INT32, "p");
    args.starts = take_input(call, "starts", INT64, "s");
    args.points = take_input(call, "points", INT64, "h");
    require(call, args.starts.shape[0] == args.pooled.shape[0] + 1, "one more start than voxels");
    require(call, args.points.shape[0] <= args.features.shape[0],
            "each point in one voxel at most");
    RUN_LAUNCHER(call, scatter_forward, &args);
}

WRAPPER(gpu_scatter_backward) {
    const scatter_args args = take_scatter(call, true);
    RUN_LAUNCHER(call, scatter_backward, &args);
}

WRAPPER(gpu_narrow_integers) {
    narrow_args args = {0};
    args.wide = take_input(call, "wide", INT64, "n");
    args.allowed.begin = take_integer(call, "lowest", INT32_MIN, INT32_MAX);
    args.allowed.end = take_integer(call, "highest", args.allowed.begin - 1, INT32_MAX) + 1;
    args.narrow = take_output(call, "narrow", INT32, "n");
    RUN_LAUNCHER(call, narrow_integers, &args);
}

PyMethodDef voxels_methods[] = {
    METHOD(locate_voxels),       METHOD(assign_slots),
    METHOD(fill_slots),          METHOD(sort_by_voxel),
    METHOD(gpu_scatter_forward), METHOD(gpu_scatter_backward),
    METHOD(gpu_narrow_integers), {0},
};
