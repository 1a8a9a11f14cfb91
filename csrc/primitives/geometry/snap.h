// Puts a pair of boxes that is within rounding of a kink exactly on it.
//
// GIoU and DIoU add terms whose kinks coincide and bend opposite ways. No float is pi/2, so for
// upright boxes rounding would choose a side of the kink for each term separately, and their sum
// could be far from the slope on either side. Once snapped, every term gives the mean of its two
// one-sided slopes, and therefore so does the sum. Only gradients use this; values stay exact.
#pragma once

#include "primitives/geometry/box.h"

INLINE void snap_to_axes(box_lanes *box, dvec angle_slack) {
    const dvec_mask along_x = dvec_abs(box->sin) <= angle_slack;
    const dvec_mask along_y = dvec_abs(box->cos) <= angle_slack;
    box->cos = dvec_select(along_x, dvec_splat(1), dvec_keep(~along_y, box->cos));
    box->sin = dvec_select(along_y, dvec_splat(1), dvec_keep(~along_x, box->sin));
}

// As pair_up. A second box at a right angle to the first is turned parallel, with its sides
// swapped; `swapped` receives those lanes.
INLINE box_pair pair_up_snapped(box_lanes first, box_lanes second, bool is_3d, dvec_mask *swapped) {
    const dvec sides[] = {first.w, first.h, second.w, second.h, first.depth, second.depth};
    dvec shortest = dvec_splat(INFINITY), longest = {0};
    UNROLL
    for (int i = 0; i < 6; i++) { // a 2D box has depth 0
        shortest = dvec_select(sides[i] > 0, dvec_min(sides[i], shortest), shortest);
        longest = dvec_max(sides[i], longest);
    }
    const dvec magnitude = dvec_abs(first.x) + dvec_abs(first.y) + dvec_abs(first.z) + 4 * longest;
    // Far from the origin, or for a needle, rounding is as large as the box. Nothing may move by
    // more than this.
    const dvec limit = 0x1p-12 * shortest;
    const dvec angle_slack = dvec_min(limit / longest, dvec_splat(16 * REAL_EPSILON));

    snap_to_axes(&first, angle_slack);
    snap_to_axes(&second, angle_slack);
    *swapped = dvec_abs(second.cos * first.cos + second.sin * first.sin) <= angle_slack;
    const dvec_mask aligned =
        *swapped | (dvec_abs(second.sin * first.cos - second.cos * first.sin) <= angle_slack);
    second.cos = dvec_select(aligned, first.cos, second.cos);
    second.sin = dvec_select(aligned, first.sin, second.sin);
    dvec_swap(*swapped, &second.w, &second.h);

    box_pair p = pair_up(&first, &second, is_3d);
    p.slack = dvec_min(2 * REAL_EPSILON * magnitude, limit) * p.scale;
    return p;
}
