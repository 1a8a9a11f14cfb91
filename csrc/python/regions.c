// Wrappers for the kernels that pool and grow regions of an image.
#include "python/call.h"
#include "kernels/regions/grow.h"
#include "kernels/regions/roi_pool.h"
#include "kernels/regions/rotated.h"

// The CPU gets a copy in float64.
static tensor take_rois(call *call, const char *axes, bool *counts_in_float32) {
    *counts_in_float32 = take_flag(call, "counts_in_float32");
    return take_input(call, "rois", *counts_in_float32 && call->device ? FLOAT32 : FLOAT64, axes);
}

static roi_pool_args take_pooling(call *call, bool backward) {
    roi_pool_args args = {0};
    args.input = take_input(call, "input", STORED, "nchw");
    args.rois = take_rois(call, "r5", &args.counts_in_float32);
    args.offset = take_optional_input(call, "offset", REAL, "r2b");
    args.places = take_optional_input(call, "places", FLOAT64, "r4b");
    args.kind = (pool_kind)take_integer(call, "kind", 0, args.offset.data ? 0 : POOL_LINE_MAX);
    args.bins[0] = take_integer(call, "output_size", 1, OPTION_LIMIT);
    args.bins[1] = take_integer(call, "output_size", 1, OPTION_LIMIT);
    args.spatial_scale = take_double(call, "spatial_scale");
    args.sampling_ratio =
        take_integer(call, "sampling_ratio", args.kind == POOL_LINE_MAX, MOST_SAMPLING_RATIO);
    args.aligned = take_flag(call, "aligned");
    args.gamma = take_double(call, "gamma");
    args.output = (backward ? take_input : take_output)(call, "output", STORED, "rcb");
    require(call,
            !call->device ||
                !(args.kind != POOL_SAMPLE_MEAN || args.offset.data || args.places.data),
            "RoIAlign's mean on a GPU");
    require(call, args.output.shape[2] == args.bins[0] * args.bins[1], "a result for each bin");
    require_sampled_size(call, &args.input);
    if (!is_maximum(args.kind)) {
        require(call, !take_optional_input(call, "argmax", INT32, "rcb").data, "no argmax");
        return args;
    }
    args.argmax = (backward ? take_input : take_output)(call, "argmax", INT32, "rcb");
    require(call, imax(args.input.shape[2], args.input.shape[3]) <= MOST_SIDE_FOR_MAX,
            "the input of a maximum to be at most 2**14 pixels high and wide");
    return args;
}

WRAPPER(roi_pool_forward) {
    const roi_pool_args args = take_pooling(call, false);
    check_even_if_empty(call);
    RUN_ON_EITHER(call, roi_pool_forward, &args);
}

WRAPPER(roi_pool_backward) {
    roi_pool_args args = take_pooling(call, true);
    args.grad_input = take_optional_output(call, "grad_input", STORED, "nchw");
    args.grad_offset =
        take_optional_output(call, "grad_offset", REAL, args.kind == POOL_INTEGRAL ? "r4b" : "r2b");
    require(call, args.offset.data || args.kind == POOL_INTEGRAL || !args.grad_offset.data,
            "an offset for its gradient");
    RUN_ON_EITHER(call, roi_pool_backward, &args);
}

static rotated_rois_args take_rotated_rois(call *call, bool backward) {
    rotated_rois_args args = {0};
    args.input = (backward ? take_output : take_input)(call, "input", STORED, "nchw");
    args.rois = take_rois(call, "r6", &args.counts_in_float32);
    args.output = (backward ? take_input : take_output)(call, "output", STORED, "rcb");
    args.bins[0] = take_integer(call, "output_size", 1, OPTION_LIMIT);
    args.bins[1] = take_integer(call, "output_size", 1, OPTION_LIMIT);
    args.spatial_scale = take_double(call, "spatial_scale");
    args.sampling_ratio = take_integer(call, "sampling_ratio", 0, MOST_SAMPLING_RATIO);
    args.aligned = take_flag(call, "aligned");
    args.clockwise = take_flag(call, "clockwise");
    require(call, args.output.shape[2] == args.bins[0] * args.bins[1], "a result for each bin");
    require_sampled_size(call, &args.input);
    return args;
}

WRAPPER(rotated_rois_forward) {
    const rotated_rois_args args = take_rotated_rois(call, false);
    check_even_if_empty(call);
    RUN_ON_EITHER(call, rotated_rois_forward, &args);
}

WRAPPER(rotated_rois_backward) {
    const rotated_rois_args args = take_rotated_rois(call, true);
    RUN_ON_EITHER(call, rotated_rois_backward, &args);
}

static feature_align_args take_pixel_boxes(call *call, bool backward) {
    feature_align_args args = {0};
    args.input = (backward ? take_output : take_input)(call, "input", REAL, "nchw");
    args.boxes = take_input(call, "boxes", FLOAT64, "nhw5");
    args.output = (backward ? take_input : take_output)(call, "output", REAL, "nchw");
    args.spatial_scale = take_double(call, "spatial_scale");
    args.points = take_integer(call, "points", 1, 5);
    require_sampled_size(call, &args.input);
    return args;
}

WRAPPER(feature_align_forward) {
    const feature_align_args args = take_pixel_boxes(call, false);
    RUN_KERNEL(call, feature_align_forward, &args);
}

WRAPPER(feature_align_backward) {
    const feature_align_args args = take_pixel_boxes(call, true);
    RUN_KERNEL(call, feature_align_backward, &args);
}

WRAPPER(mix_orientations) {
    mix_orientations_args args = {0};
    args.input = take_input(call, "input", REAL, "rgob");
    args.shifts = take_input(call, "shifts", INT64, "r");
    args.fractions = take_input(call, "fractions", REAL, "r");
    args.step = take_integer(call, "step", -1, 1);
    args.output = take_output(call, "output", REAL, "rgob");
    RUN_KERNEL(call, mix_orientations, &args);
}

static grow_args take_seeds(call *call) {
    grow_args args = {0};
    args.seeds = take_input(call, "seeds", INT32, "hw");
    args.mask = take_input(call, "mask", BOOL, "hw");
    args.output = take_output(call, "output", INT32, "hw");
    require(call, imax(args.seeds.shape[0], args.seeds.shape[1]) <= OPTION_LIMIT,
            "the labels to be at most 2**20 pixels high and wide");
    return args;
}

WRAPPER(contour_expand) {
    grow_args args = take_seeds(call);
    args.labels = take_integer(call, "labels", 1, (isize)INT32_MAX + 1);
    args.min_area = take_integer(call, "min_area", 0, INT32_MAX);
    RUN_KERNEL(call, grow_regions, &args);
}

WRAPPER(pixel_group) {
    grow_args args = take_seeds(call);
    args.starts = take_input(call, "starts", BOOL, "hw");
    args.embedding = take_input(call, "embedding", REAL, "hwd");
    args.scores = take_input(call, "scores", REAL, "hw");
    args.distance = take_double(call, "distance");
    args.mean_scores = take_output(call, "mean_scores", REAL, "l");
    args.labels = args.mean_scores.shape[0];
    require(call, args.embedding.shape[2] <= OPTION_LIMIT && args.labels <= OPTION_LIMIT,
            "at most 2**20 labels, and as many fields in the embedding");
    RUN_KERNEL(call, grow_regions, &args);
}

PyMethodDef regions_methods[] = {
    METHOD(contour_expand),        METHOD(pixel_group),
    METHOD(rotated_rois_forward),  METHOD(rotated_rois_backward),
    METHOD(feature_align_forward), METHOD(feature_align_backward),
    METHOD(mix_orientations),      METHOD(roi_pool_forward),
    METHOD(roi_pool_backward),     {0},
};
