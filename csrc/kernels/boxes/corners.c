// Boxes to their corners, one box to a lane.
#include "kernels/boxes/corners.h"

#include "kernels/boxes/rows.h"
#include "runtime/parallel.h"

INLINE rectangle load_rectangles(const tensor *boxes, isize first, isize end) {
    dvec f[FIELDS_2D];
    load_rows(boxes, first, end, FIELDS_2D, f);
    const rotation turn = rotation_by(f[4]);
    return (rectangle){
        .x = f[0], .y = f[1], .cos = turn.cos, .sin = turn.sin, .a = 0.5 * f[2], .b = 0.5 * f[3]};
}

static void write_corners(const void *context, range boxes, int worker) {
    const boxes_to_corners_args args = *(const boxes_to_corners_args *)context;
    for (isize i = boxes.begin; i < boxes.end; i += DLANES) {
        const rectangle r = load_rectangles(&args.boxes, i, boxes.end);
        point c[4];
        find_corners(&r, c);
        const dvec fields[] = {c[0].x, c[0].y, c[1].x, c[1].y, c[2].x, c[2].y, c[3].x, c[3].y};
        store_rows(&args.corners, i, boxes.end, CORNER_FIELDS, fields);
    }
}

static void write_gradients(const void *context, range boxes, int worker) {
    const boxes_to_corners_args args = *(const boxes_to_corners_args *)context;
    for (isize i = boxes.begin; i < boxes.end; i += DLANES) {
        const rectangle r = load_rectangles(&args.boxes, i, boxes.end);
        dvec upstream[CORNER_FIELDS], by[FIELDS_2D] = {0};
        load_rows(&args.corners, i, boxes.end, CORNER_FIELDS, upstream);
        UNROLL
        for (isize k = 0; k < 4; k++) {
            const point grad = {upstream[2 * k], upstream[2 * k + 1]},
                        arm = corner_offset(&r, (int)k);
            by[0] += grad.x;
            by[1] += grad.y;
            by[2] += 0.5 * corner_sign_a((int)k) * (grad.x * r.cos + grad.y * r.sin);
            by[3] += 0.5 * corner_sign_b((int)k) * (grad.y * r.cos - grad.x * r.sin);
            by[4] += arm.x * grad.y - arm.y * grad.x;
        }
        store_rows(&args.grad_boxes, i, boxes.end, FIELDS_2D, by);
    }
}

static status run_rows(const tensor *boxes, double nanoseconds_each, parallel_body *body,
                       const void *args) {
    const isize count = boxes->shape[0];
    parallel_for(parallel_workers(nanoseconds_each * (double)count), count, body, args);
    return STATUS_OK;
}

status KERNEL(boxes_to_corners_forward)(const boxes_to_corners_args *args, scratch *memory) {
    return run_rows(&args->boxes, 5, write_corners, args);
}

status KERNEL(boxes_to_corners_backward)(const boxes_to_corners_args *args, scratch *memory) {
    return run_rows(&args->boxes, 8, write_gradients, args);
}
