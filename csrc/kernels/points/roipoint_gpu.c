// A block takes a box through the cloud, a stretch at a time, until its slots are full. The slots'
// rows are then copied by a team of threads each.
#include "kernels/points/roipoint.h"

#include "kernels/points/near_gpu.h"
#include "runtime/gpu/divisor.h"

enum { SAMPLERS = 512, POINTS_EACH = 8, GATHERERS = 256 };

typedef struct {
    box own;
    int by_warp[WARP];
} sampler_memory;

// A bit for each of a thread's consecutive points that the box holds.
INLINE unsigned points_inside(const tensor *points, isize scene, isize first, real4 circle,
                              const box *own) {
    unsigned near = 0, inside = 0;
    UNROLL_ALL
    for (int i = 0; i < POINTS_EACH; i++) {
        const real *row = tensor_at(points, scene, imin(first + i, points->shape[1] - 1), 0, 0);
        near |= first + i < points->shape[1] && is_near(circle, row[0], row[points->stride[2]])
                    ? 1U << i
                    : 0;
    }
    while (near) {
        const int i = pop_bit(&near);
        const real4 point =
            point_in_row(tensor_at(points, scene, first + i, 0, 0), points->stride[2]);
        inside |= place_point(own, point).is_inside[0] ? 1U << i : 0;
    }
    return inside;
}

GPU_KERNEL(fill_boxes, sample_boxes_args, SAMPLERS, 1) {
    sampler_memory *s = block_memory();
    isize scene = block_x();
    const isize index = take_digit(&scene, job->boxes.shape[1]), room = job->slots.shape[2];
    const real *row = tensor_at(&job->boxes, scene, index, 0, 0);
    const real4 circle = circle_around(row, job->boxes.stride[2]);
    if (thread_index() == 0)
        s->own = box_in_row(row, job->boxes.stride[2], job->z_at_centre);
    block_barrier();
    int32_t *slots = (int32_t *)job->slots.data + block_x() * room;
    int count = 0;
    for (isize done = 0; done < job->points.shape[1] && count < room;
         done += SAMPLERS * POINTS_EACH) {
        const isize first = done + thread_index() * POINTS_EACH;
        unsigned inside = points_inside(&job->points, scene, first, circle, &s->own);
        const block_sum found = sum_over_block(__builtin_popcount(inside), s->by_warp, SAMPLERS);
        for (int slot = count + found.before; inside && slot < room; slot++)
            slots[slot] = (int32_t)first + pop_bit(&inside);
        count += found.total;
        block_barrier();
    }
    for (isize slot = count + thread_index(); slot < room; slot += SAMPLERS)
        slots[slot] = count ? slots[slot % count] : -1;
}

typedef struct {
    gather_slots_args args;
    int rows, team_bits;
    divisor slots, boxes;
} gather_job;

GPU_KERNEL(copy_to_slots, gather_job, GATHERERS, 4) {
    const gather_slots_args *args = &job->args;
    const isize thread = (isize)block_x() * GATHERERS + thread_index(),
                row = thread >> job->team_bits;
    if (row >= job->rows)
        return;
    unsigned scene = (unsigned)row;
    const isize slot = take_remainder(&scene, job->slots), box = take_remainder(&scene, job->boxes);
    const isize *stride = args->slots.stride, columns = args->output.shape[3],
                team = 1 << job->team_bits;
    const int32_t point =
        ((const int32_t *)args->slots.data)[scene * stride[0] + box * stride[1] + slot * stride[2]];
    const bool is_point = in_range(point, (range){0, args->points.shape[1]});
    real *to = (real *)args->output.data + row * columns;
    for (isize column = thread & (team - 1); column < columns; column += team) {
        real value = 0;
        if (is_point && column < 3)
            value = *tensor_at(&args->points, scene, point, column, 0);
        if (is_point && column >= 3)
            value = *tensor_at(&args->features, scene, point, column - 3, 0);
        to[column] = value;
    }
    if (slot == 0)
        ((int32_t *)args->is_empty.data)[scene * args->slots.shape[1] + box] = !is_point;
}

#ifdef ON_HOST
status KERNEL(sample_boxes)(const sample_boxes_args *args, gpu *device) {
    const isize *shape = args->slots.shape;
    LAUNCH(device, fill_boxes, (gpu_grid){shape[0] * shape[1]}, sizeof(sampler_memory), args);
    return STATUS_OK;
}

status KERNEL(gather_slots)(const gather_slots_args *args, gpu *device) {
    const isize *shape = args->output.shape;
    const gather_job job = {*args, gpu_small_count(device, shape[0] * shape[1] * shape[2]),
                            bits_to_share(shape[3]), divisor_of(shape[2]), divisor_of(shape[1])};
    LAUNCH(device, copy_to_slots, blocks_for((isize)job.rows << job.team_bits, GATHERERS), 0, &job);
    return STATUS_OK;
}
#endif
