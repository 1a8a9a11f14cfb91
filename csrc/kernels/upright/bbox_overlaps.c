// The overlaps of upright boxes. A strip of columns is put into vectors once, and serves many rows.
// Backward, a lane owns a box, and goes through the other set in order.
#include "kernels/upright/bbox_overlaps.h"

#include "kernels/upright/slopes.h"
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

status KERNEL(bbox_overlaps_forward)(const bbox_overlaps_args *args, scratch *memory) {
    const isize rows = args->output.shape[0], columns = args->output.shape[1];
    parallel_for(parallel_workers((double)(rows * (columns + 16))), rows * ceil_div(columns, STRIP),
                 fill_strips, args);
    return STATUS_OK;
}

typedef struct {
    const bbox_overlaps_args *args;
    box_side side;
} slopes_job;

static void sum_slopes(const void *context, range vectors, int worker) {
    const bbox_overlaps_args args = *((const slopes_job *)context)->args;
    const box_side side = ((const slopes_job *)context)->side;
    for (isize first = vectors.begin * DLANES; first < vectors.end * DLANES; first += DLANES) {
        const upright_lanes own = load_boxes_at(&side.own, first, 1, args.offset);
        const isize count = imin(DLANES, side.own.shape[0] - first);
        dvec sums[4] = {0};
        for (isize pair = 0; pair < side.pairs_each; pair++) {
            const upright_lanes other =
                load_boxes_at(&side.others, args.aligned ? first : pair, args.aligned, args.offset);
            if (!may_overlap(&own, &other))
                continue;
            dvec upstream = {0};
            for (int lane = 0; lane < count; lane++)
                upstream[lane] = *matrix_at(side.upstream, first + lane, pair);
            add_slopes(&args, &own, &other, side.is_second, upstream, sums);
        }
        for (isize i = 0; i < 4 * count; i++)
            side.gradient[4 * first + i] = (real)sums[i % 4][i / 4];
    }
}

status KERNEL(bbox_overlaps_backward)(const bbox_overlaps_args *args, scratch *memory) {
    for (int set = 0; set < 2; set++) {
        const slopes_job job = {args, side_of(args, set)};
        const isize count = job.side.own.shape[0];
        if (job.side.gradient)
            parallel_for(parallel_workers(2 * (double)count * (double)(job.side.pairs_each + 4)),
                         ceil_div(count, DLANES), sum_slopes, &job);
    }
    return STATUS_OK;
}
