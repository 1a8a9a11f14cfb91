// The pool runs one job at a time. Each thread starts on its own contiguous share of the items, and
// then helps with the others'. A thread thus mostly reads what it wrote in the loop before, which
// matters where cores share no cache. The caller waits only for threads that have joined, so a slow
// wake-up costs nothing.
//
// It is not OpenMP because a process forked after a libgomp region hangs in its next one, which
// would break multiprocessing and data loaders, and because Apple's compiler has no OpenMP. But
// PyTorch's OpenMP threads spin for milliseconds after their work, and would hold the cores that
// these want. So calls from PyTorch run on those threads, where it has lent them.
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)

#include "runtime/parallel.h"

#include "runtime/threads.h"

#include <stdatomic.h>

enum { MAX_SHARES = 64 };

// Long enough to bridge the serial steps between a kernel's loops; a sleep costs as much.
static const double spin_seconds = 100e-6;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic isize next;
    isize end, least_claim;
} share;

typedef struct {
    parallel_body *body;
    const void *context;
    share *shares;
    int workers, share_count;
    float_modes modes;  // the caller's rounding and flush-to-zero modes, which affect the bits
    const openmp *team; // if it runs on lent threads. No helper then joins.
    int joined;
    _Atomic bool all_claimed;
    _Atomic unsigned helping;
} job;

static struct {
    mutex lock;
    condition job_posted, helper_left;
    job *open_job;
    int helpers;
    _Atomic unsigned jobs_posted;
} pool;

static _Atomic int thread_limit = 1;
static thread_slot thread_cap; // 0 until the thread sets one
static const openmp *_Atomic lent_threads;
static _Atomic isize wide_loops;
static _Atomic isize grain = 25000;

// Also runs in a forked child, which inherits the pool's state but none of its threads.
static void reset_pool(void) {
    mutex_init(&pool.lock);
    condition_init(&pool.job_posted);
    condition_init(&pool.helper_left);
    pool.open_job = NULL;
    pool.helpers = 0;
    lent_threads = NULL;
}

bool parallel_init(void) {
    static bool is_ready; // Python runs a module's initialisation again in a new interpreter
    if (!is_ready) {
        reset_pool();
        is_ready = thread_slot_init(&thread_cap) && call_after_fork(reset_pool);
    }
    return is_ready;
}

static void spin_briefly_until(const _Atomic unsigned *counter, unsigned value) {
    const double deadline = seconds_now() + spin_seconds;
    while (*counter != value && seconds_now() < deadline)
        thread_yield();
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

_Noreturn static thread_result run_helper(void *unused) {
    for (;;) {
        mutex_lock(&pool.lock);
        while (!needs_help(pool.open_job))
            condition_wait(&pool.job_posted, &pool.lock);
        job *job = pool.open_job;
        const int worker = job->joined++;
        job->helping++;
        mutex_unlock(&pool.lock);

        float_modes_set(&job->modes);
        work_on(job, worker);

        const unsigned next_job = pool.jobs_posted + 1;
        if (--job->helping == 0) { // the job may be gone from here on
            mutex_lock(&pool.lock);
            condition_wake_all(&pool.helper_left);
            mutex_unlock(&pool.lock);
        }
        spin_briefly_until(&pool.jobs_posted, next_job);
    }
}

static void run_lent_thread(void *context) {
    job *job = context;
    const int worker = job->team->thread_number();
    if (worker >= job->workers)
        return;
    float_modes own;
    float_modes_get(&own);
    float_modes_set(&job->modes);
    work_on(job, worker);
    float_modes_set(&own);
}

static bool post(job *job) {
    const int helpers = job->workers - job->joined;
    float_modes_get(&job->modes);
    mutex_lock(&pool.lock);
    const bool idle = !pool.open_job;
    if (idle) {
        pool.open_job = job;
        while (pool.helpers < helpers && thread_start(run_helper))
            pool.helpers++;
    }
    mutex_unlock(&pool.lock);
    if (idle) {
        pool.jobs_posted++;
        for (int helper = 0; helper < helpers; helper++)
            condition_wake_one(&pool.job_posted);
    }
    return idle;
}

static void finish(job *job) {
    spin_briefly_until(&job->helping, 0);
    mutex_lock(&pool.lock);
    pool.open_job = NULL;
    while (job->helping > 0)
        condition_wait(&pool.helper_left, &pool.lock);
    mutex_unlock(&pool.lock);
}

static int own_cap(void) {
    const intptr_t cap = (intptr_t)thread_slot_get(thread_cap);
    return cap ? (int)cap : MAX_THREADS;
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
    job.team = job.workers > 1 && own_cap() < MAX_THREADS ? lent_threads : NULL;
    if (job.team)
        job.joined = job.workers;
    if (job.workers > 1 && post(&job)) {
        if (job.workers >= WIDE_LOOP)
            wide_loops++;
        // The team's usual size: GNU OpenMP ends the threads that a smaller one leaves out.
        if (job.team)
            job.team->run(run_lent_thread, &job, 0, 0);
        else
            work_on(&job, 0);
        finish(&job);
    } else if (count > 0) {
        body(context, (range){0, count}, 0);
    }
}

int parallel_most_workers(void) {
    return (int)imin(thread_limit, own_cap());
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
    const int previous = own_cap();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a slot holds a pointer
    thread_slot_set(thread_cap, (void *)iclamp(threads, 1, MAX_THREADS));
    return previous;
}

void parallel_lend_threads(openmp runtime) {
    static openmp kept;
    kept = runtime;
    lent_threads = &kept;
}

isize parallel_set_grain(isize nanoseconds) {
    return atomic_exchange(&grain, imax(nanoseconds, 1));
}

isize parallel_read_wide_loops(void) {
    return atomic_exchange(&wide_loops, 0);
}
