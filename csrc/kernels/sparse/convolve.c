// A task owns a block of output sites, whose sums stay in the second-level cache. For each tap it
// lists the pairs, and the matrix product reads and adds to their rows where they lie.
//
// The weights' gradient sums over pairs. It is cut into chunks of sites that depend on the shapes
// alone, and the chunks are added in order, so the thread count changes no bit.
#include "kernels/sparse/convolve.h"

#include "kernels/sparse/pairs.h"
#include "primitives/long_sum.h"
#include "primitives/product.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

// Up to MOST_NARROW_SUMS vectors of one tap's weights, copying a pair's rows costs more than using
// them.
enum { PAIRS_AT_ONCE = 64, MOST_NARROW_SUMS = 24 };

typedef struct {
    const sparse_conv_args *args;
    isize taps, sites, channels, outputs;
    isize width; // `outputs` in whole vectors
    isize block; // sites in a task
    int workers;
    real *weights; // packed as [tap][panel][channel], or the gradient's [chunk][tap][channel]
    real *private;
    double *totals; // as large, if the sum over the taps is long
    isize worker_size;
    atomic_bool *bad_index;
} conv_job;

static conv_job job_for(const sparse_conv_args *args, atomic_bool *bad_index) {
    const isize *shape = args->weights.shape, sites = args->table.shape[1];
    const double each =
        1 + (double)(shape[1] * shape[2]) / 200; // if a quarter of the taps are used
    return (conv_job){.args = args,
                      .taps = shape[0],
                      .sites = sites,
                      .channels = shape[1],
                      .outputs = shape[2],
                      .width = round_up(shape[2], LANES),
                      .workers = parallel_workers((double)(shape[0] * sites) * each),
                      .bad_index = bad_index};
}

INLINE real *packed_weights(const conv_job *job, isize tap) {
    return job->weights + tap * job->channels * round_up(job->outputs, PANEL);
}

static void pack_weights(const void *context, range taps, int worker) {
    const conv_job *job = context;
    const tensor *weights = &job->args->weights;
    for (isize tap = taps.begin; tap < taps.end; tap++)
        KERNEL(pack_panels)(
            packed_weights(job, tap), job->channels * PANEL,
            (matrix){tensor_at(weights, tap, 0, 0, 0), weights->stride[1], weights->stride[2]},
            job->channels, job->outputs);
}

static void write_block(const conv_job *job, range block, const real *sums) {
    const tensor bias = job->args->bias;
    const isize outputs = job->outputs, width = job->width;
    real *row = (real *)job->args->output.data + block.begin * outputs;
    for (isize i = 0; i < range_size(block); i++, row += outputs, sums += width) {
        for (isize o = 0; o < outputs; o += LANES) {
            vec value = vec_load(sums + o);
            if (bias.data)
                value += vec_load_first(tensor_at(&bias, o, 0, 0, 0), bias.stride[0], outputs - o);
            vec_store_first(row + o, 1, outputs - o, value);
        }
    }
}

static void convolve_blocks(const void *context, range blocks, int worker) {
    const conv_job *job = context;
    const tensor *features = &job->args->features;
    real *sums = job->private + worker * job->worker_size;
    pair_list pairs;
    for (isize b = blocks.begin; b < blocks.end; b++) {
        const range block = clip_range(b * job->block, (b + 1) * job->block, job->sites);
        long_sums all = {sums, job->totals ? job->totals + worker * job->worker_size : NULL,
                         range_size(block) * job->width};
        zero_row(sums, all.count);
        for (isize tap = 0; tap < job->taps; tap++) {
            if (tap > 0 && tap % LONG_SUM == 0)
                carry(&all);
            list_pairs(&pairs, &job->args->table, tap, block, features->shape[0], job->bad_index);
            KERNEL(multiply)(
                &(product){.left = as_matrix(features),
                           .right = packed_panels(packed_weights(job, tap), job->channels * PANEL),
                           .result = {sums, job->width, 1},
                           .rows = pairs.count,
                           .columns = job->outputs,
                           .inner = job->channels,
                           .adds = true,
                           .trims = true,
                           .left_rows = pairs.inputs,
                           .result_rows = pairs.outputs});
        }
        settle(&all);
        write_block(job, block, sums);
    }
}

status KERNEL(sparse_conv)(const sparse_conv_args *args, scratch *memory) {
    atomic_bool bad_index = false;
    conv_job job = job_for(args, &bad_index);
    const isize for_cache =
        iclamp(CACHE_BUDGET / (job.width * (isize)sizeof(real)), 128, MOST_PAIRS);
    job.block = imin(for_cache, ceil_div(job.sites, (isize)4 * job.workers - 3));
    job.worker_size = job.block * job.width;
    job.weights = scratch_take(memory, job.taps * job.channels,
                               round_up(job.outputs, PANEL) * (isize)sizeof(real));
    job.private = SCRATCH_ARRAY(memory, real, job.workers * job.worker_size);
    if (job.taps > LONG_SUM)
        job.totals = SCRATCH_ARRAY(memory, double, job.workers *job.worker_size);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, job.taps, pack_weights, &job);
    parallel_for(job.workers, ceil_div(job.sites, job.block), convolve_blocks, &job);
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}

// Rows of `to` are whole vectors, with zeros at the end.
INLINE void gather_rows(real *to, matrix from, const int32_t *rows, isize count, isize columns) {
    const isize whole = from.column_stride == 1 ? columns / LANES * LANES : 0;
    for (isize i = 0; i < count; i++) {
        const real *row = matrix_at(from, rows[i], 0);
        for (isize c = 0; c < whole; c += LANES, to += LANES)
            *(vec *)to = vec_load(row + c);
        for (isize c = whole; c < columns; c += LANES, to += LANES)
            *(vec *)to =
                vec_load_first(row + c * from.column_stride, from.column_stride, columns - c);
    }
}

// Adds the pairs' products to a narrow tap's gradient, from their rows where they lie.
static void add_narrow(const pair_list *pairs, matrix features, matrix upstream, const product *p) {
    for (isize o = 0; o < p->columns; o += LANES) {
        const bool is_whole = upstream.column_stride == 1 && o + LANES <= p->columns;
        for (isize first = 0; first < p->rows; first += TILE_ROWS) {
            isize channels[TILE_ROWS]; // those beyond the last repeat it
            UNROLL
            for (isize c = 0; c < TILE_ROWS; c++)
                channels[c] = imin(first + c, p->rows - 1) * features.column_stride;
            vec sums[TILE_ROWS] = {0};
            for (isize i = 0; i < pairs->count; i++) {
                const real *input = matrix_at(features, pairs->inputs[i], 0);
                const real *row = matrix_at(upstream, pairs->outputs[i], o);
                const vec grad = is_whole
                                     ? vec_load(row)
                                     : vec_load_first(row, upstream.column_stride, p->columns - o);
                UNROLL
                for (isize c = 0; c < TILE_ROWS; c++)
                    sums[c] = vec_fma(vec_splat(input[channels[c]]), grad, sums[c]);
            }
            UNROLL
            for (isize c = 0; c < TILE_ROWS; c++)
                if (first + c < p->rows)
                    *(vec *)matrix_at(p->result, first + c, o) += sums[c];
        }
    }
}

// A task is one tap of one chunk.
static void sum_pairs(const void *context, range tasks, int worker) {
    const conv_job *job = context;
    const tensor *features = &job->args->features;
    real *grads = job->private + worker * job->worker_size,
         *inputs = grads + PAIRS_AT_ONCE * job->width;
    pair_list pairs;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize start = task / job->taps * job->block,
                    end = imin(start + job->block, job->sites);
        product p = {.left = {inputs, 1, round_up(job->channels, LANES)},
                     .right = panels_by_rows(grads, job->width),
                     .result = {job->weights + task * job->channels * job->width, job->width, 1},
                     .rows = job->channels,
                     .columns = job->outputs,
                     .adds = true,
                     .trims = true};
        zero_row(p.result.data, job->channels * job->width);
        for (isize first = start; first < end; first += MOST_PAIRS) {
            list_pairs(&pairs, &job->args->table, task % job->taps,
                       clip_range(first, first + MOST_PAIRS, end), features->shape[0],
                       job->bad_index);
            const matrix upstream = matrix_from(as_matrix(&job->args->output), first, 0);
            if (job->channels * job->width / LANES <= MOST_NARROW_SUMS) {
                add_narrow(&pairs, as_matrix(features), upstream, &p);
                continue;
            }
            for (isize i = 0; i < pairs.count; i += PAIRS_AT_ONCE) {
                p.inner = imin(PAIRS_AT_ONCE, pairs.count - i);
                gather_rows(inputs, as_matrix(features), pairs.inputs + i, p.inner, job->channels);
                gather_rows(grads, upstream, pairs.outputs + i, p.inner, job->outputs);
                KERNEL(multiply)(&p);
            }
        }
    }
}

static void add_chunks(const void *context, range rows, int worker) {
    const conv_job *job = context;
    const isize chunks = ceil_div(job->sites, job->block),
                size = job->taps * job->channels * job->width;
    for (isize row = rows.begin; row < rows.end; row++) {
        for (isize o = 0; o < job->outputs; o += LANES) {
            vec_wide sum = {0};
            for (isize chunk = 0; chunk < chunks; chunk++)
                sum += WIDENED(vec_load(job->weights + chunk * size + row * job->width + o));
            vec_store_first((real *)job->args->weights.data + row * job->outputs + o, 1,
                            job->outputs - o, NARROWED(sum));
        }
    }
}

status KERNEL(sparse_weight_gradient)(const sparse_conv_args *args, scratch *memory) {
    atomic_bool bad_index = false;
    conv_job job = job_for(args, &bad_index);
    // The chunks' sums together are at most half the size of the output.
    job.block = round_up(2 * job.taps * job.channels, MOST_PAIRS);
    const isize chunks = ceil_div(job.sites, job.block), rows = job.taps * job.channels;
    job.worker_size = PAIRS_AT_ONCE * (job.width + round_up(job.channels, LANES));
    job.weights = SCRATCH_ARRAY(memory, real, chunks * rows * job.width);
    job.private = SCRATCH_ARRAY(memory, real, job.workers * job.worker_size);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(job.workers, chunks * job.taps, sum_pairs, &job);
    parallel_for(job.workers, rows, add_chunks, &job);
    return bad_index ? STATUS_BAD_INDEX : STATUS_OK;
}
