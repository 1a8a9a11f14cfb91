// Packs as many of the last columns as fit into one key, and sorts by it. If columns are left, the
// voxels that the sort has numbered so far stand for the packed ones, and it goes again.
#include "kernels/points/sort_by_voxel.h"

#include "primitives/radix.h"

#include <string.h>

// A voxel's number takes at most 31 bits, so there is always room for one more column.
#define LARGEST_COORDINATE INT32_MAX

static inline int64_t entry(const tensor *rows, isize row, isize column) {
    return ((const int32_t *)rows->data)[row * rows->stride[0] + column * rows->stride[1]];
}

// Lists the points that have a voxel, and ORs their coordinates into each column's mask.
static isize list_points(tensor rows, keyed *restrict items, uint64_t *restrict masks) {
    isize count = 0;
    memset(masks, 0, (size_t)rows.shape[1] * sizeof *masks);
    for (isize point = 0; point < rows.shape[0]; point++) {
        isize column = 0;
        while (column < rows.shape[1] && entry(&rows, point, column) >= 0)
            column++;
        if (column < rows.shape[1])
            continue;
        items[count++] = (keyed){0, point};
        for (column = 0; column < rows.shape[1]; column++)
            if ((uint64_t)entry(&rows, point, column) & ~masks[column])
                masks[column] |= (uint64_t)entry(&rows, point, column) & LARGEST_COORDINATE;
    }
    return count;
}

// Adds a column above the keys' lowest `bits`.
static void pack_column(tensor rows, isize column, uint64_t mask, keyed *items, isize count,
                        int bits) {
    for (isize i = 0; i < count; i++)
        items[i].key |= ((uint64_t)entry(&rows, items[i].index, column) & mask) << bits;
}

// Replaces sorted keys with their numbers, and returns how many differ.
static isize number_keys(keyed *items, isize count) {
    uint64_t previous = UINT64_MAX, distinct = 0;
    for (isize i = 0; i < count; i++) {
        distinct += items[i].key != previous;
        previous = items[i].key;
        items[i].key = distinct - 1;
    }
    return (isize)distinct;
}

status KERNEL(sort_by_voxel)(const sort_by_voxel_args *args, scratch *memory) {
    const tensor rows = args->coordinates;
    keyed *items = SCRATCH_ARRAY(memory, keyed, rows.shape[0]);
    keyed *spare = SCRATCH_ARRAY(memory, keyed, rows.shape[0]);
    uint64_t *masks = SCRATCH_ARRAY(memory, uint64_t, rows.shape[1]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const isize count = list_points(rows, items, masks);
    isize voxels = 1, column = rows.shape[1] - 1;
    do {
        int bits = bits_for((uint64_t)voxels - 1);
        for (; column >= 0 && bits + bits_for(masks[column]) < 64; column--) {
            pack_column(rows, column, masks[column], items, count, bits);
            bits += bits_for(masks[column]);
        }
        keyed *const sorted = radix_sort(items, spare, count, bits);
        spare = sorted == items ? spare : items;
        items = sorted;
        voxels = number_keys(items, count);
    } while (column >= 0);

    int32_t *voxel_of_point = args->voxel_of_point.data;
    int64_t *starts = args->starts.data, *points = args->points.data;
    memset(voxel_of_point, -1, (size_t)rows.shape[0] * sizeof *voxel_of_point);
    starts[0] = 0;
    for (isize i = 0; i < count; i++) {
        voxel_of_point[points[i] = items[i].index] = (int32_t)items[i].key;
        starts[items[i].key + 1] = i + 1;
    }
    *args->voxels = voxels;
    return STATUS_OK;
}
