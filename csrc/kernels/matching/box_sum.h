// Sums a cost volume over each kernel window, or spreads the output's gradient back over it.
#pragma once

#include "kernels/matching/cost_volume.h"

BUILT_FOR(UP_TO_512_BITS);

// Along each axis, output o and volume position o * step + tap belong together.
typedef struct {
    tensor output, volume; // (N, patch height, patch width, rows, columns)
    shifts taps[2];
    isize step[2];
    int workers;
    real *lines;    // for each worker, as long as a row of either tensor
    double *totals; // likewise
    isize line_size;
} box_sum;

void KERNEL(add_windows_to_output)(const box_sum *sum);
void KERNEL(fill_volume_from_output)(const box_sum *sum);
