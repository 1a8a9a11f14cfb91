#include "kernels/convolution/columns.h"

#include "runtime/parallel.h"

convolution KERNEL(describe_convolution)(const deform_conv_args *args) {
    const isize *shape = args->input.shape;
    return (convolution){args,
                         .taps = args->weight.shape[2],
                         .positions = args->output.shape[2],
                         .area = shape[2] * shape[3],
                         .group_inputs = shape[1] / args->groups,
                         .group_outputs = args->weight.shape[0] / args->groups,
                         .deform_inputs = shape[1] / args->deform_groups};
}

pixel_list KERNEL(packed_strip)(const convolution *conv, isize n, range strip) {
    static const real zeros[STRIP];
    return (pixel_list){conv->packed + (n * conv->args->input.shape[1] + strip.begin) * conv->area,
                        (real *)zeros, range_size(strip), range_size(strip)};
}

// Strips vary slowest, so that only a few planes are read at a time.
static void pack_rows(const void *context, range rows, int worker) {
    const convolution *conv = context;
    const tensor *input = &conv->args->input;
    const isize height = input->shape[2], width = input->shape[3];
    for (range strip = {0}; strip.end < input->shape[1];) {
        strip = strip_from(conv, strip.end);
        for (isize row = rows.begin; row < rows.end; row++) {
            const isize n = row / height, y = row % height;
            const pixel_list to = KERNEL(packed_strip)(conv, n, strip);
            copy_matrix((matrix){to.data + y * width * to.stride, to.stride, 1},
                        (matrix){tensor_at(input, n, strip.begin, y, 0), input->stride[3],
                                 input->stride[1]},
                        width, to.channels);
        }
    }
}

void KERNEL(pack_strips)(const convolution *conv) {
    const isize *shape = conv->args->input.shape;
    parallel_for(parallel_workers(0.4 * (double)(shape[0] * shape[1] * conv->area)),
                 shape[0] * shape[2], pack_rows, conv);
}

void KERNEL(place_chunk)(const convolution *conv, const isize *listed, chunk *c) {
    const convolution_axis *axes = conv->args->axes;
    memset(c->origins, 0, sizeof c->origins);
    for (isize i = 0; i < c->count; i++) {
        const isize position = listed ? listed[i] % conv->positions : c->first + i;
        c->origins[0][i] = (int32_t)(position / axes[1].outputs * axes[0].stride - axes[0].padding);
        c->origins[1][i] = (int32_t)(position % axes[1].outputs * axes[1].stride - axes[1].padding);
    }
}

INLINE vec load_positions(const tensor *t, const chunk *c, isize channel, isize offset,
                          real absent) {
    if (!t->data)
        return vec_splat(absent);
    return vec_load_first(tensor_at(t, c->n, channel, c->first + offset, 0), t->stride[2],
                          c->count - offset);
}

void KERNEL(locate_tap)(const convolution *conv, const chunk *c, range strip, isize tap,
                        isize offset, quads *q) {
    const deform_conv_args *args = conv->args;
    const isize channel = strip.begin / conv->deform_inputs * conv->taps + tap;
    const isize steps[2] = {tap / args->axes[1].kernel, tap % args->axes[1].kernel};
    axis_taps found[2];
    UNROLL
    for (int axis = 0; axis < 2; axis++) {
        vec_int32 origin;
        memcpy(&origin, c->origins[axis] + offset, sizeof origin);
        found[axis] = locate(load_positions(&args->offset, c, 2 * channel + axis, offset, 0),
                             origin + (int32_t)(steps[axis] * args->axes[axis].dilation), 0, false);
    }
    const vec_int32 zero = {0};
    const image_lanes image = {zero, zero + (int32_t)args->input.shape[2],
                               zero + (int32_t)args->input.shape[3]};
    find_quads((taps){found[1], found[0]}, load_positions(&args->mask, c, channel, offset, 1),
               image, q);
    for (int other = 1; other < QUAD && !args->offset.data; other++)
        q->pixel[other] = zero - 1; // a weight of 0 would still let an infinite neighbour in
}

INLINE void store_samples(const pixel_list *image, const quads *q, isize lane, real *to, isize c,
                          const int width) {
    vec samples[QUAD_VECTORS];
    blend_quad(image, q, lane, samples, c, width);
    UNROLL
    for (isize k = 0; k < width; k++)
        store_vector(to, c + k * LANES, image->channels, width, samples[k]);
}

void KERNEL(sample_columns)(const convolution *conv, const chunk *c, range strip, range taps,
                            matrix columns) {
    const pixel_list image = KERNEL(packed_strip)(conv, c->n, strip);
    for (isize i = 0; i < c->count; i += LANES) {
        for (isize tap = taps.begin; tap < taps.end; tap++) {
            quads q;
            KERNEL(locate_tap)(conv, c, strip, tap, i, &q);
            real *to = matrix_at(columns, i, (tap - taps.begin) * image.channels);
            for (isize lane = 0; lane < imin(LANES, c->count - i); lane++)
                FOR_CHANNELS(image.channels, store_samples, &image, &q, lane,
                             to + lane * columns.row_stride);
        }
    }
}
