// The values' gradient is split by owners of pixels, each of which sums in the order of the
// queries. The points' gradients are split by queries. With a head for every thread, one part does
// both.
//
// These are not the bands of primitives/image: a query's points lie all over every level, so no
// footprint would spare any, and the levels have different widths.
#include "kernels/attention/deformable.h"

#include "kernels/attention/points.h"
#include "primitives/copy.h"
#include "primitives/long_sum.h"

#include <stdatomic.h>

// Any pixel may get most of the terms. Counting them all, or carrying every pixel, would slow the
// usual sizes. So one vector of points in SAMPLING is counted, and a pixel is carried by its count.
enum { SAMPLING = 32, COUNTED_PER_SUM = LONG_SUM / SAMPLING };

typedef struct {
    isize counted;
    double *totals; // once it has been carried
} pixel_tally;

// A part of one head's work.
typedef struct {
    range queries, vectors; // of points
    range pixels;           // that it owns
    bool finds_point_gradients;
} head_part;

typedef struct {
    attention plan;
    head_part (*parts)[2]; // for each owner
    isize head_size;
    bool is_split;
    real *sums;           // a head's for each worker or, if they are split, for each head
    pixel_tally *tallies; // likewise, if a sum can be long
    double *totals;       // for all the pixels that can be carried
    _Atomic isize *totals_taken;
    real *vectors; // for each worker: a query's gradient, and a sink
} backward_job;

// One of each SAMPLING in a row. A hash picks it, so that no period in the points hides a pixel.
INLINE bool is_counted(uint64_t vector) {
    const uint64_t hash = vector / SAMPLING * 0x9e3779b97f4a7c15u;
    return vector % SAMPLING ==
           (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9u / (UINT64_MAX / SAMPLING + 1);
}

// Not inlined: it is rare, and its caller needs the registers.
__attribute__((noinline)) static void count_taps(const backward_job *job, const pixel_list *sums,
                                                 pixel_tally *tallies, const quads *found,
                                                 isize count) {
    for (isize i = 0; i < QUAD * count; i++) {
        const isize pixel = found->pixel[i % QUAD][i / QUAD], place = pixel - sums->pixels.begin;
        if (!in_range(pixel, sums->pixels) || ++tallies[place].counted % COUNTED_PER_SUM)
            continue;
        pixel_tally *own = &tallies[place];
        if (!own->totals) {
            own->totals = job->totals + atomic_fetch_add(job->totals_taken, sums->channels);
            memset(own->totals, 0, (size_t)sums->channels * sizeof *own->totals);
        }
        carry_sums(own->totals, sums->data + place * sums->stride, sums->channels);
    }
}

static void store_point_gradients(const attention *a, const block_task *task, isize query, isize v,
                                  quad_slopes slopes) {
    const deformable_attention_args *args = a->args;
    const isize first = v * LANES, count = a->points - first;
    if (args->grad_weights.data)
        vec_store_first(matrix_at(head_of(&args->grad_weights, task), query, first), 1, count,
                        slopes.by_scale);
    if (args->grad_locations.data) {
        const image_lanes level = a->levels[v];
        real *to = matrix_at(head_of(&args->grad_locations, task), query, first);
        vec_store_first(to, 2, count, slopes.by_x * __builtin_convertvector(level.width, vec));
        vec_store_first(to + 1, 2, count, slopes.by_y * __builtin_convertvector(level.height, vec));
    }
}

static void visit_queries(const backward_job *job, const block_task *task, head_part part,
                          pixel_list sums, pixel_tally *tallies, real *upstream, quads *found) {
    const attention *a = &job->plan;
    const pixel_list values = values_of(a, task);
    const bool owns_all = range_size(part.pixels) == a->pixels;
    const matrix locations = head_of(&a->args->locations, task),
                 weights = head_of(&a->args->weights, task),
                 grads = head_of(&a->args->output, task);
    for (isize query = part.queries.begin; query < part.queries.end; query++) {
        prefetch_row(a, grads, query, (range){0, a->channels});
        const real *own = grads.column_stride == 1 ? matrix_at(grads, query, 0) : upstream;
        if (own == upstream)
            copy_matrix((matrix){upstream, 0, 1}, matrix_from(grads, query, 0), 1, a->channels);
        locate_points(a, locations, weights, query, part.vectors, found);
        for (isize v = part.vectors.begin; v < part.vectors.end; v++) {
            const isize count = imin(LANES, a->points - v * LANES);
            if (sums.data)
                spread_quads(&sums, found + v, count, owns_all, own, 0);
            if (tallies && is_counted((uint64_t)(query * a->point_vectors + v)))
                count_taps(job, &sums, tallies, found + v, count);
            if (!part.finds_point_gradients)
                continue;
            real dots[QUAD][LANES] = {0};
            for (isize lane = 0; lane < count; lane++)
                dot_quad(&values, found + v, lane, own, dots);
            store_point_gradients(a, task, query, v, slopes_from_dots(found + v, dots));
        }
    }
}

static void run_part(const backward_job *job, const block_task *task, head_part part, int worker) {
    const attention *a = &job->plan;
    const isize channels = a->channels, vector_size = round_up(channels, CACHE_LINE);
    real *upstream = job->vectors + 2 * vector_size * worker;
    quads *found = a->found + worker * a->point_vectors;
    if (range_size(part.pixels) == 0) {
        if (part.finds_point_gradients)
            visit_queries(job, task, part, (pixel_list){0}, NULL, upstream, found);
        return;
    }
    const isize head = job->is_split ? task->n * a->heads + task->block : worker;
    const isize first = head * job->head_size + part.pixels.begin * channels;
    const isize pixels = range_size(part.pixels);
    const pixel_list sums = {job->sums + first, upstream + vector_size, channels, channels,
                             part.pixels};
    pixel_tally *tallies =
        job->tallies ? job->tallies + head * a->pixels + part.pixels.begin : NULL;
    zero_row(sums.data, pixels * channels);
    zero_row(sums.outside, channels);
    if (tallies)
        memset(tallies, 0, (size_t)pixels * sizeof *tallies);
    visit_queries(job, task, part, sums, tallies, upstream, found);
    for (isize i = 0; tallies && i < pixels; i++)
        if (tallies[i].totals)
            settle_sums(tallies[i].totals, sums.data + i * channels, channels);
    const tensor *grad = &a->args->grad_value;
    copy_matrix((matrix){tensor_at(grad, task->n, part.pixels.begin, task->block * channels, 0),
                         grad->stride[1], 1},
                (matrix){sums.data, channels, 1}, pixels, channels);
}

static void run_parts(const void *context, const block_task *task, int worker) {
    const backward_job *job = context;
    for (isize item = task->items.begin; item < task->items.end; item++)
        for (int i = 0; i < 2; i++)
            run_part(job, task, job->parts[item - job->plan.starts[task->n]][i], worker);
}

static range level_of(const attention *a, isize point) {
    const image_lanes *level = &a->levels[point / LANES];
    const isize lane = point % LANES, first = level->first[lane];
    return (range){first, first + (isize)level->height[lane] * level->width[lane]};
}

// A level gets owners in proportion to its points. With 4 equal levels and 8 owners, owner 3 ends
// at the start of level 2, and owner 4 half-way through it.
static isize end_of_owner(const attention *a, isize owner, isize owners) {
    isize place = (owner + 1) * a->points; // in which a point is `owners` long
    for (isize l = 0, point = 0; point < a->points; l++) {
        const isize count = points_on(a->args, l);
        if (place < count * owners) {
            const range level = level_of(a, point);
            const double share = (double)place / (double)(count * owners);
            return level.begin + (isize)(share * (double)range_size(level));
        }
        place -= count * owners;
        point += count;
    }
    return a->pixels;
}

static head_part owner_from(const attention *a, isize first_pixel, isize owner, isize owners) {
    const isize end = imax(end_of_owner(a, owner, owners), first_pixel);
    head_part part = {.queries = {0, a->queries}, .pixels = {first_pixel, end}};
    for (isize point = 0; point < a->points; point++)
        if (ranges_meet(level_of(a, point), part.pixels))
            part.vectors = range_union(part.vectors, (range){point / LANES, point / LANES + 1});
    return part;
}

// Each owner has two parts: its pixels, and as large a share of the queries.
static void list_parts(const attention *a, isize owners, bool for_points, head_part (*parts)[2]) {
    const isize pixels = a->args->grad_value.data ? a->pixels : 0;
    const range vectors = {0, a->point_vectors};
    if (owners == 1) {
        parts[0][0] = (head_part){{0, a->queries}, vectors, {0, pixels}, for_points};
        parts[0][1] = (head_part){0};
        return;
    }
    for (isize i = 0; i < owners; i++) {
        parts[i][0] =
            pixels ? owner_from(a, i ? parts[i - 1][0].pixels.end : 0, i, owners) : (head_part){0};
        parts[i][1] = (head_part){.queries = part_of(for_points ? a->queries : 0, owners, i),
                                  .vectors = vectors,
                                  .finds_point_gradients = true};
    }
}

status KERNEL(deformable_attention_backward)(const deformable_attention_args *args,
                                             scratch *memory) {
    const bool for_points = args->grad_locations.data || args->grad_weights.data;
    _Atomic isize totals_taken = 0;
    backward_job job = {.totals_taken = &totals_taken};
    attention *a = &job.plan;
    const status planned = KERNEL(plan_attention)(args, true, for_points, a, memory);
    if (planned != STATUS_OK)
        return planned;
    const isize all_heads = a->images * a->heads, owners = ceil_div(a->workers, all_heads);
    job.is_split = owners > 1;
    job.parts = scratch_take(memory, owners, sizeof *job.parts);
    job.vectors = SCRATCH_ARRAY(memory, real, 2 * round_up(a->channels, CACHE_LINE) * a->workers);
    job.head_size = round_up(a->pixels * a->channels, CACHE_LINE);
    const isize sums = args->grad_value.data ? imin(a->workers, all_heads) * job.head_size : 0;
    job.sums = SCRATCH_ARRAY(memory, real, sums);
    // Twice a usual sum is still accurate, and spares a decoder's few queries the tallies.
    isize most_terms = 0;
    for (isize l = 0; l < args->sizes.shape[0]; l++)
        most_terms = imax(most_terms, a->queries * points_on(args, l));
    if (sums && most_terms > (isize)2 * LONG_SUM) {
        const isize counted = ceil_div(a->queries * a->point_vectors, SAMPLING) * LANES * QUAD;
        const isize carried = imin(counted / COUNTED_PER_SUM, a->pixels);
        job.tallies = SCRATCH_ARRAY(memory, pixel_tally, imin(a->workers, all_heads) * a->pixels);
        job.totals = SCRATCH_ARRAY(memory, double, all_heads * carried * a->channels);
    }
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    list_parts(a, owners, for_points, job.parts);
    fill_even_starts(a->starts, a->images, owners);
    return KERNEL(read_blocks)(&a->values, a->starts, a->workers, run_parts, &job, memory);
}
