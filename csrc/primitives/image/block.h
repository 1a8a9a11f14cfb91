// Images with their channels last, a block of channels at a time.
#pragma once

#include "runtime/scratch.h"
#include "runtime/strided.h"

// How channels are cut into blocks: each `period` of them into pieces of `width`. With 96 channels,
// a period of 48 and a width of 32, the blocks start at 0, 32, 48 and 80.
typedef struct {
    isize channels, period, width;
    bool padded; // whether each pixel is filled with zeros to whole vectors
} blocking;

INLINE blocking blocks_of(isize channels, isize width, bool padded) {
    return (blocking){channels, imax(channels, 1), imax(width, 1), padded};
}

INLINE isize count_blocks(blocking b) {
    return b.channels / b.period * ceil_div(b.period, b.width);
}

INLINE range channels_of(blocking b, isize block) {
    const isize each = ceil_div(b.period, b.width), start = block / each * b.period;
    const range within = clip_range(block % each * b.width, (block % each + 1) * b.width, b.period);
    return (range){start + within.begin, start + within.end};
}

// Of one pixel, in elements.
INLINE isize pixel_size(blocking b, isize channels) {
    return b.padded ? round_up(channels, LANES) : channels;
}

// The pixels that one RoI, query or position may touch.
typedef struct {
    isize n;
    range rows, columns;
} footprint;

INLINE footprint clip_footprint(footprint f, const tensor *image) {
    f.rows = clip_range(f.rows.begin, f.rows.end, image->shape[2]);
    f.columns = clip_range(f.columns.begin, f.columns.end, image->shape[3]);
    return range_size(f.rows) && range_size(f.columns) ? f : (footprint){f.n};
}

INLINE isize area_of_footprint(footprint f) {
    return range_size(f.rows) * range_size(f.columns);
}

// RoIs, queries or positions. Image n has those from starts[n] up to starts[n + 1].
typedef struct {
    isize count, *starts;
    footprint *footprints; // clipped to the image
    double *touches;       // how many pixels each one reads or adds to, with repeats
} image_items;

INLINE image_items reserve_items(isize count, isize images, scratch *memory) {
    return (image_items){count, SCRATCH_ARRAY(memory, isize, images + 1),
                         SCRATCH_ARRAY(memory, footprint, count),
                         SCRATCH_ARRAY(memory, double, count)};
}

// For `each` items in every image.
INLINE void fill_even_starts(isize *starts, isize images, isize each) {
    for (isize n = 0; n <= images; n++)
        starts[n] = n * each;
}

INLINE double all_touches(const image_items *items) {
    double touches = 0;
    for (isize i = 0; i < items->count; i++)
        touches += items->touches[i];
    return touches;
}

enum { PIXEL_TILE = 16 };

// One block of one image. Where only some tiles of PIXEL_TILE pixels are stored, tiles[y][x /
// PIXEL_TILE] + x is the number of pixel (y, x) among them.
typedef struct {
    real *data;
    isize channels, channel_stride, row_stride, column_stride;
    const isize *const *tiles;
} image_block;

// Within one footprint, the pixels after it in its row follow at `column_stride`.
INLINE isize pixel_offset(const image_block *b, isize y, isize x) {
    return b->tiles ? (b->tiles[y][(size_t)x / PIXEL_TILE] + x) * b->column_stride
                    : y * b->row_stride + x * b->column_stride;
}

INLINE real *pixel_at(const image_block *b, isize y, isize x) {
    return b->data + pixel_offset(b, y, x);
}

// With a `width` of 1, the vector from channel c may be ragged or strided. With more, it is
// neither.
INLINE vec load_channels(const real *pixel, isize c, isize channels, isize stride,
                         const int width) {
    return width > 1 ? vec_load(pixel + c)
                     : vec_load_first(pixel + c * stride, stride, channels - c);
}

INLINE void store_channels(real *pixel, isize c, isize channels, const int width, vec value) {
    vec_store_first(pixel + c, 1, width > 1 ? LANES : channels - c, value);
}

// Runs `step(arguments..., c, width)` over the channels: `wide` vectors at a time while they are
// whole and contiguous, and then one by one.
#define FOR_CHANNELS(channels, stride, wide, step, ...)                                            \
    do {                                                                                           \
        isize from = 0;                                                                            \
        for (; (stride) == 1 && from + (isize)(wide) * LANES <= (channels);                        \
             from += (isize)(wide) * LANES)                                                        \
            step(__VA_ARGS__, from, wide);                                                         \
        for (; from < (channels); from += LANES)                                                   \
            step(__VA_ARGS__, from, 1);                                                            \
    } while (0)
