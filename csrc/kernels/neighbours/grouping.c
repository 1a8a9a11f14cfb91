// Gathers points' features, and sums their gradients. A thread takes a bundle of LANES channels and
// holds it with one vector for each point. A slot is then one load, or one addition, and LANES
// slots become the channels' rows by one transpose. A bundle has one owner, so sums have one order.
#include "kernels/neighbours/grouping.h"

#include "primitives/copy.h"
#include "runtime/parallel.h"

typedef struct {
    const grouping_args *args;
    vec *points; // (workers, N + 1): the last is for indices that name no point
} grouping_job;

typedef struct {
    isize batch, channel, channels, count;
    matrix features, packed; // (N, channels)
    vec *points;
} bundle;

INLINE bundle bundle_of(const grouping_job *job, isize number, int worker) {
    const tensor *features = &job->args->features;
    const isize each = ceil_div(features->shape[1], LANES), count = features->shape[2];
    const isize batch = number / each, channel = number % each * LANES;
    vec *points = job->points + worker * (count + 1);
    return (bundle){
        batch,
        channel,
        imin(LANES, features->shape[1] - channel),
        count,
        {tensor_at(features, batch, channel, 0, 0), features->stride[2], features->stride[1]},
        {(real *)points, LANES, 1},
        points};
}

// One row of slots, with what the loops need of the arguments.
typedef struct {
    const int64_t *indices;
    const real *weights;
    isize index_stride[2], weight_stride[2], terms;
    matrix grouped; // (channels, S)
} slot_row;

INLINE slot_row row_of(const grouping_args *args, const bundle *b, isize row) {
    const tensor *indices = &args->indices, *weights = &args->weights, *grouped = &args->grouped;
    return (slot_row){
        (const int64_t *)indices->data + (b->batch * indices->stride[0] + row * indices->stride[1]),
        weights->data ? tensor_at(weights, b->batch, row, 0, 0) : NULL,
        {indices->stride[2], indices->stride[3]},
        {weights->stride[2], weights->stride[3]},
        indices->shape[3],
        {tensor_at(grouped, b->batch, b->channel, row, 0), grouped->stride[1], grouped->stride[3]}};
}

INLINE vec *point_of(const bundle *b, const slot_row *r, isize slot, isize term) {
    const uint64_t index =
        (uint64_t)r->indices[slot * r->index_stride[0] + term * r->index_stride[1]];
    return &b->points[index < (uint64_t)b->count ? index : (uint64_t)b->count];
}

INLINE vec weight_of(const slot_row *r, isize slot, isize term) {
    return vec_splat(r->weights[slot * r->weight_stride[0] + term * r->weight_stride[1]]);
}

// Inlined apart for a whole block of contiguous slots, which then stays in registers.
INLINE void gather_block(const bundle *b, const slot_row *r, isize first, isize slots,
                         isize channels) {
    vec block[LANES] = {0};
    if (!r->weights) {
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (i < slots)
                block[i] = *point_of(b, r, first + i, 0);
    }
    for (isize term = 0; r->weights && term < r->terms; term++) {
        UNROLL
        for (int i = 0; i < LANES; i++)
            if (i < slots)
                block[i] = vec_fma(weight_of(r, first + i, term), *point_of(b, r, first + i, term),
                                   block[i]);
    }
    vec_transpose(block);
    UNROLL
    for (int c = 0; c < LANES; c++)
        if (c < channels)
            vec_store_first(r->grouped.data + c * r->grouped.row_stride + first, 1, slots,
                            block[c]);
}

static void gather_bundles(const void *context, range bundles, int worker) {
    const grouping_job *job = context;
    const isize *shape = job->args->indices.shape;
    for (isize number = bundles.begin; number < bundles.end; number++) {
        const bundle b = bundle_of(job, number, worker);
        if (b.channels < LANES)
            zero_row(b.packed.data, b.count * LANES);
        b.points[b.count] = (vec){0};
        copy_matrix(b.packed, b.features, b.count, b.channels);
        for (isize row = 0; row < shape[1]; row++) {
            const slot_row r = row_of(job->args, &b, row);
            isize first = 0;
            for (; first + LANES <= shape[2]; first += LANES)
                gather_block(&b, &r, first, LANES, b.channels);
            if (first < shape[2])
                gather_block(&b, &r, first, shape[2] - first, b.channels);
        }
    }
}

INLINE void spread_block(const bundle *b, const slot_row *r, isize first, isize slots,
                         isize stride) {
    vec block[LANES] = {0};
    UNROLL
    for (int c = 0; c < LANES; c++)
        if (c < b->channels)
            block[c] = vec_load_first(matrix_at(r->grouped, c, first), stride, slots);
    vec_transpose(block);
    UNROLL
    for (int i = 0; i < LANES; i++) {
        if (i >= slots)
            break;
        if (!r->weights)
            *point_of(b, r, first + i, 0) += block[i];
        for (isize term = 0; r->weights && term < r->terms; term++) {
            vec *sum = point_of(b, r, first + i, term);
            *sum = vec_fma(weight_of(r, first + i, term), block[i], *sum);
        }
    }
}

static void spread_bundles(const void *context, range bundles, int worker) {
    const grouping_job *job = context;
    const isize *shape = job->args->indices.shape, stride = job->args->grouped.stride[3];
    for (isize number = bundles.begin; number < bundles.end; number++) {
        const bundle b = bundle_of(job, number, worker);
        zero_row(b.packed.data, (b.count + 1) * LANES);
        for (isize row = 0; row < shape[1]; row++) {
            const slot_row r = row_of(job->args, &b, row);
            isize first = 0;
            for (; stride == 1 && first + LANES <= shape[2]; first += LANES)
                spread_block(&b, &r, first, LANES, 1);
            for (; first < shape[2]; first += LANES)
                spread_block(&b, &r, first, shape[2] - first, stride);
        }
        copy_matrix(b.features, b.packed, b.count, b.channels);
    }
}

static status for_each_bundle(const grouping_args *args, parallel_body *body, scratch *memory) {
    const isize *shape = args->features.shape, *slots = args->indices.shape;
    const isize bundles = shape[0] * ceil_div(shape[1], LANES);
    const double each = (double)shape[2] + (double)(slots[1] * slots[2]) * (double)(1 + slots[3]);
    const int workers = (int)imin(parallel_workers((double)bundles * each), bundles);
    const grouping_job job = {args, SCRATCH_ARRAY(memory, vec, workers * (shape[2] + 1))};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, bundles, body, &job);
    return STATUS_OK;
}

status KERNEL(grouping_forward)(const grouping_args *args, scratch *memory) {
    return for_each_bundle(args, gather_bundles, memory);
}

status KERNEL(grouping_backward)(const grouping_args *args, scratch *memory) {
    return for_each_bundle(args, spread_bundles, memory);
}
