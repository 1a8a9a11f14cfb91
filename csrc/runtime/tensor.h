// The strided view through which kernels see arrays, and the index arithmetic that goes with it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t isize;

enum { TENSOR_MAX_AXES = 5, CACHE_LINE = 64 };

// The largest magnitude of a size or offset option. Products of three fit in an isize.
#define OPTION_LIMIT ((isize)1 << 20)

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

static inline isize range_size(range indices) {
    return indices.end - indices.begin;
}

static inline bool in_range(isize index, range indices) {
    return index >= indices.begin && index < indices.end;
}
