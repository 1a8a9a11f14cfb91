// Upright boxes. Their suppression is that of all boxes, in boxes.c.
#include "python/call.h"
#include "kernels/upright/bbox_overlaps.h"

static bbox_overlaps_args take_sets(call *call, bool backward) {
    bbox_overlaps_args args = {0};
    args.boxes1 = take_input(call, "boxes1", REAL, "m4");
    args.boxes2 = take_input(call, "boxes2", REAL, "k4");
    args.aligned = take_flag(call, "aligned");
    args.over_first = take_flag(call, "over_first");
    args.offset = take_double(call, "offset");
    args.output =
        (backward ? take_input : take_output)(call, "output", REAL, args.aligned ? "1k" : "mk");
    require(call, !args.aligned || args.boxes1.shape[0] == args.boxes2.shape[0], "equal counts");
    return args;
}

WRAPPER(bbox_overlaps_forward) {
    const bbox_overlaps_args args = take_sets(call, false);
    RUN_ON_EITHER(call, bbox_overlaps_forward, &args);
}

WRAPPER(bbox_overlaps_backward) {
    bbox_overlaps_args args = take_sets(call, true);
    args.grads[0] = take_optional_output(call, "grad1", REAL, "m4");
    args.grads[1] = take_optional_output(call, "grad2", REAL, "k4");
    RUN_ON_EITHER(call, bbox_overlaps_backward, &args);
}

PyMethodDef upright_methods[] = {
    METHOD(bbox_overlaps_forward),
    METHOD(bbox_overlaps_backward),
    {0},
};
