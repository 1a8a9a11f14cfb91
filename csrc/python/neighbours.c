// Wrappers for the kernels that sample, search and group point clouds.
#include "python/call.h"
#include "kernels/neighbours/assign_score.h"
#include "kernels/neighbours/furthest.h"
#include "kernels/neighbours/grouping.h"
#include "kernels/neighbours/pulls.h"
#include "kernels/neighbours/search.h"
#include "kernels/neighbours/stack_rows.h"
#include "kernels/neighbours/voxel_query.h"

// Their number, and then their sizes or None.
static cloud_sizes take_cloud_sizes(call *call, isize rows) {
    cloud_sizes clouds = {take_integer(call, "clouds", 0, PTRDIFF_MAX),
                          take_optional_input(call, "sizes", INT64, "b")};
    require(call,
            clouds.sizes.data ? clouds.sizes.shape[0] == clouds.count
                              : is_product(rows, clouds.count, rows / imax(clouds.count, 1)),
            "a size for each cloud, or rows for equal ones");
    require_int32_count(call, clouds.count);
    return clouds;
}

WRAPPER(furthest_points) {
    furthest_args args = {0};
    args.points = take_input(call, "points", REAL, "nd");
    args.clouds = take_cloud_sizes(call, args.points.shape[0]);
    args.picks = take_output(call, "picks", INT32, "bm");
    require_int32_count(call, args.points.shape[0]);
    require(call,
            args.picks.shape[0] == args.clouds.count && !args.clouds.sizes.data &&
                args.points.shape[1] > 0,
            "equal clouds with coordinates, and picks for each");
    RUN_ON_EITHER(call, furthest_points, &args);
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
    args.point_clouds = take_cloud_sizes(call, args.points.shape[0]);
    args.queries = take_input(call, "queries", REAL, "md");
    args.query_clouds = take_cloud_sizes(call, args.queries.shape[0]);
    require_int32_count(call, args.points.shape[0]);
    require(call, args.point_clouds.count == args.query_clouds.count && args.points.shape[1] > 0,
            "as many clouds of each, with coordinates");
    require(call, args.query_clouds.count > 0 || args.queries.shape[0] == 0, "a cloud to ask");
    if (args.point_clouds.sizes.data)
        check_even_if_empty(call);
    return args;
}

WRAPPER(find_nearest) {
    search_args args = take_clouds(call);
    args.takes_roots = take_flag(call, "takes_roots");
    args.squares = take_output(call, "squares", REAL, "mk");
    args.indices = take_output(call, "indices", INT32, "mk");
    args.matches = take_optional_output(call, "matches", INT32, "mk");
    RUN_ON_EITHER(call, find_nearest, &args);
}

WRAPPER(find_in_balls) {
    search_args args = take_clouds(call);
    args.min_radius = take_double(call, "min_radius");
    args.radius = take_double(call, "radius");
    args.indices = take_optional_output(call, "indices", INT32, "mk");
    args.counts = take_output(call, "counts", INT32, "m");
    args.cap = args.indices.data ? args.indices.shape[1] : INT32_MAX;
    require(call, args.cap > 0, "room for an index");
    args.was_counted = take_flag(call, "was_counted");
    isize fullest = 0;
    args.fullest = &fullest;
    RUN_ON_EITHER(call, find_in_balls, &args);
    return_integer(call, fullest);
}

WRAPPER(find_pulls) {
    pulls_args args = {0};
    args.points = take_input(call, "points", REAL, "bnd");
    args.queries = take_input(call, "queries", REAL, "bmd");
    args.matches = take_input(call, "matches", INT32, "bmk");
    args.upstream = take_input(call, "upstream", REAL, "bmk");
    args.squares = take_optional_input(call, "squares", REAL, "bmk");
    args.addend = take_optional_input(call, "addend", REAL, "bmd");
    args.on_points = take_optional_output(call, "on_points", REAL, "bmkd");
    args.on_queries = take_optional_output(call, "on_queries", REAL, "bmd");
    RUN_ON_EITHER(call, find_pulls, &args);
}

WRAPPER(stack_rows) {
    stack_rows_args args = {0};
    args.features = take_integer(call, "features", 0, PTRDIFF_MAX);
    args.of_features = take_cloud_sizes(call, args.features);
    args.indices = take_input(call, "indices", INT64, "ms");
    args.of_indices = take_cloud_sizes(call, args.indices.shape[0]);
    args.checks = take_flag(call, "checks");
    args.rows = take_output(call, "rows", INT64, "ms");
    require(call, args.of_features.count == args.of_indices.count, "as many clouds of each");
    check_even_if_empty(call);
    RUN_ON_EITHER(call, stack_rows, &args);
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
    RUN_ON_EITHER(call, voxel_query, &args);
}

static void swap_axes_1_and_2(tensor *t) {
    const tensor given = *t;
    for (int axis = 1; axis <= 2; axis++) {
        t->shape[axis] = given.shape[3 - axis];
        t->stride[axis] = given.stride[3 - axis];
    }
}

static void take_indices(call *call, grouping_args *args) {
    args->indices = take_input(call, "indices", ANY_TYPE, "bmsk");
    args->has_int32_indices = call->device && was_of_type(call, INT32);
    require(call, args->has_int32_indices || was_of_type(call, INT64), "int64 indices");
}

static grouping_args take_grouping(call *call, bool is_forward) {
    grouping_args args = {0};
    const bool stacked = args.is_stacked = take_flag(call, "stacked");
    take_indices(call, &args);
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
    check_even_if_empty(call);
    RUN_ON_EITHER(call, grouping_forward, &args);
}

WRAPPER(grouping_backward) {
    const grouping_args args = take_grouping(call, false);
    RUN_ON_EITHER(call, grouping_backward, &args);
}

WRAPPER(weight_slopes) {
    grouping_args args = {0};
    take_indices(call, &args);
    args.features = take_input(call, "features", REAL, "bcn");
    args.grouped = take_input(call, "grouped", REAL, "bcms");
    args.weights = take_output(call, "slopes", REAL, "bmsk");
    RUN_ON_EITHER(call, weight_slopes, &args);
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
    METHOD(furthest_points),
    METHOD(furthest_by_distances),
    METHOD(find_nearest),
    METHOD(find_in_balls),
    METHOD(grouping_forward),
    METHOD(grouping_backward),
    METHOD(assign_score_forward),
    METHOD(assign_score_backward),
    METHOD(find_pulls),
    METHOD(stack_rows),
    METHOD(weight_slopes),
    METHOD(voxel_query),
    {0},
};
