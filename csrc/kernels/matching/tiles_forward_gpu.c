// A block multiplies four rows of input1 with four of input2, for one short chunk or two long ones.
// A warp takes two rows of each, for one chunk, and a quad their four pairs. The warp's 8 strips
// lie side by side, unless the image is narrow or blocks are few: then the tile is narrower, and
// they take `slices` of the channels.
#include "kernels/matching/tiles_gpu.h"

enum { ROWS = 4, CHUNK_WARPS = 4, STAGES = 2, STAGE_CHANNELS = 8, DEPTH = ROWS * STAGE_CHANNELS };

typedef struct {
    tensor image;
    int start, line; // in a stage
    int unit;        // the pixels of one copy: 1 or 4
    int place_step;  // from one of a thread's copies to the next
    isize source_step;
} tiled_input;

typedef struct {
    tiled_input inputs[2];
    tensor output;
    tiled_axis y, x;
    divisor row_runs, cell_runs; // the blocks that share a tile of input1
    int phases, slices, width, stage_size;
    int slice_channels, last_slice_channels;
    real scale;
} forward_job;

// A thread's share in copying an input: some columns of one row, to the places from `begin` up to
// `end`. What lies outside the image is not copied, for it reaches only results that are masked.
typedef struct {
    const real *from;
    int begin, end;
} row_share;

INLINE row_share find_share(const forward_job *job, const tiled_input *input, int n, int top,
                            int left, int columns) {
    const int lanes = job->width / 2, slice = lane_index() * job->slices / WARP,
              warp = thread_index() / WARP;
    const int row = warp % ROWS, y = top + row * job->y.step.value;
    const int turn = warp / ROWS * lanes + (lane_index() & (lanes - 1));
    const int first = steps_below(-left, job->x.gap) + turn * input->unit;
    const int end = least(columns, steps_below(job->x.size - left, job->x.gap));
    const int shift = job->phases - 1, phase = first & shift;
    const int start = input->start + (slice * job->phases + phase) * input->line;
    const int begin = start + place_in_line(DEPTH, first >> shift, row);
    const bool copies = first < end && inside(y, job->y.size);
    const int channel = slice * job->slice_channels;
    return (row_share){
        tensor_at(&input->image, n, channel, y, left + first * job->x.gap.value), begin,
        copies ? start + place_in_line(DEPTH, (end - phase + shift) >> shift, row) : begin};
}

// Starts to copy the next stage: the channels from `channel`, of the `channels` in the thread's
// slice.
INLINE void copy_share(const forward_job *job, const tiled_input *input, row_share *share,
                       int channel, int channels, real *to) {
    const isize stride = input->image.stride[1];
    const real *from = share->from;
    share->from += STAGE_CHANNELS * stride;
    UNROLL_NONE
    for (int place = share->begin; place < share->end; place += input->place_step) {
        if (channel + STAGE_CHANNELS > job->last_slice_channels)
            copy_last_layers(to + place, ROWS, from, stride, STAGE_CHANNELS, channels - channel,
                             input->unit == 4);
        else if (input->unit == 4)
            copy_vectors(to + place, ROWS, from, stride, STAGE_CHANNELS, true);
        else
            copy_layers(to + place, ROWS, from, stride, STAGE_CHANNELS, ~0U);
        from += input->source_step;
    }
}

INLINE void multiply_channels(real sums[CHUNK][STRIP], const real *strip, const real *window,
                              int cells) {
    UNROLL_BY(2)
    for (int c = 0; c < STAGE_CHANNELS; c++, strip += 4 * ROWS, window += 4 * ROWS) {
        const real4 a[] = {*(const real4 *)strip,
                           *(const real4 *)(strip + place_in_line(DEPTH, 4, 0))};
        real4 b = {0};
        // The window's pixel k is cell k - i of pixel i.
        UNROLL_ALL
        for (int k = 0; k < STRIP + cells - 1; k++) {
            if (k % 4 == 0)
                b = *(const real4 *)(window + place_in_line(DEPTH, k, 0));
            UNROLL_ALL
            for (int i = 0; i < STRIP; i++)
                if (inside(k - i, cells)) // NOLINTNEXTLINE(*.CallAndMessage): it misreads `a`
                    sums[k - i][i] = fused(a[i / 4][i % 4], b[k % 4], sums[k - i][i]);
        }
    }
}

// Stores a warp's sums. Its first pair of rows is pixel row `top` and patch row p.
INLINE void store_cells(const forward_job *job, real sums[CHUNK][STRIP], int chunk, int n, int p,
                        int q, int top, int left) {
    const tiled_axis *y = &job->y, *x = &job->x;
    const int x1 = left + lane_index() * x->gap.value, apart = WARP * x->gap.value;
    const int columns = least(job->width, steps_below(x->size - left, x->gap));
    real *results[QUAD];
    int columns_left[QUAD]; // from the lane's own
    UNROLL_ALL
    for (int member = 0; member < QUAD; member++) {
        const int own_p = p + member / 2 - member % 2, y1 = top + member % 2 * y->step.value;
        columns_left[member] = inside(own_p, y->patch) && y1 < y->size ? columns - lane_index() : 0;
        results[member] = tensor_at(&job->output, n, own_p, q, y1) + x1;
    }
    UNROLL_ALL
    for (int cell = 0; cell < chunk; cell++) {
        if (q + cell >= x->patch)
            continue;
        real values[2][QUAD];
        trade_strips(values, sums[cell], job->scale, job->phases);
        const int x2 = x1 + x->first + (q + cell) * x->step.value;
        UNROLL_ALL
        for (int member = 0; member < QUAD; results[member++] += job->output.stride[2]) {
            UNROLL_ALL
            for (int half = 0; half < 2; half++)
                store_if(columns_left[member] > half * WARP, results[member] + half * apart,
                         inside(x2 + half * apart, x->size) ? values[half][member] : 0);
        }
    }
}

INLINE void forward_tile(const forward_job *job, int chunks, int chunk) {
    const tiled_axis *y = &job->y, *x = &job->x;
    const tiled_input *input1 = &job->inputs[0], *input2 = &job->inputs[1];
    int n = block_x();
    const int first_q = take_quick_digit(&n, job->cell_runs) * chunks * chunk;
    const int left = take_origin(&n, x, job->width);
    const int first_p =
        take_quick_digit(&n, job->row_runs) * ROWS; // between the first rows of the two inputs
    const int top = take_origin(&n, y, ROWS);
    const int left2 = left + x->first + first_q * x->step.value;
    const int top2 = top + y->first + first_p * y->step.value;
    const int columns2 = job->width + job->phases * (least(x->patch - first_q, chunks * chunk) - 1);

    const int warp = thread_index() / WARP, pair1 = warp % 2 * 2, pair2 = warp / 2 % 2 * 2;
    const int chunk_start = warp / CHUNK_WARPS % chunks * chunk,
              cells = x->patch - first_q - chunk_start;
    const int row1 = pair1 + lane_index() % 2, row2 = pair2 + lane_index() / 2 % 2;
    const bool works = cells > 0 && inside(first_p + row2 - row1, y->patch) &&
                       top + row1 * y->step.value < y->size &&
                       inside(top2 + row2 * y->step.value, y->size);

    // The strips of a warp are ordered by slice, then from left to right, then by phase.
    const int strip = lane_index() / QUAD, slice = strip * job->slices / WARP_STRIPS;
    const int line = slice * job->phases + (strip & (job->phases - 1));
    const int pixel = ((strip & (job->width / STRIP - 1)) >> (job->phases - 1)) * STRIP;
    const int own1 = line * input1->line + place_in_line(DEPTH, pixel, row1);
    const int own2 =
        input2->start + line * input2->line + place_in_line(DEPTH, pixel + chunk_start, row2);
    const int channels = slice + 1 < job->slices ? job->slice_channels : job->last_slice_channels;

    row_share share1 = find_share(job, input1, n, top, left, job->width);
    row_share share2 = find_share(job, input2, n, top2, left2, columns2);
    real *memory = block_memory(), sums[CHUNK][STRIP] = {0};
    const bool meets_image = top2 < y->size && top2 + (ROWS - 1) * y->step.value >= 0;
    const int stages =
        meets_image ? (job->slice_channels + STAGE_CHANNELS - 1) / STAGE_CHANNELS : 0;
    UNROLL_NONE
    for (int stage = 1 - STAGES; stage < stages; stage++) {
        copies_wait(STAGES - 2);
        block_barrier();
        const int next = stage + STAGES - 1;
        if (next < stages) {
            real *to = memory + (unsigned)next % STAGES * job->stage_size;
            copy_share(job, input1, &share1, next * STAGE_CHANNELS, channels, to);
            copy_share(job, input2, &share2, next * STAGE_CHANNELS, channels, to);
        }
        copies_commit();
        if (stage >= 0 && works) {
            const real *ready = memory + (unsigned)stage % STAGES * job->stage_size;
            multiply_channels(sums, ready + own1, ready + own2, chunk);
        }
    }
    block_barrier();

    UNROLL_NONE
    for (int lanes = job->width / 2; lanes < WARP; lanes *= 2) { // adds up the slices
        UNROLL_ALL
        for (int k = 0; k < chunk * STRIP; k++)
            sums[k / STRIP][k % STRIP] += warp_swap_real(sums[k / STRIP][k % STRIP], lanes);
    }
    const int p = first_p + pair2 - pair1;
    store_cells(job, sums, chunk, n, p, first_q + chunk_start, top + pair1 * y->step.value, left);
}

GPU_KERNEL(short_forward, forward_job, CHUNK_WARPS *WARP, 4) {
    forward_tile(job, 1, SHORT_CHUNK);
}

GPU_KERNEL(long_forward, forward_job, 2 * CHUNK_WARPS * WARP, 2) {
    forward_tile(job, 2, CHUNK);
}

#ifdef ON_HOST
static forward_job plan_forward(const correlation_args *args, bool is_short, int slices) {
    const int phases = count_phases(args), width = WARP_STRIPS * STRIP / slices,
              pixels = width / phases;
    const int chunks = is_short ? 1 : 2, cells = is_short ? SHORT_CHUNK : chunks * CHUNK;
    forward_job job = {.inputs = {{args->input1}, {args->input2}},
                       .output = unpadded_output(args),
                       .y = tile_axis(args, 0, ROWS),
                       .x = tile_axis(args, 1, width),
                       .phases = phases,
                       .slices = slices,
                       .width = width,
                       .scale = (real)args->scale};
    job.row_runs = make_divisor(ceil_div(job.y.patch + ROWS - 1, ROWS));
    job.cell_runs = make_divisor(ceil_div(job.x.patch, cells));
    job.slice_channels = (int)ceil_div(args->input1.shape[1], slices);
    job.last_slice_channels = (int)args->input1.shape[1] - (slices - 1) * job.slice_channels;
    for (int second = 0; second < 2; second++) {
        tiled_input *input = &job.inputs[second];
        input->start = job.stage_size;
        input->line = line_size(DEPTH, second ? pixels + cells - 1 : pixels, pixels == STRIP);
        input->unit = has_vectors(&input->image, &job.x, second ? job.x.first : 0) ? 4 : 1;
        const int columns = chunks * width / 2 * input->unit; // that a row's threads copy at once
        input->place_step = place_in_line(DEPTH, columns / phases, 0);
        input->source_step = columns * job.x.gap.value * input->image.stride[3];
        job.stage_size += slices * phases * input->line;
    }
    return job;
}

static isize forward_blocks(const forward_job *job) {
    const isize tiles = job->output.shape[0] * count_tiles(&job->y) * count_tiles(&job->x);
    return tiles * job->row_runs.value * job->cell_runs.value;
}

static isize forward_bytes(const forward_job *job) {
    return STAGES * job->stage_size * (isize)sizeof(real);
}

bool tiled_forward(const correlation_args *args, gpu *device) {
    const bool is_short = args->output.shape[2] <= SHORT_CHUNK;
    forward_job job = plan_forward(args, is_short, 1);
    // This leaves each slice at least one channel.
    while (job.width > job.phases * STRIP && job.slice_channels > 2 * STAGE_CHANNELS) {
        const forward_job finer = plan_forward(args, is_short, 2 * job.slices);
        const bool pays =
            finer.x.tiles.value == 1 || forward_blocks(&finer) <= 3 * device->processors;
        if (!pays || forward_bytes(&finer) > MOST_BLOCK_MEMORY)
            break;
        job = finer;
    }
    const gpu_grid grid = {forward_blocks(&job)};
    if (grid.x > INT32_MAX)
        return false;
    if (args->axes[0].padding > 0 || args->axes[1].padding > 0)
        gpu_zero(device, args->output.data, bytes_of(&args->output));
    if (is_short)
        LAUNCH(device, short_forward, grid, forward_bytes(&job), &job);
    else
        LAUNCH(device, long_forward, grid, forward_bytes(&job), &job);
    return true;
}
#endif
