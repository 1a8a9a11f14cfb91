// Presents each kind of box to the suppression core. A box that is not finite or has no area gets
// no bounds: it takes no part, and a batch padded with such boxes would take quadratic time.
#include "kernels/boxes/nms.h"

#include "primitives/geometry/box_set.h"
#include "primitives/geometry/upright.h"
#include "primitives/suppression.h"

static status run_core(const nms_args *args, const bounds *all, queue_measure *measure,
                       const void *shapes, scratch *memory) {
    const rivalry rivals = {&args->starts_group, all, measure, shapes, args->threshold};
    if (args->leaders.data)
        return KERNEL(suppress)(&rivals, args->leaders.data, memory);
    const decay rule = {args->decay_kind, args->sigma, args->min_score};
    return KERNEL(decay_scores)(&rivals, rule, args->scores.data, memory);
}

static isize measure_rotated(pair_queue *queue, const void *set) {
    return KERNEL(measure_queue)(queue, set, set, OVERLAP_IOU);
}

static status suppress_rotated(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    const box_set set = KERNEL(reserve_boxes)(count, args->boxes.shape[1], true, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(prepare_boxes)(&set, as_matrix(&args->boxes), count);
    for (isize i = 0; i < count; i++) {
        const box *b = &set.boxes[i];
        if (!(b->w > 0 && b->h > 0 && isfinite(0 * b->x + 0 * b->y + 0 * b->w + 0 * b->h + b->cos)))
            set.bounds[i] = NO_BOUNDS;
    }
    return run_core(args, set.bounds, measure_rotated, &set, memory);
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

// An IoU above t needs a common width above t times either box's. The boxes then still touch when
// each has lost t / 2 of its width at both ends, which spares most pairs in a crowd.
static bounds core_of(const nms_args *args, isize index) {
    const matrix boxes = as_matrix(&args->boxes);
    const double share = args->threshold < 0 ? -INFINITY : 0.499 * fmin(args->threshold, 1);
    bounds core;
    for (int axis = 0; axis < 2; axis++) {
        const double low = *matrix_at(boxes, index, axis),
                     high = *matrix_at(boxes, index, axis + 2) + args->offset;
        if (!(high - low > 0 && high - low < INFINITY))
            return NO_BOUNDS;
        // Rounding keeps the order of numbers, so cores that touch still do.
        core.low[axis] = (real)(low + share * (high - low));
        core.high[axis] = (real)(high - share * (high - low));
    }
    return core;
}

static status suppress_upright(const nms_args *args, scratch *memory) {
    bounds *cores = SCRATCH_ARRAY(memory, bounds, args->boxes.shape[0]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize i = 0; i < args->boxes.shape[0]; i++)
        cores[i] = core_of(args, i);
    return run_core(args, cores, measure_upright, args, memory);
}

status KERNEL(nms)(const nms_args *args, scratch *memory) {
    return (args->boxes.shape[1] == 4 ? suppress_upright : suppress_rotated)(args, memory);
}
