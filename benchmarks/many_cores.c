// Stands in for the thread pool at link time, to model a machine with more cores than this one. It
// runs each loop's pieces one after another, gives each to the core that would be free first, and
// adds up how much sooner the loop would have ended. benchmarks/many_cores.py builds and reads it.
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)

#include "runtime/parallel.h"

#include <time.h>

enum { PIECES_PER_CORE = 8 };

static const double seconds_to_wake = 5e-6;

__attribute__((visibility("default"))) double seconds_saved;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double *first_free(double *ends, int cores) {
    double *first = ends;
    for (int core = 1; core < cores; core++)
        first = ends[core] < *first ? &ends[core] : first;
    return first;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for a stand-in
void __wrap_parallel_for(int workers, isize count, parallel_body *body, const void *context) {
    static bool is_nested; // the real pool is then busy, and the caller works alone
    if (workers == 1 || count <= 1 || is_nested) {
        if (count > 0)
            body(context, (range){0, count}, 0);
        return;
    }
    is_nested = true;
    const isize pieces = imin(count, (isize)PIECES_PER_CORE * workers);
    double ends[MAX_THREADS] = {0}, last_end = 0;
    const double start = cpu_seconds();
    double before = start;
    for (isize piece = 0; piece < pieces; piece++) {
        body(context, part_of(count, pieces, piece), 0);
        const double after = cpu_seconds();
        double *end = first_free(ends, workers);
        *end += after - before;
        last_end = *end > last_end ? *end : last_end;
        before = after;
    }
    is_nested = false;
    seconds_saved += before - start - last_end - seconds_to_wake;
}
