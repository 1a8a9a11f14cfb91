// Packs as many of the last columns as fit into one key, and sorts by it. If columns are left, the
// voxels that the sort has numbered so far stand for the packed ones, and it goes again.
#include "kernels/points/sort_by_voxel.h"

#include "primitives/radix.h"

#include <string.h>

// Entries count from the column's least. That takes at most 32 bits and a voxel's number 31, so a
// key always has room for one more column.
typedef struct {
    int64_t least, most;
} column_extent;

static inline int bits_of(column_extent column) {
    return bits_for((uint64_t)imax(column.most - column.least, 0));
}

// Lists the points that have a voxel. Returns their count, or -1 if another breaks the rule.
static isize list_points(tensor rows, negative_rule rule, keyed *restrict items) {
    isize count = 0;
    for (isize point = 0; point < rows.shape[0]; point++) {
        if (is_kept(&rows, point, rule))
            items[count++] = (keyed){0, point};
        else if (!may_be_dropped(&rows, point, rule))
            return -1;
    }
    return count;
}

static column_extent extent_of(tensor rows, isize column, const keyed *items, isize count) {
    column_extent extent = {INT32_MAX, INT32_MIN};
    for (isize i = 0; i < count; i++) {
        const int64_t value = coordinate_of(&rows, items[i].index, column);
        extent = (column_extent){imin(extent.least, value), imax(extent.most, value)};
    }
    return extent;
}

// Adds a column above the keys' lowest `bits`. The mask matters only if an entry has changed.
static void pack_column(tensor rows, isize column, column_extent extent, keyed *items, isize count,
                        int bits) {
    const uint64_t mask = ((uint64_t)1 << bits_of(extent)) - 1;
    for (isize i = 0; i < count; i++)
        items[i].key |=
            ((uint64_t)(coordinate_of(&rows, items[i].index, column) - extent.least) & mask)
            << bits;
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

// The keys are the voxels' numbers.
static void write_voxels(const sort_by_voxel_args *args, const keyed *items, isize count) {
    const tensor rows = args->coordinates;
    int32_t *voxel_of_point = args->voxel_of_point.data, *cells = args->cells.data,
            *counts = args->counts.data;
    int64_t *starts = args->starts.data, *points = args->points.data;
    memset(voxel_of_point, -1, (size_t)rows.shape[0] * sizeof *voxel_of_point);
    starts[0] = 0;
    for (isize i = 0; i < count; i++) {
        voxel_of_point[points[i] = items[i].index] = (int32_t)items[i].key;
        starts[items[i].key + 1] = i + 1;
    }
    for (isize voxel = 0, begin = 0; begin < count; voxel++) {
        const isize end = iclamp(READ_ONCE(starts + voxel + 1), begin + 1, count);
        for (isize column = 0; column < rows.shape[1]; column++)
            *cells++ = coordinate_of(&rows, items[begin].index, column);
        counts[voxel] = (int32_t)(end - begin);
        begin = end;
    }
}

status KERNEL(sort_by_voxel)(const sort_by_voxel_args *args, scratch *memory) {
    const tensor rows = args->coordinates;
    keyed *items = SCRATCH_ARRAY(memory, keyed, rows.shape[0]);
    keyed *spare = SCRATCH_ARRAY(memory, keyed, rows.shape[0]);
    column_extent *extents = SCRATCH_ARRAY(memory, column_extent, rows.shape[1]);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const isize count = list_points(rows, args->rule, items);
    if (count < 0)
        return STATUS_BAD_INDEX;
    for (isize column = 0; column < rows.shape[1]; column++)
        extents[column] = extent_of(rows, column, items, count);
    isize voxels = 1, column = rows.shape[1] - 1;
    do {
        int bits = bits_for((uint64_t)voxels - 1);
        for (; column >= 0 && bits + bits_of(extents[column]) < 64; column--) {
            pack_column(rows, column, extents[column], items, count, bits);
            bits += bits_of(extents[column]);
        }
        keyed *const sorted = radix_sort(items, spare, count, bits);
        spare = sorted == items ? spare : items;
        items = sorted;
        voxels = number_keys(items, count);
    } while (column >= 0);
    write_voxels(args, items, count);
    *args->sizes = (sorted_sizes){(int)voxels, (int)count};
    return STATUS_OK;
}
