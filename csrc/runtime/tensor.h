// The strided view through which kernels see arrays, and the index arithmetic that goes with it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t isize;

enum { TENSOR_MAX_AXES = 5, CACHE_LINE = 64 };

// The largest magnitude of a size or offset option. Products of three fit in an isize.
#define OPTION_LIMIT ((isize)1 << 20)

// For a value of the user's that decides an address, a size or the end of a loop. Another thread
// may write to it at any time, so the compiler must not load it again after its check.
#define READ_ONCE(pointer) (*(const volatile __typeof__(*(pointer)) *)(pointer))

// Strides count elements. Inputs may have any; outputs are C-contiguous.
typedef struct {
    void *data;
    isize shape[TENSOR_MAX_AXES];
    isize stride[TENSOR_MAX_AXES];
} tensor;

// The indices from `begin` up to, but not including, `end`. Never has end < begin.
typedef struct {
    isize begin, end;
} range;

static inline isize imin(isize a, isize b) {
    return a < b ? a : b;
}

static inline isize imax(isize a, isize b) {
    return a > b ? a : b;
}

static inline isize iclamp(isize value, isize low, isize high) {
    return imin(imax(value, low), high);
}

// Rounds towards +infinity, for a numerator of either sign and a positive divisor.
static inline isize ceil_div(isize numerator, isize divisor) {
    return numerator / divisor + (numerator % divisor > 0);
}

static inline isize round_up(isize value, isize multiple) {
    return ceil_div(value, multiple) * multiple;
}

// The part of [begin, end) that lies in [0, size).
static inline range clip_range(isize begin, isize end, isize size) {
    begin = iclamp(begin, 0, size);
    return (range){begin, iclamp(end, begin, size)};
}

// One of `parts` nearly equal parts of [0, count). For 7 and 3, they start at 0, 3 and 5.
static inline range part_of(isize count, isize parts, isize part) {
    const isize size = count / parts, longer = count % parts;
    return (range){part * size + imin(part, longer), (part + 1) * size + imin(part + 1, longer)};
}

static inline isize range_size(range indices) {
    return indices.end - indices.begin;
}

static inline bool in_range(isize index, range indices) {
    return index >= indices.begin && index < indices.end;
}

static inline bool ranges_meet(range a, range b) {
    return imax(a.begin, b.begin) < imin(a.end, b.end);
}

// The least range that holds both. An empty one adds nothing.
static inline range range_union(range a, range b) {
    return a.begin == a.end   ? b
           : b.begin == b.end ? a
                              : (range){imin(a.begin, b.begin), imax(a.end, b.end)};
}

// Replaces each count with the sum of those before it. Returns the total, which also goes after
// them: {2, 0, 3} becomes {0, 2, 2, 5}.
static inline isize counts_to_starts(isize *counts, isize size) {
    isize total = 0;
    for (isize i = 0; i < size; i++) {
        const isize own = counts[i];
        counts[i] = total;
        total += own;
    }
    return counts[size] = total;
}
