// Quadrilaterals, convex hulls or points against every one of a set of quadrilaterals.
#include "kernels/polygons/polygons.h"

#include "primitives/geometry/all_pairs.h"
#include "primitives/geometry/hull.h"
#include "primitives/geometry/polygon.h"
#include "primitives/geometry/polygon_set.h"
#include "runtime/parallel.h"

static status against_quadris(const polygon_args *args, pair_matrix pairs, scratch *memory) {
    const isize count = args->firsts.shape[0], quadris = args->quadris.shape[0];
    bounds *all = SCRATCH_ARRAY(memory, bounds, count + quadris);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(bound_polygons)(as_matrix(&args->firsts), count, args->firsts.shape[1] / 2, all);
    KERNEL(bound_polygons)(as_matrix(&args->quadris), quadris, 4, all + count);
    pairs.rows = all;
    pairs.columns = all + count;
    pairs.output = &args->output;
    return KERNEL(measure_all_pairs)(&pairs, memory);
}

status KERNEL(quadri_iou)(const polygon_args *args, scratch *memory) {
    const quadri_pairs sets = {as_matrix(&args->firsts), as_matrix(&args->quadris),
                               args->over_first};
    return against_quadris(args, (pair_matrix){.measure = KERNEL(measure_quadris), &sets}, memory);
}

typedef struct {
    const polygon_args *args;
    isize points;
    real *corners; // (N, points, 2): the hull, or a NaN for a set that is not finite
    isize *sizes;
    vertex *vertices; // three times `points` for each worker
} hull_set;

static void find_hulls(const void *context, range rows, int worker) {
    const hull_set *set = context;
    vertex *points = set->vertices + worker * round_up(3 * set->points, CACHE_LINE),
           *hull = points + set->points;
    for (isize row = rows.begin; row < rows.end; row++) {
        hull[0] = (vertex){NAN, NAN};
        const bool is_finite =
            read_vertices(as_matrix(&set->args->firsts), row, set->points, points);
        const isize size = is_finite ? KERNEL(convex_hull)(points, set->points, hull) : 1;
        set->sizes[row] = imin(size, set->points);
        for (isize k = 0; k < set->sizes[row]; k++) {
            set->corners[2 * (row * set->points + k)] = (real)hull[k].x;
            set->corners[2 * (row * set->points + k) + 1] = (real)hull[k].y;
        }
    }
}

// After its last corner, a hull stays at its first.
INLINE point corner_of(const hull_set *set, const isize rows[DLANES], isize k) {
    dvec x = {0}, y = {0};
    UNROLL
    for (int lane = 0; lane < DLANES; lane++) {
        const real *corner =
            set->corners + 2 * (rows[lane] * set->points + k * (k < set->sizes[rows[lane]]));
        x[lane] = corner[0];
        y[lane] = corner[1];
    }
    return (point){x, y};
}

static isize measure_hulls(pair_queue *queue, const void *context) {
    const hull_set *set = context;
    const isize count = drain(queue);
    for (isize i = 0; i < count; i += DLANES) {
        const isize *rows = queue->first + i;
        isize corners = 0;
        for (int lane = 0; lane < DLANES; lane++)
            corners = imax(corners, set->sizes[rows[lane]]);
        point quadri[4];
        gather_quadris(as_matrix(&set->args->quadris), queue->second + i, quadri);
        const point origin = corner_of(set, rows, 0);
        dvec reach = reach_of(quadri, 4, origin, (dvec){0}), area = {0};
        for (isize k = 1; k < corners; k++) {
            const point corner = corner_of(set, rows, k);
            reach = reach_of(&corner, 1, origin, reach);
        }
        const frame f = frame_at(origin, reach);
        place_quadri(f, quadri);
        polygon_overlap sums = overlap_with(quadri);
        point from = in_frame(f, origin);
        for (isize k = 1; k <= corners; k++) {
            const point to = in_frame(f, corner_of(set, rows, k));
            add_edge(&sums, from, to);
            area += from.x * to.y - from.y * to.x;
            from = to;
        }
        dvec_store(queue->overlap + i, overlap_ratio(&sums, area, false));
    }
    return count;
}

status KERNEL(convex_iou)(const polygon_args *args, scratch *memory) {
    const isize count = args->firsts.shape[0], points = args->firsts.shape[1] / 2;
    const int workers = (int)imin(parallel_workers(20 * (double)(count * points)), count);
    const hull_set set = {
        .args = args,
        .points = points,
        .corners = SCRATCH_ARRAY(memory, real, 2 * count * points),
        .sizes = SCRATCH_ARRAY(memory, isize, count),
        .vertices = SCRATCH_ARRAY(memory, vertex, workers * round_up(3 * points, CACHE_LINE))};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, count, find_hulls, &set);
    return against_quadris(args, (pair_matrix){.measure = measure_hulls, &set}, memory);
}

// Counts the edges that a ray along +x crosses. The point is the origin, so each test is one
// product against another, and an edge gives the same answer in both directions.
static isize measure_points(pair_queue *queue, const void *context) {
    const polygon_args *args = context;
    const isize count = drain(queue);
    for (isize i = 0; i < count; i += DLANES) {
        point quadri[4], origin = {0};
        gather_quadris(as_matrix(&args->quadris), queue->second + i, quadri);
        for (int lane = 0; lane < DLANES; lane++) {
            origin.x[lane] = *tensor_at(&args->firsts, queue->first[i + lane], 0, 0, 0);
            origin.y[lane] = *tensor_at(&args->firsts, queue->first[i + lane], 1, 0, 0);
        }
        place_quadri(frame_at(origin, reach_of(quadri, 4, origin, (dvec){0})), quadri);
        dvec_mask odd = {0}, on_edge = {0};
        UNROLL
        for (int k = 0; k < 4; k++) {
            const point a = quadri[k], b = quadri[(k + 1) % 4];
            const dvec turn = a.x * b.y - a.y * b.x;
            on_edge |= (turn == 0) & (a.x * b.x + a.y * b.y <= 0);
            odd ^= ((a.y <= 0) & (b.y > 0) & (turn > 0)) | ((b.y <= 0) & (a.y > 0) & (turn < 0));
        }
        dvec_store(queue->overlap + i, dvec_keep(odd | on_edge, 1 + 0 * doubled_area(quadri)));
    }
    return count;
}

status KERNEL(points_in_polygons)(const polygon_args *args, scratch *memory) {
    return against_quadris(args, (pair_matrix){.measure = measure_points, args, .as_flags = true},
                           memory);
}
