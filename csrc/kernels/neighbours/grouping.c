// Gathers points' features, and sums their gradients. A thread takes a block of LANES channels and
// holds it with one vector for each point. A slot is then one load, or one addition, and LANES
// slots become the channels' rows by one transpose.
//
// This stands apart from primitives/image: a block of a cloud fits a core's own cache, and is read
// and added to in no order, which neither sharing nor bands would suit.
#include "kernels/neighbours/grouping.h"

#include "primitives/copy.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"

// With this many points for each term, packing them costs more than reading them where they lie.
enum { SPARSE_POINTS = 16 };

// A point that has had LONG_SUM terms goes on in a spare sum.
typedef struct {
    isize point, previous_sum;
    bool is_last;
} spare_sum;

typedef struct {
    isize sum, terms;
} tally;

typedef struct {
    const grouping_args *args;
    isize points, blocks; // of each cloud
    vec *vectors;         // for each worker: the points, one for no point, and the spare sums
    isize vectors_each;
    // Forward:
    isize parts; // of a cloud's slots
    isize *held; // for each worker: the block that it has packed
    // Backward, for each cloud:
    isize terms, *sum_of_term;
    isize most_spares, *spare_counts;
    spare_sum *spares;
    tally *tallies; // for each worker and point
} grouping_job;

typedef struct {
    isize batch, channel, channels, count;
    matrix features, packed; // (N, channels)
    vec *points;
} block;

INLINE block block_in(const grouping_job *job, isize number, vec *points) {
    const tensor *features = &job->args->features;
    const isize batch = number / job->blocks, channel = number % job->blocks * LANES;
    return (block){.batch = batch,
                   .channel = channel,
                   .channels = imin(LANES, features->shape[1] - channel),
                   .count = job->points,
                   .features = {tensor_at(features, batch, channel, 0, 0), features->stride[2],
                                features->stride[1]},
                   .packed = {(real *)points, LANES, 1},
                   .points = points};
}

INLINE block block_at(const grouping_job *job, isize number, int worker) {
    return block_in(job, number, job->vectors + worker * job->vectors_each);
}

// One row of slots, with what the loops need of the arguments.
typedef struct {
    const int64_t *indices;
    const real *weights;
    isize index_stride[2], weight_stride[2], terms;
    matrix grouped; // (channels, S)
} slot_row;

INLINE slot_row row_of(const grouping_args *args, const block *b, isize row) {
    const tensor *indices = &args->indices, *weights = &args->weights, *grouped = &args->grouped;
    return (slot_row){.indices = (const int64_t *)indices->data +
                                 (b->batch * indices->stride[0] + row * indices->stride[1]),
                      .weights = weights->data ? tensor_at(weights, b->batch, row, 0, 0) : NULL,
                      .index_stride = {indices->stride[2], indices->stride[3]},
                      .weight_stride = {weights->stride[2], weights->stride[3]},
                      .terms = indices->shape[3],
                      .grouped = {tensor_at(grouped, b->batch, b->channel, row, 0),
                                  grouped->stride[1], grouped->stride[3]}};
}

// `count` stands for no point.
INLINE isize point_of(const slot_row *r, isize slot, isize term, isize count) {
    const uint64_t index =
        (uint64_t)READ_ONCE(r->indices + slot * r->index_stride[0] + term * r->index_stride[1]);
    return (isize)(index < (uint64_t)count ? index : (uint64_t)count);
}

INLINE vec weight_of(const slot_row *r, isize slot, isize term) {
    return vec_splat(r->weights[slot * r->weight_stride[0] + term * r->weight_stride[1]]);
}

// Inlined apart for a whole vector of contiguous slots, which then stays in registers.
INLINE void gather_slots(const block *b, const slot_row *r, isize first, isize slots,
                         isize channels) {
    vec slot[LANES] = {0};
    if (!r->weights) {
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (i < slots)
                slot[i] = b->points[point_of(r, first + i, 0, b->count)];
    }
    for (isize term = 0; r->weights && term < r->terms; term++) {
        // Two pointers that move on: an address for each lane would not fit the registers.
        slot_row at = *r;
        at.indices += first * r->index_stride[0] + term * r->index_stride[1];
        at.weights += first * r->weight_stride[0] + term * r->weight_stride[1];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (i < slots)
                slot[i] = vec_fma(weight_of(&at, 0, 0), b->points[point_of(&at, 0, 0, b->count)],
                                  slot[i]);
            if (i + 1 < slots) {
                at.indices += r->index_stride[0];
                at.weights += r->weight_stride[0];
                __asm__("" : "+r"(at.indices), "+r"(at.weights));
            }
        }
    }
    vec_transpose(slot);
    UNROLL
    for (int c = 0; c < LANES; c++)
        if (c < channels)
            vec_store_first(r->grouped.data + c * r->grouped.row_stride + first, 1, slots, slot[c]);
}

INLINE void gather_part(const grouping_job *job, const block *b, isize part) {
    const isize *shape = job->args->indices.shape;
    const bool by_rows = shape[1] >= job->parts;
    const range rows = by_rows ? part_of(shape[1], job->parts, part) : (range){0, shape[1]};
    const range vectors =
        part_of(ceil_div(shape[2], LANES), by_rows ? 1 : job->parts, part * !by_rows);
    const range slots = clip_range(vectors.begin * LANES, vectors.end * LANES, shape[2]);
    for (isize row = rows.begin; row < rows.end; row++) {
        const slot_row r = row_of(job->args, b, row);
        isize first = slots.begin;
        for (; first + LANES <= slots.end; first += LANES)
            gather_slots(b, &r, first, LANES, b->channels);
        if (first < slots.end)
            gather_slots(b, &r, first, slots.end - first, b->channels);
    }
}

static void gather_parts(const void *context, range tasks, int worker) {
    const grouping_job *job = context;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const block b = block_at(job, task / job->parts, worker);
        if (job->held[worker] != task / job->parts) {
            if (b.channels < LANES)
                zero_row(b.packed.data, b.count * LANES);
            b.points[b.count] = (vec){0};
            copy_matrix(b.packed, b.features, b.count, b.channels);
            job->held[worker] = task / job->parts;
        }
        gather_part(job, &b, task % job->parts);
    }
}

INLINE vec read_in_place(const block *b, isize point) {
    return point < b->count ? vec_load_first(matrix_at(b->features, point, 0),
                                             b->features.column_stride, b->channels)
                            : (vec){0};
}

static void gather_in_place(const void *context, range blocks, int worker) {
    const grouping_job *job = context;
    const isize *shape = job->args->indices.shape;
    for (isize number = blocks.begin; number < blocks.end; number++) {
        const block b = block_in(job, number, NULL);
        for (isize row = 0; row < shape[1]; row++) {
            const slot_row r = row_of(job->args, &b, row);
            for (isize slot = 0; slot < shape[2]; slot++) {
                vec sum = r.weights ? (vec){0} : read_in_place(&b, point_of(&r, slot, 0, b.count));
                for (isize term = 0; r.weights && term < r.terms; term++)
                    sum = vec_fma(weight_of(&r, slot, term),
                                  read_in_place(&b, point_of(&r, slot, term, b.count)), sum);
                vec_store_first(matrix_at(r.grouped, 0, slot), r.grouped.row_stride, b.channels,
                                sum);
            }
        }
    }
}

// Gives each term of each slot the sum that it goes to.
static void assign_sums(const void *context, range clouds, int worker) {
    const grouping_job *job = context;
    const isize *shape = job->args->indices.shape, points = job->points;
    tally *tallies = job->tallies + worker * (points + 1);
    for (isize cloud = clouds.begin; cloud < clouds.end; cloud++) {
        spare_sum *spares = job->spares + cloud * job->most_spares;
        isize *sums = job->sum_of_term + cloud * job->terms, spare_count = 0;
        for (isize point = 0; point <= points; point++)
            tallies[point] = (tally){point, 0};
        for (isize row = 0; row < shape[1] && job->terms > 0; row++) {
            const slot_row r = row_of(job->args, &(block){.batch = cloud}, row);
            for (isize slot = 0, slots = shape[2]; slot < slots; slot++) {
                isize term = 0;
                do {
                    const isize point = point_of(&r, slot, term, points);
                    tally own = tallies[point];
                    if (__builtin_expect(own.terms == LONG_SUM, false)) {
                        if (own.sum > points)
                            spares[own.sum - points - 1].is_last = false;
                        spares[spare_count++] = (spare_sum){point, own.sum, true};
                        tallies[point].sum = own.sum = points + spare_count;
                        own.terms = 0;
                    }
                    tallies[point].terms = own.terms + 1;
                    *sums++ = own.sum;
                } while (++term < r.terms);
            }
        }
        job->spare_counts[cloud] = spare_count;
    }
}

static void add_spare_sums(const grouping_job *job, const block *b) {
    const spare_sum *spares = job->spares + b->batch * job->most_spares;
    const isize first_spare = b->count + 1;
    for (isize i = 0; i < job->spare_counts[b->batch]; i++) {
        if (!spares[i].is_last)
            continue;
        vec_wide total = WIDENED(b->points[spares[i].point]);
        for (isize sum = first_spare + i; sum >= first_spare;
             sum = spares[sum - first_spare].previous_sum)
            total += WIDENED(b->points[sum]);
        b->points[spares[i].point] = NARROWED(total);
    }
}

INLINE void spread_slots(const block *b, const slot_row *r, const isize *sums, isize first,
                         isize slots, isize stride) {
    vec slot[LANES] = {0};
    UNROLL
    for (int c = 0; c < LANES; c++)
        if (c < b->channels)
            slot[c] = vec_load_first(matrix_at(r->grouped, c, first), stride, slots);
    vec_transpose(slot);
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i >= slots)
            break;
        if (!r->weights)
            b->points[sums[first + i]] += slot[i];
        for (isize term = 0; r->weights && term < r->terms; term++) {
            vec *sum = &b->points[sums[(first + i) * r->terms + term]];
            *sum = vec_fma(weight_of(r, first + i, term), slot[i], *sum);
        }
    }
}

// A block has one owner, so its sums have one order.
static void spread_blocks(const void *context, range blocks, int worker) {
    const grouping_job *job = context;
    const isize *shape = job->args->indices.shape, stride = job->args->grouped.stride[3];
    for (isize number = blocks.begin; number < blocks.end; number++) {
        const block b = block_at(job, number, worker);
        zero_row(b.packed.data, (b.count + 1 + job->spare_counts[b.batch]) * LANES);
        for (isize row = 0; row < shape[1]; row++) {
            const slot_row r = row_of(job->args, &b, row);
            const isize *sums = job->sum_of_term + b.batch * job->terms + row * shape[2] * r.terms;
            isize first = 0;
            for (; stride == 1 && first + LANES <= shape[2]; first += LANES)
                spread_slots(&b, &r, sums, first, LANES, 1);
            for (; first < shape[2]; first += LANES)
                spread_slots(&b, &r, sums, first, shape[2] - first, stride);
        }
        add_spare_sums(job, &b);
        copy_matrix(b.features, b.packed, b.count, b.channels);
    }
}

static grouping_job job_for(const grouping_args *args, int *workers) {
    const isize *shape = args->features.shape, *slots = args->indices.shape;
    const grouping_job job = {.args = args,
                              .points = shape[2],
                              .blocks = ceil_div(shape[1], LANES),
                              .vectors_each = shape[2] + 1,
                              .terms = slots[1] * slots[2] * slots[3]};
    const double each = (double)job.points + (double)(slots[1] * slots[2]) + (double)job.terms;
    *workers = parallel_workers(2 * (double)(shape[0] * job.blocks) * each);
    return job;
}

status KERNEL(grouping_forward)(const grouping_args *args, scratch *memory) {
    int workers;
    grouping_job job = job_for(args, &workers);
    const isize blocks = args->features.shape[0] * job.blocks;
    if (job.terms < job.points / SPARSE_POINTS) {
        parallel_for(parallel_workers(4.0 * LANES * (double)blocks * (double)job.terms), blocks,
                     gather_in_place, &job);
        return STATUS_OK;
    }
    // A part has at least as many terms as the block has points, which repays packing them again.
    job.parts = iclamp(job.terms / (job.points + 1), 1, ceil_div(workers, blocks));
    workers = (int)imin(workers, blocks * job.parts);
    job.vectors = SCRATCH_ARRAY(memory, vec, workers * job.vectors_each);
    job.held = SCRATCH_ARRAY(memory, isize, workers);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(job.held, -1, (size_t)workers * sizeof *job.held);
    parallel_for(workers, blocks * job.parts, gather_parts, &job);
    return STATUS_OK;
}

status KERNEL(grouping_backward)(const grouping_args *args, scratch *memory) {
    int workers;
    grouping_job job = job_for(args, &workers);
    const isize clouds = args->features.shape[0];
    workers = (int)imin(workers, clouds * job.blocks);
    const int assigners = (int)imin(workers, clouds);
    job.most_spares = job.terms / LONG_SUM;
    job.vectors_each += job.most_spares;
    job.vectors = SCRATCH_ARRAY(memory, vec, workers * job.vectors_each);
    job.sum_of_term = SCRATCH_ARRAY(memory, isize, clouds * job.terms);
    job.spares = SCRATCH_ARRAY(memory, spare_sum, clouds * job.most_spares);
    job.spare_counts = SCRATCH_ARRAY(memory, isize, clouds);
    job.tallies = SCRATCH_ARRAY(memory, tally, (job.points + 1) * assigners);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(assigners, clouds, assign_sums, &job);
    parallel_for(workers, clouds * job.blocks, spread_blocks, &job);
    return STATUS_OK;
}
