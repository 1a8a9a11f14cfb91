// A block owns some sites' sums for a tile of the outputs, which wait in block memory between taps.
// For each tap it copies the pairs' inputs and the weights there, a step of channels at a time, and
// multiplies them in registers. Each tap is summed from 0, as on a CPU, so the bits are usually the
// same. The features' gradient is the same kernel on the inverse table.
#include "kernels/sparse/convolve.h"

#include "kernels/sparse/pairs_gpu.h"

enum {
    SITES = 112 * 4 / sizeof(real), // of a block
    DEPTH = 16 * 4 / sizeof(real),  // the channels of a step
    LISTED_TAPS = 8,
    MOST_ROWS = 7, // of a thread
    MOST_QUADS = 2,
};

typedef struct {
    tensor weights;
    real *packed; // [column tile][tap][channel][column], with zeros up to whole steps and tiles
    int depth, tile;
} pack_job;

GPU_KERNEL(pack_weights, pack_job, PLAIN_THREADS, 8) {
    const isize *shape = job->weights.shape, *stride = job->weights.stride;
    const unsigned each = (unsigned)job->depth * job->tile / PLAIN_THREADS,
                   matrix = block_x() / each;
    const unsigned place = block_x() % each * PLAIN_THREADS + thread_index(),
                   channel = place / job->tile;
    const unsigned tap = matrix % (unsigned)shape[0];
    const unsigned output = matrix / (unsigned)shape[0] * job->tile + place % job->tile;
    const real *from = (const real *)job->weights.data + tap * stride[0] + channel * stride[1];
    job->packed[(isize)block_x() * PLAIN_THREADS + thread_index()] =
        channel < shape[1] && output < shape[2] ? from[output * stride[2]] : 0;
}

typedef struct {
    quad_rows features;
    const real4 *weights;
    sized_table table;
    tensor bias, output;
    int channels, depth, column_tiles;
    const int32_t *result;
} conv_job;

// A block's tile of outputs is `lanes` * `quads` quads wide, and a thread has `quads` of them in
// each row.
typedef struct {
    unsigned lanes, quads;
} tile_shape;

typedef struct {
    real4 inputs[2][SITES][DEPTH / QUAD];
    uint32_t pair_inputs[LISTED_TAPS][SITES];
    uint16_t pair_sums[LISTED_TAPS][SITES]; // from sums_of_site
    int counts[LISTED_TAPS];
    real4
        tiles[]; // each as wide as the block's: the sites' sums, and then the weights of two steps
} conv_memory;

INLINE real4 *staged_weights(conv_memory *m, int stage, const tile_shape shape) {
    return m->tiles + (SITES + stage * DEPTH) * shape.lanes * shape.quads;
}

// The byte where its first quad is. Odd sites have theirs in another order, and so in other banks.
INLINE unsigned sums_of_site(unsigned site, const tile_shape shape) {
    return (site * shape.lanes * shape.quads + site % 2 * 4 % shape.lanes) * sizeof(real4);
}

INLINE real4 *sum_at(conv_memory *m, unsigned site_sums, unsigned quad) {
    return (real4 *)((char *)m->tiles + (site_sums ^ quad * (unsigned)sizeof(real4)));
}

// `weights` is this thread's first quad of the first listed tap.
INLINE void start_step(const conv_job *job, conv_memory *m, const real4 *weights, int listed,
                       int channel, int stage, const tile_shape shape) {
    enum { ACROSS = DEPTH / QUAD, DOWN = THREADS / ACROSS, COPIES = (SITES + DOWN - 1) / DOWN };
    const unsigned thread = (unsigned)thread_index(), width = shape.lanes * shape.quads;
    const unsigned quad = (unsigned)channel / QUAD + thread % ACROSS;
    const int left = m->counts[listed] - (int)(thread / ACROSS);
    uint32_t inputs[COPIES];
    UNROLL_ALL
    for (int i = 0; i < COPIES; i++)
        inputs[i] = (m->pair_inputs[listed] + thread / ACROSS)[i * DOWN];
    weights = rows_below(weights, listed * job->depth + channel, width * sizeof(real4));
    UNROLL_ALL
    for (unsigned i = 0; i < DEPTH * width; i += THREADS)
        if (i + THREADS <= DEPTH * width || i + thread < DEPTH * width)
            copy_quad(staged_weights(m, stage, shape) + thread + i, weights + i, true);
    UNROLL_ALL
    for (int i = 0; i < COPIES; i++)
        if (i * DOWN < left)
            copy_quad((real4 *)m->inputs[stage] + thread + i * THREADS,
                      rows_below(job->features.data + quad, inputs[i], job->features.row_bytes),
                      quad * QUAD < (unsigned)job->channels);
    copies_commit();
}

typedef struct {
    int listed, count, stage;
    bool is_first, is_last; // among its tap's
} step;

// The thread's pairs are own.row and every THREADS / lanes after it. Only the last may be past the
// list.
INLINE void multiply_step(conv_memory *m, step s, seat own, real4 sums[MOST_ROWS][MOST_QUADS],
                          const int rows, const tile_shape shape) {
    const int spacing = (int)(THREADS / shape.lanes);
    UNROLL_ALL
    for (int r = 0; r < rows; r++) {
        UNROLL_ALL
        for (unsigned q = 0; q < shape.quads; q++)
            sums[r][q] = s.is_first ? (real4){0} : sums[r][q];
    }
    const real4 *weights = staged_weights(m, s.stage, shape) + own.column;
    const real4 *inputs = m->inputs[s.stage][own.row];
    UNROLL_NONE // more would not fit the instruction cache
    for (int quad = 0; quad < DEPTH / QUAD; quad++) {
        real4 values[MOST_ROWS];
        UNROLL_ALL
        for (int r = 0; r < rows; r++)
            values[r] = inputs[r * spacing * (DEPTH / QUAD) + quad];
        UNROLL_ALL
        for (int c = 0; c < QUAD; c++) {
            const real4 *weight = weights + (quad * QUAD + c) * (int)(shape.quads * shape.lanes);
            UNROLL_ALL
            for (int r = 0; r < rows; r++) {
                UNROLL_ALL
                for (unsigned q = 0; q < shape.quads; q++)
                    sums[r][q] = add_crossed(sums[r][q], values[r][c], weight[q * shape.lanes]);
            }
        }
    }
    if (!s.is_last)
        return;
    UNROLL_ALL
    for (int r = 0; r < rows; r++) {
        if (r == rows - 1 && own.row + r * spacing >= s.count)
            break;
        real4 *home = sum_at(m, (m->pair_sums[s.listed] + own.row)[r * spacing], own.column);
        UNROLL_ALL
        for (unsigned q = 0; q < shape.quads; q++)
            home[q * shape.lanes] += sums[r][q];
    }
}

// Each number of rows has its own code.
INLINE void multiply_rows(conv_memory *m, step s, seat own, real4 sums[MOST_ROWS][MOST_QUADS],
                          int rows, const tile_shape shape) {
#define ROWS_CASE(count)                                                                           \
    case count:                                                                                    \
        if (((count) - 1) * (THREADS / shape.lanes) < SITES)                                       \
            multiply_step(m, s, own, sums, count, shape);                                          \
        break
    switch (rows) {
        ROWS_CASE(1);
        ROWS_CASE(2);
        ROWS_CASE(3);
        ROWS_CASE(4);
        ROWS_CASE(5);
        ROWS_CASE(6);
        ROWS_CASE(7);
    default:
        break;
    }
}

// `used` has a bit for each listed tap with pairs. Each step's operands are copied during the one
// before.
INLINE void add_listed_taps(const conv_job *job, conv_memory *m, const real4 *weights,
                            unsigned used, const tile_shape shape) {
    const unsigned spacing = THREADS / shape.lanes;
    start_step(job, m, weights, __builtin_ctz(used), 0, 0, shape);
    for (step s = {.stage = 0}; used;) {
        s.listed = __builtin_ctz(used), s.count = m->counts[s.listed];
        used &= used - 1;
        // The first warps get a row more than the others, so they take turns.
        const unsigned thread = (unsigned)(thread_index() + s.listed * WARP) % THREADS;
        const seat own = seat_of(thread, shape.lanes);
        const int rows =
            (int)((s.count - thread / WARP * (WARP / shape.lanes) + spacing - 1) / spacing);
        real4 sums[MOST_ROWS][MOST_QUADS];
        for (int channel = 0; channel < job->channels; channel += DEPTH, s.stage ^= 1) {
            s.is_first = channel == 0, s.is_last = channel + DEPTH >= job->channels;
            copies_wait(0);
            block_barrier();
            if (!s.is_last || used)
                start_step(job, m, weights, s.is_last ? __builtin_ctz(used) : s.listed,
                           s.is_last ? 0 : channel + DEPTH, s.stage ^ 1, shape);
            multiply_rows(m, s, own, sums, rows, shape);
        }
    }
}

INLINE void convolve_tile(const conv_job *job, const tile_shape shape) {
    enum { WORDS = (SITES + WARP - 1) / WARP };
    conv_memory *m = block_memory();
    const unsigned thread = (unsigned)thread_index(), width = shape.lanes * shape.quads,
                   warp = thread / WARP;
    const unsigned column_tile = (unsigned)block_x() % job->column_tiles;
    const isize first = (isize)((unsigned)block_x() / job->column_tiles) * SITES;
    const isize end = imin(first + SITES, job->output.shape[0]), outputs = job->output.shape[1];
    const int taps = job->channels ? (int)job->table.entries.shape[0] : 0;
    UNROLL_ALL
    for (unsigned i = 0; i < SITES * width; i += THREADS)
        if (i + THREADS <= SITES * width || i + thread < SITES * width)
            m->tiles[thread + i] = (real4){0};
    for (int first_tap = 0; first_tap < taps; first_tap += LISTED_TAPS) {
        int32_t entries[LISTED_TAPS / WARPS][WORDS];
        UNROLL_ALL
        for (int i = 0, tap = first_tap + (int)warp; i < LISTED_TAPS / WARPS; i++, tap += WARPS)
            read_entries(&job->table, tap, first, tap < taps ? end : first, entries[i], WORDS);
        block_barrier();
        UNROLL_ALL
        for (int i = 0, listed = (int)warp; i < LISTED_TAPS / WARPS; i++, listed += WARPS)
            m->counts[listed] = list_pairs(
                entries[i], WORDS, (int)sums_of_site(thread % WARP, shape),
                (int)sums_of_site(WARP, shape), m->pair_inputs[listed], m->pair_sums[listed]);
        block_barrier();
        const unsigned used =
            warp_ballot(lane_index() < LISTED_TAPS && m->counts[lane_index()] > 0);
        const isize matrix = (isize)column_tile * taps + first_tap;
        if (used)
            add_listed_taps(job, m, job->weights + matrix * job->depth * width + thread, used,
                            shape);
    }
    block_barrier();
    const unsigned tile = width * QUAD, column = thread % tile,
                   output = column_tile * tile + column;
    if (output >= outputs)
        return;
    const real bias =
        unless_refused(job->result, job->bias.data ? *tensor_at(&job->bias, output, 0, 0, 0) : 0);
    real *to = (real *)job->output.data + first * outputs + output;
    for (unsigned site = thread / tile; site < (unsigned)(end - first); site += THREADS / tile)
        to[site * outputs] =
            ((real *)sum_at(m, sums_of_site(site, shape), column / QUAD))[column % QUAD ^ 1] + bias;
}

GPU_KERNEL(convolve_16, conv_job, THREADS, 7 / REAL_WORDS) {
    convolve_tile(job, (tile_shape){4, 1});
}
GPU_KERNEL(convolve_32, conv_job, THREADS, 5 / REAL_WORDS) {
    convolve_tile(job, (tile_shape){8, 1});
}
GPU_KERNEL(convolve_64, conv_job, THREADS, 4 / REAL_WORDS) {
    convolve_tile(job, (tile_shape){8, 2});
}

#ifdef ON_HOST
// The host waits only for the table's check, and goes on while the sums are made.
status KERNEL(sparse_conv)(const sparse_conv_args *args, gpu *device) {
    const isize *shape = args->weights.shape, inputs = args->features.shape[0];
    const int tile = shape[2] <= 16 ? 16 : shape[2] <= 32 ? 32 : 64;
    const isize depth = round_up(shape[1], imax(DEPTH, PLAIN_THREADS / tile)),
                column_tiles = ceil_div(shape[2], tile);
    gpu_small_count(device, imax(depth * tile, imax(shape[0], shape[2])));
    const int32_t *result = args->checks ? check_table(device, &args->table, inputs) : NULL;
    const status checked = gpu_await_status(device, result);
    if (checked != STATUS_OK)
        return checked;
    const isize count = column_tiles * shape[0] * depth * tile;
    const pack_job pack = {args->weights, GPU_ARRAY(device, real, count), (int)depth, tile};
    LAUNCH(device, pack_weights, (gpu_grid){count / PLAIN_THREADS}, 0, &pack);
    const conv_job job = {.features = in_quads(device, args->features),
                          .weights = (const real4 *)pack.packed,
                          .table = {args->table, inputs},
                          .bias = args->bias,
                          .output = args->output,
                          .channels = (int)shape[1],
                          .depth = (int)depth,
                          .column_tiles = (int)column_tiles,
                          .result = result};
    gpu_kernel *kernel = tile == 16   ? &convolve_16_kernel
                         : tile == 32 ? &convolve_32_kernel
                                      : &convolve_64_kernel;
    gpu_launch(device, kernel, (gpu_grid){ceil_div(args->output.shape[0], SITES) * column_tiles},
               (isize)sizeof(conv_memory) + (SITES + 2 * DEPTH) * tile * (isize)sizeof(real), &job);
    return STATUS_OK;
}
#endif
