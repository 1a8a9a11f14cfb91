// A task owns a bundle of one image's channels, and holds it channels-last. For each RoI, or row of
// pixels, it has a tile with a row for each result, which it transposes to or from the output. The
// backward pass visits the same samples in the same order, and adds the other way.
#include "kernels/regions/rotated.h"

#include "primitives/bilinear/taps.h"
#include "primitives/copy.h"
#include "runtime/parallel.h"

#include <math.h>

enum { BUNDLE_VECS = 8, BUNDLE = BUNDLE_VECS * LANES };

typedef struct {
    const rotated_args *args;
    isize bundles, slots, worker_size;
    vec *private;
} rotated_job;

typedef struct {
    vec *pixels, *tile;
    isize vecs, height, width;
    bool backward;
} bundle;

INLINE void visit_sample(const bundle *b, vec *restrict row, double x, double y, double scale) {
    const clamped_sample across = clamp_sample(x, b->width), down = clamp_sample(y, b->height);
    if (across.low < 0 || down.low < 0)
        return;
    vec *taps[4];
    vec weights[4];
    UNROLL
    for (int tap = 0; tap < 4; tap++) {
        taps[tap] = b->pixels + ((tap / 2 ? down.high : down.low) * b->width +
                                 (tap % 2 ? across.high : across.low)) *
                                    b->vecs;
        weights[tap] = vec_splat((real)(scale * (tap / 2 ? down.weight : 1 - down.weight) *
                                        (tap % 2 ? across.weight : 1 - across.weight)));
    }
    for (isize v = 0; v < b->vecs; v++) {
        vec own = row[v];
        UNROLL
        for (int tap = 0; tap < 4; tap++) {
            if (b->backward)
                taps[tap][v] = vec_fma(weights[tap], own, taps[tap][v]);
            else
                own = vec_fma(weights[tap], taps[tap][v], own);
        }
        row[v] = own;
    }
}

typedef struct {
    double x, y, size[2], cos, sin; // size is along the box's own x, and then its y
    bool is_finite;
} placed_box;

INLINE double field_of(const tensor *boxes, isize row, isize field) {
    return ((const double *)boxes->data)[row * boxes->stride[0] + field * boxes->stride[1]];
}

static placed_box place_box(const rotated_args *args, isize row, isize first_field) {
    double f[5], zero = 0;
    for (int i = 0; i < 5; i++) {
        f[i] = field_of(&args->boxes, row, first_field + i) * (i < 4 ? args->spatial_scale : 1);
        zero += 0 * f[i];
    }
    const double angle = args->points == 1 ? 0 : f[4];
    return (placed_box){f[0], f[1], {f[2], f[3]}, cos(angle), sin(angle), zero == 0};
}

static void fill_with_nan(vec *rows, isize count) {
    for (isize i = 0; i < count; i++)
        rows[i] = vec_splat(NAN);
}

// The samples along one axis of a bin, without those that must miss the image.
typedef struct {
    double first, step, total;
    isize count;
} sample_line;

static sample_line line_in_bin(const rotated_args *args, double size, isize bins, isize bin,
                               double low, double high) {
    const double length = size / (double)bins, start = (double)bin * length - size / 2;
    if (args->sampling_ratio > 0) {
        const double step = length / (double)args->sampling_ratio;
        return (sample_line){start + step / 2, step, (double)args->sampling_ratio,
                             args->sampling_ratio};
    }
    if (!(length > 0))
        return (sample_line){0};
    const double total = ceil(length), step = length / total;
    const double skipped = fmax(floor((low - start) / step) - 1, 0);
    // Several samples are over half a pixel apart, which bounds their count even beyond all
    // precision.
    const double most = 2 * (double)(args->input.shape[2] + args->input.shape[3]) + 16;
    const double count = fmin(fmin(ceil((high - start) / step) + 1, total) - skipped, most);
    return (sample_line){start + (skipped + 0.5) * step, step, total, count > 0 ? (isize)count : 0};
}

// Narrows `js` to the samples whose coordinate, origin + slope * u, is near an axis of this size.
static range near_image(range js, sample_line us, double origin, double slope, isize size) {
    const double first = origin + slope * us.first, step = slope * us.step;
    const double a = (-2 - first) / step, b = ((double)size + 1 - first) / step;
    const double begin = fmin(fmax(fmin(a, b) - 1, (double)js.begin), (double)js.end);
    return (range){(isize)begin, (isize)fmin(fmax(fmax(a, b) + 2, begin), (double)js.end)};
}

static void visit_roi(const rotated_args *args, bundle b, isize roi) {
    placed_box box = place_box(args, roi, 1);
    if (!box.is_finite) {
        fill_with_nan(b.tile, args->bins[0] * args->bins[1] * b.vecs);
        return;
    }
    const double sin = args->clockwise ? -box.sin : box.sin, cos = box.cos;
    const double x = box.x - 0.5 * args->aligned, y = box.y - 0.5 * args->aligned;
    for (int axis = 0; axis < 2 && !args->aligned; axis++)
        box.size[axis] = fmax(box.size[axis], 1);
    // A circle around all that can be sampled, in the box's own frame.
    const double dx = (double)(b.width - 1) / 2 - x, dy = (double)(b.height - 1) / 2 - y;
    const double u0 = dx * cos - dy * sin, v0 = dx * sin + dy * cos;
    const double radius = (double)(b.width + b.height + 2) / 2;
    vec *row = b.tile;
    for (isize p = 0; p < args->bins[0]; p++) {
        const sample_line vs =
            line_in_bin(args, box.size[1], args->bins[0], p, v0 - radius, v0 + radius);
        for (isize q = 0; q < args->bins[1]; q++, row += b.vecs) {
            const sample_line us =
                line_in_bin(args, box.size[0], args->bins[1], q, u0 - radius, u0 + radius);
            const double scale = 1 / fmax(us.total * vs.total, 1);
            for (isize i = 0; i < vs.count; i++) {
                const double v = vs.first + (double)i * vs.step;
                range js = {0, us.count};
                if (us.count > 16) { // fewer are cheaper to visit
                    js = near_image(js, us, x + v * sin, cos, b.width);
                    js = near_image(js, us, y + v * cos, -sin, b.height);
                }
                for (isize j = js.begin; j < js.end; j++) {
                    const double u = us.first + (double)j * us.step;
                    visit_sample(&b, row, x + u * cos + v * sin, y - u * sin + v * cos, scale);
                }
            }
        }
    }
}

// A box's first field is read as y, as mmcv reads it.
static void visit_pixel_boxes(const rotated_args *args, bundle b, isize first_box) {
    static const double corners[5][2] = {
        {0, 0}, {0.5, 0.5}, {-0.5, 0.5}, {-0.5, -0.5}, {0.5, -0.5}};
    for (isize column = 0; column < b.width; column++) {
        const placed_box box = place_box(args, first_box + column, 0);
        vec *row = b.tile + column * b.vecs;
        if (!box.is_finite)
            fill_with_nan(row, b.vecs);
        for (isize k = 0; k < args->points && box.is_finite; k++) {
            const double u = corners[k][0] * box.size[0], v = corners[k][1] * box.size[1];
            visit_sample(&b, row, box.y + u * box.cos - v * box.sin,
                         box.x + u * box.sin + v * box.cos, 1);
        }
    }
}

// Between the bundle and its planes of the input.
static void move_planes(const tensor *input, const bundle *b, isize image, range channels) {
    for (isize y = 0; y < b->height; y++) {
        const matrix packed = {(real *)(b->pixels + y * b->width * b->vecs), b->vecs * LANES, 1};
        const matrix planes = {tensor_at(input, image, channels.begin, y, 0), input->stride[3],
                               input->stride[1]};
        copy_matrix(b->backward ? planes : packed, b->backward ? packed : planes, b->width,
                    range_size(channels));
    }
}

static void visit_bundle(const rotated_job *job, const bundle *b, isize image, range channels) {
    const rotated_args *args = job->args;
    const tensor *output = &args->output;
    const matrix tile = {(real *)b->tile, b->vecs * LANES, 1};
    bool is_packed = b->backward;
    for (isize i = 0; i < (args->points ? b->height : args->boxes.shape[0]); i++) {
        if (!args->points && field_of(&args->boxes, i, 0) != (double)image)
            continue;
        if (!is_packed)
            move_planes(&args->input, b, image, channels);
        is_packed = true;
        const matrix results = {args->points
                                    ? tensor_at(output, image, channels.begin, i * b->width, 0)
                                    : tensor_at(output, i, channels.begin, 0, 0),
                                output->stride[2], output->stride[1]};
        zero_row(tile.data, job->slots * tile.row_stride);
        if (b->backward)
            copy_matrix(tile, results, job->slots, range_size(channels));
        if (args->points)
            visit_pixel_boxes(args, *b, (image * b->height + i) * b->width);
        else
            visit_roi(args, *b, i);
        if (!b->backward)
            copy_matrix(results, tile, job->slots, range_size(channels));
    }
}

static void run_bundles(const void *context, range tasks, int worker) {
    const rotated_job *job = context;
    const isize *shape = job->args->input.shape;
    for (isize task = tasks.begin; task < tasks.end; task++) {
        const isize first = task % job->bundles * BUNDLE;
        const range channels = clip_range(first, first + BUNDLE, shape[1]);
        const isize vecs = ceil_div(range_size(channels), LANES), size = shape[2] * shape[3] * vecs;
        vec *pixels = job->private + worker * job->worker_size;
        const bundle b = {pixels, pixels + size, vecs, shape[2], shape[3], job->args->backward};
        if (b.backward || range_size(channels) % LANES)
            zero_row((real *)pixels, size * LANES);
        visit_bundle(job, &b, task / job->bundles, channels);
        if (b.backward)
            move_planes(&job->args->input, &b, task / job->bundles, channels);
    }
}

status KERNEL(sample_rotated)(const rotated_args *args, scratch *memory) {
    const isize *shape = args->input.shape;
    rotated_job job = {args, ceil_div(shape[1], BUNDLE),
                       args->points ? shape[3] : args->output.shape[2]};
    const double elements =
        (double)(shape[0] * shape[2] * shape[3] + args->output.shape[0] * args->output.shape[2]) *
        (double)shape[1];
    const int workers = (int)imin(parallel_workers(elements), shape[0] * job.bundles);
    job.worker_size =
        (shape[2] * shape[3] + job.slots) * imin(ceil_div(shape[1], LANES), BUNDLE_VECS);
    job.private = SCRATCH_ARRAY(memory, vec, workers * job.worker_size);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, shape[0] * job.bundles, run_bundles, &job);
    return STATUS_OK;
}
