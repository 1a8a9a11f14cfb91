// Wrappers for the box kernels.
#include "python/call.h"
#include "kernels/boxes/aligned_iou.h"
#include "kernels/boxes/corners.h"
#include "kernels/boxes/fit_rectangles.h"
#include "kernels/boxes/nms.h"
#include "kernels/boxes/pairwise_iou.h"
#include "kernels/boxes/sort_vertices.h"

static void require_box_fields(call *call, isize fields) {
    require(call, fields == 5 || fields == 7, "boxes with 5 or 7 fields");
}

static aligned_iou_args take_pairs(call *call) {
    aligned_iou_args args = {0};
    args.boxes[0] = take_input(call, "box1", REAL, "abf");
    args.boxes[1] = take_input(call, "box2", REAL, "abf");
    args.measure = (pair_measure)take_integer(call, "measure", 0, MEASURE_COUNT - 1);
    args.z_at_centre = take_flag(call, "z_at_centre");
    require_box_fields(call, args.boxes[0].shape[2]);
    return args;
}

WRAPPER(aligned_iou_forward) {
    aligned_iou_args args = take_pairs(call);
    args.is_mirrored = take_flag(call, "is_mirrored");
    args.output = take_output(call, "output", REAL, "ab");
    RUN_ON_EITHER(call, aligned_iou_forward, &args);
}

WRAPPER(aligned_iou_backward) {
    aligned_iou_args args = take_pairs(call);
    args.output = take_input(call, "grad_output", REAL, "ab");
    args.grads[0] = take_optional_output(call, "grad1", REAL, "abf");
    args.grads[1] = take_optional_output(call, "grad2", REAL, "abf");
    RUN_ON_EITHER(call, aligned_iou_backward, &args);
}

WRAPPER(pairwise_iou) {
    pairwise_iou_args args = {0};
    args.boxes1 = take_input(call, "boxes1", REAL, "mf");
    args.boxes2 = take_input(call, "boxes2", REAL, "kf");
    args.kind = (overlap_kind)take_integer(call, "kind", 0, OVERLAP_AREA);
    args.view = (box_view)take_integer(call, "view", 0, VIEW_UNTURNED);
    args.z_at_centre = take_flag(call, "z_at_centre");
    args.output = take_output(call, "output", REAL, "mk");
    require_box_fields(call, args.boxes1.shape[1]);
    RUN_ON_EITHER(call, pairwise_iou, &args);
}

static numbers take_numbers(call *call, const char *name) {
    static const element_type types[] = {FLOAT32, FLOAT64, INT64, UINT64};
    numbers taken = {take_input(call, name, ANY_TYPE, "n"), NUMBER_FLOAT32};
    while (taken.type < NUMBER_UINT64 && !was_of_type(call, types[taken.type]))
        taken.type++;
    require(call, was_of_type(call, types[taken.type]), "floats or 64-bit integers");
    return taken;
}

static nms_args take_detections(call *call) {
    nms_args args = {0};
    args.boxes = take_input(call, "boxes", REAL, "nf");
    args.scores = take_numbers(call, "scores");
    if (!take_none(call))
        args.labels = take_numbers(call, "labels");
    args.threshold = take_double(call, "threshold");
    args.offset = take_double(call, "offset");
    args.view = (box_view)take_integer(call, "view", 0, VIEW_UNTURNED);
    const isize fields = args.boxes.shape[1];
    require(call,
            is_flat(args.view) ? fields == 7
                               : fields == 4 || fields == 5 || (fields == 8 && !call->device),
            "boxes with 4, 5 or on a CPU 8 fields, or 7 from above");
    require_int32_count(call, args.boxes.shape[0]);
    return args;
}

WRAPPER(nms) {
    nms_args args = take_detections(call);
    args.keep = take_output(call, "keep", INT64, "n");
    isize kept_count = 0;
    args.kept_count = &kept_count;
    RUN_ON_EITHER(call, nms, &args);
    return_integer(call, kept_count);
}

WRAPPER(nms_match) {
    nms_match_args args = {take_detections(call)};
    args.leaders = take_output(call, "leaders", INT64, "n");
    RUN_KERNEL(call, nms_match, &args);
}

WRAPPER(soft_nms) {
    soft_nms_args args = {take_detections(call)};
    require(call, args.nms.scores.type == NUMBER_FLOAT64, "float64 scores");
    args.rule.kind = (decay_kind)take_integer(call, "method", 0, DECAY_GAUSSIAN);
    args.rule.sigma = take_double(call, "sigma");
    args.rule.min_score = take_double(call, "min_score");
    args.nms.keep = take_output(call, "keep", INT64, "n");
    args.decayed = take_output(call, "decayed", FLOAT64, "n");
    RUN_KERNEL(call, soft_nms, &args);
}

WRAPPER(sort_vertices) {
    sort_vertices_args args = {0};
    args.vertices = take_input(call, "vertices", REAL, "nc2");
    args.mask = take_input(call, "mask", BOOL, "nc");
    args.counts = take_input(call, "num_valid", FLOAT64, "n");
    args.output = take_output(call, "output", INT32, "n9");
    require(call, args.mask.shape[1] == CANDIDATES, "24 candidates");
    RUN_ON_EITHER(call, sort_vertices, &args);
}

WRAPPER(boxes_to_corners_forward) {
    boxes_to_corners_args args = {0};
    args.boxes = take_input(call, "boxes", REAL, "n5");
    args.corners = take_output(call, "corners", REAL, "n8");
    RUN_ON_EITHER(call, boxes_to_corners_forward, &args);
}

WRAPPER(boxes_to_corners_backward) {
    boxes_to_corners_args args = {0};
    args.boxes = take_input(call, "boxes", REAL, "n5");
    args.corners = take_input(call, "grad_output", REAL, "n8");
    args.grad_boxes = take_output(call, "grad_boxes", REAL, "n5");
    RUN_ON_EITHER(call, boxes_to_corners_backward, &args);
}

WRAPPER(fit_rectangles) {
    fit_rectangles_args args = {0};
    args.points = take_input(call, "points", REAL, "np");
    args.lowest = take_double(call, "lowest");
    args.highest = take_double(call, "highest");
    args.long_edge = take_flag(call, "long_edge");
    args.output = take_output(call, "output", REAL, "nf");
    require(call, args.points.shape[1] >= 2, "a point in each set");
    require(call, args.output.shape[1] == 5 || args.output.shape[1] == 8, "boxes or corners");
    RUN_KERNEL(call, fit_rectangles, &args);
}

PyMethodDef boxes_methods[] = {
    METHOD(aligned_iou_forward),
    METHOD(aligned_iou_backward),
    METHOD(pairwise_iou),
    METHOD(nms),
    METHOD(nms_match),
    METHOD(soft_nms),
    METHOD(sort_vertices),
    METHOD(boxes_to_corners_forward),
    METHOD(boxes_to_corners_backward),
    METHOD(fit_rectangles),
    {0},
};
