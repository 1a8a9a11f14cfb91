// A vec as a tile of an image: `height` rows of LANES / height pixels. `height` is a constant, and
// is 1 or TALLEST_TILE.
#pragma once

#include "runtime/vector.h"

// Rows of 32 bytes do best. Longer ones, from any column, nearly always span two cache lines;
// shorter ones waste more lanes above and below a window.
enum { TALLEST_TILE = VECTOR_BYTES == 64 ? 2 : 1 };

// The same pixels in every row of a tile.
INLINE vec tile_repeat_row(const real *row, const int height) {
#if VECTOR_BYTES == 64 && defined(__AVX512DQ__) // compilers would load, and then shuffle
    if (height == 2)
        return (vec)_mm512_broadcast_f32x8(_mm256_loadu_ps((const float *)row));
#endif
    if (height == 1)
        return vec_load(row);
    vec tile;
    memcpy(&tile, row, sizeof tile / 2);
    memcpy((real *)&tile + LANES / 2, row, sizeof tile / 2);
    return tile;
}

// Turns a vec from each row into as many tiles, from left to right, or those back into rows.
INLINE void swap_rows_and_tiles(vec v[TALLEST_TILE], const int height) {
#if VECTOR_BYTES == 64
    if (height == 2)
        vec_transpose_halves(v);
#endif
}

// For the analyser, which also looks at an inlined function on its own.
INLINE void assume_tile_height(const int height) {
    if (height < 1 || height > TALLEST_TILE)
        __builtin_unreachable();
}
