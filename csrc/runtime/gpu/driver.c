// NVIDIA's driver, opened at run time. Nothing here needs a toolkit, or links to CUDA.
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "runtime/gpu/launch.h"

#include "runtime/threads.h"

#ifdef _WIN32
#define DRIVER_FILE "nvcuda.dll"
#define open_driver() (void *)LoadLibraryExA(DRIVER_FILE, NULL, LOAD_LIBRARY_SEARCH_SYSTEM32)
#define find_symbol(library, name) (void *)GetProcAddress(library, name)
#else
#include <dlfcn.h>
#define DRIVER_FILE "libcuda.so.1"
#define open_driver() dlopen(DRIVER_FILE, RTLD_NOW)
#define find_symbol dlsym
#endif

// The numbers of cuda.h.
enum { PROCESSORS = 16, MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76, MOST_DYNAMIC_SHARED = 8 };
enum { TURING = 75, AMPERE = 80 };

// Contexts, modules, functions and streams are pointers, and a card is an int.
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxPopCurrent_v2, void **)                                                                 \
    X(cuCtxPushCurrent_v2, void *)                                                                 \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                      \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuFuncSetAttribute, void *, int, int)                                                        \
    X(cuGetErrorName, int, const char **)                                                          \
    X(cuGetErrorString, int, const char **)                                                        \
    X(cuInit, unsigned)                                                                            \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,          \
      unsigned, void *, const void **, void **)                                                    \
    X(cuMemcpyDtoHAsync_v2, void *, const void *, size_t, void *)                                  \
    X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                      \
    X(cuModuleGetFunction, void **, void *, const char *)                                          \
    X(cuModuleLoadData, void **, const void *)                                                     \
    X(cuStreamIsCapturing, void *, int *)                                                          \
    X(cuStreamSynchronize, void *)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
static struct {
    DRIVER_FUNCTIONS(DECLARE)
} driver;

static struct {
    void *_Atomic context; // set last, so that the others are known once it is
    int processors, capability;
} cards[MOST_GPUS];

static mutex loading; // of the driver, a card or a kernel
static bool is_open;

static bool record(gpu *device, const char *function, int error) {
    if (error && !device->failure)
        device->failure = function, device->error = error;
    return !error;
}

#define TRY(device, function, ...)                                                                 \
    (gpu_is_well(device) && record(device, #function, driver.function(__VA_ARGS__)))

void gpu_init(void) {
    mutex_init(&loading);
}

static bool open_once(gpu *device) {
    mutex_lock(&loading);
    void *library = is_open ? NULL : open_driver();
    if (library) {
        is_open = true;
#define FIND(name, ...) is_open &= (driver.name = find_symbol(library, #name)) != NULL;
        DRIVER_FUNCTIONS(FIND)
    }
    if (!is_open)
        device->failure = library ? "NVIDIA's driver is older than CUDA 11"
                                  : "NVIDIA's driver, " DRIVER_FILE ", could not be opened";
    mutex_unlock(&loading);
    return gpu_is_well(device);
}

static bool find_card(gpu *device, int *card, int *capability) {
    int major = 0, minor = 0;
    const bool found = TRY(device, cuDeviceGet, card, device->ordinal) &&
                       TRY(device, cuDeviceGetAttribute, &major, MAJOR_CAPABILITY, *card) &&
                       TRY(device, cuDeviceGetAttribute, &minor, MINOR_CAPABILITY, *card);
    *capability = 10 * major + minor;
    return found;
}

// The primary context is the one that PyTorch and CuPy use.
static void prepare_card(gpu *device) {
    int card = 0, capability = 0, processors = 0;
    void *context = NULL;
    if (!open_once(device) || !TRY(device, cuInit, 0) || !find_card(device, &card, &capability))
        return;
    if (capability < TURING)
        device->failure = "opsc's kernels need a GPU of compute capability 7.5 or later";
    mutex_lock(&loading);
    if (!cards[device->ordinal].context &&
        TRY(device, cuDeviceGetAttribute, &processors, PROCESSORS, card) &&
        TRY(device, cuDevicePrimaryCtxRetain, &context, card)) {
        cards[device->ordinal].processors = processors;
        cards[device->ordinal].capability = capability;
        cards[device->ordinal].context = context;
    }
    mutex_unlock(&loading);
}

// A new thread has no context, and another may have that of a different card.
void gpu_enter(gpu *device) {
    if (!cards[device->ordinal].context)
        prepare_card(device);
    device->has_context = TRY(device, cuCtxPushCurrent_v2, cards[device->ordinal].context);
    if (device->has_context)
        device->processors = cards[device->ordinal].processors;
}

void gpu_leave(gpu *device) {
    void *context = NULL;
    if (device->has_context)
        record(device, "cuCtxPopCurrent_v2", driver.cuCtxPopCurrent_v2(&context));
}

static void load_kernel(gpu *device, gpu_kernel *kernel) {
    gpu_module *module = kernel->module;
    const bool is_recent = cards[device->ordinal].capability >= AMPERE && module->for_ampere;
    const char *ptx = is_recent ? module->for_ampere : module->for_turing;
    mutex_lock(&loading);
    void *loaded = module->loaded[device->ordinal], *function = NULL;
    if (loaded || TRY(device, cuModuleLoadData, &loaded, ptx))
        module->loaded[device->ordinal] = loaded;
    if (TRY(device, cuModuleGetFunction, &function, loaded, kernel->name) &&
        TRY(device, cuFuncSetAttribute, function, MOST_DYNAMIC_SHARED, MOST_BLOCK_MEMORY))
        kernel->loaded[device->ordinal] = function;
    mutex_unlock(&loading);
}

// Too large a count must stay too large, for the driver to refuse.
static unsigned saturated(isize count) {
    return (unsigned)iclamp(count, 1, UINT32_MAX);
}

void gpu_launch(gpu *device, gpu_kernel *kernel, gpu_grid blocks, isize block_bytes,
                const void *job) {
    if (blocks.x == 0 || !gpu_is_well(device))
        return;
    if (!kernel->loaded[device->ordinal])
        load_kernel(device, kernel);
    (void)TRY(device, cuLaunchKernel, kernel->loaded[device->ordinal], saturated(blocks.x),
              saturated(blocks.y), 1, (unsigned)kernel->threads, 1, 1, (unsigned)block_bytes,
              device->stream, &job, NULL);
}

void gpu_fill(gpu *device, void *memory, unsigned char byte, isize bytes) {
    if (bytes > 0)
        (void)TRY(device, cuMemsetD8Async, memory, byte, (size_t)bytes, device->stream);
}

int32_t *gpu_status_word(gpu *device) {
    _Static_assert(STATUS_OK == 0, "the word starts as zero");
    int32_t *word = GPU_ARRAY(device, int32_t, 1);
    gpu_zero(device, word, sizeof *word);
    return word;
}

int gpu_small_count(gpu *device, isize count) {
    if (count > INT32_MAX - 2 * OPTION_LIMIT && gpu_is_well(device))
        device->failure = "the call exceeds a limit of opsc's GPU kernels, which docs/gpu.md lists";
    return gpu_is_well(device) ? (int)count : 0;
}

static bool is_capturing(gpu *device) {
    int answer = 0;
    return TRY(device, cuStreamIsCapturing, device->stream, &answer) && answer;
}

static void copy_and_wait(gpu *device, void *to_host, const void *memory, isize bytes) {
    if (TRY(device, cuMemcpyDtoHAsync_v2, to_host, memory, (size_t)bytes, device->stream))
        (void)TRY(device, cuStreamSynchronize, device->stream);
}

void gpu_fetch(gpu *device, void *to_host, const void *memory, isize bytes) {
    if (is_capturing(device))
        device->failure = "a graph cannot capture a result whose size depends on the data";
    copy_and_wait(device, to_host, memory, bytes);
}

status gpu_await_status(gpu *device, const int32_t *word) {
    int32_t found = STATUS_OK;
    if (word && !is_capturing(device))
        copy_and_wait(device, &found, word, sizeof found);
    return (status)found;
}

int gpu_driver_version(gpu *device) {
    int version = 0;
    return open_once(device) && TRY(device, cuDriverGetVersion, &version) ? version : 0;
}

bool gpu_describe(gpu *device, gpu_card *card) {
    int count = 0, handle = 0;
    return open_once(device) && TRY(device, cuInit, 0) && TRY(device, cuDeviceGetCount, &count) &&
           device->ordinal < count && find_card(device, &handle, &card->capability) &&
           TRY(device, cuDeviceGetName, card->name, sizeof card->name, handle);
}

void gpu_name_error(int error, const char **name, const char **meaning) {
    if (driver.cuGetErrorName(error, name) || driver.cuGetErrorString(error, meaning))
        *name = "an error", *meaning = "the driver has no name for it";
}
