// Wrappers for the attention kernels.
#include "python/call.h"
#include "kernels/attention/psa_mask.h"

static void run_psa_mask(call *call, psa_mask_args *args) {
    args->distribute = take_flag(call, "psa_type");
    args->mask_height = take_integer(call, "mask_height", 1, OPTION_LIMIT);
    args->mask_width = take_integer(call, "mask_width", 1, OPTION_LIMIT);
    args->centre_row = take_integer(call, "centre_row", -OPTION_LIMIT, OPTION_LIMIT);
    args->centre_column = take_integer(call, "centre_column", -OPTION_LIMIT, OPTION_LIMIT);
    const isize *shape = args->map.shape;
    require(call, is_product(args->masks.shape[1], args->mask_height, args->mask_width),
            "one channel for each mask cell");
    require(call, is_product(shape[1], shape[2], shape[3]), "one channel for each position");
    RUN_KERNEL(call, psa_mask, args);
}

WRAPPER(psa_mask_forward) {
    psa_mask_args args = {.backward = false};
    args.masks = take_input(call, "input", REAL, "nchw");
    args.map = take_output(call, "output", REAL, "nphw");
    run_psa_mask(call, &args);
}

WRAPPER(psa_mask_backward) {
    psa_mask_args args = {.backward = true};
    args.map = take_input(call, "grad_output", REAL, "nphw");
    args.masks = take_output(call, "grad_input", REAL, "nchw");
    run_psa_mask(call, &args);
}

PyMethodDef attention_methods[] = {METHOD(psa_mask_forward), METHOD(psa_mask_backward), {0}};
