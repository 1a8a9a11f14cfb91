// Both gradients of a cost volume are the same gather, so each element has one owner:
//
//     target[c, y, x] = sum over p, q of
//                       weights[p, q, y, x] * source[c, y + rows(p), x + columns(q)]
//
// For a, the weights are the volume's gradient. For b they are a skewed view of it, and the shifts
// are mirrored.
//
// As going forward, a vector holds a tile whose rows are one vertical step apart, and one row of
// the source serves them all. 3 tiles by 8 channels make 24 multiply-adds from 11 loads (3 by 4
// with 16 registers). A task owns those rows in a chunk of columns. It packs their weights once,
// and then the source, one block of channels at a time, while it fetches the next.
//
// Source rows are counted in steps: the task's row i meets source row m at cell p = m - i. With 5
// cells and tiles of 2 rows, source row 6 meets rows 2 to 5, which are tiles 1 and 2. Row 5 meets
// rows 1 to 5, so half of tile 0 is masked: a weight of 0 would turn an infinity into NaN.
#include "kernels/matching/cost_volume.h"

enum {
    TILES = 3,
    BLOCK = VECTOR_BYTES == 64 ? 8 : 4, // channels; 512-bit vectors come with 32 registers
    PARTS_PER_WORKER = 8,
    LEAST_PART = 32, // channels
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
    isize pitch, lattices, groups, group_rows, chunks, tasks, parts;
} gather_job;

// The target's rows y, y + rows.step, ..., in one chunk of columns.
typedef struct {
    isize n, y, rows;
    range columns;
    range source_rows, source_columns; // the part of the source that they reach
} gather_task;

typedef struct {
    isize task; // whose weights it holds
    lookahead ahead;
    // The weights, [strip][source row][q][tile]. Then the source, [row][channel][column].
    vec weights[];
} worker_memory;

// The lanes from (y, x) that count, in an image of this width.
INLINE vec_mask lanes_read(const real *const is_read[2], isize y, isize x, isize width) {
    return vec_load_first(is_read[1] + x, 1, width - x) * is_read[0][y] != 0;
}

INLINE isize source_row(const gather_job *job, const gather_task *task, isize m) {
    return task->y + shift_at(job->rows, m);
}

INLINE isize strip_size(const gather_job *job, const gather_task *task) {
    return range_size(task->source_rows) * job->columns.count * TILES;
}

// Which of the task's rows meet source row m.
INLINE range rows_meeting(isize m, isize cells, isize rows) {
    return clip_range(m - cells + 1, m + 1, rows);
}

INLINE isize weights_offset(const gather_job *job, const gather_task *task, isize m, isize row) {
    const isize *stride = job->weights.stride;
    return job->weights_origin + task->n * stride[0] + (m - row) * stride[1] +
           (task->y + row * job->rows.step) * stride[3];
}

// With zeros wherever the source is missed.
INLINE void pack_weights(const gather_job *job, const gather_task *task, vec *packed,
                         const int height) {
    const real *weights = job->weights.data;
    const shifts columns = job->columns;
    const isize next_cell = job->weights.stride[2], stride = job->weights.stride[4];
    const isize width = job->source.shape[3], begin = task->columns.begin, end = task->columns.end;
    const isize next_strip = strip_size(job, task);
    for (isize m = task->source_rows.begin; m < task->source_rows.end;
         m++, packed += columns.count * TILES) {
        const range rows = rows_meeting(m, job->rows.count, task->rows);
        for (isize tile = rows.begin / height; tile * height < rows.end; tile++) {
            isize from[TALLEST_TILE]; // a masked row repeats its neighbour
            for (isize i = 0; i < height; i++)
                from[i] = weights_offset(job, task, m,
                                         iclamp(tile * height + i, rows.begin, rows.end - 1));
            for (isize q = 0; q < columns.count; q++) {
                const range inside =
                    clip_range(-shift_at(columns, q), width - shift_at(columns, q), end);
                vec *to = packed + q * TILES + tile;
                for (isize x = begin; x < end; x += LANES, to += height * next_strip) {
                    const bool whole = x >= inside.begin && x + LANES <= inside.end && stride == 1;
                    const range lanes = clip_range(inside.begin - x, inside.end - x, LANES);
                    vec tiles[TALLEST_TILE];
                    UNROLL
                    for (isize i = 0; i < height; i++) {
                        const isize at = from[i] + q * next_cell + x * stride;
                        tiles[i] = whole ? vec_load(weights + at)
                                         : vec_load_lanes(weights, at, stride, lanes);
                    }
                    swap_rows_and_tiles(tiles, height);
                    UNROLL
                    for (isize i = 0; i < height; i++)
                        to[i * next_strip] = tiles[i];
                }
            }
        }
    }
}

// Only the columns inside the source are written, so the zeros around them stay.
static void pack_source(const gather_job *job, const gather_task *task, range channels, real *to) {
    const isize x = task->source_columns.begin, width = range_size(task->source_columns),
                pitch = job->pitch;
    for (isize m = task->source_rows.begin; m < task->source_rows.end; m++, to += BLOCK * pitch) {
        const isize y = source_row(job, task, m);
        copy_image_row(to, pitch, &job->source, task->n, channels, y, task->source_columns);
        for (isize i = 0; job->source_is_read && i < width; i += LANES) {
            const vec_mask kept = lanes_read(job->source_is_read, y, x + i, x + width);
            for (isize k = 0; k < range_size(channels); k++) {
                real *at = to + k * pitch + i;
                vec_store_first(at, 1, width - i, vec_keep(kept, vec_load_first(at, 1, width - i)));
            }
        }
    }
}

// One strip of a task, in one block of channels.
typedef struct {
    const real *source;
    const vec *weights;
    isize source_shift, pitch, weights_row; // strides
    range source_rows;
    isize cells, count, rows;
    pending_lines pending;
    vec_mask from_row[TALLEST_TILE], up_to_row[TALLEST_TILE]; // of a tile
} strip;

// Adds one source row to the task's `rows`, which lie in the tiles from `first` to `last`.
INLINE void add_source_row(const strip *s, const real *source, const vec *weights, range rows,
                           pending_lines *pending, vec sum[TILES][BLOCK], const int first,
                           const int last, const int height) {
    vec_mask meets[TILES];
    UNROLL
    for (int r = first; r <= last; r++)
        meets[r] = ~(vec_mask){0};
    meets[first] &= s->from_row[rows.begin - (isize)first * height];
    meets[last] &= s->up_to_row[rows.end - 1 - (isize)last * height];
    for (isize q = s->count; q > 0; q--, weights += TILES, source += s->source_shift) {
        fetch_line(pending);
        vec weight[TILES];
        UNROLL
        for (int r = first; r <= last; r++)
            weight[r] = weights[r];
        UNROLL
        for (int c = 0; c < BLOCK; c++) {
            const vec value = tile_repeat_row(source + c * s->pitch, height);
            UNROLL
            for (int r = first; r <= last; r++) {
                const vec added = vec_fma(weight[r], value, sum[r][c]);
                sum[r][c] = height > 1 && (r == first || r == last)
                                ? vec_select(meets[r], added, sum[r][c])
                                : added;
            }
        }
    }
}

INLINE void sum_known(strip *s, vec result[TILES][BLOCK], const int height) {
    vec sum[TILES][BLOCK] = {0};
    const real *source = s->source;
    const vec *weights = s->weights;
    pending_lines pending = s->pending;
    for (isize m = s->source_rows.begin; m < s->source_rows.end;
         m++, source += BLOCK * s->pitch, weights += s->weights_row) {
        const range rows = rows_meeting(m, s->cells, s->rows);
        const isize first = rows.begin / height, last = (rows.end - 1) / height;
        UNROLL
        for (int known_first = 0; known_first < TILES; known_first++) {
            UNROLL
            for (int known_last = known_first; known_last < TILES; known_last++)
                if (known_first == first && known_last == last &&
                    (height == TALLEST_TILE || known_first == known_last))
                    add_source_row(s, source, weights, rows, &pending, sum, known_first, known_last,
                                   height);
        }
    }
    s->pending = pending;
    UNROLL
    for (int r = 0; r < TILES; r++) {
        UNROLL
        for (int c = 0; c < BLOCK; c++)
            result[r][c] = sum[r][c];
    }
}

// Not inlined: the loops need every register.
__attribute__((noinline)) static void sum_strip(strip *s, vec result[TILES][BLOCK], int height) {
    if (height == TALLEST_TILE)
        sum_known(s, result, TALLEST_TILE);
    else
        sum_known(s, result, 1);
}

// Up to LANES columns from `x`.
INLINE void write_strips(const gather_job *job, const gather_task *task, range channels, isize x,
                         vec sum[TALLEST_TILE][TILES][BLOCK], const int height) {
    assume_tile_height(height);
    const tensor *target = &job->target;
    const isize count = task->columns.end - x, stride = target->stride[3], rows = task->rows;
    const isize row_stride = job->rows.step * target->stride[2], channel_stride = target->stride[1];
    const vec scale = vec_splat(job->scale);
    const bool accumulate = job->accumulate;
    real *corner = tensor_at(target, task->n, channels.begin, task->y, x);
    for (isize top = 0; top < rows; top += height) {
        vec_mask kept[TALLEST_TILE];
        for (isize i = 0; i < height; i++)
            kept[i] = job->target_is_read && top + i < rows
                          ? lanes_read(job->target_is_read, task->y + (top + i) * job->rows.step, x,
                                       target->shape[3])
                          : ~(vec_mask){0};
        for (isize k = 0; k < range_size(channels); k++) {
            vec tiles[TALLEST_TILE];
            UNROLL
            for (isize i = 0; i < height; i++)
                tiles[i] = sum[i][top / height][k];
            swap_rows_and_tiles(tiles, height);
            UNROLL
            for (isize i = 0; i < height; i++) {
                if (top + i >= rows)
                    break;
                real *to = corner + (top + i) * row_stride + k * channel_stride;
                const vec value = vec_keep(kept[i], tiles[i] * scale);
                if (!accumulate)
                    vec_store_first(to, stride, count, value);
                else if (stride == 2 && count >= LANES)
                    vec_add_alternate(to, value);
                else
                    vec_store_first(to, stride, count, vec_load_first(to, stride, count) + value);
            }
        }
    }
}

// The next block's rows, and this block's share of the next task's weights.
static void list_next_block(const gather_job *job, const gather_task *task, const gather_task *next,
                            isize c, lookahead *ahead) {
    const isize all = job->target.shape[1], blocks = ceil_div(all, BLOCK);
    const gather_task *reader = c + BLOCK < all ? task : next;
    const isize first = c + BLOCK < all ? c + BLOCK : 0;
    const range channels = {first, imin(first + BLOCK, all)};
    for (isize row = 0; row < reader->rows; row++)
        list_image_row(ahead, &job->target, reader->n, channels, reader->y + row * job->rows.step,
                       reader->columns);
    const range share = part_of(next->rows * job->rows.count, blocks, c / BLOCK);
    for (isize i = share.begin; i < share.end && job->weights.stride[4] == 1; i++) {
        const isize row = i / job->rows.count, m = row + i % job->rows.count;
        if (in_range(m, next->source_rows))
            list_rows(ahead, job->weights.data,
                      weights_offset(job, next, m, row) + next->columns.begin, job->columns.count,
                      job->weights.stride[2], range_size(next->columns));
    }
    // The task above has read all but the last few of these. They may still be in the cache.
    const range rows = reader->source_rows;
    const isize bytes = range_size(rows) * all * job->pitch * (isize)sizeof(real);
    const bool are_cached = reader->y >= job->rows.step && bytes <= RESIDENT_BUDGET / 2;
    for (isize m = rows.end - 1;
         m >= (are_cached ? imax(rows.begin, job->rows.count - 1) : rows.begin); m--)
        list_image_row(ahead, &job->source, reader->n, channels, source_row(job, reader, m),
                       reader->source_columns);
}

INLINE void run_task(const gather_job *job, const gather_task *task, const gather_task *next,
                     range blocks, bool is_packed, worker_memory *own, const int height) {
    range reaching[MOST_STRIPS];
    const isize strips =
        find_reaching(job->columns, task->columns, job->source.shape[3], height, reaching);
    const isize source_rows = range_size(task->source_rows), all = job->target.shape[1];
    real *panel = (real *)(own->weights + strips * strip_size(job, task));
    if (!is_packed) {
        pack_weights(job, task, own->weights, height);
        zero_row(panel, source_rows * BLOCK * job->pitch);
    }
    panel += LANES;

    strip s = {.source_shift = job->columns.step,
               .pitch = job->pitch,
               .weights_row = job->columns.count * TILES,
               .source_rows = task->source_rows,
               .cells = job->rows.count,
               .rows = task->rows};
    for (isize i = 0; i < height; i++) {
        s.from_row[i] = vec_lanes_in((range){i * LANES / height, LANES});
        s.up_to_row[i] = vec_lanes_in((range){0, (i + 1) * LANES / height});
    }
    for (isize c = blocks.begin * BLOCK; c < blocks.end * BLOCK; c += BLOCK) {
        const range channels = {c, imin(c + BLOCK, all)};
        pack_source(job, task, channels, panel);
        start_list(&own->ahead, strips * source_rows * job->columns.count);
        list_next_block(job, task, next, c, &own->ahead);
        s.pending = all_lines(&own->ahead);
        vec sum[TALLEST_TILE][TILES][BLOCK];
        for (isize i = 0; i < strips; i++) {
            const isize x = task->columns.begin + i * LANES / height, q = reaching[i].begin;
            s.count = range_size(reaching[i]);
            if (s.count > 0 && source_rows > 0) {
                s.source = panel + (x + shift_at(job->columns, q) - task->source_columns.begin);
                s.weights = own->weights + i * strip_size(job, task) + q * TILES;
                sum_strip(&s, sum[i % height], height);
            } else {
                memset(sum[i % height], 0, sizeof *sum);
            }
            if (i % height == height - 1)
                write_strips(job, task, channels, x - x % LANES, sum, height);
        }
    }
}

// Tasks are numbered as [n][lattice][chunk][group of rows]. One beyond the last has no rows.
static gather_task task_at(const gather_job *job, isize index) {
    const isize column = index / job->groups, lattice = column / job->chunks, step = job->rows.step;
    const isize *target = job->target.shape;
    gather_task task = {.n = lattice / job->lattices,
                        .y = lattice % job->lattices + index % job->groups * job->group_rows * step,
                        .columns = chunk_at(job->workspace, column % job->chunks, target[3])};
    if (task.n < target[0] && task.y < target[2]) {
        task.rows = imin(job->group_rows, ceil_div(target[2] - task.y, step));
        const shifts steps = {job->rows.first, step, job->rows.count + task.rows - 1};
        task.source_rows = shifts_reaching(steps, task.y, 1, job->source.shape[2]);
        task.source_columns = columns_reached(job->columns, task.columns, job->source.shape[3]);
    }
    return task;
}

// The first job's tasks, and then the second's. With many threads each has parts, by channel, so
// that they end together. Consecutive parts mostly go to one thread, which packs the weights once.
static void gather(const void *context, range parts, int worker) {
    const gather_job *jobs = context;
    worker_memory *own = own_memory(jobs->workspace, worker);
    for (isize part = parts.begin; part < parts.end; part++) {
        const isize i = part / jobs->parts;
        const gather_job *job = &jobs[i >= jobs[0].tasks];
        const isize index = job == jobs ? i : i - jobs[0].tasks;
        const gather_task task = task_at(job, index), next = task_at(job, index + 1);
        if (task.rows == 0)
            continue;
        const range blocks =
            part_of(ceil_div(job->target.shape[1], BLOCK), jobs->parts, part % jobs->parts);
        if (tile_height(job->rows) == TALLEST_TILE)
            run_task(job, &task, &next, blocks, own->task == i, own, TALLEST_TILE);
        else
            run_task(job, &task, &next, blocks, own->task == i, own, 1);
        own->task = i;
    }
}

static void plan_tasks(gather_job *job) {
    const isize *target = job->target.shape;
    job->pitch = panel_pitch(job->columns, job->workspace->chunk, job->source.shape[3]);
    job->lattices = imin(job->rows.step, target[2]);
    job->group_rows = (isize)TILES * tile_height(job->rows);
    job->groups = ceil_div(target[2], job->group_rows * job->rows.step);
    job->chunks = ceil_div(target[3], job->workspace->chunk);
    job->tasks = job->target.data ? target[0] * job->lattices * job->chunks * job->groups : 0;
}

volume_workspace KERNEL(reserve_volume_gradients)(const cost_volume *largest, scratch *memory) {
    const isize *a = largest->a.shape, *b = largest->b.shape, width = imax(a[3], b[3]);
    const isize rows = (isize)TILES * tile_height(largest->rows);
    const isize source_rows =
        imin(largest->rows.count + rows - 1, ceil_div(imax(a[2], b[2]), largest->rows.step));
    const isize per_column = source_rows * largest->columns.count * rows;
    volume_workspace w = {.workers = volume_workers(largest)};
    w.chunk = choose_chunk(width, per_column,
                           2 * a[0] * ceil_div(a[2], rows) * ceil_div(a[1], (isize)2 * LEAST_PART),
                           w.workers);
    const isize panel = source_rows * BLOCK * panel_pitch(largest->columns, w.chunk, width);
    const isize bytes = (per_column * w.chunk + panel) * (isize)sizeof(real);
    w.worker_bytes = round_up((isize)sizeof(worker_memory) + bytes, CACHE_LINE);
    w.private = scratch_take(memory, w.workers, w.worker_bytes);
    return w;
}

void KERNEL(volume_gradients)(const cost_volume *v, const tensor *grad_a, const tensor *grad_b,
                              bool accumulate, const volume_workspace *workspace) {
    const gather_job for_a = {.target = *grad_a,
                              .source = v->b,
                              .weights = v->volume,
                              .rows = v->rows,
                              .columns = v->columns,
                              .scale = v->scale,
                              .accumulate = accumulate,
                              .target_is_read = v->is_read[0] ? v->is_read : NULL,
                              .workspace = workspace};

    // weights[p, q, y, x] = volume[last p - p, last q - q, y + rows(p), x + columns(q)]
    const isize *stride = v->volume.stride;
    gather_job for_b = for_a;
    for_b.target = *grad_b;
    for_b.source = v->a;
    for_b.source_is_read = for_a.target_is_read;
    for_b.target_is_read = NULL;
    for_b.rows = mirrored(v->rows);
    for_b.columns = mirrored(v->columns);
    for_b.weights.stride[1] = v->rows.step * stride[3] - stride[1];
    for_b.weights.stride[2] = v->columns.step * stride[4] - stride[2];
    for_b.weights_origin = (v->rows.count - 1) * stride[1] + (v->columns.count - 1) * stride[2] +
                           for_b.rows.first * stride[3] + for_b.columns.first * stride[4];

    gather_job jobs[2] = {for_a, for_b};
    plan_tasks(&jobs[0]);
    plan_tasks(&jobs[1]);
    for (int worker = 0; worker < workspace->workers; worker++)
        ((worker_memory *)own_memory(workspace, worker))->task = -1;
    const isize tasks = jobs[0].tasks + jobs[1].tasks;
    jobs->parts = iclamp((isize)PARTS_PER_WORKER * workspace->workers / imax(tasks, 1), 1,
                         ceil_div(v->a.shape[1], LEAST_PART));
    parallel_for(workspace->workers, tasks * jobs->parts, gather, jobs);
}
