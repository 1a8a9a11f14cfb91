// A parallel loop over one process-wide thread pool.
#pragma once

#include "runtime/tensor.h"

enum { MAX_THREADS = 1024 };

// Handles `items`. No two threads run with the same `worker` at once, so it can index scratch.
// Results must not depend on where the ranges are cut: that varies from call to call.
typedef void parallel_body(const void *context, range items, int worker);

// Must succeed before any of the others is called.
bool parallel_init(void);

// How many threads repay waking for a job that takes one thread about this long.
int parallel_workers(double nanoseconds);
int parallel_most_workers(void);

// Covers [0, count) on at most `workers` threads, the caller's included. It cannot fail: when
// the pool is busy or no thread starts, the caller does all the work.
void parallel_for(int workers, isize count, parallel_body *body, const void *context);

void parallel_zero(void *data, isize bytes);
void parallel_copy(void *to, const void *from, isize bytes);

int parallel_get_threads(void);
void parallel_set_threads(int threads);

// A further limit, on the calls that this thread makes. Returns the previous value.
int parallel_set_cap(int threads);

// GOMP_parallel and omp_get_thread_num, of an OpenMP runtime that the process has loaded.
typedef struct {
    void (*run)(void (*body)(void *), void *context, unsigned threads, unsigned flags);
    int (*thread_number)(void);
} openmp;

// From now on, a thread that has a cap runs its loops on its OpenMP team. Call it once.
void parallel_lend_threads(openmp runtime);

// For tests: the least work that is given a thread, so that small inputs are split too.
// Returns the previous value.
isize parallel_set_grain(isize nanoseconds);

// For tests: how many loops, since the previous reading, had work for WIDE_LOOP threads.
enum { WIDE_LOOP = 64 };
isize parallel_read_wide_loops(void);
