#include "primitives/geometry/box_set.h"

#include "primitives/geometry/intersection.h"
#include "runtime/parallel.h"

box_set KERNEL(reserve_boxes)(isize capacity, isize fields, bool z_at_centre, scratch *memory) {
    return (box_set){SCRATCH_ARRAY(memory, box, capacity), SCRATCH_ARRAY(memory, bounds, capacity),
                     fields == FIELDS_3D, z_at_centre};
}

typedef struct {
    const box_set *set;
    matrix rows;
} prepare_job;

static void prepare_range(const void *context, range indices, int worker) {
    const prepare_job *job = context;
    const box_set *set = job->set;
    for (isize i = indices.begin; i < indices.end; i += DLANES) {
        const real *rows[DLANES];
        for (int lane = 0; lane < DLANES; lane++)
            rows[lane] = matrix_at(job->rows, imin(i + lane, indices.end - 1), 0);
        const box_lanes b = load_boxes(rows, job->rows.column_stride, set->is_3d);
        const point extent = half_extent(
            &(rectangle){.cos = b.cos, b.sin, 0.5 * dvec_abs(b.w), 0.5 * dvec_abs(b.h)});

        const dvec_mask finite = nan_unless_finite(&b, set->is_3d) == 0;
        const dvec centre[2] = {b.x, b.y}, half[2] = {extent.x, extent.y},
                   all = dvec_splat(INFINITY);
        dvec low[2], high[2];
        for (int axis = 0; axis < 2; axis++) {
            const dvec slack = (dvec_abs(centre[axis]) + 4 * half[axis]) * REAL_EPSILON + REAL_MIN;
            low[axis] = dvec_select(finite, centre[axis] - (half[axis] + slack), -all);
            high[axis] = dvec_select(finite, centre[axis] + (half[axis] + slack), all);
        }
        for (isize l = 0; l < imin(DLANES, indices.end - i); l++) {
            set->boxes[i + l] = box_in_lane(&b, l);
            set->bounds[i + l] =
                (bounds){{(real)low[0][l], (real)low[1][l]}, {(real)high[0][l], (real)high[1][l]}};
        }
    }
}

void KERNEL(prepare_boxes)(const box_set *set, matrix rows, isize count) {
    parallel_for(parallel_workers(10 * (double)count), count, prepare_range,
                 &(prepare_job){set, rows});
}

INLINE box_lanes gather_boxes(const box *boxes, const isize indices[DLANES]) {
    enum { FIELDS = sizeof(box) / sizeof(double) };
    _Static_assert(FIELDS % DLANES == 0, "a box is whole vectors");
    dvec f[FIELDS];
    UNROLL
    for (int field = 0; field < FIELDS; field += DLANES) {
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            f[field + lane] = dvec_load((const double *)&boxes[indices[lane]] + field);
        dvec_transpose(f + field);
    }
    return (box_lanes){.x = f[0],
                       .y = f[1],
                       .z = f[2],
                       .w = f[3],
                       .h = f[4],
                       .depth = f[5],
                       .cos = f[6],
                       .sin = f[7]};
}

isize KERNEL(measure_queue)(pair_queue *queue, const box_set *firsts, const box_set *seconds,
                            overlap_kind kind) {
    const isize count = drain(queue);
    const bool is_3d = firsts->is_3d;
    for (isize i = 0; i < count; i += DLANES) {
        const box_lanes first = gather_boxes(firsts->boxes, queue->first + i);
        const box_lanes second = gather_boxes(seconds->boxes, queue->second + i);
        box_pair p = pair_up(&first, &second, is_3d);
        if (is_3d && !firsts->z_at_centre)
            lift_to_centres(&p);
        const quantity common = intersection_of(&p, is_3d);
        dvec overlap;
        if (kind == OVERLAP_IOU)
            overlap = fraction_of(common, union_of(&p, common, is_3d)).value;
        else if (kind == OVERLAP_OVER_FIRST)
            overlap = fraction_of(common, size_of(&p, 0, is_3d)).value;
        else
            overlap = common.value / p.scale / p.scale;
        dvec_store(queue->overlap + i, overlap + p.nan_if_invalid);
    }
    return count;
}
