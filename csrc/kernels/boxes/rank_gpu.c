// Puts boxes in order for NMS, and prepares each. Up to MOST_COUNTED cost only their launches, and
// need just one: a box's place is the number of better ones. More are sorted.
#include "kernels/boxes/nms_gpu.h"

#include "primitives/sort_gpu.h"

enum { THREADS = 256, WARPS = THREADS / WARP, MOST_COUNTED = 4096 };

typedef struct {
    nms_args args;
    ranked_boxes ranked;
    uint32_t *keys;
    int key_word;
} rank_job;

INLINE float_bounds prepare_upright(const nms_args *args, int index, shape *to) {
    upright_lanes b = to->upright = upright_in_row(&args->boxes, index, args->offset);
    shrink_to_core(&b, args->threshold);
    return as_floats(b.low, b.high);
}

INLINE float_bounds prepare_rotated(const nms_args *args, int index, shape *to) {
    const box_lanes b = to->rotated = rotated_in_row(&args->boxes, index, args->view);
    const bool takes_part = b.w[0] > 0 && b.h[0] > 0 && nan_unless_finite(&b, false)[0] == 0;
    return takes_part ? bounds_of_rotated(&b, false) : NO_FLOAT_BOUNDS;
}

INLINE void put_in_place(const rank_job *job, int index, int place) {
    const nms_args *args = &job->args;
    const ranked_boxes *ranked = &job->ranked;
    const ordinal label =
        args->labels.values.data ? ordinal_at(&args->labels, index) : (ordinal){0};
    const float_bounds bounds = args->boxes.shape[1] == 4
                                    ? prepare_upright(args, index, &ranked->shapes[place])
                                    : prepare_rotated(args, index, &ranked->shapes[place]);
    ranked->order[place] = index;
    ranked->bounds[place] = label.is_nan ? NO_FLOAT_BOUNDS : bounds; // NaN equals no label
    ranked->labels[place] = label.key;
    if (place == 0)
        ranked->tallies->has_nan = ordinal_at(&args->scores, index).is_nan;
    // These go by index: places could repeat if the scores changed meanwhile, and that must not
    // hang.
    if (index % TILE == 0)
        ranked->tiles[index / TILE].word = 0;
    if (index == 0)
        ranked->tallies->tickets = 0;
}

typedef struct {
    int places[WARP];
    _Alignas(16) uint64_t keys[][WARP];
} counting_memory;

INLINE int count_below(const uint64_t row[WARP], uint64_t key, const bool with_ties) {
    int count = 0;
    UNROLL_ALL
    for (int other = 0; other < WARP; other++)
        count += with_ties ? row[other] <= key : row[other] < key;
    return count;
}

// A block has a row of WARP boxes, and its warps share the rows that they are compared with.
GPU_KERNEL(place_by_counting, rank_job, THREADS, 2) {
    counting_memory *m = block_memory();
    const int thread = thread_index(), lane = lane_index(), count = job->ranked.count;
    const int own_row = block_x(), rows = blocks_in_x();
    UNROLL_BY(4)
    for (int index = thread; index < rows * WARP; index += THREADS)
        m->keys[index / WARP][lane] =
            index < count ? ordinal_at(&job->args.scores, index).key : UINT64_MAX;
    if (thread < WARP)
        m->places[lane] = 0;
    block_barrier();
    const uint64_t key = m->keys[own_row][lane];
    int better = 0;
    for (int row = thread / WARP; row < rows; row += WARPS)
        better += row < own_row ? count_below(m->keys[row], key, true)
                                : count_below(m->keys[row], key, false);
    for (int other = thread / WARP; other < lane; other += WARPS)
        better += m->keys[own_row][other] == key;
    __atomic_fetch_add(&m->places[lane], better, __ATOMIC_RELAXED);
    block_barrier();
    if (thread < WARP && own_row * WARP + lane < count)
        put_in_place(job, own_row * WARP + lane, m->places[lane]);
}

// A key of two words takes two stable sorts, of which the low word's is first.
GPU_KERNEL(find_keys, rank_job, THREADS, 1) {
    const int place = block_x() * THREADS + thread_index();
    if (place >= job->ranked.count)
        return;
    const int index = job->key_word == 0 ? place : job->ranked.order[place];
    job->ranked.order[place] = index;
    job->keys[place] = (uint32_t)(ordinal_at(&job->args.scores, index).key >> 32 * job->key_word);
}

GPU_KERNEL(place_as_sorted, rank_job, THREADS, 1) {
    const int place = block_x() * THREADS + thread_index();
    if (place < job->ranked.count)
        put_in_place(job, job->ranked.order[place], place);
}

#ifdef ON_HOST
ranked_boxes KERNEL(rank_boxes)(gpu *device, const nms_args *args) {
    const int count = gpu_small_count(device, args->boxes.shape[0]);
    const isize tiles = ceil_div(count, TILE);
    rank_job job = {*args,
                    {.count = count,
                     .shapes = GPU_ARRAY(device, shape, count),
                     .bounds = GPU_ARRAY(device, float_bounds, count),
                     .labels = GPU_ARRAY(device, uint64_t, count),
                     .tiles = GPU_ARRAY(device, fates, tiles),
                     .tallies = GPU_ARRAY(device, nms_tallies, 1)}};
    if (count <= MOST_COUNTED) {
        job.ranked.order = GPU_ARRAY(device, int32_t, count);
        LAUNCH(device, place_by_counting, (gpu_grid){tiles},
               (isize)sizeof(counting_memory) + tiles * (isize)sizeof(uint64_t[WARP]), &job);
        return job.ranked;
    }
    const sorter room = reserve_sorter(device, count);
    job.keys = room.pairs.keys, job.ranked.order = room.pairs.values;
    for (; job.key_word < (args->scores.type == NUMBER_FLOAT32 ? 1 : 2); job.key_word++) {
        LAUNCH(device, find_keys, blocks_for(count, THREADS), 0, &job);
        sort_pairs(device, &room, count, UINT32_MAX);
    }
    LAUNCH(device, place_as_sorted, blocks_for(count, THREADS), 0, &job);
    return job.ranked;
}
#endif
