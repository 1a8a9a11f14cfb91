// Boxes to their corners and back, one box to a lane, for either processor.
#pragma once

#include "kernels/boxes/corners.h"
#include "kernels/boxes/rows.h"

INLINE rectangle load_rectangles(const tensor *boxes, isize first, isize end) {
    dvec f[FIELDS_2D];
    load_rows(boxes, first, end, FIELDS_2D, f);
    const rotation turn = rotation_by(f[4]);
    return (rectangle){
        .x = f[0], .y = f[1], .cos = turn.cos, .sin = turn.sin, .a = 0.5 * f[2], .b = 0.5 * f[3]};
}

INLINE void write_corners(const boxes_to_corners_args *args, isize first, isize end) {
    const rectangle r = load_rectangles(&args->boxes, first, end);
    point c[4];
    find_corners(&r, c);
    const dvec fields[] = {c[0].x, c[0].y, c[1].x, c[1].y, c[2].x, c[2].y, c[3].x, c[3].y};
    store_rows(&args->corners, first, end, CORNER_FIELDS, fields);
}

INLINE void write_gradients(const boxes_to_corners_args *args, isize first, isize end) {
    const rectangle r = load_rectangles(&args->boxes, first, end);
    dvec upstream[CORNER_FIELDS], by[FIELDS_2D] = {0};
    load_rows(&args->corners, first, end, CORNER_FIELDS, upstream);
    UNROLL
    for (isize k = 0; k < 4; k++) {
        const point grad = {upstream[2 * k], upstream[2 * k + 1]}, arm = corner_offset(&r, (int)k);
        by[0] += grad.x;
        by[1] += grad.y;
        by[2] += 0.5 * corner_sign_a((int)k) * (grad.x * r.cos + grad.y * r.sin);
        by[3] += 0.5 * corner_sign_b((int)k) * (grad.y * r.cos - grad.x * r.sin);
        by[4] += arm.x * grad.y - arm.y * grad.x;
    }
    store_rows(&args->grad_boxes, first, end, FIELDS_2D, by);
}
