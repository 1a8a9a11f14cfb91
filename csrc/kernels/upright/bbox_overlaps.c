// The overlaps of upright boxes. A strip of columns is put into vectors once, and serves many rows.
// Backward, a box lists the few columns that it overlaps, and only those are measured.
#include "kernels/upright/bbox_overlaps.h"

#include "kernels/upright/slopes.h"
#include "runtime/parallel.h"

enum { STRIP = 512, OWNERS = 64 };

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

static void find_aligned_slopes(const void *context, range vectors, int worker) {
    const bbox_overlaps_args args = *((const slopes_job *)context)->args;
    const box_side side = ((const slopes_job *)context)->side;
    for (isize first = vectors.begin * DLANES; first < vectors.end * DLANES; first += DLANES) {
        const upright_lanes own = load_boxes_at(&side.own, first, 1, args.offset);
        const upright_lanes other = load_boxes_at(&side.others, first, 1, args.offset);
        const isize count = imin(DLANES, side.own.shape[0] - first);
        dvec sums[4] = {0}, upstream = {0};
        for (int lane = 0; lane < count; lane++)
            upstream[lane] = *matrix_at(side.upstream, first + lane, 0);
        add_slopes(&args, &own, &other, side.is_second, upstream, sums);
        for (isize i = 0; i < 4 * count; i++)
            side.gradient[4 * first + i] = (real)sums[i % 4][i / 4];
    }
}

// Adds to one box's gradient the part of the others in a strip.
INLINE void add_strip(const bbox_overlaps_args *args, const box_side *side, isize box, range strip,
                      const upright_lanes *columns, double gradient[4]) {
    const upright_lanes own = load_boxes_at(&side->own, box, 0, args->offset);
    isize met[STRIP + DLANES], count = 0;
    for (isize first = strip.begin; first < strip.end; first += 64) {
        const isize size = imin(64, strip.end - first);
        uint64_t bits = 0;
        for (isize i = 0; i < size; i += DLANES)
            bits |= (uint64_t)may_overlap(&own, columns++) << i;
        for (bits &= UINT64_MAX >> (64 - size); bits; bits &= bits - 1)
            met[count++] = first + __builtin_ctzll(bits);
    }
    for (isize i = count; i % DLANES; i++)
        met[i] = met[0];
    dvec sums[4] = {0};
    for (isize i = 0; i < count; i += DLANES) {
        const upright_lanes other = gather_upright(as_matrix(&side->others), met + i, args->offset);
        dvec upstream = {0}, slopes[4] = {0};
        for (int lane = 0; lane < DLANES; lane++)
            upstream[lane] = *matrix_at(side->upstream, box, met[i + lane]);
        add_slopes(args, &own, &other, side->is_second, upstream, slopes);
        for (int field = 0; field < 4; field++)
            sums[field] += dvec_keep(dvec_lanes_in((range){0, count - i}), slopes[field]);
    }
    for (int field = 0; field < 4; field++)
        gradient[field] += dvec_sum(sums[field]);
}

static void sum_slopes(const void *context, range boxes, int worker) {
    const bbox_overlaps_args args = *((const slopes_job *)context)->args;
    const box_side side = ((const slopes_job *)context)->side;
    upright_lanes columns[STRIP / DLANES];
    for (isize first = boxes.begin; first < boxes.end; first += OWNERS) {
        const isize count = imin(OWNERS, boxes.end - first);
        double gradients[OWNERS][4] = {0};
        for (isize column = 0; column < side.pairs_each; column += STRIP) {
            const range strip = clip_range(column, column + STRIP, side.pairs_each);
            for (isize i = 0; i < range_size(strip); i += DLANES)
                columns[i / DLANES] = load_boxes_at(&side.others, column + i, 1, args.offset);
            for (isize i = 0; i < count; i++)
                add_strip(&args, &side, first + i, strip, columns, gradients[i]);
        }
        for (isize i = 0; i < 4 * count; i++)
            side.gradient[4 * first + i] = (real)gradients[i / 4][i % 4];
    }
}

status KERNEL(bbox_overlaps_backward)(const bbox_overlaps_args *args, scratch *memory) {
    for (int set = 0; set < 2; set++) {
        const slopes_job job = {args, side_of(args, set)};
        const isize count = job.side.own.shape[0];
        const int workers = parallel_workers((double)count * (double)(job.side.pairs_each + 8));
        if (job.side.gradient && args->aligned)
            parallel_for(workers, ceil_div(count, DLANES), find_aligned_slopes, &job);
        else if (job.side.gradient)
            parallel_for(workers, count, sum_slopes, &job);
    }
    return STATUS_OK;
}
