// Most pairs are far apart, so each shape is compared with eight bounds at a time, which costs
// about as much as zeroing their results. The pairs that touch are queued for the exact test.
#include "primitives/geometry/all_pairs.h"

#include "runtime/parallel.h"

// Long rows are split, so that a few shapes against many still use every thread.
enum { TASK_COLUMNS = 1024 };

typedef struct {
    pair_matrix pairs;
    bounds_block *column_bounds;
    isize tasks_per_row;
} pairwise_job;

static void flush(const pairwise_job *job, pair_queue *queue) {
    const tensor *output = job->pairs.output;
    const isize count = job->pairs.measure(queue, job->pairs.shapes);
    for (isize i = 0; i < count; i++) {
        const isize place = queue->first[i] * output->shape[1] + queue->second[i];
        if (job->pairs.as_flags)
            ((unsigned char *)output->data)[place] = queue->overlap[i] > 0;
        else
            ((real *)output->data)[place] = (real)queue->overlap[i];
    }
}

static void fill_rows(const void *context, range tasks, int worker) {
    const pairwise_job *job = context;
    const tensor *output = job->pairs.output;
    const isize item_size = job->pairs.as_flags ? 1 : (isize)sizeof(real);
    pair_queue queue;
    queue.count = 0;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize row = task / job->tasks_per_row,
                    begin = task % job->tasks_per_row * TASK_COLUMNS;
        const isize end = imin(begin + TASK_COLUMNS, output->shape[1]);
        const bounds query = job->pairs.rows[row];
        memset((char *)output->data + (row * output->shape[1] + begin) * item_size, 0,
               (size_t)((end - begin) * item_size));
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

status KERNEL(measure_all_pairs)(const pair_matrix *pairs, scratch *memory) {
    const isize rows = pairs->output->shape[0], columns = pairs->output->shape[1];
    const pairwise_job job = {*pairs, SCRATCH_ARRAY(memory, bounds_block, ceil_div(columns, FAN)),
                              ceil_div(columns, TASK_COLUMNS)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (isize column = 0; column < columns; column++)
        set_bounds(job.column_bounds, column, pairs->columns[column]);
    pad_bounds(job.column_bounds, columns);
    parallel_for(parallel_workers((double)(rows * (columns + 16))), rows * job.tasks_per_row,
                 fill_rows, &job);
    return STATUS_OK;
}
