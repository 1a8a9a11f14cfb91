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

typedef struct {
    bool *rows;
    isize boxes;
} membership;

INLINE void mark_box(void *context, const point_group *group) {
    const membership *table = context;
    for (unsigned bits = group->inside; bits;)
        table->rows[(group->first_point + pop_bit(&bits)) * table->boxes + group->box] = true;
}

static void mark_all(const void *context, range indices, int worker) {
    const scene_job *job = context;
    const tensor *output = &job->args->output;
    membership table = {(bool *)output->data + job->scene * output->stride[0], output->shape[2]};
    memset(table.rows + indices.begin * table.boxes, false,
           (size_t)(range_size(indices) * table.boxes));
    search_points(&job->index, scene_rows(&job->args->points, job->scene), indices, mark_box,
                  &table);
}

// Unsigned, so that -1 comes after every box.
INLINE void keep_lowest(void *context, const point_group *group) {
    uint32_t *first = (uint32_t *)context + group->first_point;
    for (unsigned bits = group->inside; bits;) {
        const int lane = pop_bit(&bits);
        first[lane] = (uint32_t)imin(first[lane], group->box);
    }
}

static void mark_first(const void *context, range indices, int worker) {
    const scene_job *job = context;
    uint32_t *first = (uint32_t *)job->args->output.data + job->scene * job->args->output.stride[0];
    memset(first + indices.begin, -1, (size_t)range_size(indices) * sizeof *first);
    search_points(&job->index, scene_rows(&job->args->points, job->scene), indices, keep_lowest,
                  first);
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
