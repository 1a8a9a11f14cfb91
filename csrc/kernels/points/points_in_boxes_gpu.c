// A thread has a point, and its block prepares the boxes a tile at a time.
#include "kernels/points/points_in_boxes.h"

#include "kernels/points/near_gpu.h"

enum { THREADS = 128 };

typedef struct {
    real4 circles[THREADS];
    box boxes[THREADS];
} box_tile;

INLINE void prepare_tile(const points_in_boxes_args *args, box_tile *tile, isize scene,
                         isize first) {
    const isize index = first + thread_index();
    tile->circles[thread_index()] = (real4){0, 0, -1};
    if (index < args->boxes.shape[1]) {
        const real *row = tensor_at(&args->boxes, scene, index, 0, 0);
        tile->circles[thread_index()] = circle_around(row, args->boxes.stride[2]);
        tile->boxes[thread_index()] = box_in_row(row, args->boxes.stride[2], args->z_at_centre);
    }
}

// Returns the first box that holds the point, or -1. Given `marks`, it sets one for each instead.
INLINE int search_tile(const box_tile *tile, int count, real4 point, bool *marks) {
    for (int done = 0; done < count; done += WARP) {
        unsigned near = 0;
        UNROLL_ALL
        for (int i = 0; i < WARP; i++)
            near |= is_near(tile->circles[done + i], point[0], point[1]) ? 1U << i : 0;
        while (near) {
            const int i = done + pop_bit(&near);
            if (!place_point(&tile->boxes[i], point).is_inside[0])
                continue;
            if (!marks)
                return i;
            marks[i] = true;
        }
    }
    return -1;
}

GPU_KERNEL(test_points, points_in_boxes_args, THREADS, 4) {
    box_tile *tile = block_memory();
    const isize points = job->points.shape[1], boxes = job->boxes.shape[1];
    isize scene = block_x();
    const isize first = take_digit(&scene, ceil_div(points, THREADS)) * THREADS,
                own = first + thread_index();
    const real4 point = point_in_row(tensor_at(&job->points, scene, imin(own, points - 1), 0, 0),
                                     job->points.stride[2]);
    bool *marks = job->all ? (bool *)job->output.data + (scene * points + first) * boxes : NULL;
    if (marks)
        zero_together(marks, imin(points - first, THREADS) * boxes, thread_index(), THREADS);
    int holder = -1;
    for (isize done = 0; done < boxes; done += THREADS) {
        prepare_tile(job, tile, scene, done);
        block_barrier();
        if (own < points && holder < 0) {
            const int found = search_tile(tile, (int)imin(boxes - done, THREADS), point,
                                          marks ? marks + thread_index() * boxes + done : NULL);
            holder = found < 0 ? -1 : (int)done + found;
        }
        block_barrier();
    }
    if (!job->all && own < points)
        ((int32_t *)job->output.data)[scene * points + own] = holder;
}

#ifdef ON_HOST
status KERNEL(points_in_boxes)(const points_in_boxes_args *args, gpu *device) {
    const isize *shape = args->points.shape;
    LAUNCH(device, test_points, (gpu_grid){shape[0] * ceil_div(shape[1], THREADS)},
           sizeof(box_tile), args);
    return STATUS_OK;
}
#endif
