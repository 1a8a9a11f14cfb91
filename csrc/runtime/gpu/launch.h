// The host's side of a call on a GPU. The first failure sticks, and every later step does nothing,
// so a launcher checks for none.
#pragma once

#include "runtime/dispatch.h"

enum { MOST_GPUS = 64, MOST_BLOCK_MEMORY = 64 << 10 }; // the second is Turing's limit

struct gpu {
    int ordinal;
    void *stream;
    // From the caller's allocator, aligned to 16 bytes or more. It may be given back as soon as the
    // call returns, since it is reused only behind the stream's work.
    void *(*take)(gpu *device, isize bytes);
    // Likewise, but it joins the list of arrays that the call returns.
    int32_t *(*give)(gpu *device, isize count);
    // The caller's library multiplies two stacks of matrices. All three lie in what was taken, and
    // none is empty.
    void (*multiply)(gpu *device, const tensor *left, const tensor *right, const tensor *product);
    isize processors;
    bool has_context;
    bool has_raised;     // the caller's allocator or library has
    const char *failure; // the driver's function that returned `error`, or else a sentence
    int error;
};

// One source's kernels for one dtype, as PTX. The driver compiles it on first use.
typedef struct {
    const char *for_turing, *for_ampere; // the second is NULL if it would be the same
    void *loaded[MOST_GPUS];
} gpu_module;

typedef struct {
    gpu_module *module;
    const char *name;
    int threads;
    void *_Atomic loaded[MOST_GPUS];
} gpu_kernel;

typedef struct {
    isize x, y; // 0 counts as 1 for y, which may not exceed 65,535
} gpu_grid;

// ---- For launchers

#define GPU_ARRAY(device, type, count)                                                             \
    ((type *)(device)->take(device, (isize)sizeof(type) * (count)))
#define LAUNCH(device, name, blocks, block_bytes, job)                                             \
    gpu_launch(device, &name##_kernel, blocks, block_bytes, job)

void gpu_launch(gpu *device, gpu_kernel *kernel, gpu_grid blocks, isize block_bytes,
                const void *job);
void gpu_fill(gpu *device, void *memory, unsigned char byte, isize bytes);

static inline void gpu_zero(gpu *device, void *memory, isize bytes) {
    gpu_fill(device, memory, 0, bytes);
}

static inline bool gpu_is_well(const gpu *device) {
    return !device->failure && !device->has_raised;
}

// For a count that kernels hold in 32 bits, with room to step past the end. A larger one fails the
// call, and gives 0.
int gpu_small_count(gpu *device, isize count);

// Waits for the stream, and so fails while a graph is being captured.
void gpu_fetch(gpu *device, void *to_host, const void *memory, isize bytes);

// A word in which kernels that check values leave a status, and the wait for it. While a graph is
// being captured nothing may wait, and the answer is STATUS_OK. So it is without a word.
int32_t *gpu_status_word(gpu *device);
status gpu_await_status(gpu *device, const int32_t *word);

// ---- For wrappers

void gpu_init(void); // once, before any of the others. It leaves the driver closed.

// Opens the driver if need be, and makes the device's context current until gpu_leave.
void gpu_enter(gpu *device);
void gpu_leave(gpu *device);

typedef struct {
    char name[256];
    int capability; // 75 for Turing's 7.5
} gpu_card;

// Such as 12080 for CUDA 12.8. It does not initialise the driver, so the process can still fork.
int gpu_driver_version(gpu *device);
// Whether there is a card with this ordinal.
bool gpu_describe(gpu *device, gpu_card *card);
void gpu_name_error(int error, const char **name, const char **meaning);
