// The overlap of every box with every other. Most pairs are far apart, so each box is compared
// with eight bounds at a time, which costs about as much as zeroing their results. The pairs that
// touch are queued for the exact test.
#include "kernels/boxes/pairwise_iou.h"

#include "primitives/geometry/box_set.h"
#include "runtime/parallel.h"

// Long rows are split, so that a few boxes against many still use every thread.
enum { TASK_COLUMNS = 1024 };

typedef struct {
    const pairwise_iou_args *args;
    box_set rows, columns;
    bounds_block *column_bounds;
    isize tasks_per_row;
} pairwise_job;

static void flush(const pairwise_job *job, pair_queue *queue) {
    const isize count = KERNEL(measure_queue)(queue, &job->rows, &job->columns, job->args->kind);
    for (isize i = 0; i < count; i++)
        *tensor_at(&job->args->output, queue->first[i], queue->second[i], 0, 0) =
            (real)queue->overlap[i];
}

static void fill_rows(const void *context, range tasks, int worker) {
    const pairwise_job *job = context;
    const tensor *output = &job->args->output;
    pair_queue queue;
    queue.count = 0;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize row = task / job->tasks_per_row,
                    begin = task % job->tasks_per_row * TASK_COLUMNS;
        const isize end = imin(begin + TASK_COLUMNS, output->shape[1]);
        const bounds query = job->rows.bounds[row];
        zero_row(tensor_at(output, row, begin, 0, 0), end - begin);
        // A whole word of results is gathered first: a branch on each block would be unpredictable.
        for (isize column = begin; column < end; column += 64) {
            const bounds_block *blocks = job->column_bounds + column / FAN;
            uint64_t bits = 0;
            for (isize i = ceil_div(imin(64, end - column), FAN) - 1; i >= 0; i--)
                bits = bits << FAN | touching(&blocks[i], query);
            for (; bits; bits &= bits - 1)
                if (enqueue(&queue, row, column + __builtin_ctzll(bits)))
                    flush(job, &queue);
        }
    }
    flush(job, &queue);
}

status KERNEL(pairwise_iou)(const pairwise_iou_args *args, scratch *memory) {
    const isize rows = args->output.shape[0], columns = args->output.shape[1];
    const isize fields = args->boxes1.shape[1];
    const pairwise_job job = {args, KERNEL(reserve_boxes)(rows, fields, args->z_at_centre, memory),
                              KERNEL(reserve_boxes)(columns, fields, args->z_at_centre, memory),
                              SCRATCH_ARRAY(memory, bounds_block, ceil_div(columns, FAN)),
                              ceil_div(columns, TASK_COLUMNS)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    KERNEL(prepare_boxes)(&job.rows, as_matrix(&args->boxes1), rows);
    KERNEL(prepare_boxes)(&job.columns, as_matrix(&args->boxes2), columns);
    for (isize column = 0; column < columns; column++)
        set_bounds(job.column_bounds, column, job.columns.bounds[column]);
    pad_bounds(job.column_bounds, columns);
    parallel_for(parallel_workers((double)(rows * (columns + 16))), rows * job.tasks_per_row,
                 fill_rows, &job);
    return STATUS_OK;
}
