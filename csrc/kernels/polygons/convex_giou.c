// The GIoU of a convex hull and a quadrilateral, and its gradient by the hull's points.
//
// An area's derivative is the integral of its boundary's normal velocity. For the common area, that
// runs over the part of the hull's edges inside the quadrilateral. An edge on the other's boundary,
// or a corner on the other's corner, counts by half, so equal shapes have gradient 0.
#include "kernels/polygons/polygons.h"

#include "primitives/geometry/hull.h"
#include "primitives/geometry/polygon.h"
#include "runtime/parallel.h"

typedef struct {
    const polygon_args *args;
    isize points, worker_size;
    vertex *vertices;
} giou_job;

INLINE point in_all_lanes(vertex v) {
    return (point){dvec_splat(v.x), dvec_splat(v.y)};
}

INLINE vertex from_first_lane(point p, isize index) {
    return (vertex){p.x[0], p.y[0], index};
}

// Twice the area.
static double area_of(const vertex *hull, isize size) {
    double area = 0;
    for (isize k = 2; k < size; k++)
        area += (hull[k - 1].x - hull[0].x) * (hull[k].y - hull[0].y) -
                (hull[k - 1].y - hull[0].y) * (hull[k].x - hull[0].x);
    return area;
}

// With t from 0 at `from` to 1 at `to`: the integrals of 1 - t and of t inside the quadrilateral,
// which turns x towards y. The line enters or leaves it wherever an edge changes sides.
static void cover_edge(vertex from, vertex to, const vertex quadri[4], double shares[2]) {
    const double x = to.x - from.x, y = to.y - from.y;
    double side[4], along[4];
    for (int k = 0; k < 4; k++) {
        side[k] = x * (quadri[k].y - from.y) - y * (quadri[k].x - from.x);
        along[k] = (x * (quadri[k].x - from.x) + y * (quadri[k].y - from.y)) /
                   fmax(x * x + y * y, DBL_MIN);
    }
    shares[0] = shares[1] = 0;
    for (int k = 0, next = 1; k < 4; k++, next = (k + 1) % 4) {
        const double enters =
            ((side[k] > 0) - (side[k] < 0) - (side[next] > 0) + (side[next] < 0)) / 2.0;
        if (enters == 0)
            continue;
        const double t = along[k] + (along[next] - along[k]) * (side[k] / (side[k] - side[next]));
        const double rest = 1 - fmin(fmax(t, 0), 1);
        shares[0] += enters * rest * rest / 2;
        shares[1] += enters * rest * (2 - rest) / 2;
    }
}

// Adds the edge's outward normal, as long as the edge, to the slopes of its two ends.
static void push_edge(vertex from, vertex to, const double weights[2], vertex *slopes) {
    for (int end = 0; end < 2; end++) {
        vertex *slope = &slopes[end ? to.index : from.index];
        slope->x += weights[end] * (to.y - from.y);
        slope->y -= weights[end] * (to.x - from.x);
    }
}

static double share_of_corner(vertex v, const vertex quadri[4]) {
    for (int k = 0; k < 4; k++)
        if (v.x == quadri[k].x && v.y == quadri[k].y)
            return 0.5;
    return 1;
}

// `slopes` has room for the quadrilateral's corners too, and the others for twice that.
static double measure_giou(vertex *points, isize count, point corners[4], vertex *hull,
                           vertex *joint, vertex *slopes) {
    const isize size = imin(KERNEL(convex_hull)(points, count, hull), count);
    polygon_overlap sums = overlap_with(corners);
    vertex quadri[4];
    for (int k = 0; k < 4; k++)
        points[size + k] = quadri[k] =
            from_first_lane(corners[sums.quadri_area[0] < 0 ? 3 - k : k], count + k);
    for (isize k = 0; k < size; k++) {
        add_edge(&sums, in_all_lanes(hull[k]), in_all_lanes(hull[(k + 1) % size]));
        points[k] = hull[k];
    }
    const isize joint_size = KERNEL(convex_hull)(points, size + 4, joint);
    const double own = without_noise(dvec_splat(fmax(area_of(hull, size), 0)), sums.own_noise)[0];
    const double common = common_area(&sums, dvec_splat(own))[0];
    const double either = own + fabs(sums.quadri_area[0]) - common;
    const double enclosure = fmax(area_of(joint, joint_size), either);
    if (!(either > 0x1p-500))
        return -1;

    // Of common / either + either / enclosure - 1. The 2 is because all these areas are doubled.
    const double by_own = 2 * (1 / enclosure - common / either / either);
    const double by_common = 2 / either - by_own,
                 by_enclosure = -2 * either / enclosure / enclosure;
    for (isize k = 0; k < size; k++) {
        double weights[2];
        cover_edge(hull[k], hull[(k + 1) % size], quadri, weights);
        for (int end = 0; end < 2; end++)
            weights[end] = by_common * weights[end] + by_own / 2;
        push_edge(hull[k], hull[(k + 1) % size], weights, slopes);
    }
    for (isize k = 0; k < joint_size; k++) {
        const vertex from = joint[k], to = joint[(k + 1) % joint_size];
        const double weights[2] = {by_enclosure / 2 * share_of_corner(from, quadri),
                                   by_enclosure / 2 * share_of_corner(to, quadri)};
        push_edge(from, to, weights, slopes);
    }
    return common / either + either / enclosure - 1;
}

static void measure_rows(const void *context, range rows, int worker) {
    const giou_job *job = context;
    const isize count = job->points, room = count + 4;
    vertex *points = job->vertices + worker * job->worker_size, *slopes = points + room;
    for (isize row = rows.begin; row < rows.end; row++) {
        vertex given[4];
        const bool is_finite = read_vertices(as_matrix(&job->args->firsts), row, count, points) &&
                               read_vertices(as_matrix(&job->args->quadris), row, 4, given);
        memset(slopes, 0, (size_t)room * sizeof *slopes);
        double giou = NAN, scale = NAN;
        if (is_finite) {
            point quadri[4];
            for (int k = 0; k < 4; k++)
                quadri[k] = in_all_lanes(given[k]);
            dvec reach = reach_of(quadri, 4, quadri[0], (dvec){0});
            for (isize k = 0; k < count; k++)
                reach = reach_of((point[]){in_all_lanes(points[k])}, 1, quadri[0], reach);
            const frame f = frame_at(quadri[0], reach);
            place_quadri(f, quadri);
            for (isize k = 0; k < count; k++)
                points[k] = from_first_lane(in_frame(f, in_all_lanes(points[k])), k);
            giou = measure_giou(points, count, quadri, slopes + room, slopes + 3 * room, slopes);
            scale = f.scale[0];
        }
        ((real *)job->args->output.data)[row] = (real)giou;
        real *to = (real *)job->args->slopes.data + row * 2 * count;
        for (isize k = 0; k < count; k++) {
            to[2 * k] = (real)(slopes[k].x * scale);
            to[2 * k + 1] = (real)(slopes[k].y * scale);
        }
    }
}

status KERNEL(convex_giou)(const polygon_args *args, scratch *memory) {
    const isize count = args->firsts.shape[0], points = args->firsts.shape[1] / 2;
    const int workers = (int)imin(parallel_workers(80 * (double)(count * points)), count);
    giou_job job = {args, points, round_up(6 * (points + 4), CACHE_LINE)};
    job.vertices = SCRATCH_ARRAY(memory, vertex, workers * job.worker_size);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, count, measure_rows, &job);
    return STATUS_OK;
}
