// The overlaps of all pairs. A block takes a tile of the output. It zeroes that while it compares
// bounds, and lists the few pairs that touch, so that the exact overlaps, which are in double, are
// found by full warps. It needs no scratch, and one launch.
//
// The source that includes this defines the two functions below, for its kind of shape.
#pragma once

#include "primitives/geometry/shapes_gpu.h"

INLINE float_bounds prepare_shape(const void *args, bool is_second, isize index, shape *to);
INLINE double measure_shapes(const void *args, const shape *first, const shape *second);

enum { TILE_ROWS = 64, LEAST_TILE_ROWS = 4, TILE_COLUMNS = 128, TILE_THREADS = 256 };
enum { TILE_BLOCKS = 4, ROWS_AT_ONCE = TILE_THREADS / TILE_COLUMNS };

_Static_assert(TILE_ROWS + TILE_COLUMNS <= TILE_THREADS, "a thread prepares one shape");
_Static_assert(TILE_ROWS / ROWS_AT_ONCE <= 32, "a thread's pairs are the bits of a word");

typedef struct {
    int rows, across, count; // in a tile; and the tiles across the output, and in all
} tiling;

typedef struct {
    struct {
        float_bounds bounds;
        shape exact;
    } shapes[TILE_COLUMNS + TILE_ROWS];
    uint16_t touching[TILE_ROWS * TILE_COLUMNS]; // places in the tile, in no particular order
    int touching_count;
} tile_memory;

INLINE void zero_and_list(tile_memory *m, real *tile, isize width, int rows, int columns) {
    const int thread = thread_index(), column = thread % TILE_COLUMNS;
    if (column >= columns)
        return;
    const float_bounds own = m->shapes[column].bounds;
    unsigned touches = 0;
    UNROLL_ALL
    for (int i = 0; i < TILE_ROWS / ROWS_AT_ONCE; i++) {
        const int row = thread / TILE_COLUMNS + i * ROWS_AT_ONCE;
        if (row < rows) {
            tile[row * width + column] = 0;
            touches |= (unsigned)bounds_touch(own, m->shapes[TILE_COLUMNS + row].bounds) << i;
        }
    }
    const int count = __builtin_popcount(touches);
    int slot = count ? __atomic_fetch_add(&m->touching_count, count, __ATOMIC_RELAXED) : 0;
    while (touches)
        m->touching[slot++] = (uint16_t)(thread + pop_bit(&touches) * TILE_THREADS);
}

INLINE void fill_tile(const void *args, const tensor *output, tiling tiles) {
    tile_memory *m = block_memory();
    const int thread = thread_index();
    const isize top = (isize)(block_x() / tiles.across) * tiles.rows, width = output->shape[1];
    const isize left = (isize)(block_x() % tiles.across) * TILE_COLUMNS;
    const int rows = (int)imin(tiles.rows, output->shape[0] - top);
    const int columns = (int)imin(TILE_COLUMNS, width - left);
    real *tile = (real *)output->data + top * width + left;

    const bool is_column = thread < TILE_COLUMNS;
    const int number = is_column ? thread : thread - TILE_COLUMNS;
    if (number < (is_column ? columns : rows))
        m->shapes[thread].bounds = prepare_shape(args, is_column, (is_column ? left : top) + number,
                                                 &m->shapes[thread].exact);
    if (thread == 0)
        m->touching_count = 0;
    block_barrier();
    zero_and_list(m, tile, width, rows, columns);
    block_barrier();
    for (int slot = thread; slot < m->touching_count; slot += TILE_THREADS) {
        const int row = m->touching[slot] / TILE_COLUMNS, column = m->touching[slot] % TILE_COLUMNS;
        tile[row * width + column] = (real)measure_shapes(
            args, &m->shapes[TILE_COLUMNS + row].exact, &m->shapes[column].exact);
    }
}

// A small output gets lower tiles, so that it fills the GPU even if all its pairs touch.
static inline tiling plan_tiles(gpu *device, const tensor *output) {
    const isize height = output->shape[0], across = ceil_div(output->shape[1], TILE_COLUMNS);
    const isize down = imax(ceil_div(height, TILE_ROWS), TILE_BLOCKS * device->processors / across);
    const isize rows = imax(ceil_div(height, down), LEAST_TILE_ROWS);
    return (tiling){(int)rows, (int)across,
                    gpu_small_count(device, ceil_div(height, rows) * across)};
}
