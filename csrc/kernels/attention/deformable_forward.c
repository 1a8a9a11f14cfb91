// A task is one query of one head.
#include "kernels/attention/deformable.h"

#include "kernels/attention/points.h"
#include "primitives/long_sum.h"

INLINE void sum_points(const pixel_list *values, const quads *found, isize points,
                       const bool is_long, real *to, isize c, const int width) {
    vec sums[QUAD_VECTORS] = {0};
    vec_wide totals[QUAD_VECTORS] = {0};
    for (size_t point = 0; point < (size_t)points; point++) {
        const quad q = quad_at(values, found + point / LANES, (isize)(point % LANES));
        vec samples[QUAD_VECTORS];
        blend_quad(&q, values->channels, 1, false, samples, c, width);
        UNROLL
        for (int k = 0; k < width; k++) {
            sums[k] += samples[k];
            if (is_long)
                carry_now_and_then(&totals[k], &sums[k], (isize)point);
        }
    }
    UNROLL
    for (isize k = 0; k < width; k++)
        store_channels(to, c + k * LANES, values->channels, width,
                       is_long ? settled(&totals[k], sums[k], points) : sums[k]);
}

static void attend(const void *context, const block_task *task, int worker) {
    const attention *a = context;
    quads *found = a->found + worker * a->point_vectors;
    const pixel_list values = values_of(a, task);
    const matrix locations = head_of(&a->args->locations, task),
                 weights = head_of(&a->args->weights, task),
                 output = head_of(&a->args->output, task);
    for (isize item = task->items.begin; item < task->items.end; item++) {
        const isize query = item - a->starts[task->n];
        prefetch_row(a, output, query, (range){0, a->channels});
        locate_points(a, locations, weights, query, (range){0, a->point_vectors}, found);
        real *to = matrix_at(output, query, 0);
        if (a->points <= LONG_SUM)
            FOR_CHANNELS(a->channels, 1, QUAD_VECTORS, sum_points, &values, found, a->points, false,
                         to);
        else
            FOR_CHANNELS(a->channels, 1, 1, sum_points, &values, found, a->points, true, to);
    }
}

status KERNEL(deformable_attention_forward)(const deformable_attention_args *args,
                                            scratch *memory) {
    attention a;
    const status planned = KERNEL(plan_attention)(args, false, true, &a, memory);
    if (planned != STATUS_OK)
        return planned;
    fill_even_starts(a.starts, a.images, a.queries);
    return KERNEL(read_blocks)(&a.values, a.starts, a.workers, attend, &a, memory);
}
