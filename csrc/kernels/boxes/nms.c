// Greedy non-maximum suppression, in waves. One thread settles the next few live boxes among
// themselves. The survivors then suppress all later boxes in parallel, each finding its
// neighbours in a tree of bounds. That equals taking one box at a time, in linear memory.
#include "kernels/boxes/nms.h"

#include "primitives/geometry/box_set.h"
#include "runtime/parallel.h"

#include <stdatomic.h>

enum { WAVE = 256 };

_Static_assert(WAVE % FAN == 0, "the survivors' bounds are whole blocks");

// Indices count from the start of the group.
typedef struct {
    box_set set;
    bounds_tree tree;
    atomic_uchar *keep;
    double threshold;
    isize settled; // boxes before this one are decided
    isize survivors[WAVE], survivor_count;
    bounds_block survivor_bounds[WAVE / FAN];
} nms_job;

INLINE bool is_live(const nms_job *job, isize index) {
    return atomic_load_explicit(&job->keep[index], memory_order_relaxed);
}

static void suppress_queued(const nms_job *job, pair_queue *queue) {
    const isize count = KERNEL(measure_queue)(queue, &job->set, &job->set, OVERLAP_IOU);
    for (isize i = 0; i < count; i++)
        if (queue->overlap[i] > job->threshold)
            atomic_store_explicit(&job->keep[queue->second[i]], false, memory_order_relaxed);
}

static void settle_wave(nms_job *job, isize count) {
    pair_queue queue;
    queue.count = 0;
    job->survivor_count = 0;
    for (isize seen = 0; job->settled < count && seen < WAVE; job->settled++) {
        const isize index = job->settled;
        if (!is_live(job, index))
            continue;
        seen++;
        for (isize first = 0; first < job->survivor_count; first += FAN)
            for (unsigned bits =
                     touching(&job->survivor_bounds[first / FAN], job->set.bounds[index]);
                 bits;)
                if (enqueue(&queue, job->survivors[first + pop_bit(&bits)], index))
                    suppress_queued(job, &queue);
        suppress_queued(job, &queue);
        if (is_live(job, index)) {
            set_bounds(job->survivor_bounds, job->survivor_count, job->set.bounds[index]);
            job->survivors[job->survivor_count++] = index;
            pad_bounds(job->survivor_bounds, job->survivor_count);
        }
    }
}

static void suppress_later(const void *context, range survivors, int worker) {
    const nms_job *job = context;
    pair_queue queue;
    queue.count = 0;
    for (isize i = survivors.begin; i < survivors.end; i++) {
        tree_search search;
        begin_search(&search, &job->tree, job->set.bounds[job->survivors[i]]);
        for (isize other = next_match(&search); other >= 0; other = next_match(&search))
            if (other >= job->settled && is_live(job, other) &&
                enqueue(&queue, job->survivors[i], other))
                suppress_queued(job, &queue);
    }
    suppress_queued(job, &queue);
}

static void suppress_group(nms_job *job, matrix rows, isize count) {
    KERNEL(prepare_boxes)(&job->set, rows, count);
    // These suppress nothing, and a batch padded with them would otherwise take quadratic time.
    for (isize i = 0; i < count; i++) {
        const box *b = &job->set.boxes[i];
        if (!(b->w > 0 && b->h > 0 && isfinite(0 * b->x + 0 * b->y + 0 * b->w + 0 * b->h + b->cos)))
            job->set.bounds[i] = NO_BOUNDS;
    }
    if (count > WAVE)
        KERNEL(build_tree)(&job->tree, job->set.bounds, count);
    job->settled = 0;
    for (settle_wave(job, count); job->settled < count; settle_wave(job, count))
        parallel_for(parallel_workers(500 * (double)job->survivor_count), job->survivor_count,
                     suppress_later, job);
}

status KERNEL(nms)(const nms_args *args, scratch *memory) {
    const isize count = args->boxes.shape[0];
    const unsigned char *starts_group = args->starts_group.data;
    nms_job job = {KERNEL(reserve_boxes)(count, args->boxes.shape[1], true, memory),
                   KERNEL(reserve_tree)(count, memory), .threshold = args->threshold};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(args->keep.data, true, (size_t)count);
    for (isize begin = 0, end = 1; begin < count; begin = end++) {
        while (end < count && !starts_group[end * args->starts_group.stride[0]])
            end++;
        job.keep = (atomic_uchar *)args->keep.data + begin;
        suppress_group(&job, matrix_from(as_matrix(&args->boxes), begin, 0), end - begin);
    }
    return STATUS_OK;
}
