// R3Det's feature alignment. The samples of all boxes are placed once. An item is then a run of
// pixels in one row, whose results are transposed together.
#include "kernels/regions/rotated.h"

#include "kernels/regions/samples.h"
#include "primitives/image/packed.h"
#include "runtime/parallel.h"

typedef struct {
    const feature_align_args *args;
    sampling grid;
    image_items items;
    place *places; // [pixel][point]; NaN for a box that is not finite
    range *rows;   // that each pixel's samples read
} align_job;

// A box's first field is read as y, as mmcv reads it.
static void place_samples(const feature_align_args *args, run r, isize i, place *places) {
    static const double corners[5][2] = {
        {0, 0}, {0.5, 0.5}, {-0.5, 0.5}, {-0.5, -0.5}, {0.5, -0.5}};
    const isize *stride = args->boxes.stride;
    const double *given = (const double *)args->boxes.data +
                          (r.n * stride[0] + r.row * stride[1] + (r.column + i) * stride[2]);
    double fields[5];
    for (int field = 0; field < 5; field++)
        fields[field] = READ_ONCE(given + field * stride[3]);
    const scaled_box box = scale_box(fields, args->spatial_scale);
    const double angle = args->points == 1 ? 0 : box.angle, cosine = cos(angle), sine = sin(angle);
    for (isize k = 0; k < args->points; k++) {
        const double u = corners[k][0] * box.size[0], v = corners[k][1] * box.size[1];
        places[k] = box.is_finite
                        ? (place){box.y + u * cosine - v * sine, box.x + u * sine + v * cosine}
                        : (place){NAN, NAN};
    }
}

static void place_runs(const void *context, range runs, int worker) {
    const align_job *job = context;
    const isize points = job->args->points;
    for (isize item = runs.begin; item < runs.end; item++) {
        const run r = run_at(&job->grid, BATCH, item);
        footprint f = {r.n};
        for (isize i = 0; i < r.count; i++) {
            place *places = job->places + (r.first + i) * points;
            place_samples(job->args, r, i, places);
            range rows = {0};
            for (const place *p = places; p < places + points; p++) {
                rows = range_union(rows, pixels_between(p->y, p->y, job->grid.height));
                f.columns = range_union(f.columns, pixels_between(p->x, p->x, job->grid.width));
            }
            f.rows = range_union(f.rows, job->rows[r.first + i] = rows);
        }
        job->items.footprints[item] = clip_footprint(f, &job->args->input);
        job->items.touches[item] = (double)(QUAD * points * r.count);
    }
}

static void add_own_pixels(const tensor *to, const tensor *from, run r, range channels) {
    for (isize c = channels.begin; c < channels.end; c++) {
        real *row = tensor_at(to, r.n, c, r.row, r.column);
        const real *own = tensor_at(from, r.n, c, r.row, r.column);
        for (isize i = 0, stride = from->stride[3]; i < r.count; i += LANES)
            vec_store_first(row + i, 1, r.count - i,
                            vec_load_first(row + i, 1, r.count - i) +
                                vec_load_first(own + i * stride, stride, r.count - i));
    }
}

static void read_runs(const void *context, const block_task *task, int worker) {
    const align_job *job = context;
    const feature_align_args *args = job->args;
    result_batch results;
    for (isize item = task->items.begin; item < task->items.end; item++) {
        const run r = run_at(&job->grid, BATCH, item);
        for (isize i = 0; i < r.count; i++) {
            const place *places = job->places + (r.first + i) * args->points;
            if (__builtin_isnan(places->x))
                fill_with_nan(results[i]);
            else
                KERNEL(sum_samples)(&task->pixels, &args->input, places, args->points, 1,
                                    results[i]);
        }
        store_results(matrix_from(by_point(&args->output, r), 0, task->channels.begin), results,
                      r.count, task->pixels.channels);
        add_own_pixels(&args->output, &args->input, r, task->channels);
    }
}

static void spread_run(const void *context, band *to, isize item, int worker) {
    const align_job *job = context;
    const feature_align_args *args = job->args;
    const run r = run_at(&job->grid, BATCH, item);
    uint64_t wanted = 0;
    for (isize i = 0; i < r.count; i++)
        wanted |= (uint64_t)ranges_meet(job->rows[r.first + i], to->rows) << i;
    result_batch upstream;
    load_chosen_results(upstream, matrix_from(by_point(&args->output, r), 0, to->channels.begin),
                        wanted, r.count, to->sums.channels);
    for (; wanted; wanted &= wanted - 1) {
        const isize i = __builtin_ctzll(wanted);
        KERNEL(spread_samples)(to, &args->input, job->places + (r.first + i) * args->points,
                               args->points, 1, upstream[i]);
    }
}

static void add_own_gradients(const void *context, range rows, int worker) {
    const feature_align_args *args = context;
    const isize *shape = args->input.shape;
    for (isize row = rows.begin; row < rows.end; row++) {
        const isize plane = row / shape[2], c = plane % shape[1];
        add_own_pixels(&args->input, &args->output,
                       (run){.n = plane / shape[1], .row = row % shape[2], .count = shape[3]},
                       (range){c, c + 1});
    }
}

// Also gives the workers for either pass.
static align_job plan_job(const feature_align_args *args, int *workers, scratch *memory) {
    const isize *shape = args->input.shape;
    align_job job = {args, {args->input, shape[2], shape[3]}};
    const isize pixels = count_points(&job.grid), runs = count_runs(&job.grid, BATCH);
    job.items = reserve_items(runs, shape[0], memory);
    job.places = SCRATCH_ARRAY(memory, place, pixels * args->points);
    job.rows = SCRATCH_ARRAY(memory, range, pixels);
    *workers = parallel_workers((double)(pixels * args->points) * (double)(16 + shape[1]));
    if (!memory->exhausted) {
        fill_even_starts(job.items.starts, shape[0], runs / shape[0]);
        parallel_for(parallel_workers(80 * (double)pixels), runs, place_runs, &job);
    }
    return job;
}

status KERNEL(feature_align_forward)(const feature_align_args *args, scratch *memory) {
    int workers;
    const align_job job = plan_job(args, &workers, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    packed_image image = KERNEL(plan_if_it_pays)(
        &args->input, blocks_of(args->input.shape[1], BLOCK, false), &job.items, memory);
    return KERNEL(read_blocks)(&image, job.items.starts, workers, read_runs, &job, memory);
}

status KERNEL(feature_align_backward)(const feature_align_args *args, scratch *memory) {
    const isize *shape = args->input.shape;
    int workers;
    const align_job job = plan_job(args, &workers, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    const status result = KERNEL(spread_bands)(&(band_job){.grad = &args->input,
                                                           .cut = blocks_of(shape[1], BLOCK, true),
                                                           .items = job.items,
                                                           .body = spread_run,
                                                           .context = &job,
                                                           .workers = workers},
                                               memory);
    if (result == STATUS_OK)
        parallel_for(workers, shape[0] * shape[1] * shape[2], add_own_gradients, args);
    return result;
}
