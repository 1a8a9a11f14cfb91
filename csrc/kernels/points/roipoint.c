#include "kernels/points/roipoint.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

static int64_t element(const tensor *list, isize place) {
    return READ_ONCE((const int64_t *)list->data + place * list->stride[0]);
}

status KERNEL(repeat_hits)(const repeat_hits_args *args, scratch *memory) {
    const isize *shape = args->slots.shape;
    memset(args->slots.data, -1, (size_t)(shape[0] * shape[1]) * sizeof(int64_t));
    for (isize i = 0; i < args->cells.shape[0]; i++) {
        const int64_t box = element(&args->cells, i);
        const range hits = clip_range(element(&args->starts, i), element(&args->starts, i + 1),
                                      args->points.shape[0]);
        if (!in_range(box, (range){0, shape[0]}) || range_size(hits) == 0)
            return STATUS_BAD_INDEX;
        int64_t *slots = (int64_t *)args->slots.data + box * shape[1];
        for (isize slot = 0; slot < shape[1]; slot++)
            slots[slot] = slot < range_size(hits) ? element(&args->points, hits.begin + slot)
                                                  : slots[slot - range_size(hits)];
    }
    return STATUS_OK;
}

static void gather_rows(const void *context, range rows, int worker) {
    const gather_slots_args args = *(const gather_slots_args *)context;
    const isize *shape = args.output.shape, *stride = args.slots.stride;
    isize slot = rows.begin % shape[2], box = rows.begin / shape[2] % shape[1],
          scene = rows.begin / shape[2] / shape[1];
    for (isize row = rows.begin; row < rows.end; row++) {
        const int64_t point = READ_ONCE((const int64_t *)args.slots.data + scene * stride[0] +
                                        box * stride[1] + slot * stride[2]);
        const bool is_point = in_range(point, (range){0, args.points.shape[1]});
        real *to = (real *)args.output.data + row * shape[3];
        if (is_point) {
            for (int axis = 0; axis < 3; axis++)
                to[axis] = *tensor_at(&args.points, scene, point, axis, 0);
            copy_matrix_inline(
                (matrix){to + 3, 0, 1},
                (matrix){tensor_at(&args.features, scene, point, 0, 0), 0, args.features.stride[2]},
                1, shape[3] - 3);
        } else {
            zero_row(to, shape[3]);
        }
        if (slot == 0)
            ((int32_t *)args.is_empty.data)[scene * shape[1] + box] = !is_point;
        if (++slot == shape[2])
            slot = 0, box++;
        if (box == shape[1])
            box = 0, scene++;
    }
}

status KERNEL(gather_slots)(const gather_slots_args *args, scratch *memory) {
    const isize *shape = args->output.shape, rows = shape[0] * shape[1] * shape[2];
    parallel_for(parallel_workers(0.3 * (double)(rows * (shape[3] + 16))), rows, gather_rows, args);
    return STATUS_OK;
}
