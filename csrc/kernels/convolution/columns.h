// The samples of a deformable convolution, for a chunk of positions and a piece of the channels at
// a time. They go straight into the matrix product, so there is never a whole im2col matrix.
//
// A block has at most BLOCK channels of one deformable group, and a piece is its part of one group.
// With 96 channels in 2 groups and 1 deformable group, the pieces start at 0, 32, 48 and 64.
#pragma once

#include "kernels/convolution/deform_conv.h"
#include "primitives/bilinear/quads.h"
#include "primitives/copy.h"
#include "primitives/image/packed.h"
#include "primitives/product.h"

BUILT_FOR(UP_TO_512_BITS);

enum { BLOCK = 32, CHUNK = 96, MOST_CHUNK = 192 };

_Static_assert(CHUNK % LANES == 0 && MOST_CHUNK % LANES == 0,
               "a chunk's origins are whole vectors");

typedef struct {
    range channels;
    isize block, group, deform_group;
    isize in_block, in_group; // where it starts in each
} piece;

typedef struct {
    const deform_conv_args *args;
    isize images, taps, positions, area;
    isize group_inputs, group_outputs;
    isize row_size; // of a position's samples in one piece: [tap, channel], and padding
    blocking cut;
    isize blocks, piece_count;
    piece *pieces;
    isize *block_starts, *group_starts; // among the pieces
    packed_image image;
} convolution;

// The caller then plans and packs the image.
convolution KERNEL(describe_convolution)(const deform_conv_args *args, scratch *memory);

INLINE pixel_list pixels_of_piece(const convolution *conv, isize n, const piece *p) {
    static const real zeros[BLOCK];
    const image_block block = KERNEL(block_at)(&conv->image, n, p->block);
    return whole_list(block.data + p->in_block, (real *)zeros, block.column_stride,
                      range_size(p->channels));
}

// The piece's part of one of its group's filters, as [tap][channel].
INLINE matrix filter_of(const convolution *conv, const tensor *weight, const piece *p,
                        isize output) {
    return (matrix){tensor_at(weight, p->group * conv->group_outputs + output, p->in_group, 0, 0),
                    weight->stride[2], weight->stride[1]};
}

// Some positions of one image, each with the pixel where its window starts.
typedef struct {
    isize n, first, count;
    int32_t origins[2][MOST_CHUNK];
} chunk;

// Position i is first + i, or listed[i] if there is a list.
void KERNEL(place_chunk)(const convolution *conv, const isize *listed, chunk *c);

// One tap of the LANES positions from `offset`.
void KERNEL(locate_tap)(const convolution *conv, const chunk *c, isize deform_group, isize tap,
                        isize offset, quads *q);

// Row i of `columns` gets position i's samples: the piece's channels for each of these taps.
void KERNEL(sample_columns)(const convolution *conv, const chunk *c, const piece *p, range taps,
                            matrix columns);
