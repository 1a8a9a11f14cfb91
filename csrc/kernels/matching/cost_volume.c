// One row of b meets several rows of a, each at another vertical shift. A task therefore owns a
// row of b, and a register tile of 3 rows by 4 horizontal shifts makes 12 multiply-adds from 7
// loads. All of a is packed first, as [row][strip of LANES columns][channel]; a task packs its row
// of b one block of channels at a time, which keeps it in the first-level cache.
//
// Shifts that miss b altogether are skipped. Lanes that miss it are dropped when the sums are
// written out, not multiplied by padding, so an infinity in a cannot turn them into NaN.
#include "kernels/matching/cost_volume.h"

enum {
    // With 512 bits, nearly every load of b spans two cache lines, and there are 32 registers.
    TILE_ROWS = VECTOR_BYTES == 64 ? 7 : 3,
    MOST_SUMS = VECTOR_BYTES == 64 ? 21 : 12,
    TILE_SHIFTS = 4,
    LONE_ROW_SHIFTS = 8, // one row needs this many sums in flight to hide the latency
    CHANNEL_BLOCK = VECTOR_BYTES == 64 ? 32 : 64,
    MAX_CHUNK = 16 * LANES,
    LINE = CACHE_LINE / sizeof(real),
};

typedef struct {
    const cost_volume *v;
    const volume_workspace *workspace;
    isize height, strips, chunks, pitch;
} volume_job;

typedef struct {
    const real *a, *b;
    real *sums;
    isize a_row, b_shift, b_channel, sums_row, sums_shift; // strides
    isize channels;
    bool resume;
    // With the last channels, the sums go straight to the volume, under the next tile's arithmetic.
    real *volume;
    isize volume_row, volume_shift;
    isize columns;         // of the strip
    isize b_first, b_size; // the column of b that the first lane meets at the first shift
    real scale;
} tile;

// An odd number of cache lines, so that the channels spread over all of the cache's sets.
static isize panel_pitch(const cost_volume *v, isize chunk) {
    const isize reach = chunk + (v->columns.count - 1) * v->columns.step;
    return (ceil_div(imin(reach, v->b.shape[3] + (isize)2 * LANES), LINE) | 1) * LINE;
}

static isize panel_size(const cost_volume *v, isize pitch) {
    return imin(v->a.shape[1], CHANNEL_BLOCK) * pitch;
}

// Split by rows, as the sums are. Within a range the rows vary fastest, to read each plane in
// order.
static void pack_rows(const void *context, range rows, int worker) {
    const volume_job *job = context;
    const tensor *a = &job->v->a;
    const isize channels = a->shape[1], height = a->shape[2], width = a->shape[3];
    for (isize task = 0; task < range_size(rows) * ceil_div(channels, LANES); task++) {
        const isize row = rows.begin + task % range_size(rows), c = task / range_size(rows) * LANES;
        const isize block = imin(LANES, channels - c);
        const matrix from = {tensor_at(a, row / height, c, row % height, 0), a->stride[1],
                             a->stride[3]};
        real *to = job->workspace->packed + (row * job->strips * channels + c) * LANES;
        for (isize x = 0; x < width; x += LANES, to += channels * LANES) {
            if (block == LANES && x + LANES <= width)
                copy_matrix_inline((matrix){to, LANES, 1}, matrix_from(from, 0, x), LANES, LANES);
            else
                for (isize k = 0; k < block; k++)
                    vec_store(to + k * LANES,
                              vec_load_first(matrix_at(from, k, x), from.column_stride, width - x));
        }
    }
}

// Returns `count`, the shifts that it has done.
INLINE int multiply_tile(const tile *t, isize row, isize shift, const int rows, const int count) {
    const real *a = t->a + row * t->a_row, *b = t->b + shift * t->b_shift;
    real *sums = t->sums + row * t->sums_row + shift * t->sums_shift;
    vec sum[TILE_ROWS][LONE_ROW_SHIFTS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int s = 0; s < count; s++)
            sum[r][s] = t->resume ? vec_load(sums + r * t->sums_row + s * t->sums_shift) : (vec){0};
    }
    for (isize c = t->channels; c > 0; c--, a += LANES, b += t->b_channel) {
        vec from_a[TILE_ROWS];
        UNROLL
        for (int r = 0; r < rows; r++)
            from_a[r] = vec_load(a + r * t->a_row);
        UNROLL
        for (int s = 0; s < count; s++) {
            const vec from_b = vec_load(b + s * t->b_shift);
            UNROLL
            for (int r = 0; r < rows; r++)
                sum[r][s] = vec_fma(from_a[r], from_b, sum[r][s]);
        }
    }
    if (!t->volume) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int s = 0; s < count; s++)
                vec_store(sums + r * t->sums_row + s * t->sums_shift, sum[r][s]);
        }
        return count;
    }
    const tile out = *t;
    UNROLL
    for (int s = 0; s < count; s++) {
        const isize x = out.b_first + (shift + s) * out.b_shift;
        const vec_mask in_b = vec_lanes_in(clip_range(-x, out.b_size - x, LANES));
        real *to = out.volume + row * out.volume_row + (shift + s) * out.volume_shift;
        UNROLL
        for (int r = 0; r < rows; r++)
            vec_store_first(to + r * out.volume_row, 1, out.columns,
                            vec_keep(in_b, sum[r][s] * out.scale));
    }
    return count;
}

INLINE void multiply_rows(const tile *t, isize row, const int rows, isize count) {
    for (isize done = 0; done < count;) {
        const isize remaining = count - done;
        // Threes avoid a narrow last tile: 9 is 3 + 3 + 3 rather than 4 + 4 + 1.
        if (rows == 1 && remaining >= LONE_ROW_SHIFTS)
            done += multiply_tile(t, row, done, 1, LONE_ROW_SHIFTS);
        else if (rows * TILE_SHIFTS <= MOST_SUMS && remaining >= TILE_SHIFTS && remaining % 3 != 0)
            done += multiply_tile(t, row, done, rows, TILE_SHIFTS);
        else if (remaining >= 3)
            done += multiply_tile(t, row, done, rows, 3);
        else
            done += multiply_tile(t, row, done, rows, 1);
    }
}

// Not inlined: the tiles need every register.
__attribute__((noinline)) static void multiply_strip(const tile *t, isize rows, isize count) {
    // Tiles of nearly equal height: 9 is 5 + 4 rather than 7 + 2.
    for (isize row = 0, tiles = ceil_div(rows, TILE_ROWS); tiles > 0; tiles--) {
        const isize height = (int)(rows - row + tiles - 1) / (int)tiles;
        UNROLL
        for (int known = 1; known <= TILE_ROWS; known++)
            if (known == height)
                multiply_rows(t, row, known, count);
        row += height;
    }
}

// Fills the volume for row `y` of b. Partial sums wait in sums[p - cells.begin][q][x -
// columns.begin].
static void sum_channels(const volume_job *job, isize n, isize y, range cells, range columns,
                         real *panel, real *sums) {
    const cost_volume *v = job->v;
    const isize channels = v->a.shape[1], b_width = v->b.shape[3], chunk = job->workspace->chunk;
    const isize padded = round_up(range_size(columns), LANES);
    const range reaching = shifts_reaching(v->columns, columns.begin, padded, b_width);
    if (range_size(reaching) == 0)
        return;
    const isize panel_begin = imax(columns.begin + shift_at(v->columns, reaching.begin), -LANES);
    const isize panel_end = columns.begin + padded + shift_at(v->columns, reaching.end - 1);
    const range inside = clip_range(panel_begin, panel_end, b_width);

    const isize packed_row = job->strips * channels * LANES;
    const isize first_row = n * v->a.shape[2] + y - shift_at(v->rows, cells.begin);
    tile t = {.a_row = -imin(v->rows.step, v->a.shape[2]) * packed_row,
              .b_shift = v->columns.step,
              .b_channel = job->pitch,
              .sums_row = v->columns.count * chunk,
              .sums_shift = chunk,
              .volume_row =
                  v->volume.stride[1] - imin(v->rows.step, v->a.shape[2]) * v->volume.stride[3],
              .volume_shift = v->volume.stride[2],
              .b_size = b_width,
              .scale = v->scale};
    for (isize c = 0; c < channels; c += CHANNEL_BLOCK) {
        t.channels = imin(CHANNEL_BLOCK, channels - c);
        t.resume = c > 0;
        copy_matrix_inline(
            (matrix){panel + (inside.begin - panel_begin), job->pitch, 1},
            (matrix){tensor_at(&v->b, n, c, y, inside.begin), v->b.stride[1], v->b.stride[3]},
            t.channels, range_size(inside));
        for (isize x = columns.begin; x < columns.end; x += LANES) {
            const range q = shifts_reaching(v->columns, x, LANES, b_width);
            if (range_size(q) == 0)
                continue;
            t.a = job->workspace->packed + first_row * packed_row + x * channels + c * LANES;
            t.b = panel + (x + shift_at(v->columns, q.begin) - panel_begin);
            t.sums = sums + q.begin * chunk + (x - columns.begin);
            if (c + CHANNEL_BLOCK >= channels)
                t.volume = tensor_at(&v->volume, n, cells.begin, q.begin,
                                     y - shift_at(v->rows, cells.begin)) +
                           x;
            t.columns = columns.end - x;
            t.b_first = x + shift_at(v->columns, q.begin);
            multiply_strip(&t, range_size(cells), range_size(q));
        }
    }
}

// No tile covers a strip at the shifts under which all of it misses b.
static void zero_unreached(const cost_volume *v, isize n, isize y, range cells, range columns) {
    for (isize x = columns.begin; x < columns.end; x += LANES) {
        const range reached = shifts_reaching(v->columns, x, LANES, v->b.shape[3]);
        for (isize q = 0; q < v->columns.count && range_size(reached) < v->columns.count; q++)
            for (isize p = cells.begin; p < cells.end && !in_range(q, reached); p++)
                vec_store_first(tensor_at(&v->volume, n, p, q, y - shift_at(v->rows, p)) + x, 1,
                                columns.end - x, (vec){0});
    }
}

// No row of b owns the cells at which row `y` of a looks above or below it.
static void zero_unowned(const cost_volume *v, isize n, isize y, range columns) {
    const range owned = shifts_reaching(v->rows, y, 1, v->b.shape[2]);
    for (isize p = 0; p < v->rows.count; p++)
        if (!in_range(p, owned))
            for (isize q = 0; q < v->columns.count; q++)
                zero_row(tensor_at(&v->volume, n, p, q, y) + columns.begin, range_size(columns));
}

static void fill_rows(const void *context, range tasks, int worker) {
    const volume_job *job = context;
    const cost_volume *v = job->v;
    const isize chunk = job->workspace->chunk;
    real *panel = job->workspace->private + worker * job->workspace->worker_size;
    real *sums = panel + panel_size(v, job->pitch);
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize row = task / job->chunks, n = row / job->height, y = row % job->height;
        const isize x = task % job->chunks * chunk;
        const range columns = clip_range(x, x + chunk, v->a.shape[3]);
        if (y < v->a.shape[2])
            zero_unowned(v, n, y, columns);
        const range cells = shifts_within(v->rows, y - v->a.shape[2] + 1, y + 1);
        if (y < v->b.shape[2] && range_size(cells) > 0) {
            sum_channels(job, n, y, cells, columns, panel, sums);
            zero_unreached(v, n, y, cells, columns);
        }
    }
}

volume_workspace KERNEL(reserve_volume)(const cost_volume *largest, scratch *memory) {
    const isize *a = largest->a.shape;
    volume_workspace w = {.workers = volume_workers(largest)};
    w.chunk = choose_chunk(a[3], MAX_CHUNK, a[0] * a[2], w.workers);
    w.worker_size = round_up(panel_size(largest, panel_pitch(largest, w.chunk)) +
                                 imin(largest->rows.count, a[2]) * largest->columns.count * w.chunk,
                             LINE);
    w.packed = SCRATCH_ARRAY(memory, real, a[0] * a[1] * a[2] * round_up(a[3], LANES));
    w.private = scratch_take(memory, w.worker_size, w.workers * (isize)sizeof(real));
    // Dropped lanes are still computed, and stale denormals in them would be slow.
    if (w.private)
        parallel_zero(w.private, w.worker_size * w.workers * (isize)sizeof(real));
    return w;
}

void KERNEL(fill_volume)(const cost_volume *v, const volume_workspace *workspace) {
    const isize *a = v->a.shape;
    const volume_job job = {v,
                            workspace,
                            .height = imax(a[2], v->b.shape[2]),
                            .strips = ceil_div(a[3], LANES),
                            .chunks = ceil_div(a[3], workspace->chunk),
                            .pitch = panel_pitch(v, workspace->chunk)};
    parallel_for(workspace->workers, a[0] * a[2], pack_rows, &job);
    parallel_for(workspace->workers, a[0] * job.height * job.chunks, fill_rows, &job);
}
