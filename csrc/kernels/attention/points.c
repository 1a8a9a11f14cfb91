#include "kernels/attention/points.h"

#include "runtime/parallel.h"

// In place, a head's pixels lie a power of two apart, and could use only a fraction of the cache.
// That costs more than a copy once there are this many points for each pixel.
enum { POINTS_THAT_REPAY_A_PIXEL = 2 };

// Returns whether every level lies among the values.
static bool read_levels(const attention *a) {
    memset(a->levels, 0, (size_t)a->point_vectors * sizeof *a->levels);
    level own = {0};
    for (isize l = 0, point = 0; point < a->points; l++) {
        if (!read_level(a->args, l, own.first + own.area, &own))
            return false;
        for (const isize end = point + points_on(a->args, l); point < end; point++) {
            image_lanes *lanes = &a->levels[point / LANES];
            lanes->first[point % LANES] = own.first;
            lanes->height[point % LANES] = own.height;
            lanes->width[point % LANES] = own.width;
        }
    }
    return true;
}

static packed_image plan_values(const attention *a, bool reads_values, scratch *memory) {
    const tensor *value = &a->args->value;
    const tensor one_row = {value->data,
                            {a->images, value->shape[2], 1, a->pixels},
                            {value->stride[0], value->stride[2], 0, value->stride[1]}};
    const blocking heads = blocks_of(value->shape[2], a->channels, false);
    const bool repays = a->queries * a->points > POINTS_THAT_REPAY_A_PIXEL * a->pixels;
    packed_image image = reads_values && a->channels > 0 && (repays || value->stride[2] != 1)
                             ? KERNEL(plan_image)(&one_row, heads, NULL, 0, memory)
                             : image_in_place(&one_row, heads);
    image.blocks = a->heads; // even without channels, the points have gradients
    return image;
}

status KERNEL(plan_attention)(const deformable_attention_args *args, bool backward,
                              bool reads_values, attention *a, scratch *memory) {
    const isize *shape = args->weights.shape;
    *a = (attention){.args = args,
                     .images = shape[0],
                     .queries = shape[1],
                     .heads = shape[2],
                     .points = shape[3],
                     .pixels = args->value.shape[1],
                     .channels = args->output.shape[3],
                     .point_vectors = ceil_div(shape[3], LANES)};
    const double nanoseconds_per_visit = 4 + (double)a->channels / 8; // its taps, then its channels
    const double visits =
        (double)a->queries * (double)a->points + (backward ? (double)a->pixels : 0);
    a->workers = parallel_workers(nanoseconds_per_visit * visits * (double)(a->images * a->heads));
    a->levels = SCRATCH_ARRAY(memory, image_lanes, a->point_vectors);
    a->zeros = SCRATCH_ARRAY(memory, real, a->channels);
    a->starts = SCRATCH_ARRAY(memory, isize, a->images + 1);
    a->found = SCRATCH_ARRAY(memory, quads, a->workers * a->point_vectors);
    a->values = plan_values(a, reads_values, memory);
    if (memory->exhausted)
        return STATUS_NO_MEMORY;
    zero_row(a->zeros, a->channels);
    return read_levels(a) ? STATUS_OK : STATUS_BAD_INDEX;
}
