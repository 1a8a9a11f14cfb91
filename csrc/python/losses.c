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
    args.scale = take_double(call, "scale");
    args.softmax = take_flag(call, "softmax");
    args.by_row = take_flag(call, "by_row") || args.softmax;
    args.output =
        (backward ? take_input : take_output)(call, "output", REAL, args.by_row ? "n1" : "nc");
    return args;
}

WRAPPER(focal_loss_forward) {
    focal_loss_args args = take_focal_loss(call, false);
    args.checks_targets = take_flag(call, "checks_targets");
    check_even_if_empty(call);
    RUN_ON_EITHER(call, focal_loss, &args);
}

WRAPPER(focal_loss_backward) {
    focal_loss_args args = take_focal_loss(call, true);
    args.grad_input = take_output(call, "grad_input", REAL, "nc");
    RUN_ON_EITHER(call, focal_loss, &args);
}

WRAPPER(sum_by_class) {
    class_sums_args args = {0};
    args.losses = take_input(call, "losses", REAL, "nk");
    args.upstream = take_input(call, "upstream", REAL, "nk");
    args.target = take_input(call, "target", INT64, "n");
    args.sums = take_output(call, "sums", REAL, "c");
    RUN_ON_EITHER(call, sum_by_class, &args);
}

PyMethodDef losses_methods[] = {
    METHOD(focal_loss_forward), METHOD(focal_loss_backward), METHOD(sum_by_class), {0}};
