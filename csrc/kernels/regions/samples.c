#include "kernels/regions/samples.h"

INLINE void weigh(quad *q, clamped_sample down, clamped_sample across, double scale) {
    const double rows[2] = {scale * (1 - down.weight), scale * down.weight};
    UNROLL
    for (int tap = 0; tap < QUAD; tap++)
        q->weight[tap] = (real)(rows[tap / 2] * (tap % 2 ? across.weight : 1 - across.weight));
}

INLINE void sum_quads(const image_block *image, const quad *quads, isize count, vec *to, isize c,
                      const int width) {
    vec sums[BLOCK_VECTORS] = {0};
    for (const quad *q = quads; q < quads + count; q++)
        blend_quad(q, image->channels, image->channel_stride, true, sums, c, width);
    UNROLL
    for (int k = 0; k < width; k++)
        to[c / LANES + k] = sums[k];
}

void KERNEL(sum_samples)(const image_block *image, const tensor *input, const place *places,
                         isize count, double scale, vec sums[BLOCK_VECTORS]) {
    quad quads[MOST_SAMPLES];
    isize found = 0;
    for (isize i = 0; i < count; i++) {
        const clamped_sample across = clamp_sample(places[i].x, input->shape[3]);
        const clamped_sample down = clamp_sample(places[i].y, input->shape[2]);
        if (across.low < 0 || down.low < 0)
            continue;
        quad *q = &quads[found++];
        const isize step = (across.high - across.low) * image->column_stride;
        q->pixel[0] = pixel_at(image, down.low, across.low);
        q->pixel[2] = pixel_at(image, down.high, across.low);
        q->pixel[1] = q->pixel[0] + step;
        q->pixel[3] = q->pixel[2] + step;
        weigh(q, down, across, scale);
    }
    FOR_CHANNELS(image->channels, image->channel_stride, BLOCK_VECTORS, sum_quads, image, quads,
                 found, sums);
}

void KERNEL(spread_samples)(band *to, const tensor *input, const place *places, isize count,
                            double scale, const vec upstream[BLOCK_VECTORS]) {
    const image_block sums = to->sums;
    const range rows = to->rows;
    for (isize i = 0; i < count; i++) {
        const clamped_sample down = clamp_sample(places[i].y, input->shape[2]);
        const bool owns[2] = {in_range(down.low, rows), in_range(down.high, rows)};
        if (!(owns[0] || owns[1]))
            continue;
        const clamped_sample across = clamp_sample(places[i].x, input->shape[3]);
        if (across.low < 0)
            continue;
        quad q;
        UNROLL
        for (int tap = 0; tap < QUAD; tap++)
            q.pixel[tap] =
                owns[tap / 2]
                    ? sums.data +
                          ((tap / 2 ? down.high : down.low) - rows.begin) * sums.row_stride +
                          (tap % 2 ? across.high : across.low) * sums.column_stride
                    : to->sink;
        weigh(&q, down, across, scale);
        spread_quad(q, sums.column_stride, (const real *)upstream);
        if (to->is_crowded)
            KERNEL(carry_pixels)(to, (range){down.low, down.high + 1},
                                 (range){across.low, across.high + 1});
    }
}
