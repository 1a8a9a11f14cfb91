// Drives the thread pool and scratch memory from several callers at once, for ThreadSanitizer.
#include "runtime/parallel.h"
#include "runtime/scratch.h"

#include <pthread.h>
#include <stdio.h>

enum { CALLERS = 3, ROUNDS = 1500, ITEMS = 300, WORKERS = 6 };

typedef struct {
    int *visits;
    isize *per_worker;
    scratch *memory;
} job;

static void visit(const void *context, range items, int worker) {
    const job *job = context;
    *SCRATCH_ARRAY(job->memory, int, 1) = worker;
    for (isize i = items.begin; i < items.end; i++)
        job->visits[i]++;
    job->per_worker[worker] += range_size(items);
}

static void *call_repeatedly(void *failures) {
    for (int round = 0; round < ROUNDS; round++) {
        int visits[ITEMS] = {0};
        isize per_worker[WORKERS] = {0}, total = 0;
        scratch memory = {0};
        parallel_set_threads(1 + round % WORKERS);
        parallel_for(parallel_workers(1e9), ITEMS, visit, &(job){visits, per_worker, &memory});
        // Large enough to be kept, and so to pass from one caller to another.
        char *large = SCRATCH_ARRAY(&memory, char, 150000 + 1000 * (round % 200));
        large[0] = (char)round;
        scratch_release(&memory);
        for (int i = 0; i < ITEMS; i++)
            *(int *)failures += visits[i] != 1;
        for (int worker = 0; worker < WORKERS; worker++)
            total += per_worker[worker];
        *(int *)failures += total != ITEMS;
    }
    return NULL;
}

int main(void) {
    if (!parallel_init())
        return 2;
    pthread_t callers[CALLERS];
    int failures[CALLERS] = {0}, total = 0;
    for (int i = 0; i < CALLERS; i++)
        pthread_create(&callers[i], NULL, call_repeatedly, &failures[i]);
    for (int i = 0; i < CALLERS; i++) {
        pthread_join(callers[i], NULL);
        total += failures[i];
    }
    printf("thread pool: %d wrong counts in %d loops\n", total, CALLERS * ROUNDS);
    return total != 0;
}
