// Boxes to their corners and back, one box to a lane.
//
// The least rectangle around four points has a side through two of them, so all six pairs are
// tried. The points are sorted first, so that nothing depends on their order.
#include "kernels/boxes/corners.h"

#include "primitives/geometry/box.h"
#include "runtime/parallel.h"
#include "runtime/strided.h"

enum { CORNER_FIELDS = 8 };

#define QUARTER_TURN 0x1.921fb54442d18p0

// Lanes beyond the last row repeat it.
INLINE void find_rows(const tensor *t, isize first, isize end, real *rows[DLANES]) {
    UNROLL
    for (int lane = 0; lane < DLANES; lane++)
        rows[lane] = tensor_at(t, imin(first + lane, end - 1), 0, 0, 0);
}

INLINE void load_rows(const tensor *t, isize first, isize end, const int count, dvec *fields) {
    real *rows[DLANES];
    find_rows(t, first, end, rows);
    load_fields((const real *const *)rows, t->stride[1], count, fields);
}

INLINE void store_rows(const tensor *t, isize first, isize end, const int count,
                       const dvec *fields) {
    real *rows[DLANES];
    find_rows(t, first, end, rows);
    store_fields(rows, count, fields);
}

INLINE rectangle load_rectangles(const tensor *boxes, isize first, isize end) {
    dvec f[FIELDS_2D];
    load_rows(boxes, first, end, FIELDS_2D, f);
    const rotation turn = rotation_by(f[4]);
    return (rectangle){f[0], f[1], turn.cos, turn.sin, 0.5 * f[2], 0.5 * f[3]};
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

// By x, and then by y.
INLINE void sort_points(point p[4]) {
    static const int network[5][2] = {{0, 1}, {2, 3}, {0, 2}, {1, 3}, {1, 2}};
    UNROLL
    for (int step = 0; step < 5; step++) {
        point *a = &p[network[step][0]], *b = &p[network[step][1]];
        const dvec_mask after = (a->x > b->x) | ((a->x == b->x) & (a->y > b->y));
        dvec_swap(after, &a->x, &b->x);
        dvec_swap(after, &a->y, &b->y);
    }
}

// The bounds of points, along a direction and across it, in units of its length. p[0] is at 0.
typedef struct {
    point low, high;
} extent;

INLINE extent extent_along(const point p[4], point direction) {
    extent e = {0};
    UNROLL
    for (int k = 1; k < 4; k++) {
        const dvec u = p[k].x * direction.x + p[k].y * direction.y;
        const dvec v = p[k].y * direction.x - p[k].x * direction.y;
        e = (extent){{dvec_min(e.low.x, u), dvec_min(e.low.y, v)},
                     {dvec_max(e.high.x, u), dvec_max(e.high.y, v)}};
    }
    return e;
}

// Of directions that tie, the first wins. Any will do for a pair of equal points.
INLINE point best_direction(const point p[4]) {
    static const int pairs[6][2] = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}};
    point best = {dvec_splat(1)};
    dvec least = dvec_splat(INFINITY);
    UNROLL
    for (int k = 0; k < 6; k++) {
        const point tail = p[pairs[k][0]], head = p[pairs[k][1]];
        point d = {head.x - tail.x, head.y - tail.y};
        d.x = dvec_select(d.x * d.x + d.y * d.y > 0x1p-900, d.x, dvec_splat(1));
        const extent e = extent_along(p, d);
        const dvec w = e.high.x - e.low.x, h = e.high.y - e.low.y,
                   per_square = 1 / (d.x * d.x + d.y * d.y);
        const dvec area = w * h * per_square, rounding = 1e-15 * (w + h) * (w + h) * per_square;
        const dvec_mask smaller = area < least - rounding;
        least = dvec_select(smaller, area, least);
        best = (point){dvec_select(smaller, d.x, best.x), dvec_select(smaller, d.y, best.y)};
    }
    return best;
}

// (x, y, w, h, angle), with the angle from 0 to a quarter turn.
INLINE void fit_rectangle(point p[4], dvec box[FIELDS_2D]) {
    sort_points(p);
    const point origin = p[0];
    dvec size = {0};
    UNROLL
    for (int k = 0; k < 4; k++) { // halved, because a whole difference may overflow
        p[k] = (point){0.5 * p[k].x - 0.5 * origin.x, 0.5 * p[k].y - 0.5 * origin.y};
        size = dvec_max(size, dvec_max(p[k].x, dvec_abs(p[k].y)));
    }
    const dvec scale = normalising_scale(size), unscale = 1 / scale;
    UNROLL
    for (int k = 1; k < 4; k++)
        p[k] = (point){p[k].x * scale, p[k].y * scale};

    // Sorting made x >= 0, so a direction that is not in the first quadrant is a quarter turn from
    // it.
    point d = best_direction(p);
    const dvec_mask turned = (d.y < 0) | (d.x == 0);
    d.y = dvec_abs(d.y);
    dvec_swap(turned, &d.x, &d.y);
    const dvec length = dvec_sqrt(d.x * d.x + d.y * d.y);
    const rotation turn = {d.x / length, d.y / length};
    const extent e = extent_along(p, (point){turn.cos, turn.sin});
    const dvec u = e.low.x + e.high.x, v = e.low.y + e.high.y;
    box[0] = origin.x + (u * turn.cos - v * turn.sin) * unscale;
    box[1] = origin.y + (u * turn.sin + v * turn.cos) * unscale;
    box[2] = 2 * (e.high.x - e.low.x) * unscale;
    box[3] = 2 * (e.high.y - e.low.y) * unscale;
    box[4] = acute_angle_of(turn);
}

INLINE void apply_convention(const corners_to_boxes_args *args, dvec box[FIELDS_2D]) {
    dvec angle = box[4];
    dvec_mask swap;
    if (args->long_edge) {
        // Either side of a square may be its w: take the smaller turn.
        const dvec longer = dvec_max(box[2], box[3]);
        const dvec_mask square = dvec_abs(box[2] - box[3]) <= 1e-14 * longer;
        swap = (square & (angle > QUARTER_TURN / 2)) | (~square & (box[2] < box[3]));
        box[2] = dvec_select(square, longer, box[2]);
        box[3] = dvec_select(square, longer, box[3]);
        angle -= dvec_keep(swap, dvec_splat(QUARTER_TURN));
        const dvec half_turn = dvec_splat(2 * QUARTER_TURN);
        angle += dvec_keep(angle < args->lowest, half_turn) -
                 dvec_keep(angle > args->highest, half_turn);
    } else {
        const dvec_mask below = angle<args->lowest, above = angle> args->highest;
        swap = below | above;
        angle +=
            dvec_keep(below, dvec_splat(QUARTER_TURN)) - dvec_keep(above, dvec_splat(QUARTER_TURN));
    }
    dvec_swap(swap, &box[2], &box[3]);
    box[4] = dvec_clamp(angle, dvec_splat(args->lowest), dvec_splat(args->highest));
}

static void write_boxes(const void *context, range boxes, int worker) {
    const corners_to_boxes_args args = *(const corners_to_boxes_args *)context;
    for (isize i = boxes.begin; i < boxes.end; i += DLANES) {
        dvec f[CORNER_FIELDS], box[FIELDS_2D], nan_if_invalid = {0};
        load_rows(&args.corners, i, boxes.end, CORNER_FIELDS, f);
        point p[4];
        UNROLL
        for (isize k = 0; k < 4; k++) {
            p[k] = (point){f[2 * k], f[2 * k + 1]};
            nan_if_invalid += 0 * p[k].x + 0 * p[k].y;
        }
        fit_rectangle(p, box);
        apply_convention(&args, box);
        UNROLL
        for (int field = 0; field < FIELDS_2D; field++)
            box[field] += nan_if_invalid; // which also clears the sign of a zero
        store_rows(&args.boxes, i, boxes.end, FIELDS_2D, box);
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

status KERNEL(corners_to_boxes)(const corners_to_boxes_args *args, scratch *memory) {
    return run_rows(&args->boxes, 25, write_boxes, args);
}
