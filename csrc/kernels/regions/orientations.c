#include "kernels/regions/rotated.h"

#include "runtime/parallel.h"
#include "runtime/strided.h"

static void mix_rois(const void *context, range rois, int worker) {
    const mix_orientations_args args = *(const mix_orientations_args *)context;
    const isize orientations = args.input.shape[2], bins = args.input.shape[3],
                stride = args.input.stride[3];
    for (isize r = rois.begin; r < rois.end; r++) {
        const isize shift =
            ((const int64_t *)args.shifts.data)[r * args.shifts.stride[0]] % orientations;
        const real fraction = *tensor_at(&args.fractions, r, 0, 0, 0);
        for (isize o = 0; o < orientations; o++) {
            const isize first = (o + shift + orientations) % orientations;
            const isize second = (first + args.step + orientations) % orientations;
            for (isize g = 0; g < args.input.shape[1]; g++) {
                for (isize i = 0; i < bins; i += LANES) {
                    const vec a =
                        vec_load_first(tensor_at(&args.input, r, g, first, i), stride, bins - i);
                    const vec b =
                        vec_load_first(tensor_at(&args.input, r, g, second, i), stride, bins - i);
                    vec_store_first(tensor_at(&args.output, r, g, o, 0) + i, 1, bins - i,
                                    (1 - fraction) * a + fraction * b);
                }
            }
        }
    }
}

status KERNEL(mix_orientations)(const mix_orientations_args *args, scratch *memory) {
    const isize *shape = args->output.shape;
    parallel_for(parallel_workers(0.5 * (double)(shape[0] * shape[1] * shape[2] * shape[3])),
                 shape[0], mix_rois, args);
    return STATUS_OK;
}
