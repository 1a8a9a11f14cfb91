// Temporary memory for one call. The caller of a kernel releases it, so kernels free nothing.
#pragma once

#include "runtime/tensor.h"

typedef struct {
    struct scratch_block *_Atomic blocks;
    _Atomic isize bytes;
    _Atomic bool exhausted; // sticky, so that several requests need one check
} scratch;

// Uninitialised memory aligned to a cache line, or NULL. Any thread may call it.
void *scratch_take(scratch *memory, isize count, isize item_size);
void scratch_release(scratch *memory);

// For a kernel that works in rounds: frees all that was taken since the mark, except the array
// `spared`. No other thread may be taking memory.
const void *scratch_mark(const scratch *memory);
void scratch_rewind(scratch *memory, const void *mark, const void *spared);

#define SCRATCH_ARRAY(memory, type, count) ((type *)scratch_take(memory, count, sizeof(type)))

// Blocks of these sizes are kept between calls, up to the larger in all.
enum { LEAST_IDLE_BYTES = 128 << 10, MOST_IDLE_BYTES = 64 << 20 };

// For a result, which outlives its call: an array from those blocks, or NULL.
void *scratch_lend(isize bytes);
isize scratch_lent_bytes(const void *array);
void scratch_take_back(void *array);

// For tests and benchmarks: a cap on each call's bytes, and the most that any call has taken
// since the previous reading.
void scratch_set_limit(isize bytes);
isize scratch_read_peak(void);
// For tests: fills each new array with junk, so that reading what was never written shows.
void scratch_set_junk(bool fills);
