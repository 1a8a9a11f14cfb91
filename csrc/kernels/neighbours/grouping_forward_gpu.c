// A block gathers four channels for a stretch of slots, from a copy in block memory if they fit.
#include "kernels/neighbours/slots_gpu.h"

#include "primitives/long_sum_gpu.h"

enum { THREADS = 256, GATHERERS = 512, SLOTS_AT_ONCE = 4 };
enum { WANTED_BLOCKS = 6 }; // for each processor

typedef struct {
    grouping g;
    division division;
    bool is_staged;
    int32_t *result;
} gather_job;

static inline isize count_all_terms(const grouping *g) {
    return g->args.indices.shape[0] * g->terms;
}

GPU_KERNEL(check_indices, gather_job, THREADS, 4) {
    FOR_OWN_ITEMS (item, count_all_terms(&job->g), THREADS) {
        isize cloud = item;
        const unsigned number = (unsigned)take_digit(&cloud, job->g.terms);
        if (point_of_term(&job->g, cloud, term_at(&job->g, number, false)) == BAD_ROW)
            *job->result = STATUS_BAD_INDEX;
    }
}

INLINE real4 features_of(const tensor *features, share own, isize point) {
    const isize at = point * features->stride[2];
    return (real4){row_of(features, own, 0)[at], row_of(features, own, 1)[at],
                   row_of(features, own, 2)[at], row_of(features, own, 3)[at]};
}

// A bad index gives NaN in a graph, where the status cannot be read.
INLINE real4 read_point(const grouping *g, share own, int point, const bool is_staged) {
    const real missing = point == NO_ROW ? 0 : NAN;
    if (point < 0)
        return (real4){missing, missing, missing, missing};
    return is_staged ? ((const real4 *)block_memory())[point]
                     : features_of(&g->args.features, own, point);
}

INLINE void store_slot(const grouping *g, share own, term at, real4 values) {
    UNROLL_ALL
    for (int c = 0; c < 4; c++)
        if (own.channel + c < g->args.grouped.shape[1])
            row_of(&g->args.grouped, own, c)[offset_of_slot(g, at)] = values[c];
}

INLINE void copy_slots(const grouping *g, share own, const bool is_staged, const bool is_plain) {
    const int end = (int)own.slots.end;
    for (int first = (int)own.slots.begin + thread_index(); first < end;
         first += SLOTS_AT_ONCE * GATHERERS) {
        int points[SLOTS_AT_ONCE];
        real4 values[SLOTS_AT_ONCE];
        UNROLL_ALL
        for (int i = 0, slot = first; i < SLOTS_AT_ONCE; i++, slot += GATHERERS)
            points[i] =
                slot < end ? point_of_term(g, own.cloud, first_term_of(g, (unsigned)slot, is_plain))
                           : NO_ROW;
        UNROLL_ALL
        for (int i = 0; i < SLOTS_AT_ONCE; i++)
            values[i] = read_point(g, own, points[i], is_staged);
        UNROLL_ALL
        for (int i = 0, slot = first; i < SLOTS_AT_ONCE; i++, slot += GATHERERS)
            if (slot < end)
                store_slot(g, own, first_term_of(g, (unsigned)slot, is_plain), values[i]);
    }
}

INLINE void sum_slots(const grouping *g, share own, const bool is_staged) {
    for (int slot = (int)own.slots.begin + thread_index(); slot < own.slots.end;
         slot += GATHERERS) {
        term at = first_term_of(g, (unsigned)slot, false);
        real4 sum = {0};
        for (; at.k < g->args.indices.shape[3]; at.k++)
            sum = add_scaled(sum, weight_of_term(g, own.cloud, at),
                             read_point(g, own, point_of_term(g, own.cloud, at), is_staged));
        store_slot(g, own, at, sum);
    }
}

INLINE share stage_features(const gather_job *job) {
    const tensor *features = &job->g.args.features;
    const share own = share_of(job->division, 4, (unsigned)block_x());
    if (job->is_staged) {
        UNROLL_BY(4)
        for (int point = thread_index(); point < (int)features->shape[2]; point += GATHERERS)
            ((real4 *)block_memory())[point] = features_of(features, own, point);
        block_barrier();
    }
    return own;
}

GPU_KERNEL(gather_features, gather_job, GATHERERS, 3 / REAL_WORDS) {
    const share own = stage_features(job);
    if (job->is_staged)
        copy_slots(&job->g, own, true, true);
    else
        copy_slots(&job->g, own, false, true);
}

GPU_KERNEL(gather_stacked, gather_job, GATHERERS, 2 / REAL_WORDS) {
    copy_slots(&job->g, stage_features(job), job->is_staged, false);
}

GPU_KERNEL(interpolate_features, gather_job, GATHERERS, 2 / REAL_WORDS) {
    sum_slots(&job->g, stage_features(job), job->is_staged);
}

// A thread takes one term through all channels.
GPU_KERNEL(find_weight_slopes, grouping, THREADS, 4) {
    const grouping_args *args = &job->args;
    FOR_OWN_ITEMS (item, count_all_terms(job), THREADS) {
        isize cloud = item;
        const term at = term_at(job, (unsigned)take_digit(&cloud, job->terms), false);
        const int point = point_of_term(job, cloud, at);
        real sum = 0;
        rare_total total;
        term_count terms = 0;
        for (isize c = 0; point >= 0 && c < args->features.shape[1]; c++) {
            sum = fused(*tensor_at(&args->features, cloud, c, point, 0),
                        *tensor_at(&args->grouped, cloud, c, at.m, at.s), sum);
            carry_if_long(&terms, 1, &sum, 1, &total, 1);
        }
        settle_if_long(terms, &sum, 1, &total, 1);
        ((real *)args->weights.data)[item] = point == BAD_ROW ? NAN : sum;
    }
}

#ifdef ON_HOST
// The host waits only for the indices, and goes on while the features are gathered.
status KERNEL(grouping_forward)(const grouping_args *args, gpu *device) {
    gather_job job = {describe(device, args)};
    if (!args->is_stacked && count_all_terms(&job.g) > 0) {
        job.result = gpu_status_word(device);
        LAUNCH(device, check_indices, blocks_for(count_all_terms(&job.g), THREADS), 0, &job);
        const status checked = gpu_await_status(device, job.result);
        if (checked != STATUS_OK)
            return checked;
    }
    const isize *shape = args->features.shape, groups = imax(shape[0] * ceil_div(shape[1], 4), 1);
    job.division = divide(args, 4, job.g.slots, WANTED_BLOCKS * device->processors / groups,
                          SLOTS_AT_ONCE * GATHERERS);
    const isize bytes = shape[2] * (isize)sizeof(real4);
    job.is_staged = bytes <= MOST_BLOCK_MEMORY && shape[2] <= 2 * job.division.part_slots;
    gpu_kernel *copy = job.g.is_plain ? &gather_features_kernel : &gather_stacked_kernel;
    gpu_launch(device, args->weights.data ? &interpolate_features_kernel : copy,
               (gpu_grid){blocks_of(args, job.division)}, job.is_staged * bytes, &job);
    return STATUS_OK;
}

status KERNEL(weight_slopes)(const grouping_args *args, gpu *device) {
    const grouping g = describe(device, args);
    LAUNCH(device, find_weight_slopes, blocks_for(count_all_terms(&g), THREADS), 0, &g);
    return STATUS_OK;
}
#endif
