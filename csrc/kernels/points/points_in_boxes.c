#include "kernels/points/points_in_boxes.h"

#include "kernels/points/inside.h"
#include "runtime/parallel.h"

typedef struct {
    const points_in_boxes_args *args;
    box_index index;
    isize scene;
} scene_job;

static matrix scene_rows(const tensor *t, isize scene) {
    return (matrix){tensor_at(t, scene, 0, 0, 0), t->stride[1], t->stride[2]};
}

static void mark_all(const void *context, range indices, int worker) {
    const scene_job *job = context;
    const tensor *output = &job->args->output;
    const matrix points = scene_rows(&job->args->points, job->scene);
    for (isize point = indices.begin; point < indices.end; point++) {
        bool *row =
            (bool *)output->data + job->scene * output->stride[0] + point * output->stride[1];
        memset(row, false, (size_t)output->shape[2]);
        point_search search;
        begin_point_search(&search, &job->index, points, point);
        for (isize box = next_holder(&search); box >= 0; box = next_holder(&search))
            row[box] = true;
    }
}

static void mark_first(const void *context, range indices, int worker) {
    const scene_job *job = context;
    int32_t *output = (int32_t *)job->args->output.data + job->scene * job->args->output.stride[0];
    const matrix points = scene_rows(&job->args->points, job->scene);
    for (isize point = indices.begin; point < indices.end; point++) {
        isize first = -1;
        point_search search;
        begin_point_search(&search, &job->index, points, point);
        for (isize box = next_holder(&search); box >= 0; box = next_holder(&search))
            first = first < 0 ? box : imin(first, box);
        output[point] = (int32_t)first;
    }
}

status KERNEL(points_in_boxes)(const points_in_boxes_args *args, scratch *memory) {
    const isize points = args->points.shape[1], boxes = args->boxes.shape[1];
    scene_job job = {args, reserve_index(boxes, memory), 0};
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    for (; job.scene < args->points.shape[0]; job.scene++) {
        build_index(&job.index, scene_rows(&args->boxes, job.scene), boxes, args->z_at_centre);
        parallel_for(parallel_workers(20 * (double)points), points,
                     args->all ? mark_all : mark_first, &job);
    }
    return STATUS_OK;
}
