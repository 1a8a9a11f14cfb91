// RoIAlign's mean. A bin's samples form a grid, so its weight on a pixel is one for the row times
// one for the column. A first kernel tabulates both, in float64, and the others then meet each
// pixel once for each bin.
//
// Forward, a warp takes one row of bins in 32 channels. It sums the rows of pixels into block
// memory, with its lanes along whichever axis is contiguous, and then sums the columns of that.
//
// Backward, a warp keeps its tile (see regions_gpu.h) in registers. It spreads each row of bins
// along the tile's columns, and then that line along its rows.
#include "kernels/regions/regions_gpu.h"

// After the GPU's stand-ins for libm.
#include "kernels/regions/spans.h"

BUILT_FOR(HALVES_TOO);

enum { POOL_WARPS = 4, RESIDENT_WARPS = 16 / REAL_WORDS }; // a lane then holds 128 numbers

// The pixels of one bin along one axis. Pixel i has the weight at `shift` + i among its RoI's.
typedef struct {
    _Alignas(16) int begin;
    int end, shift;
    int image; // or -1 if the bin is NaN
} bin_span;

// Neighbouring bins share at most two pixels, so with shifts this far apart their weights never
// meet.
enum { SHIFT_PER_BIN = 3 };
// The weight of a pixel between the samples. It is told from a true 0, which turns infinity into
// NaN.
#define UNREAD (-0.0)
#define IS_READ(weight) (!__builtin_signbit(weight))

typedef struct {
    regions r;
    roi_pool_args args;
    bin_span *spans; // for each RoI: of its rows, and then of its columns
    real *weights;
    int weights_per_roi;
    int groups_per_row, blocks_per_slab; // forward
} roi_job;

INLINE bin_span *spans_of(const roi_job *job, int roi, int axis) {
    return job->spans + (isize)roi * (job->r.bins[0] + job->r.bins[1]) + axis * job->r.bins[0];
}

INLINE real *weights_of(const roi_job *job, int roi) {
    return job->weights + (isize)roi * job->weights_per_roi;
}

// ---- The table

// Returns the pixels that it gave weights.
INLINE bin_span write_weights(span bin, int size, real *weights) {
    const near_samples near = samples_near_image(bin, size);
    const double each = 1 / bin.samples;
    int begin = -1, pixel = -1;
    double own = UNREAD, next = UNREAD; // the weights so far of `pixel` and the one after it
    UNROLL_NONE
    for (isize i = 0; i < near.count; i++) {
        const clamped_sample at = clamp_sample(place_of_sample(&near, i), size);
        if (at.low < 0)
            continue;
        if (begin < 0)
            begin = pixel = at.low;
        UNROLL_NONE
        for (; pixel < at.low; pixel++, own = next, next = UNREAD)
            weights[pixel] = (real)own;
        own += at.moves ? (1 - at.weight) * each : each;
        if (at.moves)
            next += fabs(at.weight) * each;
    }
    if (begin < 0)
        return (bin_span){0};
    weights[pixel++] = (real)own;
    if (IS_READ(next))
        weights[pixel++] = (real)next;
    return (bin_span){begin, pixel};
}

// A thread for each row and each column of bins.
GPU_KERNEL(tabulate_bins, roi_job, THREADS, 4) {
    const regions *r = &job->r;
    const unsigned item = (unsigned)block_x() * THREADS + (unsigned)thread_index();
    const unsigned per_roi = (unsigned)(r->bins[0] + r->bins[1]);
    const int roi = (int)(item / per_roi), axis = (int)(item % per_roi) >= r->bins[0];
    const int bin = (int)(item % per_roi) - axis * r->bins[0], bins = along(r->bins, axis);
    if (roi >= r->rois)
        return;
    const span whole = span_between(&job->args, roi_field(r, roi, ROI_FIRST_CORNER + x_first(axis)),
                                    roi_field(r, roi, ROI_SECOND_CORNER + x_first(axis)), bins);
    const span own = part_of_span(whole, bin, bins);
    const int image = checked_image(r, roi), size = along(r->size, axis);
    const bool is_number = image >= 0 && is_finite_span(own);
    const int shift = axis * (r->size[0] + SHIFT_PER_BIN * r->bins[0]) +
                      SHIFT_PER_BIN * (whole.size < 0 ? bins - 1 - bin : bin);
    bin_span read = {0};
    if (is_number && own.samples > 0)
        read = write_weights(own, size, weights_of(job, roi) + shift);
    job->spans[item] = (bin_span){read.begin, read.end, shift, is_number ? image : -1};
    if (bin == 0)
        note_tiles(r, roi, axis, image, fmin(whole.low, whole.high), fmax(whole.low, whole.high));
}

// ---- Forward

// Four lanes share a bin, and a warp has two sets of eight bins.
enum { QUADS = SLAB / 4, BIN_LANES = 4, SET = WARP / BIN_LANES, SETS = 2, GROUP = SETS * SET };

typedef real4 column_sums[WARP]
                         [QUADS + 1]; // [column][four channels], padded against bank conflicts

// The pixels that a warp sums at once: one bin's rows, in up to WARP columns and SLAB channels.
typedef struct {
    const stored *corner; // in row 0
    const real *weights;  // for each row
    int top, bottom, columns, channels;
} strip;

INLINE void sum_rows_by_column(const isize *stride, strip s, const int channels, column_sums to) {
    if (lane_index() >= s.columns)
        return;
    real4 sums[QUADS] = {0};
    UNROLL_NONE
    for (int y = s.top; y < s.bottom; y++) {
        const real weight = s.weights[y];
        const stored *pixel = s.corner + y * stride[2] + lane_index() * stride[3];
        if (!IS_READ(weight))
            continue;
        stored values[SLAB];
        UNROLL_ALL
        for (int c = 0; c < SLAB; c++, pixel += stride[1])
            values[c] = c < channels ? *pixel : 0;
        UNROLL_ALL
        for (int c = 0; c < SLAB; c++)
            sums[c / 4][c % 4] = fused(weight, widen(values[c]), sums[c / 4][c % 4]);
    }
    UNROLL_ALL
    for (int quad = 0; quad < QUADS; quad++)
        to[lane_index()][quad] = sums[quad];
}

INLINE void sum_rows_by_quad(const isize *stride, strip s, column_sums to) {
    enum { AT_ONCE = WARP / QUADS };
    const int quad = (int)((unsigned)lane_index() % QUADS),
              first = (int)((unsigned)lane_index() / QUADS);
    if (4 * quad >= s.channels)
        return;
    real4 sums[QUADS] = {0};
    UNROLL_NONE
    for (int y = s.top; y < s.bottom; y++) {
        const real weight = s.weights[y];
        const stored *pixel = s.corner + y * stride[2] + first * stride[3] + 4 * quad;
        if (!IS_READ(weight))
            continue;
        stored4 values[QUADS];
        UNROLL_ALL
        for (int i = 0; i < QUADS; i++, pixel += AT_ONCE * stride[3])
            values[i] = first + i * AT_ONCE < s.columns ? *(const stored4 *)pixel : (stored4){0};
        UNROLL_ALL
        for (int i = 0; i < QUADS; i++)
            sums[i] = add_scaled(sums[i], weight, widen4(values[i]));
    }
    UNROLL_ALL
    for (int i = 0; i < QUADS; i++)
        to[first + i * AT_ONCE][quad] = sums[i];
}

// The columns from the first to the last that any of the warp's bins reads.
INLINE bin_span all_columns(const bin_span own[SETS]) {
    bin_span all = {INT32_MAX, 0};
    UNROLL_ALL
    for (int set = 0; set < SETS; set++)
        all = (bin_span){least(all.begin, own[set].end ? own[set].begin : INT32_MAX),
                         most(all.end, own[set].end)};
    UNROLL_ALL
    for (int bit = BIN_LANES; bit < WARP; bit *= 2)
        all = (bin_span){least(all.begin, warp_swap(all.begin, bit)),
                         most(all.end, warp_swap(all.end, bit))};
    return all;
}

typedef real4 bin_sums[SETS][QUADS / BIN_LANES];

INLINE void add_columns(bin_sums sums, const bin_span own[SETS], const real *weights, int left,
                        column_sums summed) {
    UNROLL_ALL
    for (int set = 0; set < SETS; set++) {
        UNROLL_NONE
        for (int x = most(own[set].begin, left); x < least(own[set].end, left + WARP); x++) {
            const real weight = weights[own[set].shift + x];
            UNROLL_ALL
            for (int i = 0; i < QUADS / BIN_LANES; i++)
                if (IS_READ(weight))
                    sums[set][i] =
                        add_scaled(sums[set][i], weight,
                                   summed[x - left][lane_index() % BIN_LANES + i * BIN_LANES]);
        }
    }
}

// Blocks go through all RoIs for one slab of channels before the next, which keeps the slab in the
// cache.
INLINE void pool_row(const roi_job *job, const bool is_channels_last) {
    const regions *r = &job->r;
    const unsigned slab = (unsigned)block_x() / (unsigned)job->blocks_per_slab;
    const int warp = warp_index();
    const unsigned task =
        (unsigned)block_x() % (unsigned)job->blocks_per_slab * POOL_WARPS + (unsigned)warp;
    const unsigned bin_row = task / (unsigned)job->groups_per_row;
    const int roi = (int)(bin_row / (unsigned)r->bins[0]),
              p = (int)(bin_row % (unsigned)r->bins[0]);
    const int first_q =
        (int)(task % (unsigned)job->groups_per_row * GROUP) + lane_index() / BIN_LANES;
    const int first_channel = (int)slab * SLAB, channels = r->channels - first_channel;
    const int first_quad = lane_index() % BIN_LANES;
    if (roi >= r->rois)
        return;
    const bin_span rows = spans_of(job, roi, 0)[p];
    bin_span own[SETS];
    UNROLL_ALL
    for (int set = 0; set < SETS; set++)
        own[set] = first_q + set * SET < r->bins[1] ? spans_of(job, roi, 1)[first_q + set * SET]
                                                    : (bin_span){0};
    const bin_span all = all_columns(own);

    const isize *stride = r->input.stride;
    const stored *image =
        (const stored *)r->input.data + rows.image * stride[0] + first_channel * stride[1];
    const real *weights = weights_of(job, roi);
    real4(*summed)[QUADS + 1] = ((column_sums *)block_memory())[warp];
    enum { SUMS = sizeof(bin_sums) / sizeof(real) };
    bin_sums sums = {0};
    rare_total totals[SUMS];
    term_count terms = 0;
    for (int top = rows.begin; top < rows.end; top += LONG_SUM) {
        for (int left = all.begin; left < all.end; left += WARP) {
            const strip s = {image + left * stride[3],        weights + rows.shift, top,
                             least(top + LONG_SUM, rows.end), all.end - left,       channels};
            if (is_channels_last)
                sum_rows_by_quad(stride, s, summed);
            else if (channels >= SLAB)
                sum_rows_by_column(stride, s, SLAB, summed);
            else
                sum_rows_by_column(stride, s, channels, summed);
            warp_barrier();
            add_columns(sums, own, weights, left, summed);
            warp_barrier();
            carry_if_long(&terms, WARP, (real *)sums, 1, totals, SUMS);
        }
    }
    settle_if_long(terms, (real *)sums, 1, totals, SUMS);

    const tensor *output = &r->output;
    stored *to = (stored *)output->data + roi * output->stride[0] + p * r->bins[1] + first_q +
                 (first_channel + 4 * first_quad) * output->stride[1];
    UNROLL_ALL
    for (int set = 0; set < SETS; set++) {
        if (first_q + set * SET >= r->bins[1])
            break;
        const real nan_or_zero = (rows.image | own[set].image) < 0 ? NAN : 0;
        UNROLL_ALL
        for (int i = 0; i < SLAB / BIN_LANES; i++) {
            const int c = i / 4 * 4 * BIN_LANES + i % 4;
            if (4 * first_quad + c < channels)
                to[c * output->stride[1] + set * SET] =
                    narrow(sums[set][i / 4][i % 4] + nan_or_zero);
        }
    }
}

GPU_KERNEL(pool_any_strides, roi_job, POOL_WARPS *WARP, RESIDENT_WARPS / POOL_WARPS) {
    pool_row(job, false);
}
GPU_KERNEL(pool_channels_last, roi_job, POOL_WARPS *WARP, RESIDENT_WARPS / POOL_WARPS) {
    pool_row(job, true);
}

// ---- Backward

// Bins go in patches of 4x4, so that a lane for each of their rows and of the tile's fetches the
// weights.
enum { PATCH = WARP / TILE, HALF_WARP = WARP / 2 };

typedef real tile_line __attribute__((vector_size(TILE * sizeof(real)), aligned(16)));

typedef union {
    tile_line weights[2][PATCH]; // of a patch's rows and columns
    pixel_sums sums[WARP];       // of half a tile
} warp_memory;

typedef real tile_sums[TILE][TILE];

// Of the bin and the pixel that belong to this lane. The bin after the last repeats it.
INLINE real lane_weight(const roi_job *job, int roi, int axis, int first_bin, int bins,
                        int corner) {
    const int bin = lane_index() / TILE, pixel = corner + lane_index() % TILE;
    const bin_span read = spans_of(job, roi, axis)[first_bin + least(bin, bins - 1)];
    const real weight =
        weights_of(job, roi)[read.shift + least(pixel, read.end)]; // without a branch
    return pixel >= read.begin && pixel < read.end ? weight : (real)UNREAD;
}

INLINE void add_grads(tile_sums sums, const warp_memory *memory, real grads[PATCH][PATCH], int rows,
                      int columns) {
    UNROLL_ALL
    for (int p = 0; p < PATCH; p++) {
        if (p >= rows)
            break;
        real line[TILE] = {0};
        UNROLL_ALL
        for (int q = 0; q < PATCH; q++) {
            if (q >= columns)
                break;
            const tile_line across = memory->weights[1][q];
            UNROLL_ALL
            for (int x = 0; x < TILE; x++)
                line[x] = IS_READ(across[x]) ? fused(across[x], grads[p][q], line[x]) : line[x];
        }
        const tile_line down = memory->weights[0][p];
        UNROLL_ALL
        for (int y = 0; y < TILE; y++) {
            if (!IS_READ(down[y]))
                continue;
            UNROLL_ALL
            for (int x = 0; x < TILE; x++)
                sums[y][x] = fused(down[y], line[x], sums[y][x]);
        }
    }
}

INLINE warp_memory *memory_of(const tile *t) {
    return (warp_memory *)block_memory() + t->warp;
}

// Of the bins from row p and column q, of which `rows` and `columns` remain.
INLINE void add_patch(const roi_job *job, const tile *t, tile_sums sums, int roi, int p, int q,
                      int rows, int columns) {
    const stored *from = grad_of_bin(&job->r, t, roi, p, q);
    real grads[PATCH][PATCH];
    UNROLL_ALL
    for (int i = 0; i < PATCH; i++, from += (isize)job->r.bins[1] * SLAB) {
        UNROLL_ALL
        for (int j = 0; j < PATCH; j++)
            grads[i][j] = i < rows && j < columns ? widen(from[j * SLAB]) : 0;
    }
    const real down = lane_weight(job, roi, 0, p, rows, t->corner[0]);
    const real across = lane_weight(job, roi, 1, q, columns, t->corner[1]);
    warp_barrier();
    ((real *)memory_of(t)->weights[0])[lane_index()] = down;
    ((real *)memory_of(t)->weights[1])[lane_index()] = across;
    warp_barrier();
    add_grads(sums, memory_of(t), grads, rows, columns);
}

INLINE int bits_spanned(unsigned bits) {
    return WARP - __builtin_clz(bits) - __builtin_ctz(bits);
}

// Half the lanes look for the rows of bins that meet the tile, and half for the columns.
INLINE void add_roi(const roi_job *job, const tile *t, tile_sums sums, tile_carries *carries,
                    int roi) {
    const int axis = lane_index() / HALF_WARP, corner = along(t->corner, axis), *bins = job->r.bins;
    for (int first_p = 0; first_p < bins[0]; first_p += HALF_WARP) {
        for (int first_q = 0; first_q < bins[1]; first_q += HALF_WARP) {
            const int bin = (axis ? first_q : first_p) + lane_index() % HALF_WARP;
            const bin_span read =
                bin < along(bins, axis) ? spans_of(job, roi, axis)[bin] : (bin_span){0};
            const unsigned meeting = warp_ballot(read.begin < corner + TILE && read.end > corner);
            for (unsigned ps = meeting & 0xffff; ps; ps &= ~0U << (__builtin_ctz(ps) + PATCH))
                for (unsigned qs = meeting >> HALF_WARP; qs;
                     qs &= ~0U << (__builtin_ctz(qs) + PATCH)) {
                    add_patch(job, t, sums, roi, first_p + __builtin_ctz(ps),
                              first_q + __builtin_ctz(qs), bits_spanned(ps), bits_spanned(qs));
                    carry_if_long(&carries->terms, PATCH, (real *)sums, 1, carries->totals,
                                  TILE * TILE);
                }
        }
    }
}

GPU_KERNEL(spread_to_tiles, roi_job, TILE_WARPS *WARP, RESIDENT_WARPS / TILE_WARPS) {
    tile t = tile_of_warp(&job->r);
    tile_sums sums = {0};
    rare_total totals[TILE * TILE];
    tile_carries carries = {totals};
    for (int roi = next_roi(&job->r, &t); roi >= 0; roi = next_roi(&job->r, &t))
        add_roi(job, &t, sums, &carries, roi);
    settle_if_long(carries.terms, (real *)sums, 1, totals, TILE * TILE);
    UNROLL_ALL
    for (int half = 0; half < 2; half++) {
        block_barrier();
        UNROLL_ALL
        for (int pixel = 0; pixel < WARP; pixel++)
            memory_of(&t)->sums[pixel][lane_index()] =
                sums[half * TILE / 2 + pixel / TILE][pixel % TILE];
        block_barrier();
        store_half(&job->r, &t, half, memory_of(&t)->sums[0], sizeof(warp_memory) / sizeof(real));
    }
}

#ifdef ON_HOST
static roi_job plan_job(gpu *device, const roi_pool_args *args, tensor image) {
    return (roi_job){
        plan_regions(device, image, args->rois, args->output, args->bins, args->counts_in_float32),
        *args};
}

static void tabulate(gpu *device, roi_job *job) {
    const regions *r = &job->r;
    const isize lines = (isize)r->bins[0] + r->bins[1],
                items = gpu_small_count(device, r->rois * lines);
    job->weights_per_roi = (int)(SHIFT_PER_BIN * lines + r->size[0] + r->size[1]);
    job->weights = GPU_ARRAY(device, real, (isize)r->rois * job->weights_per_roi);
    job->spans = GPU_ARRAY(device, bin_span, items);
    LAUNCH(device, tabulate_bins, blocks_for(items, THREADS), 0, job);
}

// The host waits only for the table, and goes on while the bins are pooled.
status KERNEL(roi_pool_forward)(const roi_pool_args *args, gpu *device) {
    if (args->rois.shape[0] == 0)
        return STATUS_OK;
    roi_job job = plan_job(device, args, args->input);
    job.r.status = gpu_status_word(device);
    tabulate(device, &job);
    const status checked = gpu_await_status(device, job.r.status);
    if (checked != STATUS_OK)
        return checked;
    job.groups_per_row = (int)ceil_div(job.r.bins[1], GROUP);
    const isize tasks =
        gpu_small_count(device, (isize)job.r.rois * job.r.bins[0] * job.groups_per_row);
    job.blocks_per_slab = (int)ceil_div(tasks, POOL_WARPS);
    const gpu_grid grid = {gpu_small_count(device, (isize)job.blocks_per_slab * job.r.slabs)};
    if (reads_in_quads(&args->input))
        LAUNCH(device, pool_channels_last, grid, sizeof(column_sums[POOL_WARPS]), &job);
    else
        LAUNCH(device, pool_any_strides, grid, sizeof(column_sums[POOL_WARPS]), &job);
    return STATUS_OK;
}

status KERNEL(roi_pool_backward)(const roi_pool_args *args, gpu *device) {
    roi_job job = plan_job(device, args, args->grad_input);
    const gpu_grid grid = plan_tiles(device, &job.r);
    tabulate(device, &job);
    LAUNCH(device, spread_to_tiles, grid, sizeof(warp_memory[TILE_WARPS]), &job);
    return STATUS_OK;
}
#endif
