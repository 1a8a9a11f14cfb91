// The overlaps of upright boxes. A strip of columns is put into vectors once, and serves many rows.
#include "kernels/upright/bbox_overlaps.h"

#include "primitives/geometry/upright.h"
#include "runtime/parallel.h"

enum { STRIP = 512 };

_Static_assert(STRIP % DLANES == 0, "a strip is whole vectors");

// DLANES rows from `first`. The last of the tensor stands in for any beyond it.
INLINE upright_lanes load_boxes_at(const tensor *boxes, isize first, isize step, double offset) {
    isize rows[DLANES];
    for (int lane = 0; lane < DLANES; lane++)
        rows[lane] = imin(first + lane * step, boxes->shape[0] - 1);
    return gather_upright(as_matrix(boxes), rows, offset);
}

static void fill_strips(const void *context, range tasks, int worker) {
    const bbox_overlaps_args args = *(const bbox_overlaps_args *)context;
    const isize rows = args.output.shape[0];
    upright_lanes columns[STRIP / DLANES];
    real results[STRIP];
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize row = task % rows, first = task / rows * STRIP;
        const isize count = imin(STRIP, args.output.shape[1] - first);
        for (isize i = 0; i < count && (task == tasks.begin || row == 0); i += DLANES)
            columns[i / DLANES] = load_boxes_at(&args.boxes2, first + i, 1, args.offset);
        upright_lanes own = load_boxes_at(&args.boxes1, row, 0, args.offset);
        for (isize i = 0; i < count; i += DLANES) {
            if (args.aligned)
                own = load_boxes_at(&args.boxes1, first + i, 1, args.offset);
            dvec_store_reals(results + i, upright_overlap(&own, &columns[i / DLANES],
                                                          args.over_first, args.offset));
        }
        copy_row(tensor_at(&args.output, row, first, 0, 0), results, count);
    }
}

status KERNEL(bbox_overlaps)(const bbox_overlaps_args *args, scratch *memory) {
    const isize rows = args->output.shape[0], columns = args->output.shape[1];
    parallel_for(parallel_workers((double)(rows * (columns + 16))), rows * ceil_div(columns, STRIP),
                 fill_strips, args);
    return STATUS_OK;
}
