// RoIAlign on rotated regions. A first kernel places each RoI in float64, about an anchor pixel of
// the image, and keeps only the rows and columns of its samples that come near the image. The rest
// is in `real`, but for a sample on the cut-off around the image, where a rounding would decide
// whether it counts.
//
// Forward, a team of 8 lanes takes one bin in 32 channels, which must be contiguous or are copied.
// Each lane locates one sample, and the team then reads the samples in turn. Backward, a warp keeps
// its tile (see regions_gpu.h) in block memory. Its lanes locate 32 samples at once, and it adds
// those that meet the tile.
#include "kernels/regions/regions_gpu.h"

// After the GPU's stand-ins for libm.
#include "kernels/regions/placed_roi.h"

BUILT_FOR(HALVES_TOO);

// A RoI's samples along one of its own axes. Sample k is in bin first_bin + (k + phase) / per_bin.
typedef struct {
    real first, step;
    int count, first_bin, phase, per_bin;
} sample_line;

// The point (u, v) of the RoI's own frame is at x = u cos + v sin, y = v cos - u sin from the
// anchor.
typedef struct {
    _Alignas(16) sample_line vs;
    sample_line us;
    real cos, sin, sample_weight;
    real doubt; // in pixels: more than any sample's rounding
    int image;  // or -1 if the RoI is NaN
    int anchor_y, anchor_x;
} anchored_roi;

typedef struct {
    placed_roi roi;
    double skipped[2]; // the samples before each line's first
} exact_roi;

typedef struct {
    regions r;
    rotated_rois_args args;
    anchored_roi *placed;
    exact_roi *exact;
    const stored *features; // forward
    isize image_stride, slab_stride, pixel_stride;
} rotated_job;

enum { MOST_SAMPLES = 1 << 29 };

// ---- Placing

// Leaves out the samples that are further from the anchor than any pixel. `centre` is the RoI's own
// place.
INLINE sample_line line_of(const rotated_job *job, exact_roi *exact, const int axis,
                           double centre) {
    const regions *r = &job->r;
    const int bins = r->bins[1 - axis];
    const double samples = exact->roi.samples[axis], length = exact->roi.size[axis];
    const double total = samples * bins, step = length / total, start = centre - length / 2;
    const double radius = r->size[0] + 2.0 + r->size[1];
    const double one_end = (-radius - start) / step - 0.5,
                 other_end = (radius - start) / step - 0.5;
    const double begin = clamped(ceil(fmin(one_end, other_end)), 0, total);
    const double end = clamped(floor(fmax(one_end, other_end)) + 1, 0, total);
    // Adaptive samples are over half a pixel apart, which bounds their count even beyond all
    // precision.
    const double most_count =
        job->args.sampling_ratio ? total : fmin(8 * radius + 2 * bins, MOST_SAMPLES);
    const double count = clamped(end - begin, 0, most_count),
                 per_bin = clamped(samples, 1, count + 1);
    const double first_bin = clamped(floor(begin / samples), 0, bins - 1);
    const double phase = per_bin - clamped((first_bin + 1) * samples - begin, 1, per_bin);
    exact->skipped[axis] = begin;
    return (sample_line){(real)(start + (begin + 0.5) * step),
                         count > 1 ? (real)step : 0,
                         (int)fmin(count, (bins - first_bin) * per_bin - phase),
                         (int)first_bin,
                         (int)phase,
                         (int)per_bin};
}

GPU_KERNEL(place_rois, rotated_job, THREADS, 4) {
    const regions *r = &job->r;
    const int roi = block_x() * THREADS + thread_index();
    if (roi >= r->rois)
        return;
    double fields[5];
    UNROLL_ALL
    for (int i = 0; i < 5; i++)
        fields[i] = roi_field(r, roi, 1 + i);
    exact_roi exact = {place_roi(&job->args, fields)};
    const placed_roi *own = &exact.roi;
    const int given_image = checked_image(r, roi), image = own->is_finite ? given_image : -1;
    const int anchor_y = (int)clamped(own->y, 0, r->size[0]),
              anchor_x = (int)clamped(own->x, 0, r->size[1]);
    const double dx = own->x - anchor_x, dy = own->y - anchor_y;
    anchored_roi placed = {line_of(job, &exact, 1, dx * own->sin + dy * own->cos),
                           line_of(job, &exact, 0, dx * own->cos - dy * own->sin),
                           (real)own->cos,
                           (real)own->sin,
                           (real)(1 / fmax(own->samples[0] * own->samples[1], 1)),
                           (real)(16 * REAL_EPSILON) * (real)(r->size[0] + r->size[1] + 2),
                           image,
                           anchor_y,
                           anchor_x};
    if (image < 0 || !r->size[0] || !r->size[1])
        placed.vs.count = 0;
    job->placed[roi] = placed, job->exact[roi] = exact;
    const double down = half_height(own, own->size) + placed.doubt;
    const double across = half_height(own, (double[]){own->size[1], own->size[0]}) + placed.doubt;
    note_tiles(r, roi, 0, given_image, own->y - down, own->y + down);
    note_tiles(r, roi, 1, given_image, own->x - across, own->x + across);
}

// ---- Samples

// Along one axis. Within a pixel of the image, a sample moves to its edge, and reads that alone.
typedef struct {
    int pixel;
    real fraction;
    bool reads_next;
} line_taps;

// Of a sample that is near the image.
INLINE line_taps taps_along(real offset, int anchor, int size) {
    const real whole = round_down(offset);
    const int pixel = anchor + (int)whole;
    const bool reads_next = (unsigned)pixel < (unsigned)(size - 1);
    return (line_taps){most(least(pixel, size - 1), 0), reads_next ? offset - whole : 0,
                       reads_next};
}

// How far within the cut-off a sample is.
INLINE real margin_along(real offset, int anchor, int size) {
    return smaller(offset - (real)(-1 - anchor), (real)(size - anchor) - offset);
}

typedef struct {
    line_taps y, x;
    bool is_near;
} sample;

typedef struct {
    int begin, end;
} sample_range;

// Some lanes go through a rectangle of a RoI's samples, row by row. This one is at row i and column
// j.
typedef struct {
    int i, j, end_i, end_j, columns, rows_per_step, columns_per_step;
} sample_walk;

INLINE sample_walk start_walk(sample_range rows, sample_range columns, unsigned lane,
                              unsigned lanes) {
    const unsigned width = (unsigned)most(columns.end - columns.begin, 1);
    return (sample_walk){rows.begin + (int)(lane / width),
                         columns.begin + (int)(lane % width),
                         columns.end > columns.begin ? rows.end : rows.begin,
                         columns.end,
                         (int)width,
                         (int)(lanes / width),
                         (int)(lanes % width)};
}

INLINE void advance(sample_walk *w) {
    w->i += w->rows_per_step, w->j += w->columns_per_step;
    if (w->j >= w->end_j)
        w->i++, w->j -= w->columns;
}

// With the CPU's roundings.
INLINE double exact_offset(const exact_roi *exact, const int axis, int index) {
    const double samples = exact->roi.samples[axis], number = exact->skipped[axis] + index;
    const double bin = floor(number / samples), step = exact->roi.bin_size[axis] / samples;
    return start_of_bin(&exact->roi, axis, bin) + step / 2 + (number - bin * samples) * step;
}

INLINE bool is_exactly_near(const regions *r, const exact_roi *exact, const sample_walk *w) {
    const place p =
        place_in_image(&exact->roi, exact_offset(exact, 0, w->j), exact_offset(exact, 1, w->i));
    return clamp_sample(p.y, r->size[0]).low >= 0 && clamp_sample(p.x, r->size[1]).low >= 0;
}

INLINE sample sample_at(const rotated_job *job, const anchored_roi *roi, int index,
                        const sample_walk *w) {
    const regions *r = &job->r;
    const real v = fused((real)w->i, roi->vs.step, roi->vs.first),
               u = fused((real)w->j, roi->us.step, roi->us.first);
    const real y = fused(v, roi->cos, -u * roi->sin), x = fused(u, roi->cos, v * roi->sin);
    const real margin = smaller(margin_along(y, roi->anchor_y, r->size[0]),
                                margin_along(x, roi->anchor_x, r->size[1]));
    bool is_near = (w->i < w->end_i) & (margin >= -roi->doubt);
    if (__builtin_expect(is_near & (margin <= roi->doubt), false))
        is_near = is_exactly_near(r, &job->exact[index], w);
    return (sample){taps_along(is_near ? y : 0, roi->anchor_y, r->size[0]),
                    taps_along(is_near ? x : 0, roi->anchor_x, r->size[1]), is_near};
}

// ---- Forward

enum { TEAM = SLAB / 4, BINS_AT_ONCE = 64, SAMPLES_AT_ONCE = 4 };

// A pixel that is read twice has half its weight each time: a weight of 0 would turn infinity into
// NaN.
INLINE real second_share(line_taps taps) {
    return taps.reads_next ? taps.fraction : (real)0.5;
}

static const stored4 zeros;

// Adds SAMPLES_AT_ONCE samples, which the lanes from `first_lane` have located.
INLINE real4 add_samples(const rotated_job *job, const stored *plane, sample own, int first_lane,
                         real4 sum) {
    const int width = job->r.size[1],
              own_pixel = own.is_near ? own.y.pixel * width + own.x.pixel : -1;
    UNROLL_ALL
    for (int lane = first_lane; lane < first_lane + SAMPLES_AT_ONCE; lane++) {
        const int pixel = warp_get(own_pixel, lane);
        const int steps = warp_get(own.is_near ? 2 * own.y.reads_next + own.x.reads_next : 0, lane);
        const real right = warp_get_real(second_share(own.x), lane),
                   down = warp_get_real(second_share(own.y), lane);
        const stored *upper =
            pixel < 0 ? (const stored *)&zeros : plane + pixel * job->pixel_stride;
        const stored *lower = upper + (steps & 2 ? width * job->pixel_stride : 0);
        UNROLL_ALL
        for (int tap = 0; tap < 4; tap++) {
            const stored *at =
                (tap / 2 ? lower : upper) + (tap & steps & 1 ? job->pixel_stride : 0);
            sum = add_scaled(sum, (tap / 2 ? down : 1 - down) * (tap % 2 ? right : 1 - right),
                             widen4(*(const stored4 *)at));
        }
    }
    return sum;
}

INLINE sample_range samples_in_bin(sample_line line, int bin) {
    const isize begin = (isize)(bin - line.first_bin) * line.per_bin - line.phase;
    return (sample_range){(int)iclamp(begin, 0, line.count),
                          (int)iclamp(begin + line.per_bin, 0, line.count)};
}

INLINE real4 sum_bin(const rotated_job *job, const anchored_roi *roi, int index,
                     const stored *plane, int p, int q) {
    const int member = lane_index() % TEAM;
    sample_walk walk =
        start_walk(samples_in_bin(roi->vs, p), samples_in_bin(roi->us, q), (unsigned)member, TEAM);
    real4 sum = {0};
    rare_total totals[4];
    term_count terms = 0;
    for (; warp_ballot(walk.i < walk.end_i); advance(&walk)) {
        const sample own = sample_at(job, roi, index, &walk);
        const unsigned near = warp_ballot(own.is_near);
        real4 part = {0};
        UNROLL_ALL
        for (int first = 0; first < TEAM; first += SAMPLES_AT_ONCE)
            if (near & 0x0f0f0f0fU << first)
                part = add_samples(job, plane, own, lane_index() - member + first, part);
        sum += part;
        carry_if_long(&terms, 1, (real *)&sum, 1, totals, 4);
    }
    settle_if_long(terms, (real *)&sum, 1, totals, 4);
    return sum;
}

// A block takes one RoI. All RoIs read one slab before the next, which keeps it in the cache.
GPU_KERNEL(pool_rotated, rotated_job, THREADS, 8 / REAL_WORDS) {
    const regions *r = &job->r;
    stored(*held)[BINS_AT_ONCE + 1] = block_memory();
    const int index = (int)((unsigned)block_x() % (unsigned)r->rois),
              slab = (int)((unsigned)block_x() / (unsigned)r->rois);
    const int bins = r->bins[0] * r->bins[1], channels = r->channels - slab * SLAB,
              own = thread_index() % TEAM * 4;
    const anchored_roi roi = job->placed[index];
    const stored *plane = job->features + roi.image * job->image_stride + slab * job->slab_stride +
                          (own < channels ? own : 0);
    for (int first = 0; first < bins; first += BINS_AT_ONCE) {
        const int count = least(BINS_AT_ONCE, bins - first);
        for (int team = thread_index() / TEAM; warp_ballot(team < count); team += THREADS / TEAM) {
            const unsigned bin = (unsigned)least(first + team, bins - 1),
                           columns = (unsigned)r->bins[1];
            const real4 sum =
                sum_bin(job, &roi, index, plane, (int)(bin / columns), (int)(bin % columns));
            UNROLL_ALL
            for (int c = 0; c < 4; c++)
                held[own + c][team] = narrow(roi.image < 0 ? NAN : sum[c] * roi.sample_weight);
        }
        block_barrier();
        stored *to =
            (stored *)r->output.data + ((isize)index * r->channels + slab * SLAB) * bins + first;
        const int bin = thread_index() % BINS_AT_ONCE;
        for (int c = thread_index() / BINS_AT_ONCE; c < least(channels, SLAB) && bin < count;
             c += THREADS / BINS_AT_ONCE)
            to[(isize)c * bins + bin] = held[c][bin];
        block_barrier();
    }
}

// ---- Backward

enum { SINK = TILE * TILE, SPREAD_AT_ONCE = 4 };

typedef pixel_sums tile_sums[SINK + 1]; // the last takes the taps outside the tile

// A byte for each tap: its pixel in the tile.
INLINE unsigned taps_in_tile(const tile *t, sample s) {
    unsigned places = 0;
    UNROLL_ALL
    for (int tap = 0; tap < 4; tap++) {
        const unsigned y = (unsigned)(s.y.pixel + tap / 2 - t->corner[0]),
                       x = (unsigned)(s.x.pixel + tap % 2 - t->corner[1]);
        const bool is_read =
            s.is_near & (tap / 2 == 0 || s.y.reads_next) & (tap % 2 == 0 || s.x.reads_next);
        places |= (is_read && y < TILE && x < TILE ? y * TILE + x : SINK) << 8 * tap;
    }
    return places;
}

// Adds the samples that the lanes have located, in the lanes' order, and returns their count.
INLINE int spread_samples(const tile *t, const stored *grads, real scale, sample own, int own_bin,
                          pixel_sums *sums) {
    const unsigned own_places = taps_in_tile(t, own),
                   all = warp_ballot(own_places != SINK * 0x01010101U);
    for (unsigned meeting = all; meeting;) {
        real grad[SPREAD_AT_ONCE];
        unsigned ahead = meeting;
        UNROLL_ALL
        for (int i = 0; i < SPREAD_AT_ONCE; i++, ahead &= ahead - 1)
            grad[i] = widen(
                grads[(isize)warp_get(own_bin, __builtin_ctz(ahead ? ahead : meeting)) * SLAB]);
        UNROLL_ALL
        for (int i = 0; i < SPREAD_AT_ONCE; i++, meeting &= meeting - 1) {
            if (!meeting)
                break;
            const int lane = __builtin_ctz(meeting);
            const unsigned places = (unsigned)warp_get((int)own_places, lane);
            const real right = warp_get_real(own.x.fraction, lane),
                       down = warp_get_real(own.y.fraction, lane);
            const real upper = grad[i] * scale * (1 - down), lower = grad[i] * scale * down;
            real before[4];
            UNROLL_ALL
            for (int tap = 0; tap < 4; tap++)
                before[tap] = sums[places >> 8 * tap & 0xff][lane_index()];
            UNROLL_ALL
            for (int tap = 0; tap < 4; tap++)
                sums[places >> 8 * tap & 0xff][lane_index()] =
                    fused(tap / 2 ? lower : upper, tap % 2 ? right : 1 - right, before[tap]);
        }
    }
    return __builtin_popcount(all);
}

INLINE int index_near(real index, int count) {
    return index > 0 ? (index < (real)count ? (int)index : count) : 0;
}

INLINE sample_range samples_near(sample_line line, real centre, real reach) {
    if (magnitude(line.step) * (real)line.count < 1)
        return (sample_range){0, line.count};
    const real inverse = 1 / line.step, middle = (centre - line.first) * inverse,
               half = reach * magnitude(inverse);
    return (sample_range){index_near(middle - half + 1, line.count),
                          index_near(middle + half + 1, line.count)};
}

INLINE int bin_of(sample_line line, int index) {
    return line.first_bin + (int)((unsigned)(index + line.phase) / (unsigned)line.per_bin);
}

INLINE void spread_roi(const rotated_job *job, const tile *t, int index, pixel_sums *sums,
                       tile_carries *carries) {
    const anchored_roi roi = job->placed[index];
    const real middle = (real)(TILE - 1) / 2;
    const real y = (real)(t->corner[0] - roi.anchor_y) + middle,
               x = (real)(t->corner[1] - roi.anchor_x) + middle;
    const real reach = (middle + 1) * (magnitude(roi.cos) + magnitude(roi.sin)) + roi.doubt;
    sample_walk walk = start_walk(samples_near(roi.vs, x * roi.sin + y * roi.cos, reach),
                                  samples_near(roi.us, x * roi.cos - y * roi.sin, reach),
                                  (unsigned)lane_index(), WARP);
    for (; warp_ballot(walk.i < walk.end_i); advance(&walk)) {
        const int bin = walk.i < walk.end_i
                            ? bin_of(roi.vs, walk.i) * job->r.bins[1] + bin_of(roi.us, walk.j)
                            : 0;
        const int added = spread_samples(t, grad_of_bin(&job->r, t, index, 0, 0), roi.sample_weight,
                                         sample_at(job, &roi, index, &walk), bin, sums);
        carry_if_long(&carries->terms, added, &sums[0][lane_index()], SLAB + 1, carries->totals,
                      SINK);
    }
}

GPU_KERNEL(spread_rotated, rotated_job, TILE_WARPS *WARP, 24 / REAL_WORDS / TILE_WARPS) {
    tile t = tile_of_warp(&job->r);
    pixel_sums *sums = ((tile_sums *)block_memory())[t.warp];
    UNROLL_ALL
    for (int pixel = 0; pixel <= SINK; pixel++)
        sums[pixel][lane_index()] = 0;
    rare_total totals[SINK];
    tile_carries carries = {totals};
    for (int roi = next_roi(&job->r, &t); roi >= 0; roi = next_roi(&job->r, &t))
        spread_roi(job, &t, roi, sums, &carries);
    settle_if_long(carries.terms, &sums[0][lane_index()], SLAB + 1, totals, SINK);
    block_barrier();
    for (int half = 0; half < 2; half++)
        store_half(&job->r, &t, half, sums[half * WARP], sizeof(tile_sums) / sizeof(real));
}

#ifdef ON_HOST
static rotated_job plan_job(gpu *device, const rotated_rois_args *args) {
    gpu_small_count(device,
                    4 * args->sampling_ratio * imax(args->bins[0], args->bins[1])); // MOST_SAMPLES
    return (rotated_job){plan_regions(device, args->input, args->rois, args->output, args->bins,
                                      args->counts_in_float32),
                         *args, GPU_ARRAY(device, anchored_roi, args->rois.shape[0]),
                         GPU_ARRAY(device, exact_roi, args->rois.shape[0])};
}

static void find_features(gpu *device, rotated_job *job) {
    const tensor *input = &job->args.input;
    const isize pixels = gpu_small_count(device, input->shape[2] * input->shape[3]);
    if (reads_in_quads(input) && input->stride[2] == input->shape[3] * input->stride[3]) {
        job->features = input->data;
        job->image_stride = input->stride[0], job->slab_stride = SLAB,
        job->pixel_stride = input->stride[3];
        return;
    }
    job->features = in_slabs(device, by_pixel(input));
    job->pixel_stride = SLAB, job->slab_stride = pixels * SLAB,
    job->image_stride = job->r.slabs * job->slab_stride;
}

status KERNEL(rotated_rois_forward)(const rotated_rois_args *args, gpu *device) {
    if (args->rois.shape[0] == 0)
        return STATUS_OK;
    rotated_job job = plan_job(device, args);
    job.r.status = gpu_status_word(device);
    LAUNCH(device, place_rois, blocks_for(job.r.rois, THREADS), 0, &job);
    const status checked = gpu_await_status(device, job.r.status);
    if (checked != STATUS_OK)
        return checked;
    find_features(device, &job);
    LAUNCH(device, pool_rotated,
           (gpu_grid){gpu_small_count(device, (isize)job.r.rois * job.r.slabs)},
           sizeof(stored[SLAB][BINS_AT_ONCE + 1]), &job);
    return STATUS_OK;
}

status KERNEL(rotated_rois_backward)(const rotated_rois_args *args, gpu *device) {
    rotated_job job = plan_job(device, args);
    const gpu_grid grid = plan_tiles(device, &job.r);
    LAUNCH(device, place_rois, blocks_for(job.r.rois, THREADS), 0, &job);
    LAUNCH(device, spread_rotated, grid, TILE_WARPS * sizeof(tile_sums), &job);
    return STATUS_OK;
}
#endif
