// Wrappers for the matching kernels.
#include "python/call.h"
#include "kernels/matching/correlation.h"
#include "kernels/matching/correlation_lookup.h"
#include "kernels/matching/sample_bilinear.h"

static void take_correlation_options(call *call, correlation_args *args) {
    for (int axis = 0; axis < 2; axis++) {
        correlation_axis *o = &args->axes[axis];
        o->kernel = take_integer(call, "kernel_size", 1, OPTION_LIMIT);
        o->stride = take_integer(call, "stride", 1, OPTION_LIMIT);
        o->padding = take_integer(call, "padding", 0, OPTION_LIMIT);
        o->dilation = take_integer(call, "dilation", 1, OPTION_LIMIT);
        o->patch_dilation = take_integer(call, "dilation_patch", 1, OPTION_LIMIT);
        o->offset = take_integer(call, "offset", -OPTION_LIMIT, OPTION_LIMIT);

        const isize patch = args->output.shape[1 + axis];
        const isize room =
            args->input1.shape[2 + axis] + 2 * o->padding - o->dilation * (o->kernel - 1) - 1;
        require(call, patch >= 1 && patch <= OPTION_LIMIT, "a patch size from 1 to 2**20");
        require(call, room >= 0 && args->output.shape[3 + axis] == room / o->stride + 1,
                "the output size that the options give");
    }
    args->scale = take_double(call, "scale");
}

WRAPPER(correlation_forward) {
    correlation_args args = {0};
    args.input1 = take_input(call, "input1", REAL, "nchw");
    args.input2 = take_input(call, "input2", REAL, "nchw");
    args.output = take_output(call, "output", REAL, "npqyx");
    take_correlation_options(call, &args);
    RUN_ON_EITHER(call, correlation_forward, &args);
}

WRAPPER(correlation_backward) {
    correlation_args args = {0};
    args.output = take_input(call, "grad_output", REAL, "npqyx");
    args.input1 = take_input(call, "input1", REAL, "nchw");
    args.input2 = take_input(call, "input2", REAL, "nchw");
    args.grad1 = take_optional_output(call, "grad1", REAL, "nchw");
    args.grad2 = take_optional_output(call, "grad2", REAL, "nchw");
    take_correlation_options(call, &args);
    RUN_ON_EITHER(call, correlation_backward, &args);
}

static sample_bilinear_args take_sampling(call *call) {
    sample_bilinear_args args = {0};
    args.input = take_input(call, "input", REAL, "nchw");
    args.coords = take_input(call, "coords", REAL, "n2yx");
    args.relative = take_flag(call, "relative");
    args.border = take_flag(call, "border");
    require_sampled_size(call, &args.input);
    if (args.relative)
        require_sampled_size(call, &args.coords);
    return args;
}

WRAPPER(sample_bilinear_forward) {
    sample_bilinear_args args = take_sampling(call);
    args.output = take_output(call, "output", REAL, "ncyx");
    RUN_ON_EITHER(call, sample_bilinear_forward, &args);
}

WRAPPER(sample_bilinear_backward) {
    sample_bilinear_args args = take_sampling(call);
    args.output = take_input(call, "grad_output", REAL, "ncyx");
    args.grad_input = take_optional_output(call, "grad_input", REAL, "nchw");
    args.grad_coords = take_optional_output(call, "grad_coords", REAL, "n2yx");
    RUN_ON_EITHER(call, sample_bilinear_backward, &args);
}

static correlation_lookup_args take_lookup(call *call, bool backward) {
    correlation_lookup_args args = {0};
    args.input1 = take_input(call, "input1", REAL, "ncyx");
    args.input2 = take_input(call, "input2", REAL, "nchw");
    args.coords = take_input(call, "coords", REAL, "n2yx");
    args.output = (backward ? take_input : take_output)(call, "output", REAL, "nppyx");
    const isize patch = args.output.shape[1];
    require(call, patch % 2 == 1 && patch < OPTION_LIMIT, "an odd window below 2**20");
    require_sampled_size(call, &args.input2);
    return args;
}

WRAPPER(correlation_lookup_forward) {
    const correlation_lookup_args args = take_lookup(call, false);
    RUN_KERNEL(call, correlation_lookup_forward, &args);
}

WRAPPER(correlation_lookup_backward) {
    correlation_lookup_args args = take_lookup(call, true);
    args.grad1 = take_optional_output(call, "grad1", REAL, "ncyx");
    args.grad2 = take_optional_output(call, "grad2", REAL, "nchw");
    args.grad_coords = take_optional_output(call, "grad_coords", REAL, "n2yx");
    RUN_KERNEL(call, correlation_lookup_backward, &args);
}

PyMethodDef matching_methods[] = {
    METHOD(correlation_forward),
    METHOD(correlation_backward),
    METHOD(sample_bilinear_forward),
    METHOD(sample_bilinear_backward),
    METHOD(correlation_lookup_forward),
    METHOD(correlation_lookup_backward),
    {0},
};
