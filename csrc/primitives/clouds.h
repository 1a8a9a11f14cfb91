// How the rows of one array fall into clouds, one after the other.
#pragma once

#include "runtime/dispatch.h"

typedef struct {
    isize count;
    tensor sizes; // (count,) int64. Without data, all have as many rows.
} cloud_sizes;

// Where a cloud ends, given where it begins. Any sizes keep it among the rows, and the last cloud
// takes the rest. `is_right` is cleared if its size was not that.
static inline isize end_of_cloud(const cloud_sizes *clouds, isize cloud, isize begin, isize rows,
                                 bool *is_right) {
    const int64_t *sizes = clouds->sizes.data;
    const int64_t size =
        sizes ? READ_ONCE(sizes + cloud * clouds->sizes.stride[0]) : rows / clouds->count;
    const isize end = cloud == clouds->count - 1 ? rows : begin + iclamp(size, 0, rows - begin);
    *is_right &= end - begin == size;
    return end;
}

#ifndef GPU_MODULE
// As (count,) int64, in scratch memory. The operator has checked the sizes.
static inline tensor list_cloud_ends(const cloud_sizes *clouds, isize rows, scratch *memory) {
    int64_t *ends = SCRATCH_ARRAY(memory, int64_t, clouds->count);
    bool is_right = true;
    for (isize cloud = 0; cloud < clouds->count && !memory->exhausted; cloud++)
        ends[cloud] = end_of_cloud(clouds, cloud, cloud ? ends[cloud - 1] : 0, rows, &is_right);
    return (tensor){ends, {clouds->count}, {1}};
}
#endif
