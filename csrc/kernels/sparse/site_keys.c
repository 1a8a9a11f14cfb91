#include "kernels/sparse/site_keys.h"

#include "runtime/parallel.h"

#include <stdatomic.h>

typedef struct {
    const sparse_table_args *args;
    key_layout layout;
    keyed *items;
    _Atomic uint64_t used_bits;
    atomic_bool off_grid, not_rising;
} key_job;

static void pack_keys(const void *context, range sites, int worker) {
    key_job *job = (key_job *)context;
    const tensor given = job->args->coordinates;
    const key_layout layout = job->layout;
    keyed *items = job->items;
    uint64_t used_bits = 0;
    bool on_grid = true;
    for (isize site = sites.begin; site < sites.end; site++) {
        const int32_t *row = (const int32_t *)given.data + site * given.stride[0];
        uint64_t key = (uint64_t)(int64_t)READ_ONCE(row);
        on_grid &= key >> (KEY_BITS - layout.batch_shift) == 0;
        for (isize i = 0; i < layout.axes; i++) {
            const uint64_t position = (uint64_t)(int64_t)READ_ONCE(row + (i + 1) * given.stride[1]);
            on_grid &= position < (uint64_t)job->args->axes[i].size;
            key = key << layout.widths[i] | position;
        }
        items[site] = (keyed){key, site};
        used_bits |= key;
    }
    job->used_bits |= used_bits;
    if (!on_grid)
        job->off_grid = true;
}

static void compare_neighbours(const void *context, range pairs, int worker) {
    key_job *job = (key_job *)context;
    const keyed *items = job->items;
    for (isize i = pairs.begin; i < pairs.end; i++) {
        if (items[i].key >= items[i + 1].key) {
            job->not_rising = true;
            return;
        }
    }
}

static bool keys_rise(key_job *job, isize count) {
    job->not_rising = false;
    parallel_for(parallel_workers(2 * (double)count), imax(count - 1, 0), compare_neighbours, job);
    return !job->not_rising;
}

status sort_sites(const sparse_table_args *args, sorted_sites *sites, scratch *memory) {
    const isize count = args->coordinates.shape[0], room = count + SENTINELS;
    key_job job = {args, layout_of(args, false), SCRATCH_ARRAY(memory, keyed, 2 * room)};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    if (job.layout.batch_shift > KEY_BITS)
        return STATUS_BAD_INDEX;
    parallel_for(parallel_workers(10 * (double)count), count, pack_keys, &job);
    if (job.off_grid)
        return STATUS_BAD_INDEX;
    if (!keys_rise(&job, count)) {
        job.items = radix_sort(job.items, job.items + room, count, bits_for(job.used_bits));
        if (!keys_rise(&job, count)) // a site is repeated
            return STATUS_BAD_INDEX;
    }
    for (isize i = count; i < room; i++)
        job.items[i] = (keyed){INT64_MAX, -1};
    *sites = (sorted_sites){job.items, count, job.layout};
    return STATUS_OK;
}
