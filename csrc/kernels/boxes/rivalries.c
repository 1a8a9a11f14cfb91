// A box that is not finite or has no area gets no bounds: it takes no part, and a batch padded with
// such boxes would take quadratic time.
#include "kernels/boxes/rivalries.h"

#include "primitives/geometry/box_set.h"
#include "primitives/geometry/polygon.h"
#include "primitives/geometry/polygon_set.h"
#include "primitives/geometry/upright.h"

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

static rivalry present_rotated(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    const box_set set =
        KERNEL(reserve_boxes)(count, args->boxes.shape[1], args->view, true, memory);
    box_set *kept = SCRATCH_ARRAY(memory, box_set, 1);
    double *sizes = SCRATCH_ARRAY(memory, double, count);
    if (memory->exhausted)
        return (rivalry){0};
    *kept = set;
    KERNEL(prepare_boxes)(&set, as_matrix(&args->boxes), count);
    for (isize i = 0; i < count; i++) {
        const box *b = &set.boxes[i];
        sizes[i] = REAL_BITS == 32 ? sqrt(fabs(b->w * b->h)) : sqrt(fabs(b->w)) * sqrt(fabs(b->h));
        if (!(b->w > 0 && b->h > 0 &&
              __builtin_isfinite(0 * b->x + 0 * b->y + 0 * b->w + 0 * b->h + b->cos)))
            set.bounds[i] = NO_BOUNDS;
    }
    return (rivalry){.bounds = set.bounds,
                     .sizes = sizes,
                     .measure = measure_rotated,
                     .outline_of = outline_rotated,
                     .shapes = kept};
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

static rivalry present_upright(const nms_args *args, scratch *memory) {
    bounds *cores = SCRATCH_ARRAY(memory, bounds, args->boxes.shape[0]);
    double *sizes = SCRATCH_ARRAY(memory, double, args->boxes.shape[0]);
    if (memory->exhausted)
        return (rivalry){0};
    find_cores(args, cores, sizes);
    return (rivalry){.bounds = cores,
                     .sizes = sizes,
                     .measure = measure_upright,
                     .outline_of = outline_upright,
                     .shapes = args};
}

static rivalry present_quadris(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    quadri_pairs *quadris = SCRATCH_ARRAY(memory, quadri_pairs, 1);
    bounds *all = SCRATCH_ARRAY(memory, bounds, count);
    double *sizes = SCRATCH_ARRAY(memory, double, count);
    if (memory->exhausted)
        return (rivalry){0};
    *quadris = (quadri_pairs){as_matrix(&args->boxes), as_matrix(&args->boxes)};
    KERNEL(bound_polygons)(quadris->firsts, count, 4, all);
    for (isize first = 0; first < count; first += DLANES) {
        isize rows[DLANES];
        for (int lane = 0; lane < DLANES; lane++)
            rows[lane] = imin(first + lane, count - 1);
        point q[4];
        gather_quadris(quadris->firsts, rows, q);
        const frame f = frame_at(q[0], reach_of(q, 4, q[0], (dvec){0}));
        place_quadri(f, q);
        const dvec size = dvec_sqrt(0.5 * dvec_abs(doubled_area(q))) / f.scale;
        for (int lane = 0; lane < DLANES; lane++) {
            sizes[rows[lane]] = size[lane];
            if (!(size[lane] > 0 && size[lane] < INFINITY))
                all[rows[lane]] = NO_BOUNDS;
        }
    }
    return (rivalry){.bounds = all,
                     .sizes = sizes,
                     .measure = KERNEL(measure_quadris),
                     .outline_of = outline_quadri,
                     .shapes = quadris};
}

// A copy, which no other thread changes.
static tensor boxes_in_order(const tensor *boxes, const int64_t *order, scratch *memory) {
    const isize count = boxes->shape[0], fields = boxes->shape[1];
    real *copy = SCRATCH_ARRAY(memory, real, count * fields);
    const matrix given = as_matrix(boxes);
    for (isize i = 0; i < count && copy; i++) {
        if (fields == 4 && given.column_stride == 1)
            memcpy(copy + 4 * i, matrix_at(given, order[i], 0), 4 * sizeof(real));
        else
            for (isize field = 0; field < fields; field++)
                copy[i * fields + field] = *matrix_at(given, order[i], field);
    }
    return (tensor){copy, {count, fields}, {fields, 1}};
}

rivalry KERNEL(rivalry_of)(const nms_args *args, const grouping *groups, scratch *memory) {
    nms_args *ordered = SCRATCH_ARRAY(memory, nms_args, 1);
    if (memory->exhausted)
        return (rivalry){0};
    *ordered = *args;
    ordered->boxes = boxes_in_order(&args->boxes, groups->order, memory);
    const isize fields = args->boxes.shape[1];
    rivalry rivals = fields == QUADRI_FIELDS ? present_quadris(ordered, memory)
                     : fields == 4           ? present_upright(ordered, memory)
                                             : present_rotated(ordered, memory);
    rivals.starts_group = &groups->starts_group;
    rivals.threshold = args->threshold;
    return rivals;
}
