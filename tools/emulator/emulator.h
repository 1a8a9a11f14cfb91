#pragma once

#include "runtime/gpu/emulated.h"

enum { WARP = 32, MOST_THREADS = 1024 };

typedef struct {
    const char *name;
    const emulated_kernel *kernel;
    int blocks[2], threads, block_bytes;
    void *job;
} launch;

// One at a time.
void run_launch(const launch *work);
