// Which queries ask which clouds, on the CPU.
#pragma once

#include "kernels/neighbours/search.h"
#include "primitives/point_tree.h"

static inline isize query_end(const search_args *args, isize cloud) {
    return ((const int64_t *)args->query_ends.data)[cloud];
}

static inline range queries_of(const search_args *args, range clouds) {
    return clip_range(clouds.begin ? query_end(args, clouds.begin - 1) : 0,
                      query_end(args, clouds.end - 1), args->queries.shape[0]);
}

// The first of these clouds that ends after this query, or the last. It counts from their start.
static inline isize cloud_asked_by(const search_args *args, range clouds, isize query) {
    isize low = clouds.begin, high = clouds.end - 1;
    while (low < high) {
        const isize middle = low + (high - low) / 2;
        if (query_end(args, middle) <= query)
            low = middle + 1;
        else
            high = middle;
    }
    return low - clouds.begin;
}

static inline status search_clouds(const search_args *given, forest_visitor *visit,
                                   scratch *memory) {
    search_args args = *given;
    args.query_ends = list_cloud_ends(&args.query_clouds, args.queries.shape[0], memory);
    if (args.kept)
        return memory->exhausted ? STATUS_NO_MEMORY : visit(&args, args.kept, memory);
    return KERNEL(visit_forests)(&args.points, &args.point_clouds, visit, &args, memory);
}
