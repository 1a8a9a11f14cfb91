// The pool runs one job at a time. Each thread starts on its own contiguous share of the items, and
// then helps with the others'. A thread thus mostly reads what it wrote in the loop before, which
// matters where cores share no cache. The caller waits only for threads that have joined, so a slow
// wake-up costs nothing.
//
// It is not OpenMP because a process forked after a libgomp region hangs in its next one, which
// would break multiprocessing and data loaders, and because Apple's compiler has no OpenMP.
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)

#include "runtime/parallel.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

// Long enough to bridge the serial steps between a kernel's loops; a sleep costs as much.
enum { SPIN_NANOSECONDS = 100000, MAX_SHARES = 64 };

typedef struct {
    _Alignas(CACHE_LINE) _Atomic isize next;
    isize end, least_claim;
} share;

typedef struct {
    parallel_body *body;
    const void *context;
    share *shares;
    int workers, share_count;
    fenv_t environment; // the caller's rounding and flush-to-zero modes, which affect the bits
    int joined;
    _Atomic bool all_claimed;
    _Atomic unsigned helping;
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t job_posted, helper_left;
    job *open_job;
    int helpers;
    _Atomic unsigned jobs_posted;
} pool;

static _Atomic int thread_limit = 1;
static _Thread_local int thread_cap = MAX_THREADS;
static _Thread_local isize wide_loops;
static _Atomic isize grain = 25000;

// Also runs in a forked child, which inherits the pool's state but none of its threads.
static void reset_pool(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.job_posted, NULL);
    pthread_cond_init(&pool.helper_left, NULL);
    pool.open_job = NULL;
    pool.helpers = 0;
}

__attribute__((constructor)) static void create_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void spin_briefly_until(const _Atomic unsigned *counter, unsigned value) {
    const int64_t deadline = now() + SPIN_NANOSECONDS;
    while (*counter != value && now() < deadline)
        sched_yield();
}

// Claims shrink as a share runs out, so that the threads end together.
static void work_on(job *job, int worker) {
    for (int turn = 0; turn < job->share_count; turn++) {
        share *s = &job->shares[(worker + turn) % job->share_count];
        isize begin = s->next;
        while (begin < s->end) {
            const isize end = imin(begin + imax((s->end - begin) / 4, s->least_claim), s->end);
            if (atomic_compare_exchange_weak(&s->next, &begin, end)) {
                job->body(job->context, (range){begin, end}, worker);
                begin = s->next;
            }
        }
    }
    job->all_claimed = true;
}

static bool needs_help(const job *job) {
    return job && job->joined < job->workers && !job->all_claimed;
}

static void *run_helper(void *unused) {
    for (;;) {
        pthread_mutex_lock(&pool.lock);
        while (!needs_help(pool.open_job))
            pthread_cond_wait(&pool.job_posted, &pool.lock);
        job *job = pool.open_job;
        const int worker = job->joined++;
        job->helping++;
        pthread_mutex_unlock(&pool.lock);

        fesetenv(&job->environment);
        work_on(job, worker);

        const unsigned next_job = pool.jobs_posted + 1;
        if (--job->helping == 0) { // the job may be gone from here on
            pthread_mutex_lock(&pool.lock);
            pthread_cond_broadcast(&pool.helper_left);
            pthread_mutex_unlock(&pool.lock);
        }
        spin_briefly_until(&pool.jobs_posted, next_job);
    }
    return unused;
}

// Helpers block every signal, so that Ctrl-C reaches a thread that Python knows.
static void start_helpers(int wanted) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    while (pool.helpers < wanted && pthread_create(&thread, NULL, run_helper, NULL) == 0) {
        pthread_detach(thread);
        pool.helpers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool post(job *job) {
    fegetenv(&job->environment);
    pthread_mutex_lock(&pool.lock);
    const bool idle = !pool.open_job;
    if (idle) {
        pool.open_job = job;
        if (pool.helpers < job->workers - 1)
            start_helpers(job->workers - 1);
    }
    pthread_mutex_unlock(&pool.lock);
    if (idle) {
        pool.jobs_posted++;
        for (int helper = 1; helper < job->workers; helper++)
            pthread_cond_signal(&pool.job_posted);
    }
    return idle;
}

static void finish(job *job) {
    spin_briefly_until(&job->helping, 0);
    pthread_mutex_lock(&pool.lock);
    pool.open_job = NULL;
    while (job->helping > 0)
        pthread_cond_wait(&pool.helper_left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

void parallel_for(int workers, isize count, parallel_body *body, const void *context) {
    share shares[MAX_SHARES];
    job job = {body, context, shares, (int)imin(workers, count), .joined = 1};
    job.share_count = (int)imin(job.workers, MAX_SHARES);
    for (isize i = 0, begin = 0; i < job.share_count; i++) {
        const isize size = (count - begin) / (job.share_count - i);
        atomic_init(&shares[i].next, begin);
        begin += size;
        shares[i].end = begin;
        shares[i].least_claim = imax(count / 64 / job.workers, 1);
    }
    if (job.workers > 1 && post(&job)) {
        wide_loops += job.workers >= WIDE_LOOP;
        work_on(&job, 0);
        finish(&job);
    } else if (count > 0) {
        body(context, (range){0, count}, 0);
    }
}

int parallel_most_workers(void) {
    return (int)imin(thread_limit, thread_cap);
}

int parallel_workers(double nanoseconds) {
    const double shares = nanoseconds / (double)grain;
    const int limit = parallel_most_workers();
    return shares < limit ? (int)imax((isize)shares, 1) : limit;
}

int parallel_get_threads(void) {
    return thread_limit;
}

void parallel_set_threads(int threads) {
    thread_limit = (int)iclamp(threads, 1, MAX_THREADS);
}

int parallel_set_cap(int threads) {
    const int previous = thread_cap;
    thread_cap = (int)iclamp(threads, 1, MAX_THREADS);
    return previous;
}

isize parallel_set_grain(isize nanoseconds) {
    return atomic_exchange(&grain, imax(nanoseconds, 1));
}

isize parallel_read_wide_loops(void) {
    const isize count = wide_loops;
    wide_loops = 0;
    return count;
}
