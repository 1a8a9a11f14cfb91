// A block moves one tile through its memory, so that its reads and its writes are both coalesced.
#include "primitives/transpose_gpu.h"

#include "runtime/gpu/divisor.h"

BUILT_FOR(HALVES_TOO);

enum { THREADS = 128, TILE_ROWS = 2 * WARP, TILE_COLUMNS = WARP };
enum { READ_AT_ONCE = THREADS / TILE_ROWS, EACH = TILE_COLUMNS / READ_AT_ONCE };

// An index over two axes.
typedef struct {
    divisor inner_size;
    isize outer_stride, inner_stride;
} split_axis;

typedef struct {
    transposition args;
    split_axis from_rows, from_columns, to_rows, to_columns;
    int rows, columns, given_columns;
    divisor tiles_down, tiles_across;
} transpose_job;

INLINE isize offset_along(const split_axis *axis, unsigned index) {
    const unsigned inner = (unsigned)take_remainder(&index, axis->inner_size);
    return index * axis->outer_stride + inner * axis->inner_stride;
}

typedef stored held_tile[TILE_COLUMNS][TILE_ROWS + 1]; // padded against bank conflicts

INLINE void read_tile(const transpose_job *job, unsigned matrix, int top, int left,
                      const bool sums) {
    stored(*held)[TILE_ROWS + 1] = block_memory();
    const transposition *args = &job->args;
    const int row = top + thread_index() % TILE_ROWS, first = thread_index() / TILE_ROWS;
    if (row >= job->rows)
        return;
    const stored *from = (const stored *)args->from.data + matrix * args->from.stride[0] +
                         offset_along(&job->from_rows, (unsigned)row);
    stored values[EACH];
    UNROLL_ALL
    for (int i = 0; i < EACH; i++) {
        const int column = left + first + i * READ_AT_ONCE;
        values[i] = column < job->given_columns
                        ? from[offset_along(&job->from_columns, (unsigned)column)]
                        : 0;
    }
    if (sums) {
        const real bias = args->bias ? widen(args->bias[row * args->bias_stride]) : 0;
        real totals[EACH];
        UNROLL_ALL
        for (int i = 0; i < EACH; i++)
            totals[i] = bias + widen(values[i]);
        UNROLL_NONE
        for (isize term = 0; term < args->more_terms; term++) {
            from += args->term_stride;
            UNROLL_ALL
            for (int i = 0; i < EACH; i++) {
                const int column = left + first + i * READ_AT_ONCE;
                if (column < job->given_columns)
                    totals[i] += widen(from[offset_along(&job->from_columns, (unsigned)column)]);
            }
        }
        UNROLL_ALL
        for (int i = 0; i < EACH; i++)
            values[i] = narrow(totals[i]);
    }
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        held[first + i * READ_AT_ONCE][row - top] = values[i];
}

INLINE void move_tile(const transpose_job *job, const bool sums) {
    const stored(*held)[TILE_ROWS + 1] = block_memory();
    unsigned matrix = (unsigned)block_x();
    const int left = take_remainder(&matrix, job->tiles_across) * TILE_COLUMNS;
    const int top = take_remainder(&matrix, job->tiles_down) * TILE_ROWS;
    read_tile(job, matrix, top, left, sums);
    block_barrier();
    if (left + lane_index() >= job->columns)
        return;
    stored *to = (stored *)job->args.to.data + matrix * job->args.to.stride[0] +
                 offset_along(&job->to_columns, (unsigned)(left + lane_index()));
    UNROLL_BY(4)
    for (int row = thread_index() / WARP; row < least(TILE_ROWS, job->rows - top);
         row += THREADS / WARP)
        to[offset_along(&job->to_rows, (unsigned)(top + row))] = held[lane_index()][row];
}

GPU_KERNEL(transpose_tiles, transpose_job, THREADS, 8) {
    move_tile(job, false);
}

GPU_KERNEL(transpose_sums, transpose_job, THREADS, 4) {
    move_tile(job, true);
}

#ifdef ON_HOST
static split_axis split_at(const tensor *t, int axis) {
    return (split_axis){divisor_of(t->shape[axis + 1]), t->stride[axis], t->stride[axis + 1]};
}

void KERNEL(transpose)(gpu *device, const transposition *args) {
    const tensor *from = &args->from, *to = &args->to;
    const int rows = gpu_small_count(device, to->shape[1] * to->shape[2]);
    const int columns = gpu_small_count(device, to->shape[3] * to->shape[4]);
    const isize down = ceil_div(rows, TILE_ROWS), across = ceil_div(columns, TILE_COLUMNS);
    const transpose_job job = {*args,
                               split_at(from, 1),
                               split_at(from, 3),
                               split_at(to, 1),
                               split_at(to, 3),
                               rows,
                               columns,
                               (int)imin(from->shape[3] * from->shape[4], columns),
                               divisor_of(down),
                               divisor_of(across)};
    const gpu_grid tiles = {gpu_small_count(device, to->shape[0] * down * across)};
    if (args->bias || args->more_terms)
        LAUNCH(device, transpose_sums, tiles, sizeof(held_tile), &job);
    else
        LAUNCH(device, transpose_tiles, tiles, sizeof(held_tile), &job);
}
#endif
