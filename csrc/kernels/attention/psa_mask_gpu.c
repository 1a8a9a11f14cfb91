// In both directions, each position (h, w) shifts its own grid of values by (h, w) less the mask's
// centre: forward from a mask to a map, and backward from a map to a mask. What has no source is 0.
//
// A block fills a run of positions, for a part of one row of the target grids, and writes the zeros
// too. The values pass through block memory, so that neighbouring lanes read neighbouring
// addresses, and likewise write them. Usually these are neighbouring positions, but in distribute's
// map they are columns.
#include "kernels/attention/psa_mask.h"

#include "runtime/gpu/copies.h"

enum { THREADS = 128, WARPS = THREADS / WARP, POSITIONS = 64, MOST_COLUMNS = 64 };
enum { POSITION_THREADS = THREADS / POSITIONS, BATCH = 8 };
// Between columns in block memory. With POSITIONS + 1, the lanes of a backward read would all hit
// one bank.
enum { PITCH = POSITIONS + 2 };

// A grid for each position.
typedef struct {
    real *data;
    isize rows, columns;
    isize by_image, by_h, by_w, by_row, by_column; // strides
    bool columns_adjoin;
} grids;

typedef struct {
    grids source, target;
    isize width, positions, centre_row, centre_column, sign;
    isize runs, parts, tiles;
    int part_columns;
} shift_job;

typedef struct {
    isize n, first_position, row, first_column;
    int positions, columns;
} tile;

// Consecutive tiles adjoin in the target, so the memory sectors that they share are soon complete.
INLINE tile tile_at(const shift_job *job, isize index) {
    const bool runs_first = !job->target.columns_adjoin;
    const isize early_run = runs_first ? take_digit(&index, job->runs) : 0;
    const isize column = take_digit(&index, job->parts) * job->part_columns;
    const isize row = take_digit(&index, job->target.rows);
    const isize position = (runs_first ? early_run : take_digit(&index, job->runs)) * POSITIONS;
    return (tile){index,
                  position,
                  row,
                  column,
                  (int)imin(job->positions - position, POSITIONS),
                  (int)imin(job->target.columns - column, job->part_columns)};
}

// The source of one position's values in a tile: column k is from[k * by_column], if it is in
// [begin, end).
typedef struct {
    const real *from;
    int begin, end;
} source_row;

INLINE source_row find_source(const shift_job *job, const tile *t, isize h, isize w, bool exists) {
    const grids *s = &job->source;
    const isize row = t->row + job->sign * (h - job->centre_row);
    const isize column = t->first_column + job->sign * (w - job->centre_column);
    const isize end = exists && row >= 0 && row < s->rows ? s->columns - column : 0;
    const range inside = clip_range(-column, end, t->columns);
    const real *from = s->data + t->n * s->by_image + h * s->by_h + w * s->by_w;
    return (source_row){from + row * s->by_row + column * s->by_column, (int)inside.begin,
                        (int)inside.end};
}

INLINE void start_copy(const shift_job *job, real *values, int position, source_row row, int k) {
    const real *from = row.from + k * job->source.by_column;
    const bool present = k >= row.begin && k < row.end;
    copy_async(values + k * PITCH + position, from, (int)sizeof(real), present);
}

// Each position starts at another column, so that all lanes read the same column of the source.
INLINE void read_by_positions(const shift_job *job, const tile *t, source_row row, isize w,
                              real *values) {
    const int turn = (int)(w % t->columns), start = job->sign < 0 ? turn : t->columns - turn;
    const int position = thread_index() % POSITIONS, end = start + t->columns;
    for (int first = start + thread_index() / POSITIONS; first < end;
         first += BATCH * POSITION_THREADS) {
        UNROLL_ALL
        for (int i = 0; i < BATCH; i++) {
            const int k = first + i * POSITION_THREADS;
            if (k < end)
                start_copy(job, values, position, row, k < t->columns ? k : k - t->columns);
        }
    }
}

INLINE void read_by_columns(const shift_job *job, const tile *t, const source_row *rows,
                            real *values) {
    for (int k = lane_index(); k < t->columns; k += WARP) {
        UNROLL_BY(8)
        for (int first = 0; first < POSITIONS; first += WARPS)
            start_copy(job, values, first + thread_index() / WARP,
                       rows[first + thread_index() / WARP], k);
    }
}

INLINE void write_tile(const shift_job *job, const tile *t, const real *values) {
    const grids *g = &job->target; // contiguous, so one stride leads from position to position
    real *to = g->data + t->n * g->by_image + t->first_position * g->by_w + t->row * g->by_row;
    to += t->first_column * g->by_column;
    if (g->columns_adjoin) {
        for (int k = lane_index(); k < t->columns; k += WARP)
            for (int position = thread_index() / WARP; position < t->positions; position += WARPS)
                to[position * g->by_w + k] = values[k * PITCH + position];
    } else if (thread_index() % POSITIONS < t->positions) {
        const int position = thread_index() % POSITIONS;
        for (int k = thread_index() / POSITIONS; k < t->columns; k += POSITION_THREADS)
            to[k * g->by_column + position] = values[k * PITCH + position];
    }
}

GPU_KERNEL(shift_grids, shift_job, THREADS, 8) {
    source_row *rows = block_memory();
    real *values = (real *)(rows + POSITIONS);
    for (isize index = block_x(); index < job->tiles; index += blocks_in_x()) {
        const tile t = tile_at(job, index);
        const isize position = t.first_position + thread_index() % POSITIONS,
                    w = position % job->width;
        const source_row row =
            find_source(job, &t, position / job->width, w, position < job->positions);
        if (job->source.columns_adjoin) {
            if (thread_index() < POSITIONS)
                rows[thread_index()] = row;
            block_barrier();
            read_by_columns(job, &t, rows, values);
        } else {
            read_by_positions(job, &t, row, w, values);
        }
        copies_commit();
        copies_wait(0);
        block_barrier();
        write_tile(job, &t, values);
        if (index + blocks_in_x() < job->tiles)
            block_barrier();
    }
}

#ifdef ON_HOST
// For a tensor whose channels are the cells of the grids.
static grids grids_in_channels(const tensor *t, isize rows, isize columns) {
    const isize *s = t->stride;
    return (grids){t->data, rows, columns, s[0], s[2], s[3], columns * s[1], s[1], false};
}

// For a tensor whose channels are the positions.
static grids grids_in_planes(const tensor *t) {
    const isize *s = t->stride;
    return (grids){t->data, t->shape[2], t->shape[3], s[0], t->shape[3] * s[1],
                   s[1],    s[2],        s[3],        true};
}

status KERNEL(psa_mask)(const psa_mask_args *args, gpu *device) {
    const isize batch = args->map.shape[0], height = args->map.shape[2], width = args->map.shape[3];
    const grids masks = grids_in_channels(&args->masks, args->mask_height, args->mask_width);
    const grids map = args->distribute ? grids_in_planes(&args->map)
                                       : grids_in_channels(&args->map, height, width);
    shift_job job = {args->backward ? map : masks,
                     args->backward ? masks : map,
                     width,
                     height * width,
                     args->centre_row,
                     args->centre_column,
                     .sign = args->backward ? 1 : -1};
    job.runs = ceil_div(job.positions, POSITIONS);
    job.parts = ceil_div(job.target.columns, MOST_COLUMNS);
    job.part_columns = (int)ceil_div(job.target.columns, job.parts);
    job.tiles = batch * job.target.rows * job.parts * job.runs;
    const isize bytes =
        POSITIONS * (isize)sizeof(source_row) + PITCH * (isize)sizeof(real) * job.part_columns;
    LAUNCH(device, shift_grids, (gpu_grid){imin(job.tiles, INT32_MAX)}, bytes, &job);
    return STATUS_OK;
}
#endif
