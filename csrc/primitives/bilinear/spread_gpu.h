// The gradient of an image that bilinear taps have read, for deformable convolution and sampling.
// The taps are sorted by their cell, the square between four pixels, and each cell has one owner.
#pragma once

#include "primitives/bilinear/columns_gpu.h"
#include "primitives/bilinear/taps_gpu.h"
#include "primitives/cell_lists_gpu.h"

enum { BYTES_PER_TAP = 4 * sizeof(int32_t) + sizeof(real4) }; // of scratch

// Taps are numbered by image, deformable group, position and place in the kernel. The first two
// make a plane. Cell (y, x) has pixel (y, x) at its bottom right.
typedef struct {
    cell_lists by_cell;
    real4 *weights; // of each tap's corners
    int height, width;
} tap_table;

static inline isize taps_in_plane(const column_layout *l) {
    return (isize)l->positions * l->taps;
}

// For chunks of up to this size.
static inline tap_table reserve_taps(gpu *device, const column_layout *largest, isize height,
                                     isize width) {
    const isize planes = (isize)largest->images * largest->deform_groups,
                count = planes * taps_in_plane(largest);
    return (tap_table){reserve_lists(device, (height + 1) * (width + 1), planes, count),
                       GPU_ARRAY(device, real4, count), (int)height, (int)width};
}

static inline void begin_taps(tap_table *table, const column_layout *l) {
    begin_lists(&table->by_cell, (isize)l->images * l->deform_groups, taps_in_plane(l));
}

INLINE void note_tap(const tap_table *table, unsigned tap, located y, located x, bool counts,
                     real4 weights) {
    put_in_cell(&table->by_cell, tap,
                counts ? (y.pixel + 1) * (table->width + 1) + x.pixel + 1 : -1);
    table->weights[tap] = weights;
}

// Once a chunk's taps are noted, and its columns hold their gradient. The chunk that begins an
// image sets the (N, C, H, W) `gradient`, and later ones add to it.
void KERNEL(spread_taps)(gpu *device, const tap_table *table, const column_layout *l, chunk c,
                         const tensor *gradient);
