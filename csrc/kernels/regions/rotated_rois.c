// RoIAlign on rotated regions. Each RoI is placed once. A task then goes through its bins, lists
// each one's samples, and transposes a batch of results to or from the output. Only the samples
// near the image are listed, so an enormous RoI costs no more than the image does.
#include "kernels/regions/rotated.h"

#include "kernels/regions/samples.h"
#include "primitives/image/packed.h"
#include "runtime/parallel.h"

enum { FEW_SAMPLES = 16 }; // along a bin: these are quicker to visit than to cull

typedef struct {
    const rotated_rois_args *args;
    roi_order order;
    placed_roi *placed; // for each item
} rotated_job;

static void place_rois(const void *context, range items, int worker) {
    const rotated_job *job = context;
    const isize *shape = job->args->input.shape;
    for (isize item = items.begin; item < items.end; item++) {
        double fields[5];
        for (int i = 0; i < 5; i++)
            fields[i] = box_field(&job->args->rois, job->order.rois[item], 1 + i);
        const placed_roi roi = job->placed[item] = place_roi(job->args, fields);
        const double down = half_height(&roi, roi.size);
        const double across = half_height(&roi, (double[]){roi.size[1], roi.size[0]});
        footprint *f = &job->order.items.footprints[item];
        *f = (footprint){f->n};
        if (roi.is_finite)
            *f = clip_footprint(
                (footprint){f->n, pixels_between(roi.y - down, roi.y + down, shape[2]),
                            pixels_between(roi.x - across, roi.x + across, shape[3])},
                &job->args->input);
        const double bins = (double)job->args->output.shape[2];
        const double samples = bins * roi.samples[0] * roi.samples[1];
        const double on_image = bins + 4 * (double)area_of_footprint(*f);
        job->order.items.touches[item] =
            !roi.is_finite ? 0
                           : QUAD * (job->args->sampling_ratio ? samples : fmin(samples, on_image));
    }
}

// The samples along one axis of a bin, in the RoI's frame.
typedef struct {
    double first, step;
    isize count;
} sample_line;

// An adaptive line leaves out the samples that lie beyond a circle around the image.
INLINE sample_line line_in_bin(const rotated_rois_args *args, const placed_roi *roi, int axis,
                               isize bin) {
    const double start = start_of_bin(roi, axis, (double)bin);
    const double total = roi->samples[axis], step = roi->bin_size[axis] / total;
    if (args->sampling_ratio || total <= FEW_SAMPLES)
        return (sample_line){start + step / 2, step, (isize)total};
    const isize height = args->input.shape[2], width = args->input.shape[3];
    const double dx = (double)(width - 1) / 2 - roi->x, dy = (double)(height - 1) / 2 - roi->y;
    const double centre = axis ? dx * roi->sin + dy * roi->cos : dx * roi->cos - dy * roi->sin;
    const double radius = (double)(width + height + 2) / 2;
    const double skipped = fmax(floor((centre - radius - start) / step) - 1, 0);
    // Samples are over half a pixel apart, which bounds their count even beyond all precision.
    const double count =
        fmin(fmin(ceil((centre + radius - start) / step) + 1, total) - skipped, 4 * radius + 16);
    return (sample_line){start + (skipped + 0.5) * step, step, count > 0 ? (isize)count : 0};
}

// Narrows `js` to the samples whose coordinate, origin + slope * u, is near these pixels.
static range near_pixels(range js, sample_line us, double origin, double slope, range pixels,
                         double slack) {
    const double first = origin + slope * us.first, step = slope * us.step;
    const double a = ((double)pixels.begin - 2 - slack - first) / step;
    const double b = ((double)pixels.end + 1 + slack - first) / step;
    const double begin = fmin(fmax(fmin(a, b) - 1, (double)js.begin), (double)js.end);
    return (range){(isize)begin, (isize)fmin(fmax(fmax(a, b) + 2, begin), (double)js.end)};
}

// Bins go along their rows.
INLINE void next_bin(isize *p, isize *q, isize columns) {
    *q = *q + 1 < columns ? *q + 1 : 0;
    *p += *q == 0;
}

typedef void samples_visitor(void *context, const place *places, isize count, double scale);

// Visits the samples of bin (p, q) that may read these rows, a list at a time, and at least once.
INLINE void list_samples(const rotated_rois_args *args, const placed_roi *roi, isize p, isize q,
                         range rows, samples_visitor *visit, void *context) {
    const sample_line us = line_in_bin(args, roi, 0, q), vs = line_in_bin(args, roi, 1, p);
    const double samples = roi->samples[0] * roi->samples[1], scale = samples > 1 ? 1 / samples : 1;
    place places[MOST_SAMPLES];
    isize count = 0;
    for (isize i = 0; i < vs.count; i++) {
        const double v = vs.first + (double)i * vs.step;
        range js = {0, us.count};
        if (us.count > FEW_SAMPLES) {
            const range columns = {0, args->input.shape[3]};
            js = near_pixels(js, us, roi->x + v * roi->sin, roi->cos, columns, roi->slack);
            js = near_pixels(js, us, roi->y + v * roi->cos, -roi->sin, rows, roi->slack);
        }
        for (isize j = js.begin; j < js.end; j++) {
            if (count == MOST_SAMPLES) {
                visit(context, places, count, scale);
                count = 0;
            }
            const double u = us.first + (double)j * us.step;
            places[count++] = place_in_image(roi, u, v);
        }
    }
    visit(context, places, count, scale);
}

typedef struct {
    const image_block *image;
    const tensor *input;
    vec *result;
    isize lists;
    vec_wide totals[BLOCK_VECTORS]; // of all but the last list
} bin_sum;

INLINE void sum_list(void *context, const place *places, isize count, double scale) {
    bin_sum *sum = context;
    for (isize k = 0; sum->lists && k * LANES < sum->image->channels; k++)
        sum->totals[k] =
            WIDENED(sum->result[k]) + (sum->lists > 1 ? sum->totals[k] : (vec_wide){0});
    sum->lists++;
    KERNEL(sum_samples)(sum->image, sum->input, places, count, scale, sum->result);
}

static void read_bin(const rotated_rois_args *args, const image_block *image, const placed_roi *roi,
                     isize p, isize q, vec *result) {
    bin_sum sum; // its totals are rarely needed, and not cleared
    sum.image = image;
    sum.input = &args->input;
    sum.result = result;
    sum.lists = 0;
    list_samples(args, roi, p, q, (range){0, args->input.shape[2]}, sum_list, &sum);
    for (isize k = 0; sum.lists > 1 && k * LANES < image->channels; k++)
        result[k] = NARROWED(sum.totals[k] + WIDENED(result[k]));
}

static void read_rois(const void *context, const block_task *task, int worker) {
    const rotated_job *job = context;
    const rotated_rois_args *args = job->args;
    const isize bins = args->output.shape[2];
    result_batch results;
    for (isize item = task->items.begin; item < task->items.end; item++) {
        const placed_roi *roi = &job->placed[item];
        for (isize first = 0, p = 0, q = 0; first < bins; first += BATCH) {
            const isize count = imin(BATCH, bins - first);
            for (isize i = 0; i < count; i++, next_bin(&p, &q, args->bins[1])) {
                if (roi->is_finite)
                    read_bin(args, &task->pixels, roi, p, q, results[i]);
                else
                    fill_with_nan(results[i]);
            }
            store_results(
                results_at(&args->output, job->order.rois[item], task->channels.begin, first),
                results, count, task->pixels.channels);
        }
    }
}

typedef struct {
    band *to;
    const tensor *input;
    const vec *upstream;
} bin_gradient;

INLINE void spread_list(void *context, const place *places, isize count, double scale) {
    const bin_gradient *bin = context;
    KERNEL(spread_samples)(bin->to, bin->input, places, count, scale, bin->upstream);
}

// Bit i is set if bin `first` + i may meet the rows.
static uint64_t bins_meeting(const rotated_rois_args *args, const placed_roi *roi, isize first,
                             isize count, range rows) {
    const double reach = half_height(roi, roi->bin_size);
    const double low = (double)rows.begin - 1, high = (double)rows.end;
    uint64_t bits = 0;
    isize p = first / args->bins[1], q = first % args->bins[1];
    for (isize i = 0; i < count; i++, next_bin(&p, &q, args->bins[1])) {
        const double u = ((double)q + 0.5) * roi->bin_size[0] - roi->size[0] / 2;
        const double v = ((double)p + 0.5) * roi->bin_size[1] - roi->size[1] / 2;
        const double y = roi->y - u * roi->sin + v * roi->cos;
        bits |= (uint64_t)((y + reach >= low) & (y - reach <= high)) << i;
    }
    return bits;
}

static void spread_roi(const void *context, band *to, isize item, int worker) {
    const rotated_job *job = context;
    const rotated_rois_args *args = job->args;
    const placed_roi *roi = &job->placed[item];
    const isize bins = args->output.shape[2];
    result_batch upstream;
    for (isize first = 0; first < bins; first += BATCH) {
        const isize count = imin(BATCH, bins - first);
        uint64_t wanted = bins_meeting(args, roi, first, count, to->rows);
        load_chosen_results(
            upstream, results_at(&args->output, job->order.rois[item], to->channels.begin, first),
            wanted, count, to->sums.channels);
        for (; wanted; wanted &= wanted - 1) {
            const isize i = __builtin_ctzll(wanted);
            const isize p = (first + i) / args->bins[1], q = first + i - p * args->bins[1];
            list_samples(args, roi, p, q, to->rows, spread_list,
                         &(bin_gradient){to, &args->input, upstream[i]});
        }
    }
}

static status plan_job(const rotated_rois_args *args, rotated_job *job, scratch *memory) {
    const isize *shape = args->input.shape, rois = args->rois.shape[0];
    *job = (rotated_job){args, .placed = SCRATCH_ARRAY(memory, placed_roi, rois)};
    const status ordered = order_rois(&args->rois, shape[0], &job->order, memory);
    if (ordered == STATUS_OK)
        parallel_for(parallel_workers(250 * (double)rois), rois, place_rois, job);
    return ordered;
}

static double nanoseconds_for(const rotated_job *job) {
    return all_touches(&job->order.items) * (4 + 0.2 * (double)job->args->input.shape[1]);
}

status KERNEL(rotated_rois_forward)(const rotated_rois_args *args, scratch *memory) {
    rotated_job job;
    const status planned = plan_job(args, &job, memory);
    if (planned != STATUS_OK)
        return planned;
    packed_image image = KERNEL(plan_if_it_pays)(
        &args->input, blocks_of(args->input.shape[1], BLOCK, false), &job.order.items, memory);
    return KERNEL(read_blocks)(&image, job.order.items.starts,
                               parallel_workers(nanoseconds_for(&job)), read_rois, &job, memory);
}

status KERNEL(rotated_rois_backward)(const rotated_rois_args *args, scratch *memory) {
    rotated_job job;
    const status planned = plan_job(args, &job, memory);
    if (planned != STATUS_OK)
        return planned;
    const double elements = (double)(args->input.shape[0] * args->input.stride[0]);
    return KERNEL(spread_bands)(
        &(band_job){.grad = &args->input,
                    .cut = blocks_of(args->input.shape[1], BLOCK, true),
                    .items = job.order.items,
                    .body = spread_roi,
                    .context = &job,
                    .workers = parallel_workers(nanoseconds_for(&job) + 0.3 * elements)},
        memory);
}
