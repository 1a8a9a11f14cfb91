// Wrappers for the attention kernels.
#include "python/call.h"
#include "kernels/attention/deformable.h"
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
    RUN_ON_EITHER(call, psa_mask, args);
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

static element_type type_of_points(const deformable_attention_args *args) {
    return args->has_wide_points ? FLOAT32 : STORED;
}

// None, or an integer for each level. Returns NULL or `counts`.
static const int32_t *take_counts(call *call, isize levels, isize points, int32_t *counts) {
    if (take_none(call)) {
        require(call, levels ? points % levels == 0 : points == 0, "as many points on each level");
        return NULL;
    }
    require(call, levels <= MOST_UNEVEN_LEVELS, "few levels, if they have counts");
    for (isize l = 0; l < levels && !call->failed; l++) {
        counts[l] = (int32_t)take_integer(call, "count", 0, OPTION_LIMIT);
        points -= counts[l];
    }
    require(call, points == 0, "as many points as the counts add up to");
    return counts;
}

static deformable_attention_args take_attention(call *call, bool backward, int32_t *counts) {
    deformable_attention_args args = {0};
    args.value = take_input(call, "value", STORED, "bsc");
    args.sizes = take_input(call, "sizes", INT64, "l2");
    args.starts = take_optional_input(call, "starts", INT64, "l");
    args.locations = take_input(call, "locations", ANY_TYPE, "bqhk2");
    args.has_wide_points = call->real >= REAL_FLOAT16 && was_of_type(call, FLOAT32);
    require(call, was_of_type(call, type_of_points(&args)), "locations of the kernel's dtype");
    args.weights = take_input(call, "weights", type_of_points(&args), "bqhk");
    args.counts = take_counts(call, args.sizes.shape[0], args.weights.shape[3], counts);
    args.output = (backward ? take_input : take_output)(call, "output", STORED, "bqhd");
    require(call, is_product(args.value.shape[2], args.output.shape[2], args.output.shape[3]),
            "the channels of all heads");
    require(call, args.value.shape[1] <= INT32_MAX, "fewer than 2**31 pixels");
    return args;
}

WRAPPER(deformable_attention_forward) {
    int32_t counts[MOST_UNEVEN_LEVELS];
    const deformable_attention_args args = take_attention(call, false, counts);
    check_even_if_empty(call);
    RUN_ON_EITHER(call, deformable_attention_forward, &args);
}

WRAPPER(deformable_attention_backward) {
    int32_t counts[MOST_UNEVEN_LEVELS];
    deformable_attention_args args = take_attention(call, true, counts);
    args.grad_value = take_optional_output(call, "grad_value", STORED, "bsc");
    args.grad_locations =
        take_optional_output(call, "grad_locations", type_of_points(&args), "bqhk2");
    args.grad_weights = take_optional_output(call, "grad_weights", type_of_points(&args), "bqhk");
    RUN_ON_EITHER(call, deformable_attention_backward, &args);
}

PyMethodDef attention_methods[] = {
    METHOD(psa_mask_forward),
    METHOD(psa_mask_backward),
    METHOD(deformable_attention_forward),
    METHOD(deformable_attention_backward),
    {0},
};
