// Multi-scale deformable attention. Vectors run across a query's points to find their taps, and
// then across the channels. The work goes head by head, since neighbouring queries of one head read
// the same pixels. With many queries a thread first copies its head's values together: in place
// they lie a power of two apart, and could use only a fraction of the cache.
//
// Backward, a task owns one head of one image, and sums its values' gradient in order of query.
#include "kernels/attention/deformable.h"

#include "primitives/bilinear/quads.h"
#include "primitives/copy.h"
#include "runtime/parallel.h"

enum { PREFETCH_QUERIES = 4 };

typedef struct {
    const deformable_attention_args *args;
    isize heads, queries, points, strips, pixels, channels;
    isize head_size;     // of a head's values with one spare pixel, rounded up
    image_lanes *levels; // of each strip of LANES points
    real *zeros;
    // For each worker:
    quads *found;
    real *copies, *sums, *upstream;
    isize *copied; // which head of which image its copy holds
} attention_job;

INLINE matrix head_of(const tensor *t, const attention_job *job, isize task) {
    return (matrix){tensor_at(t, task / job->heads, 0, task % job->heads, 0), t->stride[1],
                    t->stride[3]};
}

static pixel_list values_of(const attention_job *job, isize task, int worker) {
    const matrix in_place = head_of(&job->args->value, job, task);
    if (!job->copies)
        return (pixel_list){in_place.data, job->zeros, in_place.row_stride, job->channels};
    real *copy = job->copies + worker * job->head_size;
    if (job->copied[worker] != task)
        copy_matrix((matrix){copy, job->channels, 1}, in_place, job->pixels, job->channels);
    job->copied[worker] = task;
    return (pixel_list){copy, job->zeros, job->channels, job->channels};
}

// Each query of a head lies in other cache lines, too far apart for the hardware to foresee.
INLINE void prefetch_row(matrix m, isize row, isize rows, isize count) {
    for (isize i = 0; i < count && row < rows; i += CACHE_LINE / sizeof(real))
        __builtin_prefetch(m.data + row * m.row_stride + i);
}

INLINE void locate_points(const attention_job *job, matrix locations, matrix weights, isize query,
                          quads *found) {
    prefetch_row(locations, query + PREFETCH_QUERIES, job->queries, 2 * job->points);
    prefetch_row(weights, query + PREFETCH_QUERIES, job->queries, job->points);
    for (isize strip = 0; strip < job->strips; strip++) {
        const isize first = strip * LANES, count = job->points - first;
        const image_lanes level = job->levels[strip];
        const real *xs = matrix_at(locations, query, first),
                   *ys = xs + job->args->locations.stride[4];
        const vec x = vec_load_first(xs, locations.column_stride, count),
                  y = vec_load_first(ys, locations.column_stride, count);
        const vec half = vec_splat((real)-0.5), width = __builtin_convertvector(level.width, vec),
                  height = __builtin_convertvector(level.height, vec);
        const taps t = {locate(vec_fma(x, width, half), (vec_int32){0}, 0, false),
                        locate(vec_fma(y, height, half), (vec_int32){0}, 0, false)};
        find_quads(t,
                   vec_load_first(matrix_at(weights, query, first), weights.column_stride, count),
                   level, found + strip);
    }
}

INLINE void sum_points(const pixel_list *values, const quads *found, isize points, real *to,
                       isize c, const int width) {
    vec sums[QUAD_VECTORS] = {0};
    for (size_t point = 0; point < (size_t)points; point++) {
        vec samples[QUAD_VECTORS];
        blend_quad(values, found + point / LANES, (isize)(point % LANES), samples, c, width);
        UNROLL
        for (int k = 0; k < width; k++)
            sums[k] += samples[k];
    }
    UNROLL
    for (isize k = 0; k < width; k++)
        store_vector(to, c + k * LANES, values->channels, width, sums[k]);
}

static void attend(const void *context, range rows, int worker) {
    const attention_job *job = context;
    const deformable_attention_args *args = job->args;
    quads *found = job->found + worker * job->strips;
    for (isize task = rows.begin / job->queries; task * job->queries < rows.end; task++) {
        const pixel_list values = values_of(job, task, worker);
        const matrix locations = head_of(&args->locations, job, task),
                     weights = head_of(&args->weights, job, task),
                     output = head_of(&args->output, job, task);
        const range own = clip_range(rows.begin - task * job->queries,
                                     rows.end - task * job->queries, job->queries);
        for (isize query = own.begin; query < own.end; query++) {
            prefetch_row(output, query + PREFETCH_QUERIES, job->queries, job->channels);
            locate_points(job, locations, weights, query, found);
            FOR_CHANNELS(job->channels, sum_points, &values, found, job->points,
                         matrix_at(output, query, 0));
        }
    }
}

static void store_point_gradients(const attention_job *job, isize task, isize query, isize strip,
                                  quad_slopes slopes) {
    const deformable_attention_args *args = job->args;
    const isize first = strip * LANES, count = job->points - first;
    if (args->grad_weights.data)
        vec_store_first(matrix_at(head_of(&args->grad_weights, job, task), query, first), 1, count,
                        slopes.by_scale);
    if (args->grad_locations.data) {
        const image_lanes level = job->levels[strip];
        real *to = matrix_at(head_of(&args->grad_locations, job, task), query, first);
        vec_store_first(to, 2, count, slopes.by_x * __builtin_convertvector(level.width, vec));
        vec_store_first(to + 1, 2, count, slopes.by_y * __builtin_convertvector(level.height, vec));
    }
}

static void visit_head(const attention_job *job, isize task, int worker) {
    const deformable_attention_args *args = job->args;
    const bool for_points = args->grad_locations.data || args->grad_weights.data;
    const isize channels = job->channels;
    const pixel_list values = for_points ? values_of(job, task, worker) : (pixel_list){0};
    pixel_list sums = {NULL, NULL, channels, channels};
    if (job->sums) {
        sums.data = job->sums + worker * job->head_size;
        sums.outside = sums.data + job->pixels * channels;
        zero_row(sums.data, job->head_size);
    }
    quads *found = job->found + worker * job->strips;
    real *upstream = job->upstream + worker * round_up(channels, CACHE_LINE);
    const matrix locations = head_of(&args->locations, job, task),
                 weights = head_of(&args->weights, job, task),
                 grads = head_of(&args->output, job, task);
    for (isize query = 0; query < job->queries; query++) {
        prefetch_row(grads, query + PREFETCH_QUERIES, job->queries, channels);
        copy_matrix((matrix){upstream, 0, 1}, matrix_from(grads, query, 0), 1, channels);
        locate_points(job, locations, weights, query, found);
        for (isize strip = 0; strip < job->strips; strip++) {
            const isize count = imin(LANES, job->points - strip * LANES);
            for (isize lane = 0; lane < count && sums.data; lane++)
                spread_quad(&sums, found + strip, lane, upstream);
            if (!for_points)
                continue;
            real dots[QUAD][LANES] = {0};
            for (isize lane = 0; lane < count; lane++)
                dot_quad(&values, found + strip, lane, upstream, dots);
            store_point_gradients(job, task, query, strip, slopes_from_dots(found + strip, dots));
        }
    }
    if (sums.data)
        copy_matrix(head_of(&args->grad_value, job, task), (matrix){sums.data, channels, 1},
                    job->pixels, channels);
}

static void visit_heads(const void *context, range tasks, int worker) {
    for (isize task = tasks.begin; task < tasks.end; task++)
        visit_head(context, task, worker);
}

// Returns whether every level lies among the values.
static bool read_levels(const attention_job *job) {
    const tensor *levels = &job->args->levels;
    memset(job->levels, 0, (size_t)job->strips * sizeof *job->levels);
    for (isize point = 0; point < job->points; point++) {
        const int64_t *row = (const int64_t *)levels->data +
                             point / (job->points / levels->shape[0]) * levels->stride[0];
        const int64_t height = READ_ONCE(row), width = READ_ONCE(row + levels->stride[1]),
                      first = READ_ONCE(row + 2 * levels->stride[1]);
        const range sizes = {0, OPTION_LIMIT + 1};
        if (!in_range(height, sizes) || !in_range(width, sizes) || first < 0 ||
            first > job->pixels - height * width)
            return false;
        image_lanes *lanes = &job->levels[point / LANES];
        lanes->first[point % LANES] = (int32_t)first;
        lanes->height[point % LANES] = (int32_t)height;
        lanes->width[point % LANES] = (int32_t)width;
    }
    return true;
}

static status run_attention(const deformable_attention_args *args, bool backward, scratch *memory) {
    const isize *shape = args->value.shape, points = args->weights.shape[3];
    attention_job job = {args,
                         shape[2],
                         args->weights.shape[1],
                         points,
                         ceil_div(points, LANES),
                         shape[1],
                         shape[3],
                         round_up((shape[1] + 1) * shape[3], CACHE_LINE)};
    const isize tasks = shape[0] * job.heads;
    const bool copies = args->value.stride[3] != 1 || job.queries * points > 2 * job.pixels;
    int workers = parallel_workers((double)(job.queries * points + backward * job.pixels) *
                                   (double)(tasks * (8 + shape[3])) / 8);
    if (copies || backward) // the copies together are no larger than the input and the output
        workers = (int)imin(workers, tasks * (backward ? 1 : 1 + job.queries / (job.pixels + 1)));
    job.levels = SCRATCH_ARRAY(memory, image_lanes, job.strips);
    job.zeros = SCRATCH_ARRAY(memory, real, job.channels);
    job.found = SCRATCH_ARRAY(memory, quads, workers * job.strips);
    job.copied = SCRATCH_ARRAY(memory, isize, workers);
    job.upstream = SCRATCH_ARRAY(memory, real, workers * round_up(job.channels, CACHE_LINE));
    job.copies = copies ? SCRATCH_ARRAY(memory, real, workers * job.head_size) : NULL;
    job.sums = args->grad_value.data ? SCRATCH_ARRAY(memory, real, workers * job.head_size) : NULL;
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    if (!read_levels(&job))
        return STATUS_BAD_INDEX;
    zero_row(job.zeros, job.channels);
    for (int worker = 0; worker < workers; worker++)
        job.copied[worker] = -1;
    parallel_for(workers, backward ? tasks : tasks * job.queries, backward ? visit_heads : attend,
                 &job);
    return STATUS_OK;
}

status KERNEL(deformable_attention_forward)(const deformable_attention_args *args,
                                            scratch *memory) {
    return run_attention(args, false, memory);
}

status KERNEL(deformable_attention_backward)(const deformable_attention_args *args,
                                             scratch *memory) {
    return run_attention(args, true, memory);
}
