// The one channels-last copy of an image. It is packed once, in parallel, only where it is read,
// and all threads then share it.
#pragma once

#include "primitives/image/block.h"
#include "runtime/dispatch.h"

BUILT_FOR(UP_TO_512_BITS);

// A unit is one block of one image. Units lie one after another, by image and then by block, so
// that a block uses all of the cache's sets.
typedef struct {
    tensor input; // (N, C, H, W)
    blocking cut;
    isize blocks;
    isize *starts;  // (N + 1,): the stored pixels of the images before each. NULL reads in place.
    isize **tiles;  // (N, H), or NULL if each image is stored whole or not at all
    isize *offsets; // (blocks + 1,): the elements of one pixel in the blocks before each
    real *data;
    isize first_held; // the place of data[0] among all the units' elements
} packed_image;

INLINE packed_image image_in_place(const tensor *input, blocking cut) {
    return (packed_image){*input, cut, count_blocks(cut)};
}

// Only pixels in the footprints may be read afterwards. NULL stands for all.
packed_image KERNEL(plan_image)(const tensor *input, blocking cut, const footprint *reads,
                                isize count, scratch *memory);

// Plans a copy, unless the items read so little that the input itself is quicker.
packed_image KERNEL(plan_if_it_pays)(const tensor *input, blocking cut, const image_items *items,
                                     scratch *memory);

// Takes room for all units, and fills it. It does nothing once memory is exhausted.
void KERNEL(pack_image)(packed_image *image, scratch *memory);

image_block KERNEL(block_at)(const packed_image *image, isize n, isize block);

// Some of the items of image n, on one block.
typedef struct {
    image_block pixels;
    isize n, block;
    range channels, items;
} block_task;

typedef void block_body(const void *context, const block_task *task, int worker);

// Visits each item on each block. Image n has the items from starts[n] up to starts[n + 1]. In
// place of pack_image, this packs a few units at a time, and reads them while they are in the
// cache.
status KERNEL(read_blocks)(packed_image *image, const isize *starts, int workers, block_body *body,
                           const void *context, scratch *memory);

// Copies `count` pixels of [pixel][channel] to padded vectors, and back.
void KERNEL(pack_vectors)(vec *to, matrix from, isize count, isize channels);
void KERNEL(unpack_vectors)(matrix to, const vec *from, isize count, isize channels);
