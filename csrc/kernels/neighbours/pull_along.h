// One query's pulls along one axis, for either processor.
#pragma once

#include "kernels/neighbours/pulls.h"
#include "runtime/strided.h"

// A distance of 0 has no slope.
INLINE void pull_along(const pulls_args *args, isize cloud, isize query, isize axis) {
    const isize *stride = args->matches.stride;
    const int32_t *matches =
        (const int32_t *)args->matches.data + cloud * stride[0] + query * stride[1];
    const real own = *tensor_at(&args->queries, cloud, query, axis, 0);
    double sum = args->addend.data ? *tensor_at(&args->addend, cloud, query, axis, 0) : 0;
    for (isize k = 0; k < args->matches.shape[2]; k++) {
        const int32_t match = READ_ONCE(matches + k * stride[2]);
        const real square = args->squares.data ? *tensor_at(&args->squares, cloud, query, k, 0) : 1;
        real pull = 0;
        if (in_range(match, (range){0, args->points.shape[1]}) && square > 0) {
            const real upstream = *tensor_at(&args->upstream, cloud, query, k, 0);
            const real scale =
                args->squares.data ? upstream / vec_sqrt(vec_splat(square))[0] : 2 * upstream;
            pull = scale * (own - *tensor_at(&args->points, cloud, match, axis, 0));
        }
        sum += pull;
        if (args->on_points.data)
            *tensor_at(&args->on_points, cloud, query, k, axis) = -pull;
    }
    if (args->on_queries.data)
        *tensor_at(&args->on_queries, cloud, query, axis, 0) = (real)sum;
}
