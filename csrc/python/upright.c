// Upright boxes. Their suppression is that of all boxes, in boxes.c.
#include "python/call.h"
#include "kernels/upright/bbox_overlaps.h"

WRAPPER(bbox_overlaps) {
    bbox_overlaps_args args = {0};
    args.boxes1 = take_input(call, "boxes1", REAL, "m4");
    args.boxes2 = take_input(call, "boxes2", REAL, "k4");
    args.aligned = take_flag(call, "aligned");
    args.over_first = take_flag(call, "over_first");
    args.offset = take_double(call, "offset");
    args.output = take_output(call, "output", REAL, args.aligned ? "1k" : "mk");
    require(call, !args.aligned || args.boxes1.shape[0] == args.boxes2.shape[0], "equal counts");
    RUN_KERNEL(call, bbox_overlaps, &args);
}

PyMethodDef upright_methods[] = {
    METHOD(bbox_overlaps),
    {0},
};
