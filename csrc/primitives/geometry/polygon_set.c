#include "primitives/geometry/polygon_set.h"

#include "primitives/geometry/polygon.h"

void KERNEL(bound_polygons)(matrix polygons, isize count, isize corners, bounds *all) {
    for (isize i = 0; i < count; i++) {
        bounds b = {{INFINITY, INFINITY}, {-INFINITY, -INFINITY}};
        real zero = 0;
        for (isize k = 0; k < corners; k++) {
            UNROLL
            for (int axis = 0; axis < 2; axis++) {
                const real value = *matrix_at(polygons, i, 2 * k + axis);
                b.low[axis] = value < b.low[axis] ? value : b.low[axis];
                b.high[axis] = value > b.high[axis] ? value : b.high[axis];
                zero += 0 * value;
            }
        }
        all[i] = zero == 0 ? b : (bounds){{-INFINITY, -INFINITY}, {INFINITY, INFINITY}};
    }
}

isize KERNEL(measure_quadris)(pair_queue *queue, const void *context) {
    const quadri_pairs *pairs = context;
    const isize count = drain(queue);
    for (isize i = 0; i < count; i += DLANES) {
        point a[4], b[4];
        gather_quadris(pairs->firsts, queue->first + i, a);
        gather_quadris(pairs->seconds, queue->second + i, b);
        dvec_store(queue->overlap + i, quadri_overlap(a, b, pairs->over_first));
    }
    return count;
}
