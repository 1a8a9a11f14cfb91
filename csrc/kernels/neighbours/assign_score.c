// PAConv's weighing of neighbours. Vectors run across the channels, and a tile of slots is
// transposed on its way to or from the output. Each point gathers its gradient from its slots.
#include "kernels/neighbours/assign_score.h"

#include "primitives/buckets.h"
#include "primitives/copy.h"
#include "primitives/long_sum.h"
#include "runtime/parallel.h"

enum { TILE = 32 };

typedef struct {
    const assign_score_args *args;
    isize slots, kernels, channels, vecs;
    vec *rows;    // (slots, vecs): forward, a tile for each worker; backward, the whole gradient
    vec *winners; // likewise: which kernel has the maximum
    buckets by_point;
    const tensor *grad; // of the points or of the centres
    real sign;
} score_job;

typedef struct {
    matrix point, centre; // (M, O)
    const real *scores;
    bool is_valid;
} slot_view;

INLINE isize point_named(const assign_score_args *args, const tensor *indices, isize batch,
                         isize slot) {
    const int64_t index = READ_ONCE((const int64_t *)indices->data + batch * indices->stride[0] +
                                    slot * indices->stride[1]);
    return in_range(index, (range){0, args->points.shape[1]}) ? index : -1;
}

INLINE matrix rows_of(const tensor *features, isize batch, isize point) {
    return (matrix){tensor_at(features, batch, imax(point, 0), 0, 0), features->stride[2],
                    features->stride[3]};
}

INLINE slot_view view_slot(const assign_score_args *args, isize batch, isize slot) {
    const isize point = point_named(args, &args->neighbours, batch, slot);
    const isize centre = point_named(args, &args->firsts, batch, slot);
    return (slot_view){rows_of(&args->points, batch, point), rows_of(&args->centres, batch, centre),
                       tensor_at(&args->scores, batch, slot, 0, 0), point >= 0 && centre >= 0};
}

INLINE vec difference(const score_job *job, const slot_view *s, isize kernel, isize v) {
    const isize left = job->channels - v * LANES;
    return vec_load_first(matrix_at(s->point, kernel, v * LANES), s->point.column_stride, left) -
           vec_load_first(matrix_at(s->centre, kernel, v * LANES), s->centre.column_stride, left);
}

static void sum_many_kernels(const score_job *job, const slot_view *s, vec *result) {
    for (isize v = 0; v < job->vecs; v++) {
        vec sum = {0};
        vec_wide total = {0};
        for (isize kernel = 0; kernel < job->kernels; kernel++) {
            sum += s->scores[kernel * job->args->scores.stride[2]] * difference(job, s, kernel, v);
            carry_now_and_then(&total, &sum, kernel);
        }
        result[v] = settled(&total, sum, job->kernels);
    }
}

// Reads the features in the order of their memory. The first maximum wins, and the first NaN beats
// everything. `winners` may be NULL.
INLINE void combine(const score_job *given, const slot_view *s, vec *result, vec *winners) {
    const score_job job = *given;
    const bool takes_maximum = job.args->takes_maximum;
    if (s->is_valid && !takes_maximum && job.kernels > LONG_SUM) {
        sum_many_kernels(given, s, result);
        return;
    }
    memset(result, 0, (size_t)job.vecs * sizeof *result);
    if (winners)
        memset(winners, 0, (size_t)job.vecs * sizeof *winners);
    for (isize kernel = 0; s->is_valid && kernel < job.kernels; kernel++) {
        const real score = s->scores[kernel * job.args->scores.stride[2]];
        for (isize v = 0; v < job.vecs; v++) {
            const vec term = score * difference(&job, s, kernel, v);
            if (!takes_maximum || kernel == 0) {
                result[v] += term;
                continue;
            }
            const vec_mask better = vec_beats(term, result[v]);
            result[v] = vec_select(better, term, result[v]);
            if (winners)
                winners[v] = vec_select(better, vec_splat((real)kernel), winners[v]);
        }
    }
}

typedef struct {
    isize batch;
    range slots;
    matrix output; // (slots, O)
} tile;

INLINE tile tile_of(const score_job *job, isize number) {
    const tensor *output = &job->args->output;
    const isize each = ceil_div(job->slots, TILE), first = number % each * TILE;
    return (tile){
        number / each,
        clip_range(first, first + TILE, job->slots),
        {tensor_at(output, number / each, 0, first, 0), output->stride[2], output->stride[1]}};
}

static void combine_tiles(const void *context, range tiles, int worker) {
    const score_job *job = context;
    vec *rows = job->rows + worker * job->vecs * TILE;
    for (isize number = tiles.begin; number < tiles.end; number++) {
        const tile t = tile_of(job, number);
        for (isize i = 0; i < range_size(t.slots); i++) {
            const slot_view s = view_slot(job->args, t.batch, t.slots.begin + i);
            combine(job, &s, rows + i * job->vecs, NULL);
        }
        copy_matrix(t.output, (matrix){(real *)rows, job->vecs * LANES, 1}, range_size(t.slots),
                    job->channels);
    }
}

// `slot` counts through the batch.
INLINE vec upstream(const score_job *job, isize slot, isize kernel, isize v) {
    const isize place = slot * job->vecs + v;
    return job->winners ? vec_keep(job->winners[place] == (real)kernel, job->rows[place])
                        : job->rows[place];
}

// Transposes the output's gradient, and finds the winners and the scores' gradient.
static void differentiate_tiles(const void *context, range tiles, int worker) {
    const score_job *job = context;
    real *grad_scores = job->args->grad_scores.data;
    for (isize number = tiles.begin; number < tiles.end; number++) {
        const tile t = tile_of(job, number);
        const isize first = t.batch * job->slots + t.slots.begin, count = range_size(t.slots);
        const matrix rows = {(real *)(job->rows + first * job->vecs), job->vecs * LANES, 1};
        for (isize i = 0; job->winners && i < count; i++) {
            const slot_view s = view_slot(job->args, t.batch, t.slots.begin + i);
            const isize place = (first + i) * job->vecs;
            combine(job, &s, job->rows + place, job->winners + place);
        }
        zero_row(rows.data, count * rows.row_stride);
        copy_matrix(rows, t.output, count, job->channels);
        for (isize i = 0; i < count; i++) {
            const slot_view s = view_slot(job->args, t.batch, t.slots.begin + i);
            for (isize kernel = 0; grad_scores && kernel < job->kernels; kernel++) {
                vec sum = {0};
                vec_wide total = {0};
                for (isize v = 0; s.is_valid && v < job->vecs; v++) {
                    sum = vec_fma(upstream(job, first + i, kernel, v),
                                  difference(job, &s, kernel, v), sum);
                    carry_now_and_then(&total, &sum, v);
                }
                grad_scores[(first + i) * job->kernels + kernel] =
                    vec_sum(settled(&total, sum, job->vecs));
            }
        }
    }
}

static void gather_gradients(const void *context, range points, int worker) {
    const score_job *job = context;
    const tensor *scores = &job->args->scores;
    for (isize point = points.begin; point < points.end; point++) {
        const isize batch = point / job->args->points.shape[1];
        const range own = bucket_at(&job->by_point, point);
        for (isize kernel = 0; kernel < job->kernels; kernel++) {
            real *row = (real *)job->grad->data + (point * job->kernels + kernel) * job->channels;
            for (isize v = 0; v < job->vecs; v++) {
                vec sum = {0};
                vec_wide total = {0};
                for (isize i = own.begin; i < own.end; i++) {
                    const isize slot = job->by_point.items[i];
                    const real score =
                        *tensor_at(scores, batch, slot - batch * job->slots, kernel, 0);
                    sum = vec_fma(vec_splat(score), upstream(job, slot, kernel, v), sum);
                    carry_now_and_then(&total, &sum, i - own.begin);
                }
                vec_store_first(row + v * LANES, 1, job->channels - v * LANES,
                                job->sign * settled(&total, sum, range_size(own)));
            }
        }
    }
}

static score_job job_for(const assign_score_args *args, int *workers) {
    const isize *shape = args->scores.shape, channels = args->points.shape[3];
    *workers = parallel_workers(0.2 * (double)(shape[0] * shape[1] * shape[2]) * (double)channels);
    return (score_job){.args = args,
                       .slots = shape[1],
                       .kernels = shape[2],
                       .channels = channels,
                       .vecs = ceil_div(channels, LANES)};
}

status KERNEL(assign_score_forward)(const assign_score_args *args, scratch *memory) {
    int workers;
    score_job job = job_for(args, &workers);
    job.rows = SCRATCH_ARRAY(memory, vec, workers * job.vecs * TILE);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, args->scores.shape[0] * ceil_div(job.slots, TILE), combine_tiles, &job);
    return STATUS_OK;
}

status KERNEL(assign_score_backward)(const assign_score_args *args, scratch *memory) {
    int workers;
    score_job job = job_for(args, &workers);
    const isize batches = args->scores.shape[0], slots = batches * job.slots,
                count = args->points.shape[1];
    job.rows = SCRATCH_ARRAY(memory, vec, slots * job.vecs);
    job.winners = args->takes_maximum ? SCRATCH_ARRAY(memory, vec, slots * job.vecs) : NULL;
    job.by_point = reserve_buckets(slots, batches * count, memory);
    isize *keys = SCRATCH_ARRAY(memory, isize, slots);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    parallel_for(workers, batches * ceil_div(job.slots, TILE), differentiate_tiles, &job);
    for (int of_centres = 0; of_centres < 2; of_centres++) {
        job.grad = of_centres ? &args->grad_centres : &args->grad_points;
        job.sign = of_centres ? -1 : 1;
        if (!job.grad->data)
            continue;
        for (isize batch = 0; batch < batches; batch++) {
            for (isize slot = 0; slot < job.slots; slot++) {
                const isize point =
                    point_named(args, of_centres ? &args->firsts : &args->neighbours, batch, slot);
                keys[batch * job.slots + slot] = point < 0 ? -1 : batch * count + point;
            }
        }
        fill_buckets(&job.by_point, keys);
        parallel_for(workers, batches * count, gather_gradients, &job);
    }
    return STATUS_OK;
}
