#include "kernels/polygons/aligned_quadris.h"

#include "primitives/geometry/polygon.h"
#include "runtime/parallel.h"

static void measure_rows(const void *context, range rows, int worker) {
    const polygon_args args = *(const polygon_args *)context;
    for (isize first = rows.begin; first < rows.end; first += DLANES) {
        isize indices[DLANES];
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            indices[lane] = imin(first + lane, rows.end - 1);
        point a[4], b[4];
        gather_quadris(as_matrix(&args.firsts), indices, a);
        gather_quadris(as_matrix(&args.quadris), indices, b);
        const dvec overlap = quadri_overlap(a, b, args.over_first);
        UNROLL
        for (int lane = 0; lane < DLANES; lane++)
            ((real *)args.output.data)[indices[lane]] = (real)overlap[lane];
    }
}

status KERNEL(aligned_quadri_iou)(const polygon_args *args, scratch *memory) {
    const isize count = args->output.shape[0];
    parallel_for(parallel_workers(20 * (double)count), count, measure_rows, args);
    return STATUS_OK;
}
