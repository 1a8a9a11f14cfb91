// Grouping's gradient, without atomics. The terms are first sorted by their point, a tile at a
// time, which all channels then share. A block owns two channels' sums. It loads each tile of the
// gradient as it lies, reads it back in sorted order with eight terms for each thread, and the
// thread in which a point's run ends adds it to that point's sum.
#include "kernels/neighbours/slots_gpu.h"

enum { ADDERS = 256, EACH = 8, TILE = ADDERS * EACH };

typedef int32_t points4 __attribute__((vector_size(16)));
typedef uint16_t slots8 __attribute__((vector_size(16)));

// Thread t has places 8 t to 8 t + 7 of the sorted tile.
typedef struct {
    slots8 slots[ADDERS];
    points4 ends[2][ADDERS]; // the point whose run ends at a place, or -1
    int reach[ADDERS]; // how many earlier threads hold some of the first run that ends in this one
} tile_plan;

typedef struct {
    grouping g;
    division division;
    isize tiles; // of each cloud
    tile_plan *plans;
    real2 *sums;   // (blocks, N), unless each block has all slots and room in its own memory
    bool sums_fit; // in block memory
} scatter_job;

// One step of a bitonic sort, with a thread whose number differs in one bit.
INLINE void exchange_keys(uint64_t keys[EACH], int thread_bit, bool keeps_lower) {
    uint64_t others[EACH], (*passed)[ADDERS] = block_memory();
    if (thread_bit < WARP) {
        UNROLL_ALL
        for (int i = 0; i < EACH; i++)
            others[i] = (uint64_t)warp_swap((int)(keys[i] >> 32), thread_bit) << 32 |
                        (uint32_t)warp_swap((int)keys[i], thread_bit);
    } else {
        UNROLL_ALL
        for (int i = 0; i < EACH; i++)
            passed[i][thread_index()] = keys[i];
        block_barrier();
        UNROLL_ALL
        for (int i = 0; i < EACH; i++)
            others[i] = passed[i][thread_index() ^ thread_bit];
        block_barrier();
    }
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        keys[i] = (others[i] < keys[i]) == keeps_lower ? others[i] : keys[i];
}

INLINE void sort_keys(uint64_t keys[EACH]) {
    const int first = thread_index() * EACH;
    UNROLL_NONE
    for (int size = 2; size <= TILE; size *= 2) {
        UNROLL_NONE
        for (int gap = size / 2; gap >= EACH; gap /= 2)
            exchange_keys(keys, gap / EACH, !(first & gap) == !(first & size));
        UNROLL_ALL
        for (int gap = EACH / 2; gap; gap /= 2) {
            UNROLL_ALL
            for (int i = 0; i < EACH; i++) {
                const uint64_t low = keys[i], high = keys[i | gap];
                const bool swaps =
                    !(i & gap) & (gap < size) & ((low > high) == !((first + i) & size));
                keys[i] = swaps ? high : low, keys[i | gap] = swaps ? low : high;
            }
        }
    }
}

// A key is a slot's point and then its place, so bad indices come last.
GPU_KERNEL(sort_terms, scatter_job, ADDERS, 4) {
    const int thread = thread_index();
    const unsigned tiles = (unsigned)job->tiles;
    const isize cloud = block_x() / tiles, first = (isize)(block_x() % tiles) * TILE;
    uint64_t keys[EACH];
    UNROLL_ALL
    for (int i = 0; i < EACH; i++) {
        const int place = i * ADDERS + thread;
        const int point =
            first + place < job->g.terms
                ? point_of_term(&job->g, cloud, term_at(&job->g, (unsigned)(first + place), false))
                : NO_ROW;
        keys[i] = (uint64_t)(unsigned)most(point, NO_ROW) << 32 | (unsigned)place;
    }
    sort_keys(keys);

    unsigned *first_points = block_memory(), *last_points = first_points + ADDERS, points[EACH + 1];
    first_points[thread] = keys[0] >> 32, last_points[thread] = keys[EACH - 1] >> 32;
    block_barrier();
    points[EACH] = thread + 1 < ADDERS ? first_points[thread + 1] : ~0U;
    slots8 slots;
    points4 ends[2];
    UNROLL_ALL
    for (int i = EACH - 1; i >= 0; i--) {
        points[i] = keys[i] >> 32, slots[i] = (uint16_t)keys[i];
        ends[i / 4][i % 4] = points[i] != points[i + 1] ? (int)points[i] : -1;
    }
    int starter = 0; // the first thread that holds any of this one's first point
    for (int step = ADDERS / 2; step; step /= 2)
        starter += last_points[starter + step - 1] < points[0] ? step : 0;
    tile_plan *plan = job->plans + block_x();
    plan->slots[thread] = slots, plan->ends[0][thread] = ends[0], plan->ends[1][thread] = ends[1];
    plan->reach[thread] = points[0] != points[EACH] ? thread - starter : 0;
}

typedef struct {
    real2 tile[TILE], unfinished[ADDERS], sums[];
} adder_memory;

INLINE real2 read_term(const grouping *g, share own, isize number, const bool is_plain) {
    const term at = term_at(g, (unsigned)number, is_plain);
    const isize offset = offset_of_slot(g, at);
    const real2 pair = {row_of(&g->args.grouped, own, 0)[offset],
                        row_of(&g->args.grouped, own, 1)[offset]};
    return is_plain ? pair : pair * weight_of_term(g, own.cloud, at);
}

INLINE void add_tile(const grouping *g, const bool is_plain, share own, isize first,
                     const tile_plan *plan, real2 *sums) {
    adder_memory *s = block_memory();
    const int thread = thread_index(), reach = plan->reach[thread];
    const int size = (int)imin(own.slots.end - first, TILE);
    const slots8 slots = plan->slots[thread];
    const points4 ends[2] = {plan->ends[0][thread], plan->ends[1][thread]};
    real2 values[EACH], run = {0};
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        values[i] = i * ADDERS + thread < size
                        ? read_term(g, own, first + i * ADDERS + thread, is_plain)
                        : (real2){0};
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        s->tile[i * ADDERS + thread] = values[i];
    block_barrier();

    UNROLL_ALL
    for (int i = 0; i < EACH; i++) {
        values[i] = run + s->tile[slots[i]];
        run = ends[i / 4][i % 4] < 0 ? values[i] : (real2){0};
    }
    s->unfinished[thread] = run;
    block_barrier();

    real2 earlier = {0};
    for (int other = thread - reach; other < thread; other++)
        earlier += s->unfinished[other];
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        if (ends[i / 4][i % 4] >= 0)
            values[i] += earlier + sums[ends[i / 4][i % 4]], earlier = (real2){0};
    UNROLL_ALL
    for (int i = 0; i < EACH; i++)
        if (ends[i / 4][i % 4] >= 0)
            sums[ends[i / 4][i % 4]] = values[i];
}

INLINE void add_tiles(const scatter_job *job, const bool is_plain, share own, real2 *sums) {
    zero_together(sums, job->g.args.features.shape[2] * (isize)sizeof *sums, thread_index(),
                  ADDERS);
    for (isize first = own.slots.begin; first < own.slots.end; first += TILE)
        add_tile(&job->g, is_plain, own, first, job->plans + own.cloud * job->tiles + first / TILE,
                 sums);
}

INLINE void store_gradient(const tensor *gradient, share own, isize point, real2 sum) {
    row_of(gradient, own, 0)[point * gradient->stride[2]] = sum[0];
    if (own.channel + 1 < gradient->shape[1])
        row_of(gradient, own, 1)[point * gradient->stride[2]] = sum[1];
}

INLINE void sum_by_point(const scatter_job *job, const bool is_plain) {
    const share own = share_of(job->division, 2, (unsigned)block_x());
    const isize points = job->g.args.features.shape[2];
    if (!job->sums_fit) {
        add_tiles(job, is_plain, own, job->sums + block_x() * points);
        return;
    }
    real2 *sums = ((adder_memory *)block_memory())->sums;
    add_tiles(job, is_plain, own, sums);
    block_barrier();
    for (int point = thread_index(); point < points; point += ADDERS) {
        if (job->sums)
            job->sums[block_x() * points + point] = sums[point];
        else
            store_gradient(&job->g.args.features, own, point, sums[point]);
    }
}

GPU_KERNEL(sum_plain_terms, scatter_job, ADDERS, 4 / REAL_WORDS) {
    sum_by_point(job, true);
}

GPU_KERNEL(sum_any_terms, scatter_job, ADDERS, 2 / REAL_WORDS) {
    sum_by_point(job, false);
}

GPU_KERNEL(sum_parts, scatter_job, ADDERS, 4) {
    const isize points = job->g.args.features.shape[2];
    const unsigned tiles = (unsigned)ceil_div(points, ADDERS);
    const unsigned first = block_x() / tiles * job->division.parts;
    const isize point = (isize)(block_x() % tiles) * ADDERS + thread_index();
    if (point >= points)
        return;
    real2 sum = job->sums[first * points + point];
    for (unsigned part = 1; part < job->division.parts; part++)
        sum += job->sums[(first + part) * points + point];
    store_gradient(&job->g.args.features, share_of(job->division, 2, first), point, sum);
}

#ifdef ON_HOST
status KERNEL(grouping_backward)(const grouping_args *args, gpu *device) {
    const grouping g = describe(device, args);
    const isize *shape = args->features.shape, pairs = shape[0] * ceil_div(shape[1], 2);
    const isize bytes = (isize)sizeof(adder_memory) + shape[2] * (isize)sizeof(real2);
    const isize parts = imin(4 * device->processors / pairs, 2 * (isize)g.terms / shape[2]);
    scatter_job job = {g, divide(args, 2, g.terms, parts, TILE), ceil_div(g.terms, TILE)};
    const isize blocks = blocks_of(args, job.division);
    job.plans = GPU_ARRAY(device, tile_plan, shape[0] * job.tiles);
    job.sums_fit = bytes <= MOST_BLOCK_MEMORY;
    if (job.division.parts > 1 || !job.sums_fit)
        job.sums = GPU_ARRAY(device, real2, blocks * shape[2]);
    LAUNCH(device, sort_terms, (gpu_grid){shape[0] * job.tiles}, sizeof(uint64_t[TILE]), &job);
    gpu_launch(device, g.is_plain ? &sum_plain_terms_kernel : &sum_any_terms_kernel,
               (gpu_grid){blocks}, job.sums_fit ? bytes : (isize)sizeof(adder_memory), &job);
    if (job.sums)
        LAUNCH(device, sum_parts, (gpu_grid){pairs * ceil_div(shape[2], ADDERS)}, 0, &job);
    return STATUS_OK;
}
#endif
