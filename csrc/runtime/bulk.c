// memset and memcpy on the pool. Fresh memory is faulted in by the thread that first writes it.
#include "runtime/parallel.h"

#include <string.h>

typedef struct {
    char *to;
    const char *from; // or NULL, for zeros
} bulk_job;

static void write_bytes(const void *context, range bytes, int worker) {
    const bulk_job *job = context;
    if (job->from)
        memcpy(job->to + bytes.begin, job->from + bytes.begin, (size_t)range_size(bytes));
    else
        memset(job->to + bytes.begin, 0, (size_t)range_size(bytes));
}

void parallel_zero(void *data, isize bytes) {
    parallel_for(parallel_workers(0.1 * (double)bytes), bytes, write_bytes, &(bulk_job){data});
}

void parallel_copy(void *to, const void *from, isize bytes) {
    parallel_for(parallel_workers(0.2 * (double)bytes), bytes, write_bytes, &(bulk_job){to, from});
}
