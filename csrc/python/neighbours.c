// Wrappers for the kernels that sample, search and group point clouds.
#include "python/call.h"
#include "kernels/neighbours/assign_score.h"
#include "kernels/neighbours/furthest.h"
#include "kernels/neighbours/grouping.h"
#include "kernels/neighbours/search.h"
#include "kernels/neighbours/voxel_query.h"

WRAPPER(furthest_points) {
    furthest_args args = {0};
    args.points = take_input(call, "points", REAL, "nd");
    args.ends = take_input(call, "ends", INT64, "b");
    args.picks = take_output(call, "picks", INT32, "bm");
    require_int32_count(call, args.points.shape[0]);
    RUN_KERNEL(call, furthest_points, &args);
}

WRAPPER(furthest_by_distances) {
    furthest_args args = {0};
    args.points = take_input(call, "distances", REAL, "bnn");
    args.picks = take_output(call, "picks", INT32, "bm");
    RUN_KERNEL(call, furthest_by_distances, &args);
}

static search_args take_clouds(call *call) {
    search_args args = {0};
    args.points = take_input(call, "points", REAL, "nd");
    args.queries = take_input(call, "queries", REAL, "md");
    args.point_ends = take_input(call, "point_ends", INT64, "b");
    args.query_ends = take_input(call, "query_ends", INT64, "b");
    require_int32_count(call, args.points.shape[0]);
    require(call, args.query_ends.shape[0] > 0 || args.queries.shape[0] == 0, "a cloud to ask");
    return args;
}

WRAPPER(find_nearest) {
    search_args args = take_clouds(call);
    args.squares = take_output(call, "squares", REAL, "mk");
    args.indices = take_output(call, "indices", INT32, "mk");
    RUN_KERNEL(call, find_nearest, &args);
}

WRAPPER(find_in_balls) {
    search_args args = take_clouds(call);
    args.min_radius = take_double(call, "min_radius");
    args.radius = take_double(call, "radius");
    args.indices = take_optional_output(call, "indices", INT32, "mk");
    args.counts = take_output(call, "counts", INT32, "m");
    args.cap = args.indices.data ? args.indices.shape[1] : INT32_MAX;
    require(call, args.cap > 0, "room for an index");
    RUN_KERNEL(call, find_in_balls, &args);
}

WRAPPER(voxel_query) {
    voxel_query_args args = {0};
    args.points = take_input(call, "points", REAL, "n3");
    args.centres = take_input(call, "centres", REAL, "m3");
    args.cells = take_input(call, "cells", INT32, "m4");
    args.table = take_input(call, "table", INT32, "bzyx");
    for (int axis = 0; axis < 3; axis++)
        args.reach[axis] = take_integer(call, "reach", 0, OPTION_LIMIT);
    args.radius = take_double(call, "radius");
    args.indices = take_output(call, "indices", INT32, "mk");
    args.counts = take_output(call, "counts", INT32, "m");
    require_int32_count(call, args.indices.shape[1]);
    RUN_KERNEL(call, voxel_query, &args);
}

static void swap_axes_1_and_2(tensor *t) {
    const tensor given = *t;
    for (int axis = 1; axis <= 2; axis++) {
        t->shape[axis] = given.shape[3 - axis];
        t->stride[axis] = given.stride[3 - axis];
    }
}

static grouping_args take_grouping(call *call, bool is_forward) {
    grouping_args args = {0};
    const bool stacked = take_flag(call, "stacked");
    args.indices = take_input(call, "indices", INT64, "bmsk");
    args.weights = take_optional_input(call, "weights", REAL, "bmsk");
    args.features =
        (is_forward ? take_input : take_output)(call, "features", REAL, stacked ? "bnc" : "bcn");
    args.grouped =
        (is_forward ? take_output : take_input)(call, "grouped", REAL, stacked ? "bmcs" : "bcms");
    require(call, args.weights.data || args.indices.shape[3] == 1, "weights for a sum");
    if (stacked) {
        swap_axes_1_and_2(&args.features);
        swap_axes_1_and_2(&args.grouped);
    }
    return args;
}

WRAPPER(grouping_forward) {
    const grouping_args args = take_grouping(call, true);
    RUN_KERNEL(call, grouping_forward, &args);
}

WRAPPER(grouping_backward) {
    const grouping_args args = take_grouping(call, false);
    RUN_KERNEL(call, grouping_backward, &args);
}

static assign_score_args take_scores(call *call) {
    assign_score_args args = {0};
    args.scores = take_input(call, "scores", REAL, "bsm");
    args.points = take_input(call, "points", REAL, "bnmo");
    args.centres = take_input(call, "centres", REAL, "bnmo");
    args.neighbours = take_input(call, "neighbours", INT64, "bs");
    args.firsts = take_input(call, "firsts", INT64, "bs");
    args.takes_maximum = take_flag(call, "takes_maximum");
    return args;
}

WRAPPER(assign_score_forward) {
    assign_score_args args = take_scores(call);
    args.output = take_output(call, "output", REAL, "bos");
    RUN_KERNEL(call, assign_score_forward, &args);
}

WRAPPER(assign_score_backward) {
    assign_score_args args = take_scores(call);
    args.output = take_input(call, "grad_output", REAL, "bos");
    args.grad_scores = take_optional_output(call, "grad_scores", REAL, "bsm");
    args.grad_points = take_optional_output(call, "grad_points", REAL, "bnmo");
    args.grad_centres = take_optional_output(call, "grad_centres", REAL, "bnmo");
    RUN_KERNEL(call, assign_score_backward, &args);
}

PyMethodDef neighbours_methods[] = {
    METHOD(furthest_points),      METHOD(furthest_by_distances),
    METHOD(find_nearest),         METHOD(find_in_balls),
    METHOD(grouping_forward),     METHOD(grouping_backward),
    METHOD(assign_score_forward), METHOD(assign_score_backward),
    METHOD(voxel_query),          {0},
};
