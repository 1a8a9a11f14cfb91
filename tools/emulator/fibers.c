// Runs a kernel on a CPU, as unkindly as a GPU may. Each thread is a fiber. Blocks, warps and lanes
// take turns in shuffled orders, and a warp runs ahead as far as it can, so a missing barrier gives
// a wrong result. Block memory starts as NaN, and is allocated exactly, for AddressSanitizer.
//
// Blocks run one at a time, which is quickest, until one looks for news of another. From then on a
// random number of them are under way, and each runs for a random stretch before the next.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "emulator.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 128 << 10, MOST_COPIES = 512 };
enum { MOST_RESIDENT = 12, LONGEST_STRETCH = 8, MOST_IDLE_STEPS = 200000 };
typedef enum { READY, AT_WARP, AT_BLOCK, DONE } state;

typedef struct {
    void *to;
    char data[16];
    int bytes, commit;
} copy;

typedef struct {
    void *resume[5], *stack;
    state state;
    int exchanges, commits, copies;
    copy *pending;
} fiber;

// Two sets of values take turns, as a lane may offer its next before the others have read.
typedef struct {
    int values[2][WARP];
    unsigned present;
} warp_state;

typedef struct {
    fiber threads[MOST_THREADS];
    warp_state warps[MOST_THREADS / WARP];
    void *memory; // NULL if no block is under way here
    int x, y;
} block_state;

static block_state resident[MOST_RESIDENT], *block;
static fiber *thread;
static void *scheduler[5];
static const launch *running;
static bool has_looked;
static uint64_t seed = 1;

void *block_memory(void) {
    return block->memory;
}
int thread_index(void) {
    return (int)(thread - block->threads);
}
int block_x(void) {
    return block->x;
}
int block_y(void) {
    return block->y;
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
    thread->state = reason;
    if (!__builtin_setjmp(thread->resume))
        jump(scheduler);
}

static void thread_main(void) {
    for (;; pause_as(DONE))
        running->kernel->run(running->job);
}

__attribute__((noinline)) static void resume(fiber *next) {
    thread = next;
    if (__builtin_setjmp(scheduler))
        return;
    if (thread->stack)
        jump(thread->resume);
    static ucontext_t context;
    getcontext(&context);
    thread->stack = malloc(STACK_BYTES);
    thread->pending = malloc(sizeof(copy[MOST_COPIES]));
    context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK_BYTES};
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

void let_others_run(void) {
    has_looked = true;
    pause_as(READY);
}

void block_barrier(void) {
    pause_as(AT_BLOCK);
}

// Gives the value of each lane.
static const int *exchange(int value) {
    int *values = block->warps[thread_index() / WARP].values[thread->exchanges++ % 2];
    values[thread_index() % WARP] = value;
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
    return warp_get(value, thread_index() ^ lane_bits);
}

static unsigned lanes_holding(int wanted, const int values[WARP]) {
    unsigned lanes = 0;
    for (int lane = 0; lane < WARP; lane++)
        lanes |= (unsigned)(values[lane] == wanted) << lane;
    return lanes & block->warps[thread_index() / WARP].present;
}

unsigned warp_match(int value) {
    return lanes_holding(value, exchange(value));
}

unsigned warp_ballot(bool vote) {
    return lanes_holding(true, exchange(vote));
}

int emulated_least(int value) {
    const int *values = exchange(value);
    for (int lane = 0; lane < WARP; lane++)
        value = values[lane] < value ? values[lane] : value;
    return value;
}

void atomic_max(int *to, int value) {
    *to = value > *to ? value : *to;
}

// The target is spoiled at once, and the copy lands only at the wait.
void emulated_copy(void *to, const void *from, int bytes, bool present) {
    const uintptr_t addresses = (uintptr_t)to | (present ? (uintptr_t)from : 0);
    require(addresses % (unsigned)bytes == 0, "a misaligned copy");
    require(thread->copies < MOST_COPIES, "too many copies under way");
    copy *c = &thread->pending[thread->copies++];
    *c = (copy){.to = to, .bytes = bytes, .commit = thread->commits};
    if (present)
        memcpy(c->data, from, (size_t)bytes);
    memset(to, 0xff, (size_t)bytes);
}

void emulated_commit(void) {
    thread->commits++;
}

void emulated_wait(int pending) {
    copy *copies = thread->pending;
    int kept = 0;
    for (int i = 0; i < thread->copies; i++)
        if (copies[i].commit < thread->commits - pending)
            memcpy(copies[i].to, copies[i].data, (size_t)copies[i].bytes);
        else
            copies[kept++] = copies[i];
    thread->copies = kept;
}

static int64_t random_below(int64_t count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((seed >> 33) % (uint64_t)count);
}

// Runs one warp until its lanes have returned, wait for the block or have looked for news. Returns
// the bit of the state that holds it up, if any.
static unsigned run_warp(int warp) {
    fiber *fibers = block->threads + (ptrdiff_t)warp * WARP;
    for (;;) {
        unsigned lanes[DONE + 1] = {0};
        for (int i = 0, order = (int)random_below(WARP); i < WARP; i++) {
            if (fibers[i ^ order].state == READY)
                resume(&fibers[i ^ order]);
            lanes[fibers[i ^ order].state] |= 1U << (i ^ order);
        }
        if (lanes[READY] || !lanes[AT_WARP])
            return lanes[READY] ? 1U << READY : lanes[AT_BLOCK] ? 1U << AT_BLOCK : 0;
        require(!lanes[AT_BLOCK], "some lanes missed a warp operation");
        block->warps[warp].present = lanes[AT_WARP];
        for (int lane = 0; lane < WARP; lane++)
            fibers[lane].state = fibers[lane].state == DONE ? DONE : READY;
    }
}

static void start_block(int64_t number) {
    block->x = (int)(number % running->blocks[0]);
    block->y = (int)(number / running->blocks[0]);
    require(!posix_memalign(&block->memory, 32, (size_t)running->block_bytes), "no memory");
    memset(block->memory, 0xff, (size_t)running->block_bytes);
    for (fiber *f = block->threads; f < block->threads + running->threads; f++)
        f->state = READY, f->exchanges = f->commits = f->copies = 0;
}

// As far as the next barrier or look. Returns whether the block has ended.
static bool step_block(void) {
    const int count = running->threads / WARP;
    const int first = (int)random_below(count), backwards = (int)random_below(2);
    unsigned states = 0;
    for (int i = 0; i < count; i++)
        states |= run_warp((first + (backwards ? count - i : i)) % count);
    for (int t = 0; states == 1U << AT_BLOCK && t < running->threads; t++)
        block->threads[t].state = block->threads[t].state == DONE ? DONE : READY;
    return !states;
}

void run_launch(const launch *work) {
    running = work, has_looked = false;
    require(work->threads % WARP == 0, "a block is not whole warps");
    const int64_t count = (int64_t)work->blocks[0] * work->blocks[1];
    const int64_t first = random_below(count), backwards = random_below(2);
    const int64_t room = 1 + random_below(MOST_RESIDENT);
    for (int64_t started = 0, ended = 0, idle_steps = 0; ended < count;) {
        block = &resident[has_looked ? random_below(room) : 0];
        if (!block->memory && started < count) {
            start_block((first + (backwards ? count - started : started)) % count);
            started++;
        }
        for (int64_t steps = 1 + random_below(LONGEST_STRETCH); block->memory && steps; steps--) {
            require(!has_looked || ++idle_steps < MOST_IDLE_STEPS, "blocks wait for ever");
            if (step_block()) {
                free(block->memory);
                block->memory = NULL, ended++, idle_steps = 0;
            }
        }
    }
}
