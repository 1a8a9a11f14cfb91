// What both passes of attention share on a GPU. A team of 8 lanes serves one query of one head.
// Each lane locates one point and posts it in block memory, and the team then reads the points in
// turn, 32 channels at a time. The first-level cache bounds the speed, so a block takes
// neighbouring queries of one head.
#pragma once

#include "kernels/attention/levels_gpu.h"
#include "primitives/bilinear/taps_gpu.h"
#include "primitives/long_sum_gpu.h"
#include "primitives/transpose_gpu.h"
#include "runtime/gpu/chunks.h"
#include "runtime/gpu/together.h"

enum { THREADS = 256, BLOCKS = 4 / REAL_WORDS, SLAB = 32 }; // a slab of channels
enum { TEAM = SLAB / 4, TEAMS = THREADS / TEAM };

// For some of the images, which together have fewer than 2^31 points, and as few pixels in all
// heads.
typedef struct {
    deformable_attention_args args;
    tensor value, output,
        grad_value; // (B, S or Q, heads, D). What is read here can be read in quads.
    const level_table *table;
    int pixels, heads, channels, queries, points, levels, points_per_level;
    int planes;                  // a plane is one head of one image
    int value_step, output_step; // in bytes, from one pixel or query to the next
} attention_job;

// ---- Points

INLINE int quotient(int a, int b) {
    return (int)((unsigned)a / (unsigned)b);
}
INLINE int member_index(void) {
    return thread_index() % TEAM;
}

// The teams after the last query repeat it, and store nothing.
typedef struct {
    int image, head, query;
    bool is_present;
} team_task;

INLINE team_task query_of_team(const attention_job *job) {
    const int groups = quotient(job->queries + TEAMS - 1, TEAMS),
              group = quotient(block_x(), job->heads);
    const int image = quotient(group, groups),
              query = (group - image * groups) * TEAMS + thread_index() / TEAM;
    const bool is_present = query < job->queries;
    return (team_task){image, block_x() - group * job->heads, is_present ? query : job->queries - 1,
                       is_present};
}

INLINE isize offset_of(const tensor *t, int image, int row, int head) {
    return (unsigned)image * t->stride[0] + (unsigned)row * t->stride[1] +
           (unsigned)head * t->stride[2];
}

typedef struct {
    real x, y, weight;
} given_point;

INLINE real point_field(const attention_job *job, const tensor *t, isize offset) {
    return job->args.has_wide_points ? ((const real *)t->data)[offset]
                                     : widen(((const stored *)t->data)[offset]);
}

INLINE given_point load_point(const attention_job *job, team_task task, int k) {
    const tensor *places = &job->args.locations, *weights = &job->args.weights;
    if (k >= job->points)
        return (given_point){0};
    const isize x =
        offset_of(places, task.image, task.query, task.head) + (unsigned)k * places->stride[3];
    const isize weight =
        offset_of(weights, task.image, task.query, task.head) + (unsigned)k * weights->stride[3];
    return (given_point){point_field(job, places, x),
                         point_field(job, places, x + places->stride[4]),
                         point_field(job, weights, weight)};
}

// Along one axis.
typedef struct {
    int pixel; // the first that is read
    real fraction;
    bool reads_first, reads_second;
} line_taps;

INLINE line_taps taps_along(real location, int size) {
    const located at = locate_one(fused(location, (real)size, (real)-0.5), 0, 0, false);
    return (line_taps){.pixel = most(at.pixel, 0),
                       .fraction = at.weight,
                       .reads_first = (unsigned)at.pixel < (unsigned)size,
                       .reads_second =
                           ((unsigned)(at.pixel + 1) < (unsigned)size) && !is_on_brink(at)};
}

INLINE bool reads_both(line_taps line) {
    return line.reads_first & line.reads_second;
}

// Its taps 0 to 3 are the top left, top right, bottom left and bottom right.
typedef struct {
    line_taps x, y;
    real weight;
    level on;
    int level;
    int cell; // the top left of the pixels that it reads, or -1
} point;

INLINE point find_point(const attention_job *job, given_point given, int k) {
    point p = {.weight = given.weight, .level = quotient(k, job->points_per_level)};
    p.on = k < job->points ? job->table->levels[p.level] : (level){0};
    p.weight = p.on.first < 0 ? NAN : p.weight; // in a graph, where the status cannot be read
    p.x = taps_along(given.x, p.on.width);
    p.y = taps_along(given.y, p.on.height);
    const bool reads = (p.x.reads_first | p.x.reads_second) & (p.y.reads_first | p.y.reads_second);
    p.cell = reads ? p.on.first + p.y.pixel * p.on.width + p.x.pixel : -1;
    return p;
}

// ---- A team's reads and writes

static const stored4 zeros[TEAM];

// One load for a struct of 16 bytes, whose fields the compiler would load one by one.
#define LOAD_WHOLE(from)                                                                           \
    (sizeof(from) == sizeof(words4) ? (union {                                                     \
                                          words4 words;                                            \
                                          __typeof__(from) fields;                                 \
                                      }){*(const words4 *)&(from)}                                 \
                                          .fields                                                  \
                                    : (from))

// Of one head, in pixel or query 0.
INLINE const char *slab_of(const tensor *t, int image, int head, int first_channel) {
    return (const char *)((const stored *)t->data + offset_of(t, image, 0, head) + first_channel);
}

// Where this lane's four channels lie in a slab, in bytes. Lanes beyond the last channel repeat the
// first.
INLINE unsigned lane_offset(const attention_job *job, int first_channel) {
    return first_channel + 4 * member_index() < job->channels
               ? (unsigned)member_index() * sizeof(stored4)
               : 0;
}

// Block memory holds addresses as numbers. The compiler must be told again that they are of global
// memory.
INLINE real4 read_quad(uintptr_t address) {
#ifdef __NVPTX__
    const stored4 quad = *(const __attribute__((address_space(1))) stored4 *)address;
#else
    const stored4 quad = *(const stored4 *)address; // NOLINT(performance-no-int-to-ptr)
#endif
    return widen4(quad);
}

// Row -1 is of zeros, so that no load has a condition.
INLINE uintptr_t row_address(const char *slab, int row, int step) {
    return row < 0 ? (uintptr_t)zeros : (uintptr_t)slab + (uintptr_t)(unsigned)row * (unsigned)step;
}

INLINE void write_quad(const attention_job *job, const tensor *t, isize row_offset,
                       int first_channel, real4 sum) {
    const int channel = first_channel + 4 * member_index();
    stored *to = (stored *)t->data + row_offset + channel;
    const stored4 quad = {narrow(sum[0]), narrow(sum[1]), narrow(sum[2]), narrow(sum[3])};
    if (channel < job->channels &&
        ((unsigned)job->channels % 4 | (uintptr_t)t->data % QUAD_ALIGNMENT) == 0) {
        *(stored4 *)to = quad;
        return;
    }
    UNROLL_ALL
    for (int i = 0; i < 4; i++)
        if (channel + i < job->channels)
            to[i] = quad[i];
}

// Where a point's pixels are. On an edge, it reads the same one twice.
typedef struct {
    _Alignas(16) uintptr_t top_left;
    unsigned bytes_right, pixels_down;
} posted_taps;

// Each team's row is padded against bank conflicts.
typedef struct {
    posted_taps taps[TEAMS][TEAM + 1];
    real4 weights[TEAMS][TEAM + 1]; // only forward
} posted_points;

INLINE posted_taps taps_of(const attention_job *job, const char *slab, const point *p) {
    return (posted_taps){row_address(slab, p->cell, job->value_step),
                         p->cell >= 0 && reads_both(p->x) ? (unsigned)job->value_step : 0,
                         p->cell >= 0 && reads_both(p->y) ? (unsigned)p->on.width : 0};
}

INLINE void read_taps(const attention_job *job, posted_taps posted, unsigned offset,
                      real4 pixels[4]) {
    const uintptr_t upper = posted.top_left + offset;
    const uintptr_t lower = upper + (uintptr_t)posted.pixels_down * (unsigned)job->value_step;
    pixels[0] = read_quad(upper), pixels[1] = read_quad(upper + posted.bytes_right);
    pixels[2] = read_quad(lower), pixels[3] = read_quad(lower + posted.bytes_right);
}

#ifdef ON_HOST
static inline tensor split_by_head(tensor t, isize heads, isize channels) {
    return (tensor){t.data,
                    {t.shape[0], t.shape[1], heads, channels},
                    {t.stride[0], t.stride[1], channels * t.stride[2], t.stride[2]}};
}

// Unless it can be read in quads, replaces the tensor with a padded copy. Returns a row's step in
// bytes.
static inline int put_in_quads(gpu *device, tensor *t) {
    const isize *shape = t->shape, *stride = t->stride, padded = round_up(shape[3], 4);
    if ((uintptr_t)t->data % QUAD_ALIGNMENT || (stride[0] | stride[1] | stride[2] | shape[3]) % 4 ||
        stride[3] != 1 || (size_t)stride[1] > INT32_MAX / sizeof(stored)) {
        const isize row = shape[2] * padded;
        stored *copy = GPU_ARRAY(device, stored, shape[0] * shape[1] * row);
        const tensor from = {t->data,
                             {shape[0], shape[1], shape[2], 1, shape[3]},
                             {stride[0], stride[1], stride[2], 0, stride[3]}};
        KERNEL(transpose)(device, &(transposition){from, dense_stack(copy, shape[0],
                                                                     shape[1] * shape[2], padded)});
        *t = (tensor){
            copy, {shape[0], shape[1], shape[2], shape[3]}, {shape[1] * row, row, padded, 1}};
    }
    return (int)(stride[1] * (isize)sizeof(stored));
}

// Of all images, less its planes.
static inline attention_job plan_attention(gpu *device, const deformable_attention_args *args) {
    const isize *shape = args->output.shape, points = args->weights.shape[3];
    const isize each = points_per_listed_level(args);
    gpu_small_count(device, shape[2] * (shape[3] + 3) * (isize)sizeof(double));
    return (attention_job){*args,
                           split_by_head(args->value, shape[2], shape[3]),
                           args->output,
                           split_by_head(args->grad_value, shape[2], shape[3]),
                           tabulate_levels(device, args),
                           .pixels = gpu_small_count(device, args->value.shape[1]),
                           .heads = (int)shape[2],
                           .channels = (int)shape[3],
                           .queries = gpu_small_count(device, shape[1]),
                           .points = gpu_small_count(device, points),
                           .levels = (int)(points / each),
                           .points_per_level = (int)each};
}

// Into whole images.
static inline chunking cut_attention(gpu *device, const attention_job *job) {
    enum { BYTES_PER_POINT = 32 };
    const isize in_plane = imax((isize)job->queries * imax(job->points, 1), job->pixels);
    const isize in_image =
        gpu_small_count(device, (isize)job->heads * gpu_small_count(device, in_plane));
    return cut_into_chunks(in_image ? job->value.shape[0] : 0, 1, 1,
                           chunk_bytes(device) / BYTES_PER_POINT / imax(in_image, 1));
}

static inline attention_job part_of_job(attention_job job, range images) {
    tensor *features[] = {&job.value, &job.output, &job.grad_value};
    tensor *points[] = {&job.args.locations, &job.args.weights, &job.args.grad_locations,
                        &job.args.grad_weights};
    for (int i = 0; i < 3; i++)
        *features[i] = stored_part(*features[i], 0, images);
    for (int i = 0; i < 4; i++)
        *points[i] = job.args.has_wide_points
                         ? sliced(*points[i], 0, images.begin, 1, range_size(images))
                         : stored_part(*points[i], 0, images);
    job.planes = (int)range_size(images) * job.heads;
    return job;
}

static inline gpu_grid teams_for(const attention_job *job, isize rows) {
    return (gpu_grid){job->planes * ceil_div(rows, TEAMS)};
}
#endif
