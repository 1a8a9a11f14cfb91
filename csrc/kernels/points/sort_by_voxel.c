// Packs as many of the last columns as fit into one key, and sorts by it. If columns are left, the
// voxels that the sort has numbered so far stand for the packed ones, and it goes again.
#include "kernels/points/sort_by_voxel.h"

#include "primitives/radix.h"

#include <string.h>

// A voxel's number takes at most 31 bits, so there is always room for one more column.
#define LARGEST_COORDINATE UINT32_MAX

static inline int64_t entry(const tensor *rows, isize row, isize column) {
    return ((const int64_t *)rows->data)[row * rows->stride[0] + column * rows->stride[1]];
}

// Adds a column above the keys' lowest `bits`, if it fits. Returns its width, or -1.
static int pack_column(const tensor *rows, isize column, keyed *items, isize count, int bits) {
    uint64_t any = 0;
    for (isize i = 0; i < count; i++)
        any |= (uint64_t)entry(rows, items[i].index, column) & LARGEST_COORDINATE;
    if (bits + bits_for(any) > 63)
        return -1;
    for (isize i = 0; i < count; i++)
        items[i].key |= ((uint64_t)entry(rows, items[i].index, column) & any) << bits;
    return bits_for(any);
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
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    isize count = 0, voxels = 1, column = rows.shape[1] - 1;
    for (isize point = 0; point < rows.shape[0]; point++) {
        int64_t any = 0;
        for (isize i = 0; i < rows.shape[1]; i++)
            any |= entry(&rows, point, i);
        items[count] = (keyed){0, point};
        count += any >= 0;
    }
    do {
        int bits = bits_for((uint64_t)voxels - 1);
        for (int width;
             column >= 0 && (width = pack_column(&rows, column, items, count, bits)) >= 0; column--)
            bits += width;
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
