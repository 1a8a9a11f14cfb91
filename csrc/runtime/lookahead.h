// Hides a kernel's memory traffic under its arithmetic. The kernel lists the rows that its next
// step will touch, and each turn of its inner loop fetches one cache line of them. The hardware
// cannot do that: rows in a hundred planes are more streams than it follows.
#pragma once

#include "runtime/strided.h"

enum { MOST_AHEAD = 2048, LISTED_AT_ONCE = 8 };

typedef struct {
    isize count, room;
    uintptr_t lines[MOST_AHEAD + LISTED_AT_ONCE];
} lookahead;

// What is still to be fetched. A loop works on a copy of this, in registers.
typedef struct {
    const uintptr_t *next, *end;
} pending_lines;

// For a step whose inner loops take about this many turns.
INLINE void start_list(lookahead *ahead, isize turns) {
    ahead->count = 0;
    ahead->room = imin(turns, MOST_AHEAD);
}

// Lists `rows` runs of `length` elements from base[first], as far as there is room. They are only
// prefetched, so they may lie outside the array.
INLINE void list_rows(lookahead *ahead, const real *base, isize first, isize rows, isize stride,
                      isize length) {
    typedef uintptr_t several __attribute__((vector_size(LISTED_AT_ONCE * sizeof(uintptr_t))));
    const several offsets = (several){0, 1, 2, 3, 4, 5, 6, 7} * CACHE_LINE;
    const isize room = ahead->room;
    isize count = ahead->count;
    for (isize i = 0; i < rows; i++) {
        const uintptr_t row = (uintptr_t)base + (uintptr_t)(first + i * stride) * sizeof(real);
        const uintptr_t bytes = row % CACHE_LINE + (uintptr_t)length * sizeof(real);
        const isize lines = (isize)((bytes + CACHE_LINE - 1) / CACHE_LINE);
        if (count + lines > room)
            break;
        for (isize line = 0; line < lines; line += LISTED_AT_ONCE) {
            const several addresses = row + (uintptr_t)line * CACHE_LINE + offsets;
            memcpy(ahead->lines + count + line, &addresses, sizeof addresses);
        }
        count += lines;
    }
    ahead->count = count;
}

// One row of an (N, C, H, W) image, in some channels. Other layouts are left to the hardware.
INLINE void list_image_row(lookahead *ahead, const tensor *image, isize n, range channels, isize y,
                           range columns) {
    const isize stride = image->stride[3];
    if (y >= 0 && y < image->shape[2] && (stride == 1 || stride == 2))
        list_rows(ahead, tensor_at(image, n, channels.begin, y, columns.begin), 0,
                  range_size(channels), image->stride[1], range_size(columns) * stride);
}

INLINE pending_lines all_lines(const lookahead *ahead) {
    return (pending_lines){ahead->lines, ahead->lines + ahead->count};
}

// Into the second-level cache.
INLINE void fetch_line(pending_lines *pending) {
    if (pending->next < pending->end) // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch((const void *)*pending->next++, 0, 2);
}
