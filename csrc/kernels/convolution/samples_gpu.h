// The steps of deformable convolution between its matrix products.
#pragma once

#include "kernels/convolution/deform_conv.h"
#include "primitives/bilinear/spread_gpu.h"

enum { SLOPES = 3 }; // by the offset's y and x, and by the mask

// One chunk of the output. T counts taps, and G deformable groups.
typedef struct {
    column_layout layout;
    const stored *image; // the chunk's first, as C-contiguous (H, W, C), aligned to 16 bytes
    tensor offset, mask; // (images, G * T * 2 and G * T, rows, columns); the second is optional
    tensor grad_offset, grad_mask; // alike, and optional
    real *shared_slopes;           // if the layout has several shares: [share][slope][tap]
    convolution_axis axes[2];
    int height, width, channels, first_row, first_column;
    divisor kernel_width;
} deform_chunk;

// Fills the columns with samples. For grad_offset or grad_mask, it first reads their gradient
// there.
void KERNEL(sample_columns)(gpu *device, const deform_chunk *c);

void KERNEL(note_taps)(gpu *device, const deform_chunk *c, const tap_table *table);
