// A stable counting sort. Each chunk of the items counts its own keys, and so knows where its part
// of each bucket starts.
#include "primitives/buckets.h"

#include "runtime/parallel.h"

#include <string.h>

typedef struct {
    const buckets *index;
    const isize *keys;
} sort_job;

buckets reserve_buckets(isize item_count, isize bucket_count, scratch *memory) {
    // The chunks' counts together are no larger than the items.
    const isize chunks =
        iclamp(item_count / (bucket_count + 1), 1, parallel_workers(8 * (double)item_count));
    return (buckets){.items = SCRATCH_ARRAY(memory, isize, item_count),
                     .starts = SCRATCH_ARRAY(memory, isize, bucket_count + 1),
                     .item_count = item_count,
                     .bucket_count = bucket_count,
                     .chunks = chunks,
                     .counts = SCRATCH_ARRAY(memory, isize, chunks * bucket_count)};
}

static range items_of(const buckets *index, isize chunk) {
    const isize size = ceil_div(index->item_count, index->chunks);
    return clip_range(chunk * size, (chunk + 1) * size, index->item_count);
}

static void count_keys(const void *context, range chunks, int worker) {
    const sort_job *job = context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        isize *counts = job->index->counts + chunk * job->index->bucket_count;
        memset(counts, 0, (size_t)job->index->bucket_count * sizeof *counts);
        const range items = items_of(job->index, chunk);
        for (isize item = items.begin; item < items.end; item++)
            if (job->keys[item] >= 0)
                counts[job->keys[item]]++;
    }
}

static void place_items(const void *context, range chunks, int worker) {
    const sort_job *job = context;
    for (isize chunk = chunks.begin; chunk < chunks.end; chunk++) {
        isize *next = job->index->counts + chunk * job->index->bucket_count;
        const range items = items_of(job->index, chunk);
        for (isize item = items.begin; item < items.end; item++)
            if (job->keys[item] >= 0)
                job->index->items[next[job->keys[item]]++] = item;
    }
}

void fill_buckets(const buckets *index, const isize *keys) {
    const sort_job job = {index, keys};
    parallel_for((int)index->chunks, index->chunks, count_keys, &job);
    isize total = 0;
    for (isize bucket = 0; bucket < index->bucket_count; bucket++) {
        index->starts[bucket] = total;
        for (isize chunk = 0; chunk < index->chunks; chunk++) {
            isize *count = &index->counts[chunk * index->bucket_count + bucket];
            const isize own = *count;
            *count = total;
            total += own;
        }
    }
    index->starts[index->bucket_count] = total;
    parallel_for((int)index->chunks, index->chunks, place_items, &job);
}
