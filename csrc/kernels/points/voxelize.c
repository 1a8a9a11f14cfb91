// Voxelization through a hash table, so that memory follows the points and not the grid. Only
// the numbering is serial: first come, first served is part of the definition.
#include "kernels/points/voxelize.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

// Subtracts and divides in `real`, not in double, so that float32 results equal mmcv's.
static void locate_points(const void *context, range indices, int worker) {
    const locate_voxels_args *args = context;
    for (isize i = indices.begin; i < indices.end; i += LANES) {
        vec_int32 cell[3], inside = ~(vec_int32){0};
        UNROLL
        for (int axis = 0; axis < 3; axis++) {
            const vec value = vec_load_first(tensor_at(&args->points, i, axis, 0, 0),
                                             args->points.stride[0], indices.end - i);
            const vec position = (value - (real)args->origin[axis]) / (real)args->size[axis];
            cell[axis] = __builtin_convertvector(
                vec_floor(vec_clamp(position, vec_splat(-1), vec_splat((real)MAX_GRID_CELLS))),
                vec_int32);
            inside &= (cell[axis] >= 0) & (cell[axis] < (int32_t)args->grid[axis]);
        }
        int32_t *to = (int32_t *)args->coordinates.data + 3 * i;
        for (isize lane = 0; lane < imin(LANES, indices.end - i); lane++)
            for (int axis = 0; axis < 3; axis++)
                *to++ = (cell[2 - axis] | ~inside)[lane];
    }
}

status KERNEL(locate_voxels)(const locate_voxels_args *args, scratch *memory) {
    const isize count = args->points.shape[0];
    parallel_for(parallel_workers(3 * (double)count), count, locate_points, args);
    return STATUS_OK;
}

INLINE uint64_t hash_cell(const int32_t cell[3]) {
    return (uint64_t)cell[0] * 0x9e3779b97f4a7c15U + (uint64_t)cell[1] * 0xc2b2ae3d27d4eb4fU +
           (uint64_t)cell[2] * 0x2545f4914f6cdd1dU;
}

status KERNEL(assign_slots)(const assign_slots_args *args, scratch *memory) {
    const isize capacity = args->counts.shape[0];
    // At most a quarter full: every collision is a mispredicted branch.
    int bits = 2;
    while (((isize)1 << bits) < 4 * capacity)
        bits++;
    const size_t size = (size_t)1 << bits;
    int32_t *table = SCRATCH_ARRAY(memory, int32_t, (isize)size);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    memset(table, -1, size * sizeof *table);

    int32_t (*voxels)[3] = args->voxels.data;
    int32_t *counts = args->counts.data, used = 0;
    int64_t *slots = args->slots.data;
    const isize *stride = args->coordinates.stride;
    for (isize point = 0; point < args->slots.shape[0]; point++) {
        const int32_t *given = (const int32_t *)args->coordinates.data + point * stride[0];
        const int32_t cell[3] = {given[0], given[stride[1]], given[2 * stride[1]]};
        slots[point] = -1;
        if (cell[0] < 0)
            continue;
        size_t probe = hash_cell(cell) >> (64 - bits);
        while (table[probe] >= 0 && memcmp(voxels[table[probe]], cell, sizeof cell) != 0)
            probe = (probe + 1) & (size - 1);
        if (table[probe] < 0 && used < capacity) {
            memcpy(voxels[used], cell, sizeof cell);
            counts[used] = 0;
            table[probe] = used++;
        }
        const int32_t voxel = table[probe];
        if (voxel >= 0 && counts[voxel] < args->max_points)
            slots[point] = voxel * args->max_points + counts[voxel]++;
    }
    *args->used = used;
    return STATUS_OK;
}

static void scatter_points(const void *context, range indices, int worker) {
    const fill_slots_args *args = context;
    for (isize point = indices.begin; point < indices.end; point++) {
        const int64_t slot = ((const int64_t *)args->slots.data)[point * args->slots.stride[0]];
        if (in_range(slot, (range){0, args->output.shape[0]}))
            copy_matrix(matrix_from(as_matrix(&args->output), slot, 0),
                        matrix_from(as_matrix(&args->points), point, 0), 1, args->points.shape[1]);
    }
}

status KERNEL(fill_slots)(const fill_slots_args *args, scratch *memory) {
    const isize count = args->points.shape[0], *shape = args->output.shape;
    parallel_zero(args->output.data, shape[0] * shape[1] * (isize)sizeof(real));
    parallel_for(parallel_workers(5 * (double)count), count, scatter_points, args);
    return STATUS_OK;
}
