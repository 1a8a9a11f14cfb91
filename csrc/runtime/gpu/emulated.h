// What a thread can ask and do. A GPU has an instruction for each, and tools/emulator/ a function.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    void (*run)(const void *job);
    size_t job_bytes;
} emulated_kernel;

void *block_memory(void);
int thread_index(void), block_x(void), block_y(void), blocks_in_x(void);
void block_barrier(void), warp_barrier(void);

// The value of that lane, or of the one whose number differs from this one's in these bits.
int warp_get(int value, int lane);
int warp_swap(int value, int lane_bits);
// A bit for each lane that has the same value.
unsigned warp_match(int value);
unsigned warp_ballot(bool vote); // a bit for each lane that votes true

void let_others_run(void); // blocks, that is
void atomic_max(int *to, int value);

// See stored.h.
float from_float16(unsigned short bits);
unsigned short to_float16(float value);

int emulated_least(int value); // see extremes.h

// See copies.h.
void emulated_copy(void *to, const void *from, int bytes, bool present);
void emulated_commit(void), emulated_wait(int pending);
