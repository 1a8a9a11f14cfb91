// Hides a kernel's memory traffic under its arithmetic. The kernel lists the rows that its next
// step will touch, and each turn of its inner loop fetches one cache line of them. The hardware
// cannot do that: rows in a hundred planes are more streams than it follows.
#pragma once

#include "runtime/strided.h"

enum { MOST_AHEAD = 6144 };

typedef struct {
    isize count, room;
    uintptr_t lines[MOST_AHEAD + DLANES];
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
    typedef uintptr_t several __attribute__((vector_size(VECTOR_BYTES)));
    const uintptr_t start = (uintptr_t)base + (uintptr_t)first * sizeof(real);
    const uintptr_t step = (uintptr_t)stride * sizeof(real);
    const uintptr_t slack = (step % CACHE_LINE ? CACHE_LINE - sizeof(real) : start % CACHE_LINE);
    const isize lines =
        (isize)((slack + (uintptr_t)length * sizeof(real) + CACHE_LINE - 1) / CACHE_LINE);
    several row = start + __builtin_convertvector(dvec_iota(), several) * step;
    isize count = ahead->count;
    for (; rows > 0; rows -= DLANES, row += DLANES * step) {
        const isize listed = imin(rows, DLANES);
        if (count + lines * listed > ahead->room)
            break;
        several addresses = row;
        for (isize line = 0; line < lines; line++, addresses += CACHE_LINE, count += listed)
            memcpy(ahead->lines + count, &addresses, sizeof addresses);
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
