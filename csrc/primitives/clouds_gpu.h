// The sizes of stacked clouds lie on the GPU, so a kernel checks them, and lists where each starts.
#pragma once

#include "primitives/clouds.h"
#include "runtime/gpu/kernel.h"

typedef struct {
    int count, rows_each;
    const int32_t *starts; // and then the last one's end; NULL if all have `rows_each`
} cloud_table;

// Sizes that do not count the rows set the status, if there is one.
cloud_table tabulate_clouds(gpu *device, const cloud_sizes *clouds, isize rows, int32_t *result);

INLINE int start_of_cloud(cloud_table clouds, int cloud) {
    return clouds.starts ? clouds.starts[cloud] : cloud * clouds.rows_each;
}

// There must be a cloud.
INLINE int cloud_of_row(cloud_table clouds, int row) {
    if (!clouds.starts)
        return (int)((unsigned)row / (unsigned)clouds.rows_each);
    int low = 0, high = clouds.count - 1;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (clouds.starts[middle + 1] <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
