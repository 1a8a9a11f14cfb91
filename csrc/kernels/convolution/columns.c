#include "kernels/convolution/columns.h"

static void list_pieces(convolution *conv) {
    for (isize block = 0; block < conv->blocks; block++) {
        const range channels = channels_of(conv->cut, block);
        conv->block_starts[block] = conv->piece_count;
        for (isize first = channels.begin, end = 0; first < channels.end; first = end) {
            const isize group = first / conv->group_inputs, in_group = first % conv->group_inputs;
            end = imin(channels.end, (group + 1) * conv->group_inputs);
            if (in_group == 0)
                conv->group_starts[group] = conv->piece_count;
            conv->pieces[conv->piece_count++] = (piece){.channels = {first, end},
                                                        .block = block,
                                                        .group = group,
                                                        .deform_group = first / conv->cut.period,
                                                        .in_block = first - channels.begin,
                                                        .in_group = in_group};
        }
    }
    conv->block_starts[conv->blocks] = conv->group_starts[conv->args->groups] = conv->piece_count;
}

convolution KERNEL(describe_convolution)(const deform_conv_args *args, scratch *memory) {
    const isize *shape = args->input.shape, groups = args->groups;
    convolution conv = {.args = args,
                        .images = shape[0],
                        .taps = args->weight.shape[2],
                        .positions = args->output.shape[2],
                        .area = shape[2] * shape[3],
                        .group_inputs = shape[1] / groups,
                        .group_outputs = args->weight.shape[0] / groups,
                        .cut = {shape[1], imax(shape[1] / args->deform_groups, 1), BLOCK}};
    conv.row_size = spread_row(conv.taps * imin(conv.group_inputs, BLOCK));
    conv.blocks = count_blocks(conv.cut);
    conv.pieces = SCRATCH_ARRAY(memory, piece, conv.blocks + groups);
    conv.block_starts = SCRATCH_ARRAY(memory, isize, conv.blocks + 1);
    conv.group_starts = SCRATCH_ARRAY(memory, isize, groups + 1);
    if (!memory->exhausted) {
        memset(conv.group_starts, 0, (size_t)groups * sizeof *conv.group_starts); // for no channels
        list_pieces(&conv);
    }
    return conv;
}

void KERNEL(place_chunk)(const convolution *conv, const isize *listed, chunk *c) {
    const convolution_axis *axes = conv->args->axes;
    memset(c->origins, 0, sizeof c->origins);
    for (isize i = 0; i < c->count; i++) {
        const isize position = listed ? listed[i] : c->first + i;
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

void KERNEL(locate_tap)(const convolution *conv, const chunk *c, isize deform_group, isize tap,
                        isize offset, quads *q) {
    const deform_conv_args *args = conv->args;
    const isize channel = deform_group * conv->taps + tap;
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
}

INLINE void store_samples(const quad *q, isize channels, real *to, isize c, const int width) {
    vec samples[QUAD_VECTORS];
    blend_quad(q, channels, 1, false, samples, c, width);
    UNROLL
    for (isize k = 0; k < width; k++)
        store_channels(to, c + k * LANES, channels, width, samples[k]);
}

// With so little work for each point, its addresses are found by vectors.
INLINE void sample_points(const pixel_list *image, const quads *found, isize count, real *to,
                          isize step, const isize channels) {
    const uintptr_t data = (uintptr_t)image->data, outside = (uintptr_t)image->outside;
    const int32_t stride = (int32_t)(image->stride * (isize)sizeof(real));
    uintptr_t addresses[QUAD * LANES];
    int32_t pixels[QUAD * LANES];
    memcpy(pixels, found->pixel, sizeof pixels);
    for (int i = 0; i < QUAD * LANES; i++)
        addresses[i] = pixels[i] < 0 ? outside : data + (uintptr_t)((int64_t)pixels[i] * stride);
    for (isize lane = 0; lane < count; lane++, to += step) {
        quad q;
        UNROLL
        for (isize tap = 0; tap < QUAD; tap++) {
            q.pixel[tap] =
                (real *)addresses[tap * LANES + lane]; // NOLINT(performance-no-int-to-ptr)
            q.weight[tap] = found->weight[tap][lane];
        }
        FOR_CHANNELS(channels, 1, QUAD_VECTORS, store_samples, &q, channels, to);
    }
}

// Without offsets, a tap is one pixel.
static void copy_columns(const convolution *conv, const chunk *c, const piece *p, range taps,
                         matrix columns) {
    const convolution_axis *axes = conv->args->axes;
    const image_block image = KERNEL(block_at)(&conv->image, c->n, p->block);
    const isize *shape = conv->args->input.shape, channels = range_size(p->channels);
    for (isize tap = taps.begin; tap < taps.end; tap++) {
        const isize down = tap / axes[1].kernel * axes[0].dilation;
        const isize across = tap % axes[1].kernel * axes[1].dilation;
        for (isize i = 0; i < c->count; i++) {
            const isize y = c->origins[0][i] + down, x = c->origins[1][i] + across;
            real *to = matrix_at(columns, i, (tap - taps.begin) * channels);
            if (in_range(y, (range){0, shape[2]}) && in_range(x, (range){0, shape[3]}))
                copy_row(to, pixel_at(&image, y, x) + p->in_block, channels);
            else
                zero_row(to, channels);
        }
    }
}

void KERNEL(sample_columns)(const convolution *conv, const chunk *c, const piece *p, range taps,
                            matrix columns) {
    if (!conv->args->offset.data) {
        copy_columns(conv, c, p, taps, columns);
        return;
    }
    const pixel_list image = pixels_of_piece(conv, c->n, p);
    for (isize i = 0; i < c->count; i += LANES) {
        for (isize tap = taps.begin; tap < taps.end; tap++) {
            quads found;
            KERNEL(locate_tap)(conv, c, p->deform_group, tap, i, &found);
            real *to = matrix_at(columns, i, (tap - taps.begin) * image.channels);
            const isize count = imin(LANES, c->count - i), step = columns.row_stride;
            if (image.channels == BLOCK)
                sample_points(&image, &found, count, to, step, BLOCK);
            else if (image.channels == LANES)
                sample_points(&image, &found, count, to, step, LANES);
            else
                sample_points(&image, &found, count, to, step, image.channels);
        }
    }
}
