// The rectangle of least area around each set of points, one set to a lane.
//
// It has a side along an edge of the convex hull, so each is tried. Four points need no hull: all
// six pairs are tried. Either way the points are sorted first, so that nothing depends on their
// order. On a large hull, the extreme corners follow the edge around, like rotating calipers.
#include "kernels/boxes/fit_rectangles.h"

#include "kernels/boxes/rows.h"
#include "primitives/geometry/hull.h"
#include "runtime/parallel.h"

#include <math.h>

#define QUARTER_TURN 0x1.921fb54442d18p0

enum { MOST_WITHOUT_CALIPERS = 100 };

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

INLINE extent extent_along(const point *p, isize count, point direction) {
    extent e = {0};
    for (isize k = 1; k < count; k++) {
        const dvec u = p[k].x * direction.x + p[k].y * direction.y;
        const dvec v = p[k].y * direction.x - p[k].x * direction.y;
        e = (extent){{dvec_min(e.low.x, u), dvec_min(e.low.y, v)},
                     {dvec_max(e.high.x, u), dvec_max(e.high.y, v)}};
    }
    return e;
}

// For each lane, the corners that were furthest in each of four directions.
typedef struct {
    isize corners[4][DLANES], sizes[DLANES];
    dvec width, height; // of the hull
} calipers;

// The largest of x * dx + y * dy over one lane's hull, found by walking uphill from `corner`.
// Rounding leaves dents, so a walk goes on through any that is less than `noise` deep.
static double climb(const point *p, int lane, isize size, double dx, double dy, double noise,
                    isize *corner) {
    double best = p[*corner].x[lane] * dx + p[*corner].y[lane] * dy;
    for (isize step = 1; step >= -1; step -= 2) {
        for (isize k = *corner, walked = 1; walked < size; walked++) {
            k += step;
            k = k < 0 ? size - 1 : k == size ? 0 : k;
            const double value = p[k].x[lane] * dx + p[k].y[lane] * dy;
            if (value < best - noise)
                break;
            if (value > best) {
                best = value;
                *corner = k;
            }
        }
    }
    return best;
}

// Equals extent_along, in constant time on average while the direction turns steadily.
static extent extent_by_calipers(const point *p, point direction, calipers *c) {
    dvec found[4] = {0};
    for (int lane = 0; lane < DLANES; lane++) {
        double dx = direction.x[lane], dy = direction.y[lane];
        for (int side = 0; side < 4; side++) {
            const double noise = 1e-14 * (fabs(dx) * c->width[lane] + fabs(dy) * c->height[lane]);
            found[side][lane] =
                climb(p, lane, c->sizes[lane], dx, dy, noise, &c->corners[side][lane]);
            const double turned_x = -dy;
            dy = dx;
            dx = turned_x;
        }
    }
    return (extent){{-found[2], -found[3]}, {found[0], found[1]}};
}

// Of directions that tie, the first wins. Any will do for a pair of equal points.
INLINE point best_direction(const point *p, isize count, const isize *hull_sizes) {
    static const int pairs[6][2] = {{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}};
    const bool is_hull = hull_sizes, is_large = is_hull && count > MOST_WITHOUT_CALIPERS;
    calipers c;
    if (is_large) {
        const extent upright = extent_along(p, count, (point){dvec_splat(1)});
        c = (calipers){.width = upright.high.x, .height = upright.high.y - upright.low.y};
        memcpy(c.sizes, hull_sizes, sizeof c.sizes);
    }
    point best = {dvec_splat(1)};
    dvec least = dvec_splat(INFINITY);
    for (isize k = 0; k < (is_hull ? count - 1 : 6); k++) {
        const point tail = p[is_hull ? k : pairs[k][0]], head = p[is_hull ? k + 1 : pairs[k][1]];
        point d = {head.x - tail.x, head.y - tail.y};
        const dvec_mask apart = d.x * d.x + d.y * d.y > 0x1p-900;
        d.x = dvec_select(apart, d.x, dvec_splat(1));
        const extent e = is_large ? extent_by_calipers(p, d, &c) : extent_along(p, count, d);
        const dvec w = e.high.x - e.low.x, h = e.high.y - e.low.y,
                   per_square = 1 / (d.x * d.x + d.y * d.y);
        const dvec area = w * h * per_square, rounding = 1e-15 * (w + h) * (w + h) * per_square;
        // How far a hull is padded depends on the other lanes, and must not matter.
        const dvec_mask smaller = (area < least - rounding) & (is_hull ? apart : ~(dvec_mask){0});
        least = dvec_select(smaller, area, least);
        best = (point){dvec_select(smaller, d.x, best.x), dvec_select(smaller, d.y, best.y)};
    }
    return best;
}

// Its angle is from 0 to a quarter turn. p[0] has the least x, and a hull ends with it too.
// Without `hull_sizes`, these are any four points.
INLINE rectangle least_rectangle(point *p, isize count, const isize *hull_sizes) {
    const point origin = p[0];
    dvec size = {0};
    for (isize k = 0; k < count; k++) { // halved, because a whole difference may overflow
        p[k] = (point){0.5 * p[k].x - 0.5 * origin.x, 0.5 * p[k].y - 0.5 * origin.y};
        size = dvec_max(size, dvec_max(p[k].x, dvec_abs(p[k].y)));
    }
    const dvec scale = normalising_scale(size), unscale = 1 / scale;
    for (isize k = 1; k < count; k++)
        p[k] = (point){p[k].x * scale, p[k].y * scale};

    // A direction outside the first quadrant is a half or a quarter turn from it.
    point d = best_direction(p, count, hull_sizes);
    const dvec_mask turned = (dvec_times_sign(d.y, d.x) < 0) | (d.x == 0);
    d = (point){dvec_abs(d.x), dvec_abs(d.y)};
    dvec_swap(turned, &d.x, &d.y);
    const dvec length = dvec_sqrt(d.x * d.x + d.y * d.y);
    const rotation turn = {d.x / length, d.y / length};
    const extent e = extent_along(p, count, (point){turn.cos, turn.sin});
    const dvec u = e.low.x + e.high.x, v = e.low.y + e.high.y;
    return (rectangle){.x = origin.x + (u * turn.cos - v * turn.sin) * unscale,
                       .y = origin.y + (u * turn.sin + v * turn.cos) * unscale,
                       .cos = turn.cos,
                       .sin = turn.sin,
                       .a = (e.high.x - e.low.x) * unscale,
                       .b = (e.high.y - e.low.y) * unscale};
}

INLINE void apply_convention(const fit_rectangles_args *args, dvec box[FIELDS_2D]) {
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

// Adding `nan_if_invalid` also clears the sign of a zero.
INLINE void store_rectangles(const fit_rectangles_args *args, isize first, isize end, rectangle r,
                             dvec nan_if_invalid) {
    if (args->output.shape[1] == CORNER_FIELDS) {
        point c[4];
        find_corners(&r, c);
        dvec fields[] = {c[3].x, c[3].y, c[2].x, c[2].y, c[1].x, c[1].y, c[0].x, c[0].y};
        UNROLL
        for (int field = 0; field < CORNER_FIELDS; field++)
            fields[field] += nan_if_invalid;
        store_rows(&args->output, first, end, CORNER_FIELDS, fields);
        return;
    }
    dvec box[] = {r.x, r.y, 2 * r.a, 2 * r.b, acute_angle_of((rotation){r.cos, r.sin})};
    apply_convention(args, box);
    UNROLL
    for (int field = 0; field < FIELDS_2D; field++)
        box[field] += nan_if_invalid;
    store_rows(&args->output, first, end, FIELDS_2D, box);
}

static void fit_to_corners(const void *context, range sets, int worker) {
    const fit_rectangles_args args = *(const fit_rectangles_args *)context;
    for (isize i = sets.begin; i < sets.end; i += DLANES) {
        dvec f[CORNER_FIELDS], nan_if_invalid = {0};
        load_rows(&args.points, i, sets.end, CORNER_FIELDS, f);
        point p[4];
        UNROLL
        for (isize k = 0; k < 4; k++) {
            p[k] = (point){f[2 * k], f[2 * k + 1]};
            nan_if_invalid += 0 * p[k].x + 0 * p[k].y;
        }
        sort_points(p);
        store_rectangles(&args, i, sets.end, least_rectangle(p, 4, NULL), nan_if_invalid);
    }
}

typedef struct {
    const fit_rectangles_args *args;
    isize
        room; // more than the points; a worker has that many corners, and three times the vertices
    point *corners;
    vertex *vertices;
} hull_job;

static void fit_to_hulls(const void *context, range sets, int worker) {
    const hull_job *job = context;
    const isize count = job->args->points.shape[1] / 2;
    point *p = job->corners + worker * job->room;
    vertex *points = job->vertices + 3 * job->room * worker, *hull = points + job->room;
    for (isize i = sets.begin; i < sets.end; i += DLANES) {
        dvec nan_if_invalid = {0};
        isize largest = 0, sizes[DLANES];
        for (int lane = 0; lane < DLANES; lane++) {
            const isize row = imin(i + lane, sets.end - 1);
            const bool is_finite = read_vertices(as_matrix(&job->args->points), row, count, points);
            hull[0] = (vertex){0};
            const isize size = sizes[lane] =
                is_finite ? imin(KERNEL(convex_hull)(points, count, hull), count) : 1;
            nan_if_invalid[lane] = is_finite ? 0 : NAN;
            largest = imax(largest, size);
            for (isize k = 0; k <= count; k++) {
                p[k].x[lane] = hull[k * (k < size)].x;
                p[k].y[lane] = hull[k * (k < size)].y;
            }
        }
        store_rectangles(job->args, i, sets.end, least_rectangle(p, largest + 1, sizes),
                         nan_if_invalid);
    }
}

status KERNEL(fit_rectangles)(const fit_rectangles_args *args, scratch *memory) {
    const isize sets = args->points.shape[0], count = args->points.shape[1] / 2;
    if (count == 4) {
        parallel_for(parallel_workers(25 * (double)sets), sets, fit_to_corners, args);
        return STATUS_OK;
    }
    const int workers = (int)imin(parallel_workers(20 * (double)(sets * count)), sets);
    const isize room = round_up(count + 1, CACHE_LINE);
    const hull_job job = {args, room, SCRATCH_ARRAY(memory, point, workers * room),
                          SCRATCH_ARRAY(memory, vertex, 3 * room * workers)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, sets, fit_to_hulls, &job);
    return STATUS_OK;
}
