// Cuts a batch of images into chunks, which bounds scratch memory and keeps indices within 32 bits.
// A chunk is some whole images, some whole rows of one, or a part of one row.
#pragma once

#include "runtime/gpu/stored.h"

// Enough to fill a card, and a small share of its memory: both grow with its processors.
static inline isize chunk_bytes(const gpu *device) {
    return imin(device->processors, 256) << 21;
}

typedef struct {
    range images, rows, columns;
} chunk;

typedef struct {
    isize sizes[3], parts[3], count;
} chunking;

static inline chunking cut_into_chunks(isize images, isize rows, isize columns,
                                       isize most_positions) {
    chunking c = {{images, rows, columns}, .count = 1};
    for (int axis = 2; axis >= 0; axis--) {
        c.parts[axis] = ceil_div(c.sizes[axis], imax(most_positions, 1));
        c.count *= c.parts[axis];
        most_positions /= imax(c.sizes[axis], 1);
    }
    return c;
}

// The first is the largest. There must be one.
static inline chunk chunk_at(const chunking *c, isize index) {
    range parts[3];
    for (int axis = 2; axis >= 0; axis--)
        parts[axis] = part_of(c->sizes[axis], c->parts[axis], take_digit(&index, c->parts[axis]));
    return (chunk){parts[0], parts[1], parts[2]};
}

static inline isize positions_in_image(chunk c) {
    return range_size(c.rows) * range_size(c.columns);
}

static inline isize positions_in(chunk c) {
    return range_size(c.images) * positions_in_image(c);
}

static inline bool begins_image(chunk c) {
    return c.rows.begin == 0 && c.columns.begin == 0;
}

// Of (N, C, rows, columns).
static inline tensor part_in(chunk c, tensor t) {
    return stored_part(stored_part(stored_part(t, 0, c.images), 2, c.rows), 3, c.columns);
}
