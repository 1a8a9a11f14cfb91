// Wrappers for the polygon kernels.
#include "python/call.h"
#include "kernels/polygons/aligned_quadris.h"

static polygon_args take_polygons(call *call, const char *first_axes, const char *quadri_axes) {
    polygon_args args = {0};
    args.firsts = take_input(call, "firsts", REAL, first_axes);
    args.quadris = take_input(call, "quadris", REAL, quadri_axes);
    require(call, args.firsts.shape[1] >= 2 && args.firsts.shape[1] % 2 == 0, "whole points");
    return args;
}

WRAPPER(aligned_quadri_iou) {
    polygon_args args = take_polygons(call, "n8", "n8");
    args.over_first = take_flag(call, "over_first");
    args.output = take_output(call, "output", REAL, "n");
    RUN_KERNEL(call, aligned_quadri_iou, &args);
}

WRAPPER(quadri_iou) {
    polygon_args args = take_polygons(call, "n8", "k8");
    args.over_first = take_flag(call, "over_first");
    args.output = take_output(call, "output", REAL, "nk");
    RUN_KERNEL(call, quadri_iou, &args);
}

WRAPPER(convex_iou) {
    polygon_args args = take_polygons(call, "np", "k8");
    args.output = take_output(call, "output", REAL, "nk");
    RUN_KERNEL(call, convex_iou, &args);
}

WRAPPER(convex_giou) {
    polygon_args args = take_polygons(call, "np", "n8");
    args.output = take_output(call, "output", REAL, "n");
    args.slopes = take_output(call, "slopes", REAL, "np");
    RUN_KERNEL(call, convex_giou, &args);
}

WRAPPER(points_in_polygons) {
    polygon_args args = take_polygons(call, "n2", "k8");
    args.output = take_output(call, "output", BOOL, "nk");
    RUN_KERNEL(call, points_in_polygons, &args);
}

PyMethodDef polygons_methods[] = {
    METHOD(aligned_quadri_iou), METHOD(quadri_iou),         METHOD(convex_iou),
    METHOD(convex_giou),        METHOD(points_in_polygons), {0},
};
