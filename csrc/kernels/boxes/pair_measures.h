// IoU and its losses for a vector of aligned pairs, with their gradients, on a CPU or a GPU.
#pragma once

#include "kernels/boxes/aligned_iou.h"
#include "primitives/geometry/enclosure.h"
#include "primitives/geometry/intersection.h"
#include "primitives/geometry/snap.h"

INLINE box_lanes load_paired(const aligned_iou_args *args, int box, const real *const rows[DLANES],
                             bool is_3d, const bool backward) {
    box_lanes b = load_boxes(rows, args->boxes[box].stride[2], is_3d);
    if (!backward && args->is_mirrored)
        b.sin = -b.sin;
    return b;
}

// Keeps the loss of disjoint boxes finite, as in mmrotate.
#define LOG_FLOOR 1e-6

INLINE quantity measure_pair(const box_pair *p, pair_measure measure, bool is_3d, bool backward) {
    const quantity common = intersection_of(p, is_3d);
    if (measure == MEASURE_IOF)
        return fraction_of(common, size_of(p, 0, is_3d));
    const quantity either = union_of(p, common, is_3d), iou = fraction_of(common, either);
    const quantity linear = chain_one(1 - iou.value, dvec_splat(-1), iou);
    switch (measure) {
    case LOSS_LINEAR:
        return linear;
    case LOSS_SQUARE:
        return chain_one(1 - iou.value * iou.value, -2 * iou.value, iou);
    case LOSS_LOG: {
        const dvec floored = dvec_max(iou.value, dvec_splat(LOG_FLOOR));
        dvec loss = {0};
        for (int lane = 0; lane < DLANES && !backward; lane++)
            loss[lane] = 0 - log(floored[lane]);
        return chain_one(loss, dvec_keep(iou.value > LOG_FLOOR, -1 / floored), iou);
    }
    case LOSS_GIOU:
        return sum_of(linear, uncovered_share(p, either, is_3d));
    case LOSS_DIOU:
        return sum_of(linear, relative_distance(p, is_3d));
    default:
        return iou;
    }
}

// The measure, with its slopes in the boxes as they were given. It also leaves their pair in `p`.
INLINE quantity measure_boxes(const box_lanes boxes[2], box_pair *p, pair_measure measure,
                              bool is_3d, bool z_at_centre, bool backward) {
    const bool snap = backward && (measure == LOSS_GIOU || measure == LOSS_DIOU);
    const bool lift = is_3d && !z_at_centre;
    dvec_mask swapped = {0};
    *p = snap ? pair_up_snapped(boxes[0], boxes[1], is_3d, &swapped)
              : pair_up(&boxes[0], &boxes[1], is_3d);
    if (lift)
        lift_to_centres(p);
    quantity f = measure_pair(p, measure, is_3d, backward);
    if (lift) {
        f.by[BY_DEPTH] -= f.by[BY_DZ];
        f.by[BY_DEPTH + PER_BOX] += f.by[BY_DZ];
    }
    if (snap)
        dvec_swap(swapped, &f.by[BY_A + PER_BOX], &f.by[BY_B + PER_BOX]);
    return f;
}

// Writes the gradient of box 0 or 1. A side below 0 has none, as it counts as 0.
INLINE void store_gradient(real *const rows[DLANES], const quantity *f, const box_pair *p,
                           const box_lanes *given, int box, dvec upstream, bool is_3d) {
    const dvec place = box ? p->scale : -p->scale, side = 0.5 * p->scale;
    const dvec *own = f->by + (isize)box * PER_BOX;
    const dvec x = f->by[BY_DX] * place, y = f->by[BY_DY] * place, z = f->by[BY_DZ] * place;
    const dvec w = dvec_keep(given->w >= 0, own[BY_A] * side),
               h = dvec_keep(given->h >= 0, own[BY_B] * side);
    const dvec depth = dvec_keep(given->depth >= 0, own[BY_DEPTH] * side);
    dvec row_2d[] = {x, y, w, h, own[BY_ANGLE]}, row_3d[] = {x, y, z, w, h, depth, own[BY_ANGLE]};
    dvec *row = is_3d ? row_3d : row_2d;
    const int fields = is_3d ? FIELDS_3D : FIELDS_2D;
    // The derivative for a box of denormal size is too large for the dtype.
    const dvec largest = dvec_splat(REAL_MAX);
    UNROLL
    for (int field = 0; field < fields; field++)
        row[field] =
            dvec_fma(dvec_clamp(row[field], -largest, largest), upstream, p->nan_if_invalid);
    store_fields(rows, fields, row);
}
