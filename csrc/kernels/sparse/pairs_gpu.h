// What the convolution and its weights' gradient share on a GPU. Half or more of a table is -1, so
// a block first lists the pairs that a tap has among its sites, and multiplies only those.
#pragma once

#include "kernels/sparse/checks_gpu.h"
#include "primitives/transpose_gpu.h"
#include "runtime/gpu/copies.h"
#include "runtime/gpu/together.h"

enum { THREADS = 128, WARPS = THREADS / WARP, PLAIN_THREADS = 256, QUAD = 4 };

// Adds a * b[i ^ 1] to sums[i]. Quads lie in aligned registers, whose like lanes would compete for
// one bank.
INLINE real4 add_crossed(real4 sums, real a, real4 b) {
    return (real4){fused(a, b[1], sums[0]), fused(a, b[0], sums[1]), fused(a, b[3], sums[2]),
                   fused(a, b[2], sums[3])};
}

INLINE void copy_quad(real4 *to, const real4 *from, bool present) {
    UNROLL_ALL
    for (unsigned byte = 0; byte < sizeof *to; byte += 16)
        copy_async((char *)to + byte, (const char *)from + byte, 16, present);
}

// ---- Matrices whose rows are whole, aligned quads

typedef struct {
    const real4 *data;
    uint32_t row_bytes;
} quad_rows;

INLINE const real4 *rows_below(const real4 *quad, uint32_t rows, uint32_t row_bytes) {
    return (const real4 *)((const char *)quad + (size_t)rows * row_bytes);
}

// Copies the matrix only if it is not so already.
static inline quad_rows in_quads(gpu *device, tensor t) {
    if (t.stride[1] == 1 && (t.shape[1] | t.stride[0]) % QUAD == 0 &&
        (uintptr_t)t.data % _Alignof(real4) == 0 &&
        (size_t)t.stride[0] <= UINT32_MAX / sizeof(real))
        return (quad_rows){t.data, (uint32_t)(t.stride[0] * sizeof(real))};
    const isize columns = round_up(t.shape[1], QUAD);
    real *padded = GPU_ARRAY(device, real, t.shape[0] * columns);
    const tensor from = {
        t.data, {1, 1, t.shape[0], 1, t.shape[1]}, {0, 0, t.stride[0], 0, t.stride[1]}};
    KERNEL(transpose)(device, &(transposition){from, dense_stack(padded, 1, t.shape[0], columns)});
    return (quad_rows){(const real4 *)padded,
                       (uint32_t)gpu_small_count(device, columns * (isize)sizeof(real))};
}

// ---- Pairs

typedef struct {
    tensor entries; // (T, M)
    isize inputs;
} sized_table;

// A warp reads `words` * WARP entries from site `first`. Bad ones and those past `end` are -1.
INLINE void read_entries(const sized_table *table, isize tap, isize first, isize end,
                         int32_t *entries, const int words) {
    const isize step = table->entries.stride[1];
    const int32_t *own = (const int32_t *)table->entries.data + tap * table->entries.stride[0] +
                         (first + lane_index()) * step;
    const int left = (int)imin(end - first, words * WARP) - lane_index();
    UNROLL_ALL
    for (int i = 0; i < words; i++)
        entries[i] = i * WARP < left ? own[i * WARP * step] : -1;
    UNROLL_ALL
    for (int i = 0; i < words; i++)
        if (is_bad_entry(entries[i], table->inputs))
            entries[i] = -1;
}

// Lists the used entries in order, each with its lane's tag for that word, and says how many they
// are.
INLINE int list_pairs(const int32_t *entries, const int words, int first_tag, const int tag_step,
                      uint32_t *inputs, uint16_t *tags) {
    int count = 0;
    UNROLL_ALL
    for (int i = 0; i < words; i++) {
        const unsigned used = warp_ballot(entries[i] >= 0);
        const int pair = count + __builtin_popcount(used & lanes_below());
        if (entries[i] >= 0)
            inputs[pair] = (uint32_t)entries[i], tags[pair] = (uint16_t)(first_tag + i * tag_step);
        count += __builtin_popcount(used);
    }
    return count;
}

// Where a thread is in a grid that is `columns` wide. Block memory serves a warp's quads twice as
// fast if each four lanes form a square.
typedef struct {
    int row, column;
} seat;

INLINE seat seat_of(unsigned thread, const unsigned columns) {
    return (seat){(int)(thread / (2 * columns) * 2 + thread / 2 % 2),
                  (int)(thread % (2 * columns) / 4 * 2 + thread % 2)};
}
