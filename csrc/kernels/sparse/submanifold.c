// A submanifold tap adds a constant to every key, so its neighbours come from one walk along the
// sorted keys. Without dilation, a row of the kernel is consecutive keys, and one walk serves it
// all. An odd kernel needs only half its taps, as its table is symmetric.
#include "kernels/sparse/tables.h"

#include "kernels/sparse/site_keys.h"
#include "runtime/parallel.h"

#include <string.h>

enum { WALKED_AT_ONCE = 512 };

typedef struct {
    const sparse_table_args *args;
    sorted_sites sites;
    isize walked_taps; // the others mirror them
    isize taps_per_walk;
} walk_job;

// What a tap adds to a key.
static int64_t step_of(const walk_job *job, isize tap) {
    int64_t step = 0;
    for (isize i = job->sites.layout.axes - 1; i >= 0; i--) {
        const sparse_axis *axis = &job->args->axes[i];
        const int64_t unit = (int64_t)1 << job->sites.layout.shifts[i];
        step += unit * (tap % axis->kernel * axis->dilation - axis->padding);
        tap /= axis->kernel;
    }
    return step;
}

static const keyed *first_from(const keyed *sorted, isize count, int64_t key) {
    while (count > 0) {
        const isize half = count / 2;
        const bool is_later = (int64_t)sorted[half].key < key;
        sorted += is_later ? half + 1 : 0;
        count = is_later ? count - half - 1 : half;
    }
    return sorted;
}

typedef struct {
    const keyed *site, *first_neighbour;
} meeting;

// Lists the sites that have another from `step` to `step + reach` beyond their key. Most have none.
static isize find_meetings(const walk_job *job, range sites, int64_t step, int64_t reach,
                           meeting *meetings) {
    const keyed *sorted = job->sites.items;
    const keyed *next =
        first_from(sorted, job->sites.count, (int64_t)sorted[sites.begin].key + step);
    isize count = 0;
    for (const keyed *site = sorted + sites.begin; site < sorted + sites.end; site++) {
        const int64_t wanted = (int64_t)site->key + step;
        // It moves by one on average, so the first steps take no branch.
        next += ((int64_t)next[0].key < wanted) + ((int64_t)next[1].key < wanted) +
                ((int64_t)next[2].key < wanted);
        while ((int64_t)next->key < wanted)
            next++;
        meetings[count] = (meeting){site, next};
        count += (int64_t)next->key <= wanted + reach;
    }
    return count;
}

static void walk_taps(const walk_job *job, range sites, isize first_tap) {
    const isize count = job->sites.count, taps = job->args->taps;
    const int64_t step = step_of(job, first_tap);
    const int64_t reach = imin(job->taps_per_walk, job->walked_taps - first_tap) - 1;
    const bool mirrors = job->walked_taps < taps;
    int32_t *table = job->args->table.data;
    meeting meetings[WALKED_AT_ONCE];
    const isize met = find_meetings(job, sites, step, reach, meetings);
    for (isize i = 0; i < met; i++) {
        const keyed own = *meetings[i].site;
        const int64_t start = (int64_t)own.key + step;
        for (const keyed *other = meetings[i].first_neighbour; (int64_t)other->key <= start + reach;
             other++) {
            const isize tap = first_tap + ((int64_t)other->key - start);
            table[tap * count + own.index] = (int32_t)other->index;
            if (mirrors)
                table[(taps - 1 - tap) * count + other->index] = (int32_t)own.index;
        }
    }
}

static void walk_sites(const void *context, range sites, int worker) {
    const walk_job *job = context;
    for (isize tap = 0; tap < job->walked_taps; tap += job->taps_per_walk)
        for (isize first = sites.begin; first < sites.end; first += WALKED_AT_ONCE)
            walk_taps(job, clip_range(first, first + WALKED_AT_ONCE, sites.end), tap);
}

// The middle tap of an odd kernel is each site itself.
static void start_columns(const void *context, range sites, int worker) {
    const walk_job *job = context;
    for (isize tap = 0; tap < job->args->taps; tap++) {
        int32_t *row = (int32_t *)job->args->table.data + tap * job->sites.count;
        if (tap == job->walked_taps)
            for (isize site = sites.begin; site < sites.end; site++)
                row[site] = (int32_t)site;
        else
            memset(row + sites.begin, -1, (size_t)range_size(sites) * sizeof *row);
    }
}

status KERNEL(submanifold_table)(const sparse_table_args *args, scratch *memory) {
    const sparse_axis *last = &args->axes[args->coordinates.shape[1] - 2];
    walk_job job = {.args = args,
                    .walked_taps = args->taps % 2 ? args->taps / 2 : args->taps,
                    .taps_per_walk = last->dilation == 1 ? last->kernel : 1};
    const status result = sort_sites(args, &job.sites, memory);
    if (result != STATUS_OK)
        return result;
    const int workers = parallel_workers((double)(job.sites.count * args->taps));
    parallel_for(workers, job.sites.count, start_columns, &job);
    parallel_for(workers, job.sites.count, walk_sites, &job);
    return STATUS_OK;
}
