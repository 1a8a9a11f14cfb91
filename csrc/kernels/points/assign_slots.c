// Numbers voxels through a hash table, so that memory follows the points and not the grid. It is
// serial: first come, first served is part of the definition.
#include "kernels/points/assign_slots.h"

#include <string.h>

static uint64_t hash_cell(const int32_t cell[3]) {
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
    int32_t (*slots)[2] = args->slots.data;
    const isize *stride = args->coordinates.stride;
    for (isize point = 0; point < args->slots.shape[0]; point++) {
        const int32_t *given = (const int32_t *)args->coordinates.data + point * stride[0];
        const int32_t cell[3] = {given[0], given[stride[1]], given[2 * stride[1]]};
        slots[point][0] = slots[point][1] = -1;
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
            slots[point][0] = voxel, slots[point][1] = counts[voxel]++;
    }
    *args->sizes = (slot_sizes){used};
    for (int32_t voxel = 0; voxel < used; voxel++)
        args->sizes->fullest = (int)imax(args->sizes->fullest, counts[voxel]);
    return STATUS_OK;
}
