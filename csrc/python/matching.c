// Wrappers for the matching kernels.
#include "python/call.h"
#include "kernels/matching/correlation.h"
#include "kernels/matching/flow_warp.h"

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
    RUN_KERNEL(call, correlation_forward, &args);
}

WRAPPER(correlation_backward) {
    correlation_args args = {0};
    args.output = take_input(call, "grad_output", REAL, "npqyx");
    args.input1 = take_input(call, "input1", REAL, "nchw");
    args.input2 = take_input(call, "input2", REAL, "nchw");
    args.grad1 = take_optional_output(call, "grad1", REAL, "nchw");
    args.grad2 = take_optional_output(call, "grad2", REAL, "nchw");
    take_correlation_options(call, &args);
    RUN_KERNEL(call, correlation_backward, &args);
}

static flow_warp_args take_warp_inputs(call *call) {
    flow_warp_args args = {0};
    args.input = take_input(call, "input", REAL, "nchw");
    args.flow = take_input(call, "flow", REAL, "n2hw");
    require(call, imax(args.flow.shape[2], args.flow.shape[3]) <= OPTION_LIMIT,
            "input to be at most 2**20 pixels high and wide");
    return args;
}

WRAPPER(flow_warp_forward) {
    flow_warp_args args = take_warp_inputs(call);
    args.output = take_output(call, "output", REAL, "nchw");
    RUN_KERNEL(call, flow_warp_forward, &args);
}

WRAPPER(flow_warp_backward) {
    flow_warp_args args = take_warp_inputs(call);
    args.output = take_input(call, "grad_output", REAL, "nchw");
    args.grad_input = take_optional_output(call, "grad_input", REAL, "nchw");
    args.grad_flow = take_optional_output(call, "grad_flow", REAL, "n2hw");
    RUN_KERNEL(call, flow_warp_backward, &args);
}

PyMethodDef matching_methods[] = {
    METHOD(correlation_forward),
    METHOD(correlation_backward),
    METHOD(flow_warp_forward),
    METHOD(flow_warp_backward),
    {0},
};
