// Presents each kind of box to the suppression core. A box that is not finite or has no area gets
// no bounds: it takes no part, and a batch padded with such boxes would take quadratic time.
#include "kernels/boxes/nms.h"

#include "primitives/geometry/box_set.h"
#include "primitives/geometry/polygon.h"
#include "primitives/geometry/polygon_set.h"
#include "primitives/geometry/upright.h"
#include "primitives/suppression/suppression.h"

static status run_core(const nms_args *args, rivalry rivals, scratch *memory) {
    rivals.starts_group = &args->starts_group;
    rivals.threshold = args->threshold;
    if (args->kept)
        return KERNEL(suppress)(&rivals, args->leaders.data, memory);
    return KERNEL(decay_scores)(&rivals, args->rule, args->scores.data, memory);
}

static outline outline_rotated(const void *set, isize index) {
    const box b = ((const box_set *)set)->boxes[index];
    outline o;
    for (int k = 0; k < 4; k++) {
        const double u = (k == 1 || k == 2 ? b.w : -b.w) / 2, v = (k < 2 ? -b.h : b.h) / 2;
        o.x[k] = b.x + u * b.cos - v * b.sin;
        o.y[k] = b.y + u * b.sin + v * b.cos;
    }
    return o;
}

static outline outline_upright(const void *context, isize index) {
    const nms_args *args = context;
    const matrix row = matrix_from(as_matrix(&args->boxes), index, 0);
    const double x1 = *matrix_at(row, 0, 0), x2 = *matrix_at(row, 0, 2) + args->offset;
    const double y1 = *matrix_at(row, 0, 1), y2 = *matrix_at(row, 0, 3) + args->offset;
    return (outline){{x1, x2, x2, x1}, {y1, y1, y2, y2}};
}

static outline outline_quadri(const void *pairs, isize index) {
    const matrix quadris = ((const quadri_pairs *)pairs)->firsts;
    outline o;
    for (isize k = 0; k < 4; k++) {
        o.x[k] = *matrix_at(quadris, index, 2 * k);
        o.y[k] = *matrix_at(quadris, index, 2 * k + 1);
    }
    return o;
}

static isize measure_rotated(pair_queue *queue, const void *set) {
    return KERNEL(measure_queue)(queue, set, set, OVERLAP_IOU);
}

static status suppress_rotated(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    const box_set set =
        KERNEL(reserve_boxes)(count, args->boxes.shape[1], args->view, true, memory);
    double *sizes = SCRATCH_ARRAY(memory, double, count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(prepare_boxes)(&set, as_matrix(&args->boxes), count);
    for (isize i = 0; i < count; i++) {
        const box *b = &set.boxes[i];
        sizes[i] = REAL_BITS == 32 ? sqrt(fabs(b->w * b->h)) : sqrt(fabs(b->w)) * sqrt(fabs(b->h));
        if (!(b->w > 0 && b->h > 0 &&
              __builtin_isfinite(0 * b->x + 0 * b->y + 0 * b->w + 0 * b->h + b->cos)))
            set.bounds[i] = NO_BOUNDS;
    }
    return run_core(args,
                    (rivalry){.bounds = set.bounds,
                              .sizes = sizes,
                              .measure = measure_rotated,
                              .outline_of = outline_rotated,
                              .shapes = &set},
                    memory);
}

static isize measure_upright(pair_queue *queue, const void *context) {
    const nms_args *args = context;
    const matrix boxes = as_matrix(&args->boxes);
    const isize count = drain(queue);
    for (isize i = 0; i < count; i += DLANES) {
        const upright_lanes a = gather_upright(boxes, queue->first + i, args->offset),
                            b = gather_upright(boxes, queue->second + i, args->offset);
        dvec_store(queue->overlap + i, upright_overlap(&a, &b, false, 0));
    }
    return count;
}

static void find_cores(const nms_args *args, bounds *cores, double *sizes) {
    const isize count = args->boxes.shape[0];
    for (isize first = 0; first < count; first += DLANES) {
        isize rows[DLANES];
        for (int lane = 0; lane < DLANES; lane++)
            rows[lane] = imin(first + lane, count - 1);
        upright_lanes b = gather_upright(as_matrix(&args->boxes), rows, args->offset);
        const dvec size = REAL_BITS == 32
                              ? dvec_sqrt(b.area)
                              : dvec_sqrt(b.high[0] - b.low[0]) * dvec_sqrt(b.high[1] - b.low[1]);
        shrink_to_core(&b, args->threshold);
        UNROLL
        for (int lane = 0; lane < DLANES; lane++) {
            // Rounding keeps the order of numbers, so cores that touch still do.
            cores[rows[lane]] = (bounds){{(real)b.low[0][lane], (real)b.low[1][lane]},
                                         {(real)b.high[0][lane], (real)b.high[1][lane]}};
            sizes[rows[lane]] = size[lane];
        }
    }
}

static status suppress_upright(const nms_args *args, scratch *memory) {
    bounds *cores = SCRATCH_ARRAY(memory, bounds, args->boxes.shape[0]);
    double *sizes = SCRATCH_ARRAY(memory, double, args->boxes.shape[0]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    find_cores(args, cores, sizes);
    return run_core(args,
                    (rivalry){.bounds = cores,
                              .sizes = sizes,
                              .measure = measure_upright,
                              .outline_of = outline_upright,
                              .shapes = args},
                    memory);
}

static status suppress_quadris(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    const quadri_pairs quadris = {as_matrix(&args->boxes), as_matrix(&args->boxes)};
    bounds *all = SCRATCH_ARRAY(memory, bounds, count);
    double *sizes = SCRATCH_ARRAY(memory, double, count);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(bound_polygons)(quadris.firsts, count, 4, all);
    for (isize first = 0; first < count; first += DLANES) {
        isize rows[DLANES];
        for (int lane = 0; lane < DLANES; lane++)
            rows[lane] = imin(first + lane, count - 1);
        point q[4];
        gather_quadris(quadris.firsts, rows, q);
        const frame f = frame_at(q[0], reach_of(q, 4, q[0], (dvec){0}));
        place_quadri(f, q);
        const dvec size = dvec_sqrt(0.5 * dvec_abs(doubled_area(q))) / f.scale;
        for (int lane = 0; lane < DLANES; lane++) {
            sizes[rows[lane]] = size[lane];
            if (!(size[lane] > 0 && size[lane] < INFINITY))
                all[rows[lane]] = NO_BOUNDS;
        }
    }
    return run_core(args,
                    (rivalry){.bounds = all,
                              .sizes = sizes,
                              .measure = KERNEL(measure_quadris),
                              .outline_of = outline_quadri,
                              .shapes = &quadris},
                    memory);
}

static status suppress_in_order(const nms_args *args, scratch *memory) {
    if (args->boxes.shape[1] == QUADRI_FIELDS)
        return suppress_quadris(args, memory);
    return (args->boxes.shape[1] == 4 ? suppress_upright : suppress_rotated)(args, memory);
}

status KERNEL(nms)(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0], fields = args->boxes.shape[1];
    int64_t *order = SCRATCH_ARRAY(memory, int64_t, count);
    int64_t *leaders = SCRATCH_ARRAY(memory, int64_t, args->kept ? count : 0);
    real *boxes = SCRATCH_ARRAY(memory, real, count * fields);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const matrix given = as_matrix(&args->boxes);
    for (isize i = 0; i < count; i++) {
        order[i] = READ_ONCE((const int64_t *)args->order.data + i * args->order.stride[0]);
        if (order[i] < 0 || order[i] >= count)
            return STATUS_BAD_INDEX;
        if (fields == 4 && given.column_stride == 1)
            memcpy(boxes + 4 * i, matrix_at(given, order[i], 0), 4 * sizeof(real));
        else
            for (isize field = 0; field < fields; field++)
                boxes[i * fields + field] = *matrix_at(given, order[i], field);
    }

    bool never = false;
    nms_args ordered = *args;
    ordered.boxes = (tensor){boxes, {count, fields}, {fields, 1}};
    ordered.leaders.data = leaders;
    if (!args->starts_group.data)
        ordered.starts_group = (tensor){.data = &never, .shape = {count}};
    const status result = suppress_in_order(&ordered, memory);
    if (result != STATUS_OK || !args->kept)
        return result;

    for (isize i = 0; args->leaders.data && i < count; i++)
        ((int64_t *)args->leaders.data)[order[i]] = order[leaders[i]];
    isize kept = 0;
    for (isize i = 0; i < count; i++) {
        order[kept] = order[i];
        kept += leaders[i] == i;
    }
    *args->kept = (kept_boxes){order, kept};
    return STATUS_OK;
}
