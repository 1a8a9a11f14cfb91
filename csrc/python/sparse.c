// Wrappers for the kernels of sparse convolution.
#include "python/call.h"
#include "kernels/sparse/convolve.h"
#include "kernels/sparse/dense.h"
#include "kernels/sparse/max_pool.h"
#include "kernels/sparse/tables.h"

// The coordinates, and then the six numbers of each axis.
static sparse_table_args take_sites(call *call) {
    sparse_table_args args = {.taps = 1};
    args.coordinates = take_input(call, "coordinates", INT32, "nd");
    const isize axes = args.coordinates.shape[1] - 1;
    require(call, axes >= 1 && axes <= MOST_SPARSE_AXES, "1 to 4 axes");
    require_int32_count(call, args.coordinates.shape[0]);
    for (isize i = 0; i < axes && !call->failed; i++) {
        sparse_axis *axis = &args.axes[i];
        axis->size = take_integer(call, "size", 1, OPTION_LIMIT);
        axis->output_size = take_integer(call, "output size", 1, OPTION_LIMIT);
        axis->kernel = take_integer(call, "kernel size", 1, ((isize)1 << TAP_BITS) / args.taps);
        axis->stride = take_integer(call, "stride", 1, OPTION_LIMIT);
        axis->padding = take_integer(call, "padding", 0, OPTION_LIMIT * OPTION_LIMIT);
        axis->dilation = take_integer(call, "dilation", 1, OPTION_LIMIT);
        args.taps *= axis->kernel;
    }
    return args;
}

WRAPPER(submanifold_table) {
    sparse_table_args args = take_sites(call);
    args.table = take_output(call, "table", INT32, "tn");
    require(call, args.table.shape[0] == args.taps, "a row for each tap");
    for (int i = 0; i < MOST_SPARSE_AXES; i++)
        require(call, args.axes[i].padding == args.axes[i].kernel / 2 * args.axes[i].dilation,
                "a centred kernel");
    RUN_ON_EITHER(call, submanifold_table, &args);
}

WRAPPER(reach_sites) {
    reached_sites result = {0};
    sparse_table_args args = take_sites(call);
    args.transposed = take_flag(call, "transposed");
    args.output_grid = take_output(call, "output_grid", INT32, "a");
    require(call, args.output_grid.shape[0] == args.coordinates.shape[1] - 1,
            "a size for each axis");
    args.result = &result;
    RUN_ON_EITHER(call, reach_sites, &args);
    if (!all_taken(call) || call->device)
        return;
    return_array(call, INT32, result.coordinates, result.count * args.coordinates.shape[1]);
    return_array(call, INT32, result.table, result.count * args.taps);
}

WRAPPER(invert_table) {
    invert_table_args args = {0};
    args.table = take_input(call, "table", INT32, "tm");
    args.checks = take_flag(call, "checks");
    args.inverse = take_output(call, "inverse", INT32, "tn");
    require_int32_count(call, imax(args.table.shape[1], args.inverse.shape[1]));
    RUN_ON_EITHER(call, invert_table, &args);
}

static sparse_conv_args take_neighbours(call *call) {
    sparse_conv_args args = {0};
    args.features = take_input(call, "features", REAL, "nc");
    args.table = take_input(call, "table", INT32, "tm");
    args.checks = take_flag(call, "checks");
    require_int32_count(call, args.features.shape[0]);
    return args;
}

WRAPPER(sparse_conv) {
    sparse_conv_args args = take_neighbours(call);
    args.weights = take_input(call, "weights", REAL, "tco");
    args.bias = take_optional_input(call, "bias", REAL, "o");
    args.output = take_output(call, "output", REAL, "mo");
    RUN_ON_EITHER(call, sparse_conv, &args);
}

WRAPPER(sparse_weight_gradient) {
    sparse_conv_args args = take_neighbours(call);
    args.output = take_input(call, "grad_output", REAL, "mo");
    args.weights = take_output(call, "grad_weights", REAL, "tco");
    RUN_ON_EITHER(call, sparse_weight_gradient, &args);
}

WRAPPER(sparse_max_pool_forward) {
    const sparse_conv_args given = take_neighbours(call);
    sparse_pool_args args = {given.features, given.table, .checks = given.checks};
    args.initial = take_double(call, "initial");
    args.has_initial = take_flag(call, "has_initial");
    args.result = take_output(call, "output", REAL, "mc");
    args.winning_taps = take_optional_output(call, "winning_taps", REAL, "mc");
    require(call, !args.winning_taps.data || args.table.shape[0] <= (isize)1 << 24,
            "at most 2**24 taps, which a float32 can count");
    RUN_ON_EITHER(call, sparse_max_pool, &args);
}

WRAPPER(sparse_max_pool_backward) {
    sparse_pool_args args = {0};
    args.features = take_input(call, "features", REAL, "nc");
    args.table = take_input(call, "inverse", INT32, "tn");
    args.maxima = take_input(call, "output", REAL, "mc");
    args.winning_taps = take_optional_input(call, "winning_taps", REAL, "mc");
    args.grads = take_input(call, "grad_output", REAL, "mc");
    args.result = take_output(call, "grad_features", REAL, "nc");
    require_int32_count(call, args.grads.shape[0]);
    RUN_ON_EITHER(call, sparse_max_pool, &args);
}

WRAPPER(move_sites) {
    dense_args args = {take_sites(call)};
    args.is_backward = take_flag(call, "is_backward");
    args.rows = (args.is_backward ? take_output : take_input)(call, "rows", REAL, "nc");
    args.dense = (args.is_backward ? take_input : take_output)(call, "dense", REAL, "bcv");
    double cells = 1;
    for (int i = 0; i < MOST_SPARSE_AXES; i++) {
        cells *= (double)imax(args.sites.axes[i].size, 1);
        require(call, args.sites.axes[i].padding == 0, "no padding");
    }
    require(call, cells == (double)args.dense.shape[2], "a cell for each place on the grid");
    call->has_work = true; // the sites are checked even without channels or grids
    RUN_ON_EITHER(call, move_sites, &args);
}

PyMethodDef sparse_methods[] = {
    METHOD(submanifold_table),
    METHOD(reach_sites),
    METHOD(invert_table),
    METHOD(sparse_conv),
    METHOD(sparse_weight_gradient),
    METHOD(sparse_max_pool_forward),
    METHOD(sparse_max_pool_backward),
    METHOD(move_sites),
    {0},
};
