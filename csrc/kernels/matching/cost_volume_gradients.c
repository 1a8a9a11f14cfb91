// Both gradients of a cost volume are the same gather, so each element has one owner:
//
//     target[c, y, x] = sum over p, q of weights[p, q, y, x] * source[c, y + rows(p), x +
//     columns(q)]
//
// For a, the weights are the volume's gradient. For b they are a skewed view of it, and the shifts
// are mirrored. Target rows one vertical step apart read the same source rows, so a register tile
// of 3 rows by 4 channels makes 12 multiply-adds from 7 loads. The source is packed first, with
// zeros between its rows; a task packs its own weights, with zeros wherever the source is missed.
#include "kernels/matching/cost_volume.h"

enum {
    TILE_ROWS = VECTOR_BYTES == 64 ? 4 : 3,
    TILE_CHANNELS = VECTOR_BYTES == 64 ? 6 : 4, // 512-bit vectors come with 32 registers
    WEIGHT_BYTES = 192 * 1024, // a task's weights should stay in the second-level cache
    MAX_STRIPS = 16,
};

typedef struct {
    tensor target, source;
    tensor weights;
    isize weights_origin; // offset of index 0, which may lie outside a skewed view
    shifts rows, columns;
    real scale;
    bool accumulate;
    const real *const *source_is_read, *const *target_is_read; // each may be NULL
    const volume_workspace *workspace;
    isize blocks, pitch, phases, groups, chunks;
} gather_job;

// The target rows y, y + rows.step, ..., and the columns of one task.
typedef struct {
    isize n, y, rows;
    range columns;
} target_rows;

// The packed source is [n][channel block][y][channel][LANES zeros, then the row].
INLINE real *packed_row(const gather_job *job, isize n, isize block, isize y) {
    const isize row = (n * job->blocks + block) * job->source.shape[2] + y;
    return job->workspace->packed + row * TILE_CHANNELS * job->pitch + LANES;
}

// The lanes from (y, x) that count, in an image of this width.
INLINE vec_mask lanes_read(const real *const is_read[2], isize y, isize x, isize width) {
    return vec_load_first(is_read[1] + x, 1, width - x) * is_read[0][y] != 0;
}

static void pack_source(const void *context, range rows, int worker) {
    const gather_job *job = context;
    const tensor *source = &job->source;
    const isize height = source->shape[2], width = source->shape[3];
    for (isize task = 0; task < range_size(rows) * job->blocks; task++) {
        const isize row = rows.begin + task % range_size(rows), block = task / range_size(rows);
        const isize n = row / height, y = row % height, c = block * TILE_CHANNELS;
        const isize channels = imin(TILE_CHANNELS, source->shape[1] - c);
        real *to = packed_row(job, n, block, y);
        for (isize k = 0; k < channels; k++)
            vec_store(to + k * job->pitch - LANES, (vec){0});
        zero_row(to + channels * job->pitch - LANES, (TILE_CHANNELS - channels) * job->pitch);
        copy_matrix_inline(
            (matrix){to, job->pitch, 1},
            (matrix){tensor_at(source, n, c, y, 0), source->stride[1], source->stride[3]}, channels,
            width);
        for (isize x = 0; job->source_is_read && x < width; x += LANES) {
            const vec_mask kept = lanes_read(job->source_is_read, y, x, width);
            for (isize k = 0; k < channels; k++) {
                real *at = to + k * job->pitch + x;
                vec_store_first(at, 1, width - x, vec_keep(kept, vec_load_first(at, 1, width - x)));
            }
        }
    }
}

// Packs the weights as [strip][row][p][q]. Only the strips at either end can miss the source.
static void pack_weights(const gather_job *job, target_rows task, vec *packed) {
    const tensor weights = job->weights;
    const shifts columns = job->columns;
    const isize *stride = weights.stride, patch = job->rows.count * columns.count;
    const isize width = job->source.shape[3], begin = task.columns.begin, end = task.columns.end;
    for (isize r = 0; r < task.rows; r++) {
        const isize y = task.y + r * job->rows.step;
        const range cells = shifts_reaching(job->rows, y, 1, job->source.shape[2]);
        for (isize p = cells.begin; p < cells.end; p++) {
            isize row = job->weights_origin + task.n * stride[0] + p * stride[1] + y * stride[3];
            for (isize q = 0; q < columns.count; q++, row += stride[2]) {
                const range inside =
                    clip_range(-shift_at(columns, q), width - shift_at(columns, q), end);
                vec *to = packed + r * patch + p * columns.count + q;
                for (isize x = begin; x < end; x += LANES, to += TILE_ROWS * patch) {
                    if (x >= inside.begin && x + LANES <= inside.end && stride[4] == 1)
                        *to = vec_load((const real *)weights.data + (row + x));
                    else
                        *to = vec_load_lanes(weights.data, row + x * stride[4], stride[4],
                                             clip_range(inside.begin - x, inside.end - x, LANES));
                }
            }
        }
    }
}

typedef struct {
    const real *source;
    const vec *weights;
    isize source_row, source_shift, source_channel, weights_cell, weights_row; // strides
    range source_rows; // counted in vertical steps: tile row r meets row m at p = m - r
    isize cells, count, rows;
} tile;

// Adds one source row to the tile's rows from `first` to `last`.
INLINE void add_source_row(const tile *t, isize m, vec sum[TILE_ROWS][TILE_CHANNELS],
                           const int first, const int last) {
    const real *source = t->source + (m - t->source_rows.begin) * t->source_row;
    const vec *weights = t->weights + m * t->weights_cell;
    for (isize q = t->count; q > 0; q--, weights++, source += t->source_shift) {
        vec weight[TILE_ROWS];
        UNROLL
        for (int r = first; r <= last; r++)
            weight[r] = weights[r * t->weights_row];
        UNROLL
        for (int c = 0; c < TILE_CHANNELS; c++) {
            const vec value = vec_load(source + c * t->source_channel);
            UNROLL
            for (int r = first; r <= last; r++)
                sum[r][c] = vec_fma(weight[r], value, sum[r][c]);
        }
    }
}

// Not inlined: the tile needs every register.
__attribute__((noinline)) static void sum_tile(const tile *t,
                                               vec result[TILE_ROWS][TILE_CHANNELS]) {
    vec sum[TILE_ROWS][TILE_CHANNELS] = {0};
    for (isize m = t->source_rows.begin; m < t->source_rows.end; m++) {
        const isize first = imax(m - t->cells + 1, 0), last = imin(m, t->rows - 1);
        UNROLL
        for (int known_first = 0; known_first < TILE_ROWS; known_first++) {
            UNROLL
            for (int known_last = known_first; known_last < TILE_ROWS; known_last++)
                if (known_first == first && known_last == last)
                    add_source_row(t, m, sum, known_first, known_last);
        }
    }
    UNROLL
    for (int r = 0; r < TILE_ROWS; r++) {
        UNROLL
        for (int c = 0; c < TILE_CHANNELS; c++)
            result[r][c] = sum[r][c];
    }
}

static void write_tile(const gather_job *job, target_rows task, isize c, isize x,
                       vec sum[TILE_ROWS][TILE_CHANNELS]) {
    const tensor *target = &job->target;
    const isize count = task.columns.end - x, stride = target->stride[3];
    const isize channels = imin(TILE_CHANNELS, target->shape[1] - c);
    const isize row_stride = job->rows.step * target->stride[2], channel_stride = target->stride[1];
    const vec scale = vec_splat(job->scale);
    const bool accumulate = job->accumulate;
    real *corner = tensor_at(target, task.n, c, task.y, x);
    for (isize r = 0; r < task.rows; r++) {
        real *to = corner + r * row_stride;
        vec_mask kept = ~(vec_mask){0};
        if (job->target_is_read)
            kept =
                lanes_read(job->target_is_read, task.y + r * job->rows.step, x, target->shape[3]);
        for (isize k = 0; k < channels; k++, to += channel_stride) {
            const vec value = vec_keep(kept, sum[r][k] * scale);
            if (!accumulate)
                vec_store_first(to, stride, count, value);
            else if (stride == 2 && count >= LANES)
                vec_add_alternate(to, value);
            else
                vec_store_first(to, stride, count, vec_load_first(to, stride, count) + value);
        }
    }
}

static void gather_rows(const gather_job *job, target_rows task, const vec *weights) {
    const isize patch = job->rows.count * job->columns.count;
    const shifts steps = {job->rows.first, job->rows.step, job->rows.count + task.rows - 1};
    const range source_rows = shifts_reaching(steps, task.y, 1, job->source.shape[2]);
    const isize strips = ceil_div(range_size(task.columns), LANES);
    range reaching[MAX_STRIPS];
    for (isize strip = 0; strip < strips; strip++)
        reaching[strip] = shifts_reaching(job->columns, task.columns.begin + strip * LANES, LANES,
                                          job->source.shape[3]);

    tile t = {.source_row = imin(job->rows.step, job->source.shape[2]) * TILE_CHANNELS * job->pitch,
              .source_shift = job->columns.step,
              .source_channel = job->pitch,
              .weights_cell = job->columns.count,
              .weights_row = patch - job->columns.count,
              .source_rows = source_rows,
              .cells = job->rows.count,
              .rows = task.rows};
    for (isize block = 0; block < job->blocks; block++) {
        for (isize strip = 0; strip < strips; strip++) {
            const isize x = task.columns.begin + strip * LANES, q = reaching[strip].begin;
            vec sum[TILE_ROWS][TILE_CHANNELS];
            t.count = range_size(reaching[strip]);
            if (t.count > 0 && range_size(source_rows) > 0) {
                const isize y = task.y + shift_at(steps, source_rows.begin);
                t.source = packed_row(job, task.n, block, y) + (x + shift_at(job->columns, q));
                t.weights = weights + strip * TILE_ROWS * patch + q;
                sum_tile(&t, sum);
            } else {
                memset(sum, 0, sizeof sum);
            }
            write_tile(job, task, block * TILE_CHANNELS, x, sum);
        }
    }
}

static void gather_tasks(const void *context, range tasks, int worker) {
    const gather_job *job = context;
    const volume_workspace *workspace = job->workspace;
    vec *weights = (vec *)(workspace->private + worker * workspace->worker_size);
    for (isize index = tasks.begin; index < tasks.end; index++) {
        const isize group = index / job->chunks % job->groups;
        const isize x = index % job->chunks * workspace->chunk;
        target_rows task = {.n = index / job->chunks / job->groups,
                            .y = group / job->phases * TILE_ROWS * job->rows.step +
                                 group % job->phases,
                            .columns = clip_range(x, x + workspace->chunk, job->target.shape[3])};
        task.rows = imin(TILE_ROWS, ceil_div(job->target.shape[2] - task.y, job->rows.step));
        if (task.rows > 0) {
            pack_weights(job, task, weights);
            gather_rows(job, task, weights);
        }
    }
}

static void gather(gather_job job) {
    if (!job.target.data)
        return;
    const isize *target = job.target.shape, *source = job.source.shape;
    job.blocks = ceil_div(source[1], TILE_CHANNELS);
    job.pitch = source[3] + LANES;
    job.phases = imin(job.rows.step, target[2]);
    job.groups = ceil_div(target[2], TILE_ROWS * job.rows.step) * job.phases;
    job.chunks = ceil_div(target[3], job.workspace->chunk);

    const int workers = job.workspace->workers;
    vec_store(packed_row(&job, source[0], 0, 0) - LANES, (vec){0}); // after the last row
    parallel_for(workers, source[0] * source[2], pack_source, &job);
    parallel_for(workers, target[0] * job.groups * job.chunks, gather_tasks, &job);
}

volume_workspace KERNEL(reserve_volume_gradients)(const cost_volume *largest, scratch *memory) {
    const isize *a = largest->a.shape, *b = largest->b.shape;
    const isize height = imax(a[2], b[2]), width = imax(a[3], b[3]);
    const isize per_column = TILE_ROWS * largest->rows.count * largest->columns.count;
    const isize limit =
        imin(WEIGHT_BYTES / (isize)sizeof(real) / per_column, (isize)MAX_STRIPS * LANES);
    volume_workspace w = {.workers = volume_workers(largest)};
    w.chunk = choose_chunk(width, limit, a[0] * ceil_div(a[2], TILE_ROWS), w.workers);
    w.worker_size = per_column * w.chunk;
    w.packed = SCRATCH_ARRAY(
        memory, real, a[0] * round_up(a[1], TILE_CHANNELS) * height * (width + LANES) + LANES);
    w.private = scratch_take(memory, w.worker_size, w.workers * (isize)sizeof(real));
    return w;
}

void KERNEL(volume_gradients)(const cost_volume *v, const tensor *grad_a, const tensor *grad_b,
                              bool accumulate, const volume_workspace *workspace) {
    gather_job job = {.target = *grad_a,
                      .source = v->b,
                      .weights = v->volume,
                      .rows = v->rows,
                      .columns = v->columns,
                      .scale = v->scale,
                      .accumulate = accumulate,
                      .target_is_read = v->is_read[0] ? v->is_read : NULL,
                      .workspace = workspace};
    gather(job);

    // weights[p, q, y, x] = volume[last p - p, last q - q, y + rows(p), x + columns(q)]
    const isize *stride = v->volume.stride;
    job.target = *grad_b;
    job.source = v->a;
    job.source_is_read = job.target_is_read;
    job.target_is_read = NULL;
    job.rows = mirrored(v->rows);
    job.columns = mirrored(v->columns);
    job.weights.stride[1] = job.rows.step * stride[3] - stride[1];
    job.weights.stride[2] = job.columns.step * stride[4] - stride[2];
    job.weights_origin = (job.rows.count - 1) * stride[1] + (job.columns.count - 1) * stride[2] +
                         job.rows.first * stride[3] + job.columns.first * stride[4];
    gather(job);
}
