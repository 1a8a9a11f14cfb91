// Wrappers for the classification losses.
#include "python/call.h"
#include "kernels/losses/focal_loss.h"

static focal_loss_args take_focal_loss(call *call, bool backward) {
    focal_loss_args args = {0};
    args.input = take_input(call, "input", REAL, "nc");
    args.target = take_input(call, "target", INT64, "n");
    args.weight = take_optional_input(call, "weight", REAL, "c");
    args.gamma = take_double(call, "gamma");
    args.alpha = take_double(call, "alpha");
    args.softmax = take_flag(call, "softmax");
    args.by_row = take_flag(call, "by_row") || args.softmax;
    args.output =
        (backward ? take_input : take_output)(call, "output", REAL, args.by_row ? "n1" : "nc");
    return args;
}

WRAPPER(focal_loss_forward) {
    const focal_loss_args args = take_focal_loss(call, false);
    RUN_KERNEL(call, focal_loss, &args);
}

WRAPPER(focal_loss_backward) {
    focal_loss_args args = take_focal_loss(call, true);
    args.grad_input = take_output(call, "grad_input", REAL, "nc");
    RUN_KERNEL(call, focal_loss, &args);
}

PyMethodDef losses_methods[] = {METHOD(focal_loss_forward), METHOD(focal_loss_backward), {0}};
