// An inverted index. It turns a scatter into a gather, which splits over any number of threads and
// keeps one order of sums.
#pragma once

#include "runtime/dispatch.h"

BUILT_FOR(ONE_COPY);

// Bucket b holds items[starts[b]] up to items[starts[b + 1]], in rising order.
typedef struct {
    isize *items, *starts;
    isize item_count, bucket_count;
    isize chunks, *counts;
} buckets;

buckets reserve_buckets(isize item_count, isize bucket_count, scratch *memory);

// Item i goes to bucket keys[i], or nowhere if that is negative.
void fill_buckets(const buckets *index, const isize *keys);

// The places in `items` of one bucket.
static inline range bucket_at(const buckets *index, isize bucket) {
    return (range){index->starts[bucket], index->starts[bucket + 1]};
}
