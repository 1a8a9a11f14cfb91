// What finds the distinct cells of some points on a GPU: a hash table of them, and a count across
// blocks.
#pragma once

#include "kernels/points/cells.h"
#include "runtime/gpu/together.h"

_Static_assert(REAL_BITS == 32, "one copy serves every dtype");

enum { THREADS = 512 };

INLINE int own_point(void) {
    return block_x() * THREADS + thread_index();
}

// Zeros are an empty entry, so the lowest point is kept as the highest of its complement.
typedef struct {
    _Alignas(8) int not_first;
    int size;
} cell_entry;

// An entry is known by the cell of any point that it holds. The table is at most half full.
typedef struct {
    tensor cells; // (P, D) int32
    cell_entry *entries;
    int bits;
} cell_table;

// `tallies` are so many more bytes of zeros.
static inline cell_table reserve_table(gpu *device, const tensor *cells, isize tally_bytes,
                                       void **tallies) {
    const int least_entries = gpu_small_count(device, 2 * cells->shape[0]);
    cell_table table = {*cells, .bits = 1};
    while ((isize)1 << table.bits < least_entries)
        table.bits++;
    const isize bytes = (isize)sizeof(cell_entry) << table.bits;
    table.entries = device->take(device, bytes + tally_bytes);
    gpu_zero(device, table.entries, bytes + tally_bytes);
    *tallies = table.entries ? (char *)table.entries + bytes : NULL;
    return table;
}

INLINE bool share_cell(const tensor *cells, int point, int other) {
    bool is_same = true;
    for (isize axis = 0; axis < cells->shape[1]; axis++)
        is_same &= coordinate_of(cells, point, axis) == coordinate_of(cells, other, axis);
    return is_same;
}

INLINE int first_point_of(cell_entry entry) {
    return INT32_MAX - entry.not_first;
}

typedef struct {
    _Alignas(8) int entry;
    int arrival; // how many points came to that entry earlier
} ticket;

INLINE ticket enter_point(const cell_table *table, int point) {
    uint64_t hash = 0;
    for (isize axis = 0; axis < table->cells.shape[1]; axis++)
        hash = ((hash ^ hash >> 32) + (uint32_t)coordinate_of(&table->cells, point, axis)) *
               0x9e3779b97f4a7c15U;
    const int own = INT32_MAX - point;
    for (unsigned at = (unsigned)(hash >> (64 - table->bits));;
         at = (at + 1) & ((1U << table->bits) - 1)) {
        cell_entry *entry = &table->entries[at];
        int held = 0;
        const bool is_new = __atomic_compare_exchange_n(&entry->not_first, &held, own, false,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        if (!is_new && !share_cell(&table->cells, point, INT32_MAX - held))
            continue;
        if (!is_new && own > held)
            atomic_max(&entry->not_first, own);
        return (ticket){(int)at, __atomic_fetch_add(&entry->size, 1, __ATOMIC_RELAXED)};
    }
}

// Flags are numbered in two launches. In the first, each block leaves its count of them.
INLINE void count_flags(bool flag, int *by_block, int by_warp[WARP]) {
    const int total = sum_over_block(flag, by_warp, THREADS).total;
    if (thread_index() == 0)
        by_block[block_x()] = total;
}

// The second gives each thread the count of those before its own.
INLINE int flags_before(bool flag, const int *by_block, int by_warp[2][WARP]) {
    int earlier = 0;
    for (int block = thread_index(); block < block_x(); block += THREADS)
        earlier += by_block[block];
    earlier = sum_over_block(earlier, by_warp[0], THREADS).total;
    return earlier + sum_over_block(flag, by_warp[1], THREADS).before;
}
