// The samples' gradient is [position][output] times the weights. Its products with the pixels are
// one block's share of the offset's and the mask's gradients, and spread over the pixels it is the
// input's.
//
// With a block of an image for every thread, a chunk's samples are spread at once, from the cache.
// With more threads they are stored, so that one loop can split by chunks and the next by bands.
#include "kernels/convolution/gradients.h"

#include "primitives/image/bands.h"
#include "runtime/budgets.h"

enum { BY_Y, BY_X, BY_MASK, SLOPES };

typedef struct {
    const convolution *conv;
    isize chunk_size, chunks; // of each image
    real *weights;            // [piece][output][tap, channel]
    real *shares;             // [image][block][tap][SLOPES][position], or NULL
    real *upstream;           // a chunk's for each worker
    real *grads;              // of the samples: a chunk's for each worker, unless they are stored
    // If they are: [unit][piece of the block][position][tap, channel]
    isize most_pieces;
    range stored_units;
    image_items items; // the chunks
} data_job;

static void copy_weights(const void *context, range rows, int worker) {
    const data_job *job = context;
    const convolution *conv = job->conv;
    for (isize row = rows.begin; row < rows.end; row++) {
        const piece *p = &conv->pieces[row / conv->group_outputs];
        real *to = job->weights + row * conv->row_size;
        zero_row(to, conv->row_size);
        copy_matrix((matrix){to, range_size(p->channels), 1},
                    filter_of(conv, &conv->args->weight, p, row % conv->group_outputs), conv->taps,
                    range_size(p->channels));
    }
}

static matrix grads_of(const data_job *job, const chunk *c, const piece *p, int worker) {
    const convolution *conv = job->conv;
    isize row = worker * job->chunk_size;
    if (range_size(job->stored_units) > 0) {
        const isize unit = c->n * conv->blocks + p->block - job->stored_units.begin;
        const isize within = p - conv->pieces - conv->block_starts[p->block];
        row = (unit * job->most_pieces + within) * conv->positions + c->first;
    }
    return (matrix){job->grads + row * conv->row_size, conv->row_size, 1};
}

static void multiply_chunk(const data_job *job, const chunk *c, const piece *p, int worker) {
    const convolution *conv = job->conv;
    const isize outputs = conv->group_outputs, first_row = (p - conv->pieces) * outputs;
    const matrix upstream = {job->upstream + worker * job->chunk_size * outputs, outputs, 1};
    copy_matrix(upstream, transposed(upstream_of(conv, c, p)), c->count, outputs);
    KERNEL(multiply)(&(product){
        .left = upstream,
        .right = panels_by_rows(job->weights + first_row * conv->row_size, conv->row_size),
        .result = grads_of(job, c, p, worker),
        .rows = c->count,
        .columns = conv->taps * range_size(p->channels),
        .inner = outputs});
}

static real *share_of(const data_job *job, isize n, isize block, isize tap, int slope) {
    const convolution *conv = job->conv;
    return job->shares +
           (((n * conv->blocks + block) * conv->taps + tap) * SLOPES + slope) * conv->positions;
}

static void add_share(const data_job *job, const chunk *c, const piece *p, isize tap, isize offset,
                      quad_slopes found) {
    const vec slopes[SLOPES] = {
        [BY_Y] = found.by_y, [BY_X] = found.by_x, [BY_MASK] = found.by_scale};
    for (int slope = 0; slope < SLOPES; slope++) {
        real *to = share_of(job, c->n, p->block, tap, slope) + c->first + offset;
        const vec before = p->in_block ? vec_load_first(to, 1, c->count - offset) : (vec){0};
        vec_store_first(to, 1, c->count - offset, before + slopes[slope]);
    }
}

// Spreads the samples' gradient if there is a band.
static void visit_samples(const data_job *job, const chunk *c, const piece *p, bool finds_shares,
                          const band *to, int worker) {
    const convolution *conv = job->conv;
    const isize channels = range_size(p->channels), width = conv->args->input.shape[3];
    const matrix grads = grads_of(job, c, p, worker);
    const pixel_list image =
        finds_shares ? pixels_of_piece(conv, c->n, p) : whole_list(NULL, NULL, 0, 0);
    pixel_list sums = {0};
    if (to)
        sums = (pixel_list){.data = to->sums.data + p->in_block,
                            .outside = to->sink,
                            .stride = to->sums.column_stride,
                            .channels = channels,
                            .pixels = {to->rows.begin * width, to->rows.end * width}};
    for (isize i = 0; i < c->count; i += LANES) {
        for (isize tap = 0; tap < conv->taps; tap++) {
            const matrix own = matrix_from(grads, i, tap * channels);
            quads q;
            KERNEL(locate_tap)(conv, c, p->deform_group, tap, i, &q);
            if (to)
                spread_quads(&sums, &q, c->count - i, range_size(sums.pixels) == conv->area,
                             own.data, own.row_stride);
            if (!finds_shares)
                continue;
            real dots[QUAD][LANES] = {0};
            for (isize lane = 0; lane < imin(LANES, c->count - i); lane++)
                dot_quad(&image, &q, lane, matrix_at(own, lane, 0), dots);
            add_share(job, c, p, tap, i, slopes_from_dots(&q, dots));
        }
    }
}

static void visit_block(const data_job *job, isize item, isize block, bool multiplies, band *to,
                        int worker) {
    const convolution *conv = job->conv;
    chunk c;
    take_chunk(conv, item / job->chunks, item % job->chunks * job->chunk_size, job->chunk_size, &c);
    for (isize i = conv->block_starts[block]; i < conv->block_starts[block + 1]; i++) {
        if (multiplies)
            multiply_chunk(job, &c, &conv->pieces[i], worker);
        if (to || job->shares)
            visit_samples(job, &c, &conv->pieces[i], multiplies && job->shares, to, worker);
    }
    if (to && to->is_crowded)
        KERNEL(carry_pixels)(to, job->items.footprints[item].rows,
                             job->items.footprints[item].columns);
}

static void spread_chunk(const void *context, band *to, isize item, int worker) {
    const data_job *job = context;
    visit_block(job, item, to->block, range_size(job->stored_units) == 0, to, worker);
}

// A task is one chunk of one unit, counted from the first that is stored.
static void multiply_chunks(const void *context, range tasks, int worker) {
    const data_job *job = context;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize unit = job->stored_units.begin + task / job->chunks, blocks = job->conv->blocks;
        visit_block(job, unit / blocks * job->chunks + task % job->chunks, unit % blocks, true,
                    NULL, worker);
    }
}

// The pixels from the least of these taps' to the most, over the lanes that have any.
typedef struct {
    vec least, most;
} reach;

INLINE void extend_reach(reach *r, axis_taps t, vec_mask counts) {
    const vec pixel = __builtin_convertvector(t.pixel, vec);
    r->least = vec_select(counts, vec_min(r->least, pixel), r->least);
    r->most = vec_select(counts, vec_max(r->most, pixel), r->most);
}

INLINE range pixels_reached(reach r) {
    return (range){(isize)vec_least(r.least)[0], (isize)-vec_least(-r.most)[0] + 2};
}

static void find_footprints(const void *context, range items, int worker) {
    const data_job *job = context;
    const convolution *conv = job->conv;
    for (isize item = items.begin; item < items.end; item++) {
        chunk c;
        take_chunk(conv, item / job->chunks, item % job->chunks * job->chunk_size, job->chunk_size,
                   &c);
        reach rows = {vec_splat((real)OPTION_LIMIT), vec_splat(-2)}, columns = rows;
        for (isize point = 0; point < conv->args->deform_groups * conv->taps; point++) {
            for (isize i = 0; i < c.count; i += LANES) {
                quads q;
                KERNEL(locate_tap)(conv, &c, point / conv->taps, point % conv->taps, i, &q);
                const vec_int32 has_tap = (q.pixel[0] & q.pixel[1] & q.pixel[2] & q.pixel[3]) >= 0;
                const vec_mask counts = __builtin_convertvector(has_tap, vec_mask) &
                                        vec_lanes_in((range){0, c.count - i});
                extend_reach(&rows, q.t.y, counts);
                extend_reach(&columns, q.t.x, counts);
            }
        }
        const footprint f = clip_footprint(
            (footprint){c.n, pixels_reached(rows), pixels_reached(columns)}, &conv->args->input);
        // A chunk that misses the image must still be visited, for its shares.
        const bool meets = area_of_footprint(f) > 0;
        job->items.footprints[item] = meets ? f : (footprint){c.n, {0, 1}, {0, 1}};
        job->items.touches[item] = meets ? (double)(QUAD * c.count * conv->taps) : 0;
    }
}

static bool spreads(const convolution *conv) {
    return conv->args->grad_input.data && conv->images * conv->blocks * conv->area > 0;
}

static bool stores_samples(const convolution *conv, int workers) {
    return spreads(conv) && workers > conv->images * conv->blocks;
}

static status find_input_gradient(data_job *job, int workers, scratch *memory) {
    const convolution *conv = job->conv;
    const isize units = conv->images * conv->blocks;
    const bool stores = stores_samples(conv, workers);
    const isize unit_size = job->most_pieces * conv->positions * conv->row_size;
    const isize at_once =
        stores ? iclamp((isize)(ROUND_BUDGET / sizeof(real)) / unit_size, 1, units) : units;
    if (stores)
        job->grads = SCRATCH_ARRAY(memory, real, at_once * unit_size);
    job->items = reserve_items(conv->images * job->chunks, conv->images, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    fill_even_starts(job->items.starts, conv->images, job->chunks);
    parallel_for(workers, job->items.count, find_footprints, job);
    band_job bands = {.grad = &conv->args->grad_input,
                      .cut = conv->cut,
                      .items = job->items,
                      .body = spread_chunk,
                      .context = job,
                      .workers = workers,
                      .whole_image = !stores};
    const void *mark = scratch_mark(memory);
    status result = STATUS_OK;
    while (bands.units.end < units && result == STATUS_OK) {
        bands.units = clip_range(bands.units.end, bands.units.end + at_once, units);
        if (stores) {
            job->stored_units = bands.units;
            parallel_for(workers, range_size(bands.units) * job->chunks, multiply_chunks, job);
        }
        result = KERNEL(spread_bands)(&bands, memory);
        scratch_rewind(memory, mark, NULL);
    }
    return result;
}

// A row is one slope of one tap, in one deformable group of one image. Its blocks are added in
// order.
static void add_shares(const void *context, range rows, int worker) {
    const data_job *job = context;
    const convolution *conv = job->conv;
    const isize groups = conv->args->deform_groups, blocks = conv->blocks / groups;
    for (isize row = rows.begin; row < rows.end; row++) {
        const int slope = (int)(row % SLOPES);
        const isize point = row / SLOPES; // counts through the images, groups and taps
        const isize tap = point % conv->taps, group = point / conv->taps % groups;
        real *to = slope == BY_MASK ? conv->args->grad_mask.data : conv->args->grad_offset.data;
        if (!to)
            continue;
        to += (slope == BY_MASK ? point : 2 * point + slope) * conv->positions;
        zero_row(to, conv->positions);
        for (isize block = group * blocks; block < (group + 1) * blocks; block++) {
            const real *from = share_of(job, point / conv->taps / groups, block, tap, slope);
            for (isize position = 0; position < conv->positions; position++)
                to[position] += from[position];
        }
    }
}

status KERNEL(find_data_gradients)(const convolution *conv, scratch *memory) {
    const deform_conv_args *args = conv->args;
    const int workers = count_gradient_workers(conv);
    const isize units = conv->images * conv->blocks, rows = conv->piece_count * conv->group_outputs;
    const isize row_bytes = conv->row_size * (isize)sizeof(real);
    data_job job = {conv, .chunk_size = imin(CHUNK, conv->positions)};
    job.chunks = ceil_div(conv->positions, job.chunk_size);
    for (isize block = 0; block < conv->blocks; block++)
        job.most_pieces =
            imax(job.most_pieces, conv->block_starts[block + 1] - conv->block_starts[block]);
    job.weights = scratch_take(memory, rows, row_bytes);
    job.upstream = SCRATCH_ARRAY(memory, real, workers * job.chunk_size * conv->group_outputs);
    if (!stores_samples(conv, workers))
        job.grads = scratch_take(memory, workers * job.chunk_size, row_bytes);
    if (args->grad_offset.data || args->grad_mask.data)
        job.shares = scratch_take(memory, units * conv->positions,
                                  conv->taps * SLOPES * (isize)sizeof(real));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(parallel_workers((double)(rows * conv->row_size)), rows, copy_weights, &job);

    status result = STATUS_OK;
    if (spreads(conv))
        result = find_input_gradient(&job, workers, memory);
    else
        parallel_for(workers, units * job.chunks, multiply_chunks, &job);
    if (result == STATUS_OK && job.shares)
        parallel_for(workers, conv->images * args->deform_groups * conv->taps * SLOPES, add_shares,
                     &job);
    return result;
}
