// The weights' gradient is [output][position] times the samples. A task owns some taps of one
// piece, and sums over all chunks of all images in order.
#include "kernels/convolution/gradients.h"

#include "primitives/long_sum.h"

enum { CHUNKS_PER_SUM = LONG_SUM / 8 };

typedef struct {
    const convolution *conv;
    isize chunk_size, tap_parts;
    // For each worker:
    real *samples, *upstream, *sums;
    double *totals; // if there are many chunks
} weight_job;

static void sum_chunks(const weight_job *job, const piece *p, range taps, int worker) {
    const convolution *conv = job->conv;
    const isize outputs = conv->group_outputs, channels = range_size(p->channels);
    const isize columns = range_size(taps) * channels, row_size = spread_row(columns);
    const isize first_sum = worker * outputs * conv->row_size;
    const matrix samples = {job->samples + worker * job->chunk_size * conv->row_size, row_size, 1};
    long_sums sums = {job->sums + first_sum, job->totals ? job->totals + first_sum : NULL,
                      outputs * row_size};
    zero_row(samples.data, job->chunk_size * row_size); // the panels' padding is multiplied too
    zero_row(sums.sums, sums.count);
    for (isize n = 0, done = 0; n < conv->images; n++) {
        for (isize first = 0; first < conv->positions; first += job->chunk_size) {
            chunk c;
            take_chunk(conv, n, first, job->chunk_size, &c);
            matrix upstream = upstream_of(conv, &c, p);
            if (columns > 2 * (isize)PANEL) { // each panel reads it again
                const matrix copy = {job->upstream + worker * job->chunk_size * outputs, c.count,
                                     1};
                copy_matrix(copy, upstream, outputs, c.count);
                upstream = copy;
            }
            KERNEL(sample_columns)(conv, &c, p, taps, samples);
            KERNEL(multiply)(&(product){.left = upstream,
                                        .right = panels_by_rows(samples.data, row_size),
                                        .result = {sums.sums, row_size, 1},
                                        .rows = outputs,
                                        .columns = columns,
                                        .inner = c.count,
                                        .adds = true});
            if (++done % CHUNKS_PER_SUM == 0)
                carry(&sums);
        }
    }
    settle(&sums);
    for (isize o = 0; o < outputs; o++)
        copy_matrix(matrix_from(filter_of(conv, &conv->args->grad_weight, p, o), taps.begin, 0),
                    (matrix){sums.sums + o * row_size, channels, 1}, range_size(taps), channels);
}

static void run_tasks(const void *context, range tasks, int worker) {
    const weight_job *job = context;
    for (isize task = tasks.begin; task < tasks.end; task++)
        sum_chunks(job, &job->conv->pieces[task / job->tap_parts],
                   part_of(job->conv->taps, job->tap_parts, task % job->tap_parts), worker);
}

// The fewest parts that let the last worker end soonest. A part costs a third of a tap more.
static isize choose_tap_parts(const convolution *conv, int workers) {
    isize best = 1, least = PTRDIFF_MAX;
    for (isize parts = 1; parts <= imin(conv->taps, workers); parts++) {
        const isize turns = ceil_div(conv->piece_count * parts, workers);
        const isize thirds = turns * (3 * ceil_div(conv->taps, parts) + 1);
        best = thirds < least ? parts : best;
        least = imin(least, thirds);
    }
    return best;
}

status KERNEL(find_weight_gradient)(const convolution *conv, scratch *memory) {
    int workers = count_gradient_workers(conv);
    weight_job job = {conv, imin(MOST_CHUNK, conv->positions), choose_tap_parts(conv, workers)};
    const isize tasks = conv->piece_count * job.tap_parts, outputs = conv->group_outputs;
    workers = (int)imin(workers, tasks);
    job.samples =
        scratch_take(memory, workers * job.chunk_size, conv->row_size * (isize)sizeof(real));
    job.upstream = SCRATCH_ARRAY(memory, real, workers * job.chunk_size * outputs);
    job.sums = scratch_take(memory, workers * outputs, conv->row_size * (isize)sizeof(real));
    if (conv->images * ceil_div(conv->positions, job.chunk_size) >= CHUNKS_PER_SUM)
        job.totals =
            scratch_take(memory, workers * outputs, conv->row_size * (isize)sizeof(double));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, tasks, run_tasks, &job);
    return STATUS_OK;
}
