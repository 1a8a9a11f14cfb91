// Columns hold the channels of each tap of each position in a chunk: its samples, or their
// gradient. A block takes a tile of positions or of cells, and 128 bytes of their channels.
#pragma once

#include "runtime/gpu/chunks.h"
#include "runtime/gpu/divisor.h"

enum { PACKET = 16 / sizeof(stored) }; // the channels of one load
enum { SLAB = 8 };                     // a block's threads for each position or cell

// A thread has `width` channels: a packet, or one. A team is 1, 2, 4 or SLAB threads in one
// deformable group, which has `shares` teams. So 8 float channels to a group make teams of 2, and
// 128 make 4 shares.
typedef struct {
    tensor columns; // (groups, images * positions, taps * channels / groups), C-contiguous
    int images, positions, taps, deform_groups, deform_channels, width, team, shares;
    divisor group_channels, group_threads, slabs, tiles_across, tiles_down;
} column_layout;

// The channels in each of `groups` lie apart, for the matrix product.
static inline column_layout lay_out_columns(stored *data, chunk c, isize taps, isize channels,
                                            isize groups, isize deform_groups) {
    const isize group_channels = channels / groups, inner = taps * group_channels;
    column_layout l = {
        .columns = {data, {groups, positions_in(c), inner}, {positions_in(c) * inner, inner, 1}},
        .images = (int)range_size(c.images),
        .positions = (int)positions_in_image(c),
        .taps = (int)taps,
        .deform_groups = (int)deform_groups,
        .deform_channels = (int)(channels / deform_groups),
        .team = 1,
        .group_channels = divisor_of(group_channels)};
    l.width = (group_channels | l.deform_channels) % PACKET == 0 ? PACKET : 1;
    while (l.team < SLAB && l.team * l.width < l.deform_channels)
        l.team *= 2;
    l.shares = (int)imax(ceil_div(l.deform_channels, l.team * l.width), 1);
    l.group_threads = divisor_of(l.shares * l.team);
    l.slabs = divisor_of(ceil_div(deform_groups * l.shares * l.team, SLAB));
    return l;
}

static inline gpu_grid cover(column_layout *l, isize height, isize width, isize tile_height,
                             isize tile_width) {
    const isize down = ceil_div(height, tile_height), across = ceil_div(width, tile_width);
    l->tiles_down = divisor_of(down), l->tiles_across = divisor_of(across);
    return (gpu_grid){l->images * down * across * l->slabs.value};
}

typedef struct {
    int n, tile_y, tile_x, deform_group, share, channel;
    bool has_team, has_channels;
    stored *column; // the image's first sample of these channels
} duty;

INLINE duty duty_of(const column_layout *l, const int width) {
    unsigned block = (unsigned)block_x();
    unsigned thread = take_remainder(&block, l->slabs) * SLAB + (unsigned)thread_index() % SLAB;
    const int within = take_remainder(&thread, l->group_threads);
    duty d = {.deform_group = (int)thread,
              .share = within >> __builtin_ctz(l->team),
              .channel = (int)thread * l->deform_channels + within * width};
    d.tile_x = take_remainder(&block, l->tiles_across);
    d.tile_y = take_remainder(&block, l->tiles_down);
    d.n = (int)block;
    d.has_team = d.deform_group < l->deform_groups;
    d.has_channels = d.has_team && within * width < l->deform_channels;
    unsigned group = d.channel;
    const int in_group = take_remainder(&group, l->group_channels);
    const unsigned first_position = block * (unsigned)l->positions;
    d.column = (stored *)l->columns.data + group * l->columns.stride[0] +
               first_position * l->columns.shape[2] + in_group;
    return d;
}

typedef stored packet __attribute__((vector_size(16)));

INLINE packet load_packet(const stored *from, bool present, const int width) {
    return !present ? (packet){0} : width == PACKET ? *(const packet *)from : (packet){*from};
}

INLINE void store_packet(stored *to, packet values, const int width) {
    if (width == PACKET)
        *(packet *)to = values;
    else
        *to = values[0];
}
