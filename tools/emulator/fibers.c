// Runs a kernel on a CPU, as unkindly as a GPU may. Each thread is a fiber. Blocks, warps and lanes
// take turns in shuffled orders, and a warp runs ahead as far as it can, so a missing barrier gives
// a wrong result. Block memory starts as NaN, and is allocated exactly, for AddressSanitizer.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "emulator.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 128 << 10, MOST_COPIES = 512 };
typedef enum { READY, AT_WARP, AT_BLOCK, DONE } state;

typedef struct {
    void *to;
    char data[16];
    int bytes, commit;
} copy;

static struct {
    ucontext_t context;
    void *resume[5], *stack;
    state state;
    int exchanges, commits, copies;
    copy pending[MOST_COPIES];
} threads[MOST_THREADS];

// Two sets of values take turns, as a lane may offer its next before the others have read.
static struct {
    int values[2][WARP];
    unsigned present;
} warps[MOST_THREADS / WARP];

static void *scheduler[5], *memory;
static int current, place[2];
static const launch *running;
static uint64_t seed = 1;

void *block_memory(void) {
    return memory;
}
int thread_index(void) {
    return current;
}
int block_x(void) {
    return place[0];
}
int block_y(void) {
    return place[1];
}
int blocks_in_x(void) {
    return running->blocks[0];
}

static void require(bool condition, const char *fault) {
    if (!condition) {
        fprintf(stderr, "%s: %s\n", running->name, fault);
        abort();
    }
}

// Unlike swapcontext, these make no system call.
__attribute__((noinline)) static void jump(void **to) {
    __builtin_longjmp(to, 1);
}

__attribute__((noinline)) static void pause_as(state reason) {
    threads[current].state = reason;
    if (!__builtin_setjmp(threads[current].resume))
        jump(scheduler);
}

static void thread_main(void) {
    for (;; pause_as(DONE))
        running->kernel->run(running->job);
}

__attribute__((noinline)) static void resume(int thread) {
    current = thread;
    if (__builtin_setjmp(scheduler))
        return;
    if (threads[current].stack)
        jump(threads[current].resume);
    ucontext_t *context = &threads[current].context;
    getcontext(context);
    threads[current].stack = malloc(STACK_BYTES);
    context->uc_stack = (stack_t){.ss_sp = threads[current].stack, .ss_size = STACK_BYTES};
    makecontext(context, thread_main, 0);
    setcontext(context);
}

void block_barrier(void) {
    pause_as(AT_BLOCK);
}

// Gives the value of each lane.
static const int *exchange(int value) {
    int *values = warps[current / WARP].values[threads[current].exchanges++ % 2];
    values[current % WARP] = value;
    pause_as(AT_WARP);
    return values;
}

void warp_barrier(void) {
    exchange(0);
}

int warp_get(int value, int lane) {
    return exchange(value)[lane & (WARP - 1)];
}

int warp_swap(int value, int lane_bits) {
    return warp_get(value, current ^ lane_bits);
}

unsigned warp_match(int value) {
    const int *values = exchange(value);
    unsigned lanes = 0;
    for (int lane = 0; lane < WARP; lane++)
        lanes |= (unsigned)(values[lane] == value) << lane;
    return lanes & warps[current / WARP].present;
}

// The target is spoiled at once, and the copy lands only at the wait.
void emulated_copy(void *to, const void *from, int bytes, bool present) {
    const uintptr_t addresses = (uintptr_t)to | (present ? (uintptr_t)from : 0);
    require(addresses % (unsigned)bytes == 0, "a misaligned copy");
    require(threads[current].copies < MOST_COPIES, "too many copies under way");
    copy *c = &threads[current].pending[threads[current].copies++];
    *c = (copy){.to = to, .bytes = bytes, .commit = threads[current].commits};
    if (present)
        memcpy(c->data, from, (size_t)bytes);
    memset(to, 0xff, (size_t)bytes);
}

void emulated_commit(void) {
    threads[current].commits++;
}

void emulated_wait(int pending) {
    copy *copies = threads[current].pending;
    int kept = 0;
    for (int i = 0; i < threads[current].copies; i++)
        if (copies[i].commit < threads[current].commits - pending)
            memcpy(copies[i].to, copies[i].data, (size_t)copies[i].bytes);
        else
            copies[kept++] = copies[i];
    threads[current].copies = kept;
}

static int64_t random_below(int64_t count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((seed >> 33) % (uint64_t)count);
}

// Runs one warp until all its lanes have returned or wait for the block. Says whether any waits.
static bool run_warp(int warp) {
    for (;;) {
        unsigned lanes[DONE + 1] = {0};
        for (int i = 0, order = (int)random_below(WARP); i < WARP; i++) {
            const int thread = warp * WARP + (i ^ order);
            if (threads[thread].state != DONE)
                resume(thread);
            lanes[threads[thread].state] |= 1U << (i ^ order);
        }
        if (!lanes[AT_WARP])
            return lanes[AT_BLOCK];
        require(!lanes[AT_BLOCK], "some lanes missed a warp operation");
        warps[warp].present = lanes[AT_WARP];
    }
}

static void run_block(void) {
    const int count = running->threads / WARP;
    memset(memory, 0xff, (size_t)running->block_bytes);
    for (int t = 0; t < running->threads; t++) {
        threads[t].state = READY;
        threads[t].exchanges = threads[t].commits = threads[t].copies = 0;
    }
    for (bool waits = true; waits;) {
        const int first = (int)random_below(count), backwards = (int)random_below(2);
        waits = false;
        for (int i = 0; i < count; i++)
            waits |= run_warp((first + (backwards ? count - i : i)) % count);
    }
}

void run_launch(const launch *work) {
    running = work;
    require(work->threads % WARP == 0, "a block is not whole warps");
    require(!posix_memalign(&memory, 32, (size_t)work->block_bytes), "no memory");
    const int64_t count = (int64_t)work->blocks[0] * work->blocks[1];
    const int64_t first = random_below(count), backwards = random_below(2);
    for (int64_t i = 0; i < count; i++) {
        const int64_t block = (first + (backwards ? count - i : i)) % count;
        place[0] = (int)(block % work->blocks[0]);
        place[1] = (int)(block / work->blocks[0]);
        run_block();
    }
    free(memory);
}
