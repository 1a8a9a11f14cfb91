// Wrappers for the convolution kernels.
#include "python/call.h"
#include "kernels/convolution/carafe.h"
#include "kernels/convolution/deform_conv.h"
#include "kernels/convolution/tin_shift.h"

static void take_convolution_axes(call *call, deform_conv_args *args) {
    for (int axis = 0; axis < 2; axis++) {
        convolution_axis *a = &args->axes[axis];
        a->kernel = take_integer(call, "the kernel's size", 1, OPTION_LIMIT);
        a->stride = take_integer(call, "stride", 1, OPTION_LIMIT);
        a->padding = take_integer(call, "padding", 0, OPTION_LIMIT);
        a->dilation = take_integer(call, "dilation", 1, OPTION_LIMIT);
        const isize room =
            args->input.shape[2 + axis] + 2 * a->padding - a->dilation * (a->kernel - 1) - 1;
        require(call, room >= 0, "a kernel that fits the padded input");
        a->outputs = room / a->stride + 1;
    }
}

static deform_conv_args take_convolution(call *call, bool backward) {
    deform_conv_args args = {0};
    args.input = take_input(call, "input", STORED, "nchw");
    args.offset = take_optional_input(call, "offset", STORED, "nfp");
    args.mask = take_optional_input(call, "mask", STORED, "nmp");
    args.weight = take_input(call, "weight", STORED, "oit");
    take_convolution_axes(call, &args);
    args.groups = take_integer(call, "groups", 1, OPTION_LIMIT);
    args.deform_groups = take_integer(call, "deform_groups", 1, OPTION_LIMIT);
    args.output = (backward ? take_input : take_output)(call, "output", STORED, "nop");

    const isize *input = args.input.shape, *weight = args.weight.shape;
    require_sampled_size(call, &args.input);
    require(call, call->failed || input[2] * input[3] <= INT32_MAX, "fewer than 2**31 pixels");
    require(call, weight[2] == args.axes[0].kernel * args.axes[1].kernel, "a weight for each tap");
    require(call, is_product(args.output.shape[2], args.axes[0].outputs, args.axes[1].outputs),
            "the output size that the options give");
    require(call,
            is_product(input[1], weight[1], args.groups) && weight[0] % args.groups == 0 &&
                input[1] % args.deform_groups == 0,
            "whole groups of channels");
    require(call,
            (!args.offset.data ||
             is_product(args.offset.shape[1], 2 * args.deform_groups, weight[2])) &&
                (!args.mask.data || is_product(args.mask.shape[1], args.deform_groups, weight[2])),
            "an offset and a mask for each tap");
    return args;
}

WRAPPER(deform_conv_forward) {
    deform_conv_args args = take_convolution(call, false);
    args.bias = take_optional_input(call, "bias", STORED, "o");
    args.active = take_optional_input(call, "active", BOOL, "np");
    require(call, args.offset.data ? !args.active.data : !args.mask.data,
            "no offset with chosen positions, and no mask without one");
    require(call, args.offset.data || !call->device, "an offset on a GPU");
    RUN_ON_EITHER(call, deform_conv_forward, &args);
}

WRAPPER(deform_conv_backward) {
    deform_conv_args args = take_convolution(call, true);
    args.grad_input = take_optional_output(call, "grad_input", STORED, "nchw");
    args.grad_offset = take_optional_output(call, "grad_offset", STORED, "nfp");
    args.grad_mask = take_optional_output(call, "grad_mask", STORED, "nmp");
    args.grad_weight = take_optional_output(call, "grad_weight", STORED, "oit");
    require(call, args.offset.data && (args.mask.data || !args.grad_mask.data),
            "an offset, and a mask for its gradient");
    RUN_ON_EITHER(call, deform_conv_backward, &args);
}

static carafe_args take_carafe(call *call, bool backward) {
    carafe_args args = {0};
    args.features = take_input(call, "features", REAL, "nchw");
    args.masks = take_input(call, "masks", REAL, "nkyx");
    args.side = take_integer(call, "kernel_size", 1, OPTION_LIMIT);
    args.scale = take_integer(call, "scale_factor", 1, OPTION_LIMIT);
    args.output = (backward ? take_input : take_output)(call, "output", REAL, "ncyx");
    const isize *features = args.features.shape, *masks = args.masks.shape;
    require_sampled_size(call, &args.features);
    require(call,
            masks[1] == args.side * args.side && is_product(masks[2], features[2], args.scale) &&
                is_product(masks[3], features[3], args.scale),
            "a mask for each cell of each output pixel");
    return args;
}

WRAPPER(carafe_forward) {
    const carafe_args args = take_carafe(call, false);
    RUN_KERNEL(call, carafe_forward, &args);
}

WRAPPER(carafe_backward) {
    carafe_args args = take_carafe(call, true);
    args.grad_features = take_optional_output(call, "grad_features", REAL, "nchw");
    args.grad_masks = take_optional_output(call, "grad_masks", REAL, "nkyx");
    RUN_KERNEL(call, carafe_backward, &args);
}

WRAPPER(tin_shift) {
    tin_shift_args args = {0};
    args.input = take_input(call, "input", REAL, "ntgcp");
    args.shifts = take_input(call, "shifts", INT32, "ng");
    args.backward = take_flag(call, "backward");
    args.output = take_output(call, "output", REAL, "ntgcp");
    RUN_KERNEL(call, tin_shift, &args);
}

PyMethodDef convolution_methods[] = {
    METHOD(tin_shift),      METHOD(deform_conv_forward), METHOD(deform_conv_backward),
    METHOD(carafe_forward), METHOD(carafe_backward),     {0},
};
