// Both gradients are result[c, y, x] = sum(weights[p, q, y, x] * other[c, y + dy, x + dx]). For
// grad2, the patch is reversed and the weights are a sheared view. A warp owns 2 rows by 32 columns
// by 32 channels. A block walks down the rows of the other input, a chunk at a time.
//
// Cells past the end of the patch get the weight 0, which turns an infinity beside the patch into
// NaN. So a pixel with a NaN is computed again by gather_gradient.
#include "kernels/matching/tiles_gpu.h"

enum { TILE_WIDTH = WARP, WARP_CHANNELS = 32, THREAD_CHANNELS = 8 };

typedef struct {
    tensor weights, other, result;
    int first_y, first_x; // the displacement of the first cell
    bool second, other_has_vectors;
    isize weights_steps[2],
        other_steps[2];                // to the next chunk, and from the last chunk to the next row
    isize next_tile_row, next_columns; // of the weights, and of the other input
} gradient_view;

typedef struct {
    correlation_args definition;
    gradient_view views[2];
    tiled_axis y, x;
    divisor channel_tiles;
    int gradients, phases;
    int weight_line, other_line, stage_size;
    real scale;
} backward_job;

// A block's part of a gradient. `rows` and `channels` are constants, of which the first few exist.
typedef struct {
    int rows, channels, rows_inside, channels_inside;
    int n, channel, top, left;
} gradient_tile;

INLINE int count_warps(int rows, int channels) {
    return rows / 2 * channels / WARP_CHANNELS;
}

// Starts to copy a chunk of weights, for every tile row that meets row j of the other input. The
// warps take turns at the rows. `present` has a bit for each cell that meets the image.
INLINE void copy_weights(const backward_job *job, const gradient_view *view, gradient_tile tile,
                         real *to, const real *from, int j, int cells, unsigned present) {
    const int warps = count_warps(tile.rows, tile.channels), warp = thread_index() / WARP;
    const isize stride = view->weights.stride[2];
    UNROLL_ALL
    for (int r = 0; r < tile.rows;
         r += warps, to += 4 * warps, from += warps * view->next_tile_row) {
        if (!inside(j - r - warp, job->y.patch) || r + warp >= tile.rows_inside)
            continue;
        copy_layers(to, tile.rows, from, stride, SHORT_CHUNK, present);
        if (cells > SHORT_CHUNK)
            copy_layers(to + 4 * tile.rows * SHORT_CHUNK, tile.rows, from + SHORT_CHUNK * stride,
                        stride, CHUNK - SHORT_CHUNK, present >> SHORT_CHUNK);
    }
}

// Starts to copy the window of a chunk. The warps share out the channels. A lane begins at
// `column`, which is pixel x, and with vectors takes every second channel.
INLINE void copy_window(const backward_job *job, const gradient_view *view, gradient_tile tile,
                        real *to, const real *from, int column, int x, int cells, bool vectors) {
    const int columns =
        TILE_WIDTH + job->phases * ((cells > SHORT_CHUNK ? CHUNK : SHORT_CHUNK) - 1);
    const int share = tile.channels / count_warps(tile.rows, tile.channels);
    const isize stride = view->other.stride[1];
    if (vectors) {
        if (column < columns)
            copy_vectors(to, 2, from, 2 * stride, share / 2, inside(x, job->x.size));
        return;
    }
    UNROLL_ALL
    for (int turn = 0; turn < 2; turn++, from += view->next_columns) {
        if (column + turn * WARP >= columns)
            continue;
        const bool is_inside = inside(x + turn * WARP * job->x.gap.value, job->x.size);
        real *place = to + place_of_column(tile.channels, turn * WARP, 0, job->phases, 0);
        if (tile.channels_inside == tile.channels)
            copy_layers(place, 1, from, stride, share, is_inside ? ~0U : 0);
        else
            copy_last_layers(place, 1, from, stride, share,
                             is_inside ? tile.channels_inside - thread_index() / WARP * share : 0,
                             false);
    }
}

INLINE void multiply_cells(real sums[THREAD_CHANNELS][STRIP], const real *weights,
                           const real *window, gradient_tile tile, int cells) {
    real4 w[CHUNK][STRIP / 4];
    real2 b[THREAD_CHANNELS]; // longer ones would cost registers
    UNROLL_ALL
    for (int k = 0; k < STRIP + cells - 1; k++) { // the window's pixel k is cell k - i of pixel i
        UNROLL_ALL
        for (int c = 0; c < THREAD_CHANNELS; c++)
            if (k % 2 == 0)
                b[c] = *(const real2 *)(window + place_in_line(tile.channels, k, c * QUAD));
        UNROLL_ALL
        for (int i = 0; i < STRIP; i++) {
            const int cell = k - i;
            if (!inside(cell, cells))
                continue;
            if (i % 4 == 0)
                w[cell][i / 4] = *(
                    const real4 *)(weights + place_in_line(tile.rows * CHUNK, i, cell * tile.rows));
            UNROLL_ALL
            for (int c = 0; c < THREAD_CHANNELS; c++)
                sums[c][i] = fused(w[cell][i / 4][i % 4], b[c][k % 2], sums[c][i]);
        }
    }
}

// Stores a warp's sums, which begin at the tile's `row` and `channel`.
INLINE void store_channels(const backward_job *job, const gradient_view *view, gradient_tile tile,
                           real sums[THREAD_CHANNELS][STRIP], int row, int channel) {
    const int x = tile.left + lane_index() * job->x.gap.value,
              y = tile.top + row * job->y.step.value;
    const int count = x < job->x.size ? least(tile.channels_inside - channel, WARP_CHANNELS) : 0;
    const int counts[2] = {row < tile.rows_inside ? count : 0,
                           row + 1 < tile.rows_inside ? count : 0};
    real *results[2] = {
        tensor_at(&view->result, tile.n, tile.channel + channel, y, x),
        tensor_at(&view->result, tile.n, tile.channel + channel, y + job->y.step.value, x)};
    bool has_nan[2] = {false, false};
    UNROLL_ALL
    for (int first = 0; first < WARP_CHANNELS; first += QUAD) {
        real values[2][QUAD];
        trade_strips(values, sums[first / QUAD], job->scale, job->phases);
        UNROLL_ALL
        for (int k = 0; k < 2 * QUAD; k++) { // row k % 2 of channel first + k / 2
            const real value = values[k / QUAD][k % QUAD];
            has_nan[k % 2] |= value != value;
            store_if(first + k / 2 < counts[k % 2], results[k % 2], value);
            results[k % 2] += view->result.stride[1];
        }
    }
    UNROLL_NONE
    for (int r = 0; r < 2; r++) {
        const int spoiled = r == 0 ? counts[0] * has_nan[0] : counts[1] * has_nan[1];
        UNROLL_NONE
        for (int c = channel; c < channel + spoiled; c += GATHERED_CHANNELS)
            gather_gradient(&job->definition, view->second, tile.n, tile.channel + c,
                            y + r * job->y.step.value, x);
    }
}

INLINE void backward_tile(const backward_job *job, int rows, int channels) {
    const tiled_axis *y = &job->y, *x = &job->x;
    const gradient_view *view = &job->views[block_x() & (job->gradients - 1)];
    gradient_tile tile = {rows, channels, .n = block_x() >> (job->gradients - 1)};
    tile.channel = take_quick_digit(&tile.n, job->channel_tiles) * channels;
    tile.left = take_origin(&tile.n, x, TILE_WIDTH);
    tile.top = take_origin(&tile.n, y, rows);
    tile.rows_inside = least(steps_below(y->size - tile.top, y->step), rows);
    tile.channels_inside = least((int)view->other.shape[1] - tile.channel, channels);

    // Row j of the other input is at other_top + j * step, and is patch row j - r for the tile's
    // row r.
    const int other_top = tile.top + view->first_y;
    const int end =
        least(steps_below(y->size - other_top, y->step), y->patch + tile.rows_inside - 1);
    int j = steps_below(-other_top, y->step), q = 0; // of the next stage to copy

    // What this thread multiplies: a strip of one row, in every fourth channel.
    const int warp = thread_index() / WARP, lane = lane_index(), phases = job->phases;
    const int pair = warp / (channels / WARP_CHANNELS) * 2, row = pair + lane % 2;
    const int warp_channel = warp % (channels / WARP_CHANNELS) * WARP_CHANNELS;
    const int strip = lane / QUAD % 4, phase = strip & (phases - 1),
              pixel = (strip >> (phases - 1)) * STRIP;
    const int other_start = phases * job->weight_line;
    const int own_weights = phase * job->weight_line + place_in_line(rows * CHUNK, pixel, row);
    const int own_window =
        other_start + phase * job->other_line +
        place_in_line(channels, pixel, warp_channel + lane / 16 * 2 + lane / 2 % 2);
    const bool works = row < tile.rows_inside && warp_channel < tile.channels_inside;

    // The weights that it copies. Those of cells first_q up to end_q meet the image.
    const int own_x = tile.left + lane * x->gap.value, met_x = own_x + view->first_x;
    const int first_q = steps_below(-met_x, x->step);
    const int end_q = own_x < x->size ? least(steps_below(x->size - met_x, x->step), x->patch) : 0;
    const int weights_to = place_of_column(rows * CHUNK, lane, warp, phases, job->weight_line);
    const real *weights =
        tensor_at(&view->weights, tile.n, j - warp, 0, tile.top + warp * y->step.value) +
        own_x * view->weights.stride[4];

    // The part of the other input that it copies.
    const bool vectors = view->other_has_vectors && tile.channels_inside == channels;
    const int column = vectors ? lane % 16 * 4 : lane;
    const int layer = warp * (channels / count_warps(rows, channels)) + (vectors ? lane / 16 : 0);
    const int other_x = tile.left + view->first_x + column * x->gap.value;
    const int other_to =
        other_start + place_of_column(channels, column, layer, phases, job->other_line);
    const int other_y = other_top + j * y->step.value;
    const real *other = tensor_at(&view->other, tile.n, tile.channel + layer, other_y, other_x);

    real *memory = block_memory(), sums[THREAD_CHANNELS][STRIP] = {0};
    UNROLL_NONE
    for (int buffer = 0, ready_cells = 0;; buffer = job->stage_size - buffer) {
        copies_wait(0);
        block_barrier();
        const int cells = least(x->patch - q, CHUNK);
        if (j < end) {
            const unsigned present = first_bits(end_q - q) & ~first_bits(first_q - q);
            copy_weights(job, view, tile, memory + (buffer + weights_to), weights, j, cells,
                         present);
            copy_window(job, view, tile, memory + (buffer + other_to), other, column,
                        other_x + q * x->step.value, cells, vectors);
            copies_commit();
        }
        const real *ready = memory + job->stage_size - buffer;
        if (ready_cells > SHORT_CHUNK)
            multiply_cells(sums, ready + own_weights, ready + own_window, tile, CHUNK);
        else if (ready_cells > 0)
            multiply_cells(sums, ready + own_weights, ready + own_window, tile, SHORT_CHUNK);
        if (j >= end)
            break;
        ready_cells = works && inside(j - row, y->patch) ? cells : 0;
        const bool ends_row = q + CHUNK >= x->patch;
        weights += view->weights_steps[ends_row], other += view->other_steps[ends_row];
        j += ends_row, q = ends_row ? 0 : q + CHUNK;
    }
    block_barrier();
    store_channels(job, view, tile, sums, pair, warp_channel);
}

GPU_KERNEL(deep_backward, backward_job, 4 * WARP, 4) {
    backward_tile(job, 4, 2 * WARP_CHANNELS);
}

GPU_KERNEL(shallow_backward, backward_job, 2 * WARP, 6) {
    backward_tile(job, 4, WARP_CHANNELS);
}

#ifdef ON_HOST
static gradient_view view_gradient(const backward_job *job, const correlation_args *args,
                                   bool second) {
    const tiled_axis *y = &job->y, *x = &job->x;
    gradient_view v = {
        unpadded_output(args), args->input2, args->grad1, y->first, x->first, second};
    isize *stride = v.weights.stride;
    if (second) {
        v.other = args->input1, v.result = args->grad2;
        v.first_y = -(y->first + (y->patch - 1) * y->step.value);
        v.first_x = -(x->first + (x->patch - 1) * x->step.value);
        real *last_cell = tensor_at(&v.weights, 0, y->patch - 1, x->patch - 1, 0);
        v.weights.data = last_cell + v.first_y * stride[3] + v.first_x * stride[4];
        stride[1] = y->step.value * stride[3] - stride[1];
        stride[2] = x->step.value * stride[4] - stride[2];
    }
    const isize last_chunk = (x->patch - 1) / CHUNK;
    v.other_has_vectors = has_vectors(&v.other, x, v.first_x);
    v.weights_steps[0] = CHUNK * stride[2];
    v.weights_steps[1] = stride[1] - last_chunk * v.weights_steps[0];
    v.other_steps[0] = CHUNK * x->step.value * v.other.stride[3];
    v.other_steps[1] = y->step.value * v.other.stride[2] - last_chunk * v.other_steps[0];
    v.next_tile_row = y->step.value * stride[3] - stride[1];
    v.next_columns = WARP * x->gap.value * v.other.stride[3];
    return v;
}

bool tiled_backward(const correlation_args *args, const correlation_args *definition, gpu *device) {
    const bool is_deep = args->input1.shape[1] > WARP_CHANNELS;
    const int rows = 4, channels = is_deep ? 2 * WARP_CHANNELS : WARP_CHANNELS;
    backward_job job = {*definition, .y = tile_axis(args, 0, rows),
                        .x = tile_axis(args, 1, TILE_WIDTH), .phases = count_phases(args),
                        .scale = (real)args->scale};
    if (args->grad1.data)
        job.views[job.gradients++] = view_gradient(&job, args, false);
    if (args->grad2.data)
        job.views[job.gradients++] = view_gradient(&job, args, true);
    job.channel_tiles = make_divisor(ceil_div(args->input1.shape[1], channels));
    job.weight_line = line_size(rows * CHUNK, TILE_WIDTH / job.phases, false);
    job.other_line = line_size(channels, TILE_WIDTH / job.phases + CHUNK - 1, false);
    job.stage_size = job.phases * (job.weight_line + job.other_line);
    const isize tiles = count_tiles(&job.y) * count_tiles(&job.x) * job.channel_tiles.value;
    const gpu_grid grid = {args->input1.shape[0] * job.gradients * tiles};
    const isize bytes = 2 * job.stage_size * (isize)sizeof(real);
    if (grid.x > INT32_MAX)
        return false;
    if (is_deep)
        LAUNCH(device, deep_backward, grid, bytes, &job);
    else
        LAUNCH(device, shallow_backward, grid, bytes, &job);
    return true;
}
#endif
