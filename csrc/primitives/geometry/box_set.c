#include "primitives/geometry/box_set.h"

#include "primitives/geometry/box_overlap.h"
#include "runtime/parallel.h"

box_set KERNEL(reserve_boxes)(isize capacity, isize fields, box_view view, bool z_at_centre,
                              scratch *memory) {
    return (box_set){SCRATCH_ARRAY(memory, box, capacity),
                     SCRATCH_ARRAY(memory, bounds, capacity),
                     fields,
                     view,
                     fields == FIELDS_3D && !is_flat(view),
                     z_at_centre};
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
        const box_lanes b = load_viewed(rows, job->rows.column_stride, set->fields, set->view);
        dvec low[2], high[2];
        bound_boxes(&b, set->is_3d, low, high);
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
        dvec_store(queue->overlap + i,
                   overlap_of_boxes(&first, &second, kind, is_3d, firsts->z_at_centre));
    }
    return count;
}
