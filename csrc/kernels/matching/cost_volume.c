// A vector holds a tile of a, whose rows are one vertical step apart. One row of b, repeated in
// each row of the tile, meets them all, at different vertical shifts. So a task owns a row of b,
// and 5 tiles by 5 horizontal shifts make 25 multiply-adds from 10 loads (3 by 4, with 16
// registers).
//
// With shifts from -2 to 2 and tiles of 2 rows, row 7 of b meets rows 5 to 9 of a, at cells 4 to 0.
// They lie in tiles 2 to 4. Row 4 is computed too, and dropped. So are lanes that miss b: they are
// not multiplied by padding, so an infinity in a cannot turn them into NaN.
//
// Tasks run down a column: one chunk of the width, on one lattice of rows. Each needs just one new
// row of a, so a worker keeps its tiles in a ring, which stays in the cache.
#include "kernels/matching/cost_volume.h"

enum {
    MOST_TILES = VECTOR_BYTES == 64 ? 5 : 3, // 512-bit vectors come with 32 registers
    MOST_SUMS = VECTOR_BYTES == 64 ? 25 : 12,
    MOST_SHIFTS = 8,    // one tile needs this many sums in flight to hide the latency
    CHANNEL_BLOCK = 64, // its tiles stay in the first-level cache for all the shifts
};

typedef struct {
    const cost_volume *v;
    const volume_workspace *workspace;
    isize lattices, lattice_rows, chunks;
    isize slots, slot_size, strip_size; // of the ring
    isize pitch, beyond_ring;
} volume_job;

enum { NOT_STARTED = -2, NO_COLUMN = -1 };

typedef struct {
    isize column; // the ring holds these rows of this column's tiles
    range held;
    lookahead ahead;
    // The ring, [slot][strip][channel]. Then the sums, [strip][q][tile], and b's row, [channel][x].
    vec ring[];
} worker_memory;

typedef struct {
    isize column, n, y;
    range columns;
} row_task;

// The arguments of the inner loop.
typedef struct {
    const vec *a[MOST_TILES];
    const real *b;
    vec *sums;
    isize b_shift, b_channel; // strides
    range channels;
    pending_lines pending;
} block;

INLINE void multiply_known(block *t, const int tiles, const int count, const int height) {
    vec sum[MOST_SHIFTS][MOST_TILES] = {0};
    const real *b = t->b;
    pending_lines pending = t->pending;
    for (isize c = t->channels.begin; c < t->channels.end; c++, b += t->b_channel) {
        fetch_line(&pending);
        vec from_a[MOST_TILES];
        UNROLL
        for (int r = 0; r < tiles; r++)
            from_a[r] = t->a[r][c];
        UNROLL
        for (int s = 0; s < count; s++) {
            const vec from_b = tile_repeat_row(b + s * t->b_shift, height);
            UNROLL
            for (int r = 0; r < tiles; r++)
                sum[s][r] = vec_fma(from_a[r], from_b, sum[s][r]);
        }
    }
    t->pending = pending;
    vec *sums = t->sums;
    const bool adds = t->channels.begin > 0;
    UNROLL
    for (int s = 0; s < count; s++, sums += MOST_TILES) {
        UNROLL
        for (int r = 0; r < tiles; r++)
            sums[r] = adds ? sums[r] + sum[s][r] : sum[s][r];
    }
}

// Not inlined: the loops need every register.
__attribute__((noinline)) static void multiply(block *t, isize tiles, isize count, int height) {
    const bool is_flat = height < TALLEST_TILE; // and then there is one tile
    UNROLL
    for (int known = 1; known <= MOST_SHIFTS; known++) {
        if (known == count && is_flat)
            multiply_known(t, 1, known, 1);
        UNROLL
        for (int known_tiles = 1; known_tiles <= MOST_TILES; known_tiles++)
            if (known == count && known_tiles == tiles && known * known_tiles <= MOST_SUMS &&
                !is_flat)
                multiply_known(t, known_tiles, known, TALLEST_TILE);
    }
}

// The next piece, without leaving a narrow last one: 9 is 3 + 3 + 3 rather than 4 + 4 + 1.
INLINE isize next_piece(isize remaining, isize most) {
    return remaining > 3 * most   ? most
           : remaining > 2 * most ? (remaining + 2) / 3
           : remaining > most     ? (remaining + 1) / 2
                                  : remaining;
}

// One strip of tiles, at the shifts `cells`. b_offset leads to its first lane's pixel at shift 0.
INLINE void multiply_strip(block *t, const cost_volume *v, isize tiles, range cells,
                           const real *panel, isize b_offset, vec *sums, const int height) {
    const isize channels = v->a.shape[1], most = imin(MOST_SUMS / (int)tiles, MOST_SHIFTS);
    for (isize c = 0; c < channels; c += CHANNEL_BLOCK) {
        t->channels = (range){c, imin(c + CHANNEL_BLOCK, channels)};
        for (isize q = cells.begin, count; q < cells.end; q += count) {
            count = next_piece(cells.end - q, most);
            t->b = panel + (c * t->b_channel + b_offset + shift_at(v->columns, q));
            t->sums = sums + q * MOST_TILES;
            multiply(t, tiles, count, height);
        }
    }
}

// The row of tiles that starts at row `y` of a. A row below the image repeats that one.
INLINE void pack_tiles(const volume_job *job, row_task task, isize y, vec *to, const int height) {
    const tensor a = job->v->a;
    const isize channels = a.shape[1], next_strip = job->strip_size, step = job->v->rows.step;
    const isize down = y + step < a.shape[2] ? step * a.stride[2] : 0;
    for (isize x = task.columns.begin; x < task.columns.end;
         x += LANES, to += height * next_strip) {
        const isize width = task.columns.end - x;
        matrix from = {tensor_at(&a, task.n, 0, y, x), a.stride[1], a.stride[3]};
        isize next_row = down;
        if (from.column_stride != 1 && width >= LANES) { // by way of plain rows
            const matrix plain = {(real *)to, LANES, 1};
            for (isize i = 0; i < height; i++, from.data += down)
                copy_matrix(matrix_from(plain, i * next_strip, 0), from, channels, LANES);
            from = plain;
            next_row = next_strip * LANES;
        }
        const bool is_whole = from.column_stride == 1 && width >= LANES;
        for (isize c = 0; c < channels; c++) {
            vec tiles[TALLEST_TILE];
            UNROLL
            for (isize i = 0; i < height; i++) {
                const real *row = matrix_at(from, c, 0) + i * next_row;
                tiles[i] =
                    is_whole ? vec_load(row) : vec_load_first(row, from.column_stride, width);
            }
            swap_rows_and_tiles(tiles, height);
            UNROLL
            for (isize i = 0; i < height; i++)
                to[i * next_strip + c] = tiles[i];
        }
    }
}

INLINE vec *ring_slot(const volume_job *job, worker_memory *own, isize tile_row) {
    return own->ring + tile_row % job->slots * job->slot_size;
}

// `top` is the first row of a's lattice.
INLINE void fill_ring(const volume_job *job, row_task task, isize top, range tile_rows,
                      worker_memory *own, const int height) {
    const bool continues = own->column == task.column && own->held.begin <= tile_rows.begin;
    const isize first = continues ? imax(own->held.end, tile_rows.begin) : tile_rows.begin;
    for (isize r = first; r < tile_rows.end; r++)
        pack_tiles(job, task, top + r * height * job->v->rows.step, ring_slot(job, own, r), height);
    own->column = task.column;
    own->held = tile_rows;
}

// The cells at which some row of a meets row `y` of b.
INLINE range cells_meeting(const cost_volume *v, isize y) {
    return shifts_within(v->rows, y - v->a.shape[2] + 1, y + 1);
}

static void list_next_task(const cost_volume *v, row_task task, range in_b, int height,
                           lookahead *ahead) {
    const isize y = task.y + v->rows.step;
    const range cells = cells_meeting(v, y), channels = {0, v->a.shape[1]};
    list_image_row(ahead, &v->b, task.n, channels, y, in_b);
    list_image_row(ahead, &v->a, task.n, channels, y - shift_at(v->rows, 1 - height), task.columns);
    for (isize p = cells.begin; p < cells.end; p++)
        list_rows(ahead, tensor_at(&v->volume, task.n, p, 0, y - shift_at(v->rows, p)),
                  task.columns.begin, v->columns.count, v->volume.stride[2],
                  range_size(task.columns));
}

// Writes up to LANES columns from `x`. The sums' `rows` belong to cells p, p - 1, ...
INLINE void write_sums(const cost_volume *v, row_task task, isize x, isize p, range rows,
                       const vec *sums, const int height) {
    assume_tile_height(height);
    const shifts columns = v->columns;
    const isize *stride = v->volume.stride, next_cell = stride[2];
    const isize next_row = imin(v->rows.step, v->a.shape[2]) * stride[3] - stride[1];
    const isize next_strip = columns.count * MOST_TILES, width = task.columns.end - x;
    const isize b_width = v->b.shape[3];
    const vec scale = vec_splat(v->scale);
    real *first = tensor_at(&v->volume, task.n, p, 0, task.y - shift_at(v->rows, p)) + x;
    for (isize q = 0; q < columns.count; q++, sums += MOST_TILES) {
        const isize b_x = x + shift_at(columns, q);
        vec_mask in_b = ~(vec_mask){0};
        if (b_x < 0 || b_x + LANES > b_width)
            in_b = vec_lanes_in(clip_range(-b_x, b_width - b_x, LANES));
        UNROLL
        for (isize r = 0; r < MOST_TILES; r++) {
            if (r * height >= rows.end)
                break;
            vec tiles[TALLEST_TILE];
            UNROLL
            for (isize i = 0; i < height; i++)
                tiles[i] = sums[i * next_strip + r];
            swap_rows_and_tiles(tiles, height);
            UNROLL
            for (isize row = r * height; row < (r + 1) * height; row++)
                if (in_range(row, rows))
                    vec_store_first(first + (q * next_cell + (row - rows.begin) * next_row), 1,
                                    width, vec_keep(in_b, tiles[row % height] * scale));
        }
    }
}

INLINE void fill_row(const volume_job *job, row_task task, worker_memory *own, const int height) {
    const cost_volume *v = job->v;
    const range cells = cells_meeting(v, task.y);
    if (range_size(cells) == 0)
        return;
    const isize highest = task.y - shift_at(v->rows, cells.end - 1), step = v->rows.step;
    const range rows = {highest / step, highest / step + range_size(cells)}; // of a's lattice
    const range tile_rows = {rows.begin / height, ceil_div(rows.end, height)};
    fill_ring(job, task, highest % step, tile_rows, own, height);

    const isize strip_sums = v->columns.count * MOST_TILES, channels = v->a.shape[1];
    vec *sums = own->ring + job->slots * job->slot_size;
    real *panel = (real *)(sums + height * strip_sums) + LANES;
    const range in_b = columns_reached(v->columns, task.columns, v->b.shape[3]);
    copy_image_row(panel, job->pitch, &v->b, task.n, (range){0, channels}, task.y, in_b);

    range reaching[MOST_STRIPS];
    const isize strips = find_reaching(v->columns, task.columns, v->b.shape[3], height, reaching);
    start_list(&own->ahead, channels * strips *
                                ceil_div(range_size(tile_rows) * v->columns.count,
                                         imin(MOST_SUMS, range_size(tile_rows) * MOST_SHIFTS)));
    list_next_task(v, task, in_b, height, &own->ahead);

    block t = {
        .b_shift = v->columns.step, .b_channel = job->pitch, .pending = all_lines(&own->ahead)};
    for (isize first = tile_rows.begin, tiles; first < tile_rows.end; first += tiles) {
        tiles = next_piece(tile_rows.end - first, MOST_TILES);
        const isize top = first * height;
        const range wanted = clip_range(rows.begin - top, rows.end - top, tiles * height);
        const isize p = cells.end - 1 - (top + wanted.begin - rows.begin);
        for (isize r = 0; r < tiles; r++)
            t.a[r] = ring_slot(job, own, first + r);
        for (isize strip = 0; strip < strips; strip += height) {
            const isize x = task.columns.begin + strip / height * LANES;
            for (isize i = 0; i < height; i++) {
                multiply_strip(&t, v, tiles, reaching[strip + i], panel,
                               x + i * LANES / height - in_b.begin, sums + i * strip_sums, height);
                for (isize r = 0; r < tiles; r++)
                    t.a[r] += job->strip_size;
            }
            write_sums(v, task, x, p, wanted, sums, height);
        }
    }
}

// No row of b owns the cells at which this row of a looks above or below it.
static void zero_unowned(const cost_volume *v, row_task task) {
    const range owned = shifts_reaching(v->rows, task.y, 1, v->b.shape[2]);
    const isize count = v->columns.count, next_cell = v->volume.stride[2];
    for (isize p = 0; p < v->rows.count; p++) {
        real *row = tensor_at(&v->volume, task.n, p, 0, task.y);
        for (isize q = 0; q < count && !in_range(p, owned); q++)
            for (isize x = task.columns.begin; x < task.columns.end; x += LANES)
                vec_store_first(row + q * next_cell + x, 1, task.columns.end - x, (vec){0});
    }
}

// Tasks are numbered as [n][lattice][chunk][row of the lattice].
static void fill_rows(const void *context, range tasks, int worker) {
    const volume_job *job = context;
    const cost_volume *v = job->v;
    worker_memory *own = own_memory(job->workspace, worker);
    if (own->column == NOT_STARTED) { // dropped lanes are computed, and stale denormals are slow
        zero_row((real *)(own->ring + job->slots * job->slot_size), job->beyond_ring * LANES);
        own->column = NO_COLUMN;
    }
    for (isize index = tasks.begin; index < tasks.end; index++) {
        const isize column = index / job->lattice_rows, lattice = column / job->chunks;
        const row_task task = {
            .column = column,
            .n = lattice / job->lattices,
            .y = lattice % job->lattices + index % job->lattice_rows * v->rows.step,
            .columns = chunk_at(job->workspace, column % job->chunks, v->a.shape[3])};
        if (task.y < v->a.shape[2])
            zero_unowned(v, task);
        if (task.y >= v->b.shape[2])
            continue;
        if (tile_height(v->rows) == TALLEST_TILE)
            fill_row(job, task, own, TALLEST_TILE);
        else
            fill_row(job, task, own, 1);
    }
}

static volume_job plan_volume(const cost_volume *v, const volume_workspace *workspace) {
    const isize *a = v->a.shape, rows = imax(a[2], v->b.shape[2]), height = tile_height(v->rows);
    const isize strip_size = a[1] | 1; // so that strips do not evict each other
    const isize pitch = panel_pitch(v->columns, workspace->chunk, v->b.shape[3]);
    return (volume_job){.v = v,
                        .workspace = workspace,
                        .lattices = imin(v->rows.step, rows),
                        .lattice_rows = ceil_div(rows, v->rows.step),
                        .chunks = ceil_div(a[3], workspace->chunk),
                        .slots = ceil_div(imin(v->rows.count, a[2]) - 1, height) + 1,
                        .slot_size = workspace->chunk / LANES * height * strip_size,
                        .strip_size = strip_size,
                        .pitch = pitch,
                        .beyond_ring =
                            height * v->columns.count * MOST_TILES + a[1] * pitch / LANES};
}

volume_workspace KERNEL(reserve_volume)(const cost_volume *largest, scratch *memory) {
    const isize *a = largest->a.shape, rows = imin(largest->rows.count, a[2]);
    volume_workspace w = {.workers = volume_workers(largest)};
    // A worker starts by filling its ring, so it should get about that many rows.
    const isize turns = ceil_div(a[0] * a[2] * 4, rows + 3);
    w.chunk = choose_chunk(a[3], (rows + 4) * a[1], turns, w.workers);
    const volume_job job = plan_volume(largest, &w);
    const isize vectors = job.slots * job.slot_size + job.beyond_ring;
    w.worker_bytes = round_up((isize)sizeof(worker_memory) + vectors * VECTOR_BYTES, CACHE_LINE);
    // With very many channels, a ring for every thread would dwarf the arrays.
    const double cells = (double)largest->rows.count * (double)largest->columns.count;
    const double arrays = (double)(a[0] * a[2] * a[3]) * (2 * (double)a[1] + cells) * sizeof(real);
    const double rings = (3 * arrays + (double)w.workers * CACHE_BUDGET) / (double)w.worker_bytes;
    if (rings < w.workers)
        w.workers = (int)imax((isize)rings, 1);
    w.private = scratch_take(memory, w.workers, w.worker_bytes);
    return w;
}

void KERNEL(fill_volume)(const cost_volume *v, const volume_workspace *workspace) {
    const volume_job job = plan_volume(v, workspace);
    for (int worker = 0; worker < workspace->workers; worker++)
        ((worker_memory *)own_memory(workspace, worker))->column = NOT_STARTED;
    parallel_for(workspace->workers, v->a.shape[0] * job.lattices * job.chunks * job.lattice_rows,
                 fill_rows, &job);
}
