// The functions of NVIDIA's driver that opsc calls, for two cards whose memory is the host's. They
// refuse what the real ones refuse. A module is not compiled: its kernels' names lead to the copies
// that were built for the CPU. tests/emulated_driver.py explains the controls at the end.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "emulator.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ERRORS(X)                                                                                  \
    X(INVALID_VALUE, 1, "invalid argument")                                                        \
    X(NOT_INITIALIZED, 3, "initialization error")                                                  \
    X(INVALID_DEVICE, 101, "invalid device ordinal")                                               \
    X(INVALID_CONTEXT, 201, "invalid device context")                                              \
    X(INVALID_PTX, 218, "a PTX JIT compilation failed")                                            \
    X(INVALID_HANDLE, 400, "invalid resource handle")                                              \
    X(NOT_FOUND, 500, "named symbol not found")                                                    \
    X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                            \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "operation not permitted when stream is capturing")
#define ENUMERATE(name, number, meaning) name = (number),
enum { SUCCESS, ERRORS(ENUMERATE) };

enum { CARDS = 2, MOST_CONTEXTS = 8, LOG_BYTES = 1 << 20, DEFAULT_BLOCK_BYTES = 48 << 10 };

// Also its context.
typedef struct {
    const char *name;
    int capability, processors, most_block_bytes;
} card;

typedef struct {
    const card *owner;
    char *ptx;
    int architecture;
} module;

typedef struct {
    const card *owner;
    const emulated_kernel *kernel;
    char name[128];
    int most_threads, most_block_bytes;
} function;

// A launch, a framework's own work, or else a fill or a copy.
typedef struct task {
    struct task *next;
    const card *owner;
    void *stream;
    launch work;
    void (*call)(void);
    void *to;
    const void *from;
    int byte;
    size_t bytes;
} task;

static const card cards[CARDS] = {{"Emulated Ampere", 86, 3, 99 << 10},
                                  {"Emulated Turing", 75, 2, 64 << 10}};
static _Atomic bool is_initialised;
static _Atomic int next_error;
static _Thread_local const card *contexts[MOST_CONTEXTS];
static _Thread_local int depth;
static _Thread_local void *used_streams[CARDS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; // of all below
static task *waiting, *captured;
static const card *capturing_card;
static void *capturing_stream;
static char events[LOG_BYTES];
static size_t logged;

static const card *current(void) {
    return depth ? contexts[depth - 1] : NULL;
}

static int check_context(void) {
    return !is_initialised ? NOT_INITIALIZED : current() ? SUCCESS : INVALID_CONTEXT;
}

static bool is_capturing(void *stream) {
    return capturing_card == current() && capturing_stream == stream;
}

static void log_event(const char *event) {
    pthread_mutex_lock(&lock);
    if (logged + strlen(event) + 2 < LOG_BYTES)
        logged += (size_t)sprintf(events + logged, "%s\n", event);
    pthread_mutex_unlock(&lock);
}

static void run(const task *t) {
    if (t->work.kernel)
        run_launch(&t->work);
    else if (t->call)
        t->call();
    else if (t->from)
        memcpy(t->to, t->from, t->bytes);
    else
        memset(t->to, t->byte, t->bytes);
}

static void run_waiting(void *stream) {
    for (task **link = &waiting; *link;) {
        task *t = *link;
        if (t->owner != current() || t->stream != stream) {
            link = &t->next;
            continue;
        }
        run(t);
        *link = t->next;
        free(t->work.job);
        free(t);
    }
}

static int enqueue(task given) {
    pthread_mutex_lock(&lock);
    task **link = is_capturing(given.stream) ? &captured : &waiting;
    while (*link)
        link = &(*link)->next;
    given.owner = current();
    *link = memcpy(malloc(sizeof given), &given, sizeof given);
    if (given.stream == used_streams[current() - cards])
        run_waiting(given.stream);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

// ---- Cards and contexts

int cuInit(unsigned flags) {
    log_event("init");
    is_initialised = true;
    return SUCCESS;
}

int cuDriverGetVersion(int *version) {
    *version = 12080;
    return SUCCESS;
}

static int describe_error(int error, const char **text, bool by_name) {
    *text = NULL;
#define DESCRIBE(name, number, meaning)                                                            \
    if (error == (number))                                                                         \
        *text = by_name ? "CUDA_ERROR_" #name : (meaning);
    ERRORS(DESCRIBE)
    return *text ? SUCCESS : INVALID_VALUE;
}

int cuGetErrorName(int error, const char **text) {
    return describe_error(error, text, true);
}

int cuGetErrorString(int error, const char **text) {
    return describe_error(error, text, false);
}

int cuDeviceGetCount(int *count) {
    *count = CARDS;
    return is_initialised ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return !is_initialised                   ? NOT_INITIALIZED
           : ordinal >= 0 && ordinal < CARDS ? SUCCESS
                                             : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int room, int device) {
    snprintf(name, (size_t)room, "%s", cards[device].name);
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const card *c = &cards[device];
    *value = attribute == 16   ? c->processors
             : attribute == 75 ? c->capability / 10
             : attribute == 76 ? c->capability % 10
                               : -1;
    return *value < 0 ? INVALID_VALUE : SUCCESS;
}

int cuDevicePrimaryCtxRetain(const card **context, int device) {
    *context = &cards[device];
    return is_initialised ? SUCCESS : NOT_INITIALIZED;
}

// The real stack has no such limit. This one shows a context that was never popped.
int cuCtxPushCurrent_v2(const card *context) {
    if (!context || depth == MOST_CONTEXTS)
        return INVALID_CONTEXT;
    contexts[depth++] = context;
    return SUCCESS;
}

int cuCtxPopCurrent_v2(const card **context) {
    *context = current();
    depth -= depth > 0;
    return *context ? SUCCESS : INVALID_CONTEXT;
}

// ---- Modules and launches

// The number after the next `directive`, or 0.
static int number_after(const char *ptx, const char *directive) {
    const char *found = strstr(ptx, directive);
    return found ? (int)strtol(found + strlen(directive), NULL, 10) : 0;
}

int cuModuleLoadData(module **loaded, const char *ptx) {
    const int architecture = number_after(ptx, ".target sm_");
    if (check_context())
        return check_context();
    if (!architecture || architecture > current()->capability)
        return INVALID_PTX;
    log_event("load");
    *loaded = malloc(sizeof **loaded);
    **loaded = (module){current(), strdup(ptx), architecture};
    return SUCCESS;
}

int cuModuleGetFunction(function **found, const module *in, const char *name) {
    char entry[160], symbol[160];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    snprintf(symbol, sizeof symbol, "%s_%d", name, in->architecture);
    const char *text = strstr(in->ptx, entry);
    const emulated_kernel *kernel = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol);
    if (check_context())
        return check_context();
    if (!text || !kernel)
        return NOT_FOUND;
    // The GPU's compiler and the host's must lay a job out alike.
    if ((size_t)number_after(text, "_param_0[") != kernel->job_bytes)
        return INVALID_PTX;
    *found = malloc(sizeof **found);
    **found =
        (function){in->owner, kernel, "", number_after(text, ".maxntid "), DEFAULT_BLOCK_BYTES};
    snprintf((*found)->name, sizeof(*found)->name, "%s", name);
    return SUCCESS;
}

int cuFuncSetAttribute(function *f, int attribute, int value) {
    if (attribute != 8 || value > f->owner->most_block_bytes)
        return INVALID_VALUE;
    f->most_block_bytes = value;
    return SUCCESS;
}

int cuLaunchKernel(const function *f, unsigned x, unsigned y, unsigned z, unsigned threads,
                   unsigned threads_y, unsigned threads_z, unsigned block_bytes, void *stream,
                   void **parameters, void **extra) {
    const int planted = atomic_exchange(&next_error, SUCCESS);
    if (planted || check_context())
        return planted ? planted : check_context();
    if (!f || f->owner != current())
        return INVALID_HANDLE;
    if (x < 1 || x > INT32_MAX || y < 1 || y > 65535 || z * threads_y * threads_z != 1 ||
        threads < 1 || threads > (unsigned)f->most_threads ||
        block_bytes > (unsigned)f->most_block_bytes)
        return INVALID_VALUE;
    log_event(current() == cards ? "launch\nlaunch on 0" : "launch\nlaunch on 1");
    log_event(f->name);
    void *job = memcpy(malloc(f->kernel->job_bytes), parameters[0], f->kernel->job_bytes);
    const launch work = {f->name, f->kernel, {(int)x, (int)y}, (int)threads, (int)block_bytes, job};
    return enqueue((task){.stream = stream, .work = work});
}

// ---- Memory and streams

int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes, void *stream) {
    log_event("fill");
    return check_context()
               ? check_context()
               : enqueue((task){.stream = stream, .to = to, .byte = byte, .bytes = bytes});
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    if (check_context())
        return check_context();
    log_event("fetch");
    return enqueue((task){.stream = stream, .to = to, .from = from, .bytes = bytes});
}

int cuStreamIsCapturing(void *stream, int *status) {
    *status = is_capturing(stream);
    return check_context();
}

int cuStreamSynchronize(void *stream) {
    if (check_context() || is_capturing(stream))
        return check_context() ? check_context() : STREAM_CAPTURE_UNSUPPORTED;
    log_event("wait");
    pthread_mutex_lock(&lock);
    run_waiting(stream);
    pthread_mutex_unlock(&lock);
    return SUCCESS;
}

// ---- Controls

void emulated_use_stream(int device, void *stream) {
    used_streams[device] = stream;
}

void emulated_begin_capture(int device, void *stream) {
    capturing_card = &cards[device];
    capturing_stream = stream;
}

void emulated_capture_call(void (*call)(void)) {
    contexts[depth++] = capturing_card;
    enqueue((task){.stream = capturing_stream, .call = call});
    depth--;
}

task *emulated_end_capture(void) {
    task *graph = captured;
    capturing_card = NULL;
    captured = NULL;
    return graph;
}

void emulated_replay(const task *graph) {
    pthread_mutex_lock(&lock);
    for (; graph; graph = graph->next)
        run(graph);
    pthread_mutex_unlock(&lock);
}

void emulated_fail_next_launch(int error) {
    next_error = error;
}

int emulated_note(const char *event) {
    log_event(event);
    return capturing_card != NULL;
}

// It is good until the next event.
const char *emulated_read_log(void) {
    events[logged] = '\0';
    logged = 0;
    return events;
}
