// With so few channels, sorting single points by row, as windows.h does, would be most of the work.
// So whole vectors of points are sorted, into each band of rows that they meet: one or two, for a
// smooth warp. A task owns a band, and sums it in doubles, which no crowd of points can exhaust.
// It takes the points in their order, so the bands' height changes no bit.
#include "primitives/bilinear/thin_spread.h"

#include "primitives/buckets.h"
#include "primitives/long_sum.h"
#include "primitives/radix.h"
#include "runtime/budgets.h"
#include "runtime/parallel.h"

enum { RUN_VECTORS = 16, RUN = RUN_VECTORS * LANES, BATCH = 4 * LANES };

typedef double pixel __attribute__((vector_size(THIN_CHANNELS * sizeof(double)), aligned(8)));

// A vector of points, in one band.
typedef struct {
    int32_t band, offset; // in its run
} visit;

typedef struct {
    const tensor *grad, *upstream;
    sampling points;
    int height_bits; // of a band
    isize bands, room;
    visit *found;         // `room` for each run
    isize *starts;        // of each run's among all the visits
    isize *keys, *places; // of each visit: its image and band, and RUN * run + offset
    buckets by_band;
    pixel *sums; // a band for each worker, with a margin of one pixel
} thin_job;

INLINE unsigned bits_of(vec_int32 mask) {
    return vec_bits(__builtin_convertvector(mask, vec_mask));
}

// The points that have a tap in these rows.
INLINE vec_int32 meeting(const taps *t, range rows, isize width) {
    return (t->y.pixel >= (int32_t)rows.begin - 1) & (t->y.pixel < (int32_t)rows.end) &
           (t->x.pixel >= -1) & (t->x.pixel < (int32_t)width);
}

static void find_visits(const void *context, range runs, int worker) {
    const thin_job job = *(const thin_job *)context;
    const int32_t height = (int32_t)job.points.height;
    for (isize index = runs.begin; index < runs.end; index++) {
        const run r = run_at(&job.points, RUN, index);
        visit *found = job.found + index * job.room;
        isize count = 0;
        for (isize i = 0; i < r.count; i += LANES) {
            const taps t = find_taps(&job.points, r, i);
            const unsigned inside = first_lanes(r.count - i) &
                                    bits_of(meeting(&t, (range){0, height}, job.points.width));
            const vec_int32 y = t.y.pixel, upper = y >> job.height_bits,
                            lower = (y + 1) >> job.height_bits;
            unsigned above = inside & bits_of(y >= 0), below = inside & bits_of(y + 1 < height);
            while (above | below) {
                const int32_t band =
                    above ? upper[__builtin_ctz(above)] : lower[__builtin_ctz(below)];
                above &= ~bits_of(upper == band);
                below &= ~bits_of(lower == band);
                found[count++] = (visit){band, (int32_t)i};
            }
        }
        job.starts[index] = count;
    }
}

static void list_visits(const void *context, range runs, int worker) {
    const thin_job job = *(const thin_job *)context;
    for (isize index = runs.begin; index < runs.end; index++) {
        const isize first_band = run_at(&job.points, RUN, index).n * job.bands;
        const visit *found = job.found + index * job.room;
        for (isize i = job.starts[index]; i < job.starts[index + 1]; i++, found++) {
            job.keys[i] = first_band + found->band;
            job.places[i] = index * RUN + found->offset;
        }
    }
}

// Some vectors of points, ready to be added. Working ahead keeps the additions from waiting.
typedef struct {
    int32_t places[BATCH]; // of each point's first tap among the sums
    real given[THIN_CHANNELS][BATCH];
    double weights[4][BATCH];
} batch;

// Two rows beyond a band's margin take the points that miss it, so that no loop has a branch.
INLINE isize sink_of(const thin_job *job) {
    return (((isize)1 << job->height_bits) + 2) * (job->points.width + 2);
}

INLINE isize sums_per_worker(const thin_job *job) {
    return sink_of(job) + job->points.width + 2 + LANES + 1;
}

INLINE void prepare_points(const thin_job *job, run r, isize offset, range rows, batch *b,
                           isize first) {
    const taps t = find_taps(&job->points, r, offset);
    const matrix upstream = matrix_from(by_point(job->upstream, r), offset, 0);
    UNROLL
    for (int c = 0; c < THIN_CHANNELS; c++)
        if (c < job->upstream->shape[1])
            vec_store(b->given[c] + first, vec_load_first(matrix_at(upstream, 0, c),
                                                          upstream.row_stride, r.count - offset));
    UNROLL
    for (int tap = 0; tap < 4; tap++)
        *(vec_wide *)(b->weights[tap] + first) = WIDENED(tap_weight(&t, tap));
    const vec_int32 lanes = __builtin_convertvector(vec_iota(), vec_int32);
    const vec_int32 meets =
        meeting(&t, rows, job->points.width) & (lanes < (int32_t)(r.count - offset));
    const vec_int32 row = meets & (t.y.pixel - (int32_t)rows.begin + 1);
    const vec_int32 places = (meets & (row * (int32_t)(job->points.width + 2) + t.x.pixel + 1)) |
                             (~meets & ((int32_t)sink_of(job) + lanes));
    memcpy(b->places + first, &places, sizeof places);
}

// A point's right taps are mostly its neighbour's left ones, so a vector adds one side at a time.
INLINE void add_points(const batch *b, isize count, isize pitch, pixel *sums) {
    double values[BATCH][THIN_CHANNELS];
    for (isize i = 0; i < count; i++)
        for (int c = 0; c < THIN_CHANNELS; c++)
            values[i][c] = b->given[c][i];
    for (isize first = 0; first < count; first += LANES) {
        for (int side = 0; side < 2; side++) {
            UNROLL
            for (isize lane = 0; lane < LANES; lane++) {
                const isize i = first + lane;
                const pixel value = *(const pixel *)values[i];
                pixel *top = sums + b->places[i] + side;
                top[0] += b->weights[side][i] * value;
                top[pitch] += b->weights[2 + side][i] * value;
            }
        }
    }
}

// It may read a vector beyond the row.
INLINE void write_row(const tensor *grad, isize n, isize y, const double *sums) {
    const isize width = grad->shape[3], channels = grad->shape[1], plane = grad->stride[1];
    real *to = tensor_at(grad, n, 0, y, 0);
    for (isize x = 0; x < width; x += LANES, sums += (isize)LANES * THIN_CHANNELS) {
        vec pairs[2][2], planes[2][2]; // channel c is planes[c % 2][c / 2]
        UNROLL
        for (isize i = 0; i < 2; i++) {
            const vec_wide *wide = (const vec_wide *)sums + 2 * i;
            vec_unzip(NARROWED(wide[0]), NARROWED(wide[1]), pairs[i]);
        }
        UNROLL
        for (isize i = 0; i < 2; i++)
            vec_unzip(pairs[0][i], pairs[1][i], planes[i]);
        UNROLL
        for (isize c = 0; c < THIN_CHANNELS; c++)
            if (c < channels)
                vec_store_first(to + c * plane + x, 1, width - x, planes[c % 2][c / 2]);
    }
}

static void fill_bands(const void *context, range tasks, int worker) {
    const thin_job job = *(const thin_job *)context;
    const isize width = job.points.width, pitch = width + 2, tallest = (isize)1 << job.height_bits;
    pixel *sums = job.sums + worker * sums_per_worker(&job);
    batch b = {0};
    run r = {0};
    isize index = -1; // of that run
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize n = task / job.bands, top = task % job.bands * tallest;
        const range rows = clip_range(top, top + tallest, job.points.height);
        const range visits = bucket_at(&job.by_band, task);
        if (range_size(visits) == 0) {
            for (isize c = 0; c < job.grad->shape[1]; c++)
                zero_row(tensor_at(job.grad, n, c, top, 0), range_size(rows) * width);
            continue;
        }
        memset(sums, 0, (size_t)((range_size(rows) + 2) * pitch) * sizeof *sums);
        for (isize i = visits.begin; i < visits.end;) {
            isize count = 0;
            for (; count < BATCH && i < visits.end; count += LANES, i++) {
                const isize place = job.places[job.by_band.items[i]];
                if (place / RUN != index)
                    r = run_at(&job.points, RUN, index = place / RUN);
                prepare_points(&job, r, place % RUN, rows, &b, count);
            }
            add_points(&b, count, pitch, sums);
        }
        for (isize y = rows.begin; y < rows.end; y++)
            write_row(job.grad, n, y, (const double *)(sums + (y - top + 1) * pitch + 1));
    }
}

status KERNEL(spread_thin)(const tensor *grad, const sampling *points, const tensor *upstream,
                           int workers, scratch *memory) {
    const isize images = grad->shape[0], height = points->height, pitch = points->width + 2;
    if (images * grad->shape[1] * height * points->width == 0)
        return STATUS_OK;
    const isize fitting = CORE_BUDGET / 2 / (pitch * (isize)sizeof(pixel));
    const isize shared = workers > 1 ? images * height / ((isize)2 * workers) : height;
    const isize runs = count_runs(points, RUN);
    thin_job job = {grad, upstream, *points,
                    .height_bits = bits_for((uint64_t)iclamp(imin(fitting, shared), 1, height)) - 1,
                    .room = 2 * imin(RUN, points->coords.shape[3])};
    job.bands = ceil_div(height, (isize)1 << job.height_bits);
    job.found = SCRATCH_ARRAY(memory, visit, runs * job.room);
    job.starts = SCRATCH_ARRAY(memory, isize, runs + 1);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, runs, find_visits, &job);

    const isize visits = counts_to_starts(job.starts, runs);
    workers = (int)imin(workers, images * job.bands);
    job.keys = SCRATCH_ARRAY(memory, isize, visits);
    job.places = SCRATCH_ARRAY(memory, isize, visits);
    job.by_band = reserve_buckets(visits, images * job.bands, memory);
    job.sums = SCRATCH_ARRAY(memory, pixel, workers * sums_per_worker(&job));
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(parallel_workers(3 * (double)visits), runs, list_visits, &job);
    fill_buckets(&job.by_band, job.keys);
    parallel_for(workers, images * job.bands, fill_bands, &job);
    return STATUS_OK;
}
