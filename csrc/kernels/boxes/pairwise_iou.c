#include "kernels/boxes/pairwise_iou.h"

#include "primitives/geometry/all_pairs.h"
#include "primitives/geometry/box_set.h"

typedef struct {
    box_set rows, columns;
    overlap_kind kind;
} box_pairs;

static isize measure_boxes(pair_queue *queue, const void *context) {
    const box_pairs *sets = context;
    return KERNEL(measure_queue)(queue, &sets->rows, &sets->columns, sets->kind);
}

status KERNEL(pairwise_iou)(const pairwise_iou_args *args, scratch *memory) {
    const isize rows = args->output.shape[0], columns = args->output.shape[1];
    const isize fields = args->boxes1.shape[1];
    const box_pairs sets = {
        KERNEL(reserve_boxes)(rows, fields, args->view, args->z_at_centre, memory),
        KERNEL(reserve_boxes)(columns, fields, args->view, args->z_at_centre, memory), args->kind};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(prepare_boxes)(&sets.rows, as_matrix(&args->boxes1), rows);
    KERNEL(prepare_boxes)(&sets.columns, as_matrix(&args->boxes2), columns);
    return KERNEL(measure_all_pairs)(
        &(pair_matrix){sets.rows.bounds, sets.columns.bounds, measure_boxes, &sets, &args->output},
        memory);
}
