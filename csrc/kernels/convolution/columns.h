// The samples of a deformable convolution, for a chunk of positions and a strip of channels at a
// time. They go straight into the matrix product, so there is never a whole im2col matrix.
//
// A strip has at most STRIP channels, all of one group and one deformable group. With 96 channels
// in 2 groups and 1 deformable group, the strips start at 0, 32, 48 and 64.
#pragma once

#include "kernels/convolution/deform_conv.h"
#include "primitives/bilinear/quads.h"
#include "primitives/copy.h"
#include "primitives/product.h"

BUILT_FOR(UP_TO_512_BITS);

enum { STRIP = 32, MOST_CHUNK = 192 };

_Static_assert(MOST_CHUNK % LANES == 0, "a chunk's origins are whole vectors");

typedef struct {
    const deform_conv_args *args;
    isize taps, positions, area;
    isize group_inputs, group_outputs, deform_inputs; // channels in each
    real *packed; // the input, with each strip of each image channels-last
} convolution;

convolution KERNEL(describe_convolution)(const deform_conv_args *args);
void KERNEL(pack_strips)(const convolution *conv);

// The strip that starts at this channel.
INLINE range strip_from(const convolution *conv, isize first) {
    const isize within = first % conv->deform_inputs;
    const isize room = imin(STRIP - within % STRIP, conv->deform_inputs - within);
    return (range){first, first + imin(room, conv->group_inputs - first % conv->group_inputs)};
}

pixel_list KERNEL(packed_strip)(const convolution *conv, isize n, range strip);

// Some positions of one image, each with the pixel where its window starts.
typedef struct {
    isize n, first, count;
    int32_t origins[2][MOST_CHUNK];
} chunk;

// Position i is first + i, or the position of listed[i] within its image if there is a list.
void KERNEL(place_chunk)(const convolution *conv, const isize *listed, chunk *c);

// One tap of the LANES positions from `offset`.
void KERNEL(locate_tap)(const convolution *conv, const chunk *c, range strip, isize tap,
                        isize offset, quads *q);

// Row i of `columns` gets position i's samples: the strip's channels for each of these taps.
void KERNEL(sample_columns)(const convolution *conv, const chunk *c, range strip, range taps,
                            matrix columns);
