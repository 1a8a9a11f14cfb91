// The image and the columns are channels-last. A block takes a tile of positions and 128 bytes of
// their channels through all the taps, so most pixels come from the first-level cache. In the
// backward pass the columns first hold the samples' gradient. The same kernel then finds the
// offset's and the mask's gradients, and leaves the samples for the weight's.
#include "kernels/convolution/samples_gpu.h"

#include "runtime/gpu/together.h"

BUILT_FOR(HALVES_TOO);

enum { THREADS = 256 };

// ---- Where a tap falls

typedef struct {
    stored y, x, scale;
} tap_input;

typedef struct {
    const stored *offset, *mask;
} tap_source;

// `point` counts through the deformable groups and their taps.
INLINE tap_source source_at(const deform_chunk *args, unsigned n, unsigned point, unsigned row,
                            unsigned column) {
    const isize *o = args->offset.stride, *m = args->mask.stride;
    return (tap_source){(const stored *)args->offset.data + n * o[0] + 2 * point * o[1] +
                            row * o[2] + column * o[3],
                        (const stored *)args->mask.data + n * m[0] + point * m[1] + row * m[2] +
                            column * m[3]};
}

INLINE tap_input read_tap(const deform_chunk *args, tap_source from) {
    return (tap_input){from.offset[0], from.offset[args->offset.stride[1]],
                       args->mask.data ? *from.mask : narrow(1)};
}

INLINE located locate_tap(stored offset, const convolution_axis *axis, int position, int tap) {
    const int origin =
        position * (int)axis->stride - (int)axis->padding + tap * (int)axis->dilation;
    return locate_one(widen(offset), origin, 0, false);
}

typedef struct {
    located y, x;
    real scale;
    real4 weights;
    int inside; // a bit for each corner that it reads
} placed_tap;

INLINE placed_tap place_tap(const deform_chunk *args, tap_input given, unsigned tap, int row,
                            int column) {
    const int across = take_remainder(&tap, args->kernel_width);
    const located y = locate_tap(given.y, &args->axes[0], args->first_row + row, (int)tap);
    const located x = locate_tap(given.x, &args->axes[1], args->first_column + column, across);
    const real scale = widen(given.scale);
    return (placed_tap){
        y, x, scale, corner_weights(y, x, scale),
        is_on_brink(y) || is_on_brink(x) ? 0 : corners_inside(y, x, args->height, args->width)};
}

typedef struct {
    deform_chunk args;
    tap_table table;
    divisor taps, columns, rows, deform_groups;
} cells_job;

GPU_KERNEL(find_cells, cells_job, THREADS, 4) {
    const deform_chunk *args = &job->args;
    const unsigned number = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    if (number >= job->table.by_cell.count)
        return;
    unsigned rest = number;
    const int tap = take_remainder(&rest, job->taps);
    const int column = take_remainder(&rest, job->columns);
    const int row = take_remainder(&rest, job->rows);
    const int point = take_remainder(&rest, job->deform_groups) * args->layout.taps + tap;
    const tap_input given = read_tap(args, source_at(args, rest, point, row, column));
    const placed_tap t = place_tap(args, given, tap, row, column);
    note_tap(&job->table, number, t.y, t.x, t.inside, t.weights);
}

// ---- Samples, and the offset's and the mask's gradients

enum { TILE_WIDTH = 8, TILE_HEIGHT = 4, TILE_THREADS = TILE_WIDTH * TILE_HEIGHT * SLAB };

// Points count through a chunk's images, deformable groups and taps.
INLINE unsigned count_points_in(const column_layout *l) {
    return (unsigned)l->images * (unsigned)l->deform_groups * (unsigned)l->taps;
}

INLINE void store_point_slopes(const deform_chunk *args, isize point, unsigned position,
                               blended slopes) {
    stored *by_offset = args->grad_offset.data, *by_mask = args->grad_mask.data;
    if (by_offset) {
        by_offset[2 * point * args->grad_offset.stride[1] + position] = narrow(slopes.by_y);
        by_offset[(2 * point + 1) * args->grad_offset.stride[1] + position] = narrow(slopes.by_x);
    }
    if (by_mask)
        by_mask[point * args->grad_mask.stride[1] + position] = narrow(slopes.value);
}

// `dots` are the corners' products with the gradient of this share of the sample.
INLINE void store_share(const deform_chunk *args, int share, unsigned point, unsigned position,
                        placed_tap t, real4 dots) {
    const column_layout *l = &args->layout;
    const blended slopes = blend_corners(dots, t.y.weight, t.x.weight, t.scale);
    if (l->shares == 1) {
        store_point_slopes(args, point, position, slopes);
        return;
    }
    const isize count = count_points_in(l) * (unsigned)l->positions;
    real *to =
        args->shared_slopes + share * SLOPES * count + (point * (unsigned)l->positions + position);
    to[0] = slopes.value, to[count] = slopes.by_y, to[2 * count] = slopes.by_x;
}

INLINE packet blend_packets(const packet corners[CORNERS], real4 weights, const int width) {
    packet result = {0};
    UNROLL_ALL
    for (int c = 0; c < width; c++) {
        real sum = weights[0] * widen(corners[0][c]);
        UNROLL_ALL
        for (int i = 1; i < CORNERS; i++)
            sum = fused(weights[i], widen(corners[i][c]), sum);
        result[c] = narrow(sum);
    }
    return result;
}

INLINE real4 dots_of_team(const packet corners[CORNERS], packet grad, int team, const int width) {
    real4 dots = {0};
    UNROLL_ALL
    for (int i = 0; i < CORNERS * width; i++)
        dots[i / width] =
            fused(widen(corners[i / width][i % width]), widen(grad[i % width]), dots[i / width]);
    for (int bit = 1; bit < team; bit *= 2) {
        UNROLL_ALL
        for (int i = 0; i < CORNERS; i++)
            dots[i] += warp_swap_real(dots[i], bit);
    }
    return dots;
}

// Each thread of a team places one tap, and the team then takes those in turn. Offsets and
// gradients are read a turn ahead.
INLINE void sample_tile(const deform_chunk *args, const bool finds_slopes, const int width) {
    const column_layout *l = &args->layout;
    const duty d = duty_of(l, width);
    const unsigned seat = (unsigned)thread_index() / SLAB, step = l->group_channels.value;
    const int row = d.tile_y * TILE_HEIGHT + (int)(seat / TILE_WIDTH),
              column = d.tile_x * TILE_WIDTH + (int)(seat % TILE_WIDTH);
    const bool has_position =
        d.has_team && row < (int)args->offset.shape[2] && column < (int)args->offset.shape[3];
    const bool has_samples = has_position && d.has_channels;
    const int across = args->width, pixel_bytes = args->channels * (int)sizeof(stored);
    const isize row_bytes = (isize)across * pixel_bytes;
    const char *image =
        (const char *)args->image + d.n * row_bytes * args->height + d.channel * sizeof(stored);
    const unsigned position = row * (unsigned)args->offset.shape[3] + column;
    const int member = thread_index() & (l->team - 1), leader = lane_index() - member;
    const int point = d.deform_group * l->taps,
              read_taps = has_position && l->deform_channels ? l->taps : 0;
    stored *samples = d.column + position * l->columns.shape[2];
    tap_source source = source_at(args, d.n, point + member, row, column);
    tap_input next = member < read_taps ? read_tap(args, source) : (tap_input){0};
    packet next_grad = load_packet(samples, finds_slopes && has_samples, width);
    for (int first = 0; first < l->taps; first += l->team) {
        const int own_tap = first + member;
        const placed_tap own = place_tap(args, next, own_tap, row, column);
        const int own_pixel = own.inside ? own.y.pixel * across + own.x.pixel : 0;
        source.offset += 2 * l->team * args->offset.stride[1],
            source.mask += l->team * args->mask.stride[1];
        if (own_tap + l->team < read_taps)
            next = read_tap(args, source);
        real4 own_dots = {0};
        for (int turn = 0; turn < least(l->team, l->taps - first); turn++, samples += step) {
            const char *top_left = image + (isize)warp_get(own_pixel, leader + turn) * pixel_bytes;
            const int inside = warp_get(own.inside, leader + turn) & -has_samples;
            const packet grad = next_grad;
            packet corners[CORNERS];
            real4 weights;
            UNROLL_ALL
            for (int i = 0; i < CORNERS; i++) {
                corners[i] = load_packet(
                    (const stored *)(top_left + i / 2 * row_bytes + i % 2 * pixel_bytes),
                    inside >> i & 1, width);
                weights[i] = warp_get_real(own.weights[i], leader + turn);
            }
            next_grad = load_packet(
                samples + step, finds_slopes && has_samples && first + turn + 1 < l->taps, width);
            if (has_samples)
                store_packet(samples, blend_packets(corners, weights, width), width);
            if (finds_slopes) {
                const real4 dots = dots_of_team(corners, grad, l->team, width);
                own_dots = turn == member ? dots : own_dots;
            }
        }
        const unsigned image_points = (unsigned)d.n * (unsigned)(l->deform_groups * l->taps);
        if (finds_slopes && has_position && own_tap < l->taps)
            store_share(args, d.share, image_points + point + own_tap, position, own, own_dots);
    }
}

GPU_KERNEL(sample_packets, deform_chunk, TILE_THREADS, 4) {
    sample_tile(job, false, PACKET);
}
GPU_KERNEL(sample_singles, deform_chunk, TILE_THREADS, 4) {
    sample_tile(job, false, 1);
}
GPU_KERNEL(resample_packets, deform_chunk, TILE_THREADS, PACKET == 4 ? 3 : 2) {
    sample_tile(job, true, PACKET);
}
GPU_KERNEL(resample_singles, deform_chunk, TILE_THREADS, 3) {
    sample_tile(job, true, 1);
}

GPU_KERNEL(add_shares, deform_chunk, THREADS, 4) {
    const unsigned tap = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    const unsigned positions = (unsigned)job->layout.positions,
                   count = count_points_in(&job->layout) * positions;
    if (tap >= count)
        return;
    const real *from = job->shared_slopes + tap;
    blended sums = {0};
    for (int share = 0; share < job->layout.shares; share++, from += (isize)SLOPES * count)
        sums = (blended){sums.value + from[0], sums.by_y + from[count],
                         sums.by_x + from[2 * (isize)count]};
    store_point_slopes(job, tap / positions, tap % positions, sums);
}

#ifdef ON_HOST
void KERNEL(sample_columns)(gpu *device, const deform_chunk *c) {
    deform_chunk job = *c;
    const column_layout *l = &job.layout;
    const gpu_grid blocks =
        cover(&job.layout, c->offset.shape[2], c->offset.shape[3], TILE_HEIGHT, TILE_WIDTH);
    const bool in_packets = l->width == PACKET;
    if (!c->grad_offset.data && !c->grad_mask.data) {
        gpu_launch(device, in_packets ? &sample_packets_kernel : &sample_singles_kernel, blocks, 0,
                   &job);
        return;
    }
    gpu_launch(device, in_packets ? &resample_packets_kernel : &resample_singles_kernel, blocks, 0,
               &job);
    if (l->shares > 1)
        LAUNCH(device, add_shares, blocks_for((isize)count_points_in(l) * l->positions, THREADS), 0,
               &job);
}

void KERNEL(note_taps)(gpu *device, const deform_chunk *c, const tap_table *table) {
    const cells_job job = {*c,
                           *table,
                           divisor_of(c->layout.taps),
                           divisor_of(c->offset.shape[3]),
                           divisor_of(c->offset.shape[2]),
                           divisor_of(c->layout.deform_groups)};
    LAUNCH(device, find_cells, blocks_for(table->by_cell.count, THREADS), 0, &job);
}
#endif
