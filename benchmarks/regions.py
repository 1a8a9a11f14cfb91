"""Pooling of RoIs to 7x7, each of the size that a feature pyramid gives its level."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
import scenes
from harness import Workload, backward_of, yardstick
from scenes import Lidar, normal

import opsc


def roi_align(lidar: Lidar) -> Iterator[Workload]:
    def in_openvino(ops: Any, *nodes: Any) -> Any:
        return ops.roi_align(*nodes, 7, 7, 0, 1.0, "avg", "half_pixel_for_nn")

    for count, size in [(1000, (100, 152)), (100, (200, 304)), (5, (200, 304))]:
        input, rois = normal(1, 256, *size), scenes.pyramid_rois(count, *size)
        name, target = f"{count:,} RoIs on 256x{size[0]}x{size[1]}", 35 if count == 1000 else 1
        theirs = [
            partial(
                peers.torchvision,
                lambda ops, *a: ops.roi_align(*a, 7, aligned=True),
                speedup=target,
            ),
            partial(peers.mmcv, lambda ops, *a: ops.roi_align(*a, 7)),
        ]
        rivals = [
            *[peer(input, rois) for peer in theirs],
            peers.openvino(in_openvino, input, rois[:, 1:].copy(), np.zeros(count, np.int32)),
            yardstick("np.full of the output", partial(np.full, (count, 256, 7, 7), 1, np.float32)),
        ]
        yield Workload(name, partial(opsc.roi_align, input, rois, 7), rivals)
        rivals = [peer(input, rois, grad=normal(count, 256, 7, 7), constant=[1]) for peer in theirs]
        rivals.append(yardstick("np.full of the gradient", partial(np.full_like, input, 1)))
        yield Workload(f"{name}, backward", backward_of(opsc.roi_align, input, rois, 7), rivals)

    masks = (normal(64, 1, 400, 608) > 0).astype(np.float32)
    rois = np.column_stack([np.arange(64, dtype=np.float32), scenes.proposals(64, 64, (608, 400))])
    rivals = [peers.mmcv(lambda ops, *a: ops.roi_align(*a, 28), masks, rois)]
    yield Workload("64 mask targets of 28x28", partial(opsc.roi_align, masks, rois, 28), rivals)


def other_roi_pooling(lidar: Lidar) -> Iterator[Workload]:
    """1,000 RoIs on 256x100x152. torchvision's RoIPool rounds the RoIs, so its values differ."""
    input, rois = normal(1, 256, 100, 152), scenes.pyramid_rois(1000, 100, 152)
    grad, average = normal(1000, 256, 7, 7), partial(opsc.roi_align, input, rois, 7)
    rounded = partial(peers.torchvision, lambda ops, *a: ops.roi_pool(*a, 7), check=None)
    largest = partial(peers.mmcv, lambda ops, *a: ops.roi_align(*a, 7, 1.0, 0, "max"))
    for name, function, options, peer in [
        ("roi_pool", opsc.roi_pool, {}, rounded),
        ("roi_align, maximum", opsc.roi_align, {"pool_mode": "max"}, largest),
    ]:
        yield Workload(name, partial(function, input, rois, 7, **options), [peer(input, rois)])
        # Near a tie, rounding chooses the winner.
        rival = peer(input, rois, grad=grad, constant=[1], check=None)
        yield Workload(
            f"{name}, backward", backward_of(function, input, rois, 7, **options), [rival]
        )
    arguments = input, rois, normal(1000, 2, 7, 7), 7
    forward = partial(opsc.deform_roi_pool, *arguments)
    yield Workload("deform_roi_pool", forward, [yardstick("roi_align", average)])
    backward = backward_of(opsc.deform_roi_pool, *arguments)
    yield Workload("deform_roi_pool, backward", backward, [yardstick("forward", forward)])


def rotated_features(lidar: Lidar) -> Iterator[Workload]:
    """On 256x128x128, with 2x2 samples in a bin, as in mmrotate's configs."""
    input, upright = normal(1, 256, 128, 128), scenes.pyramid_rois(1000, 128, 128)
    low, high = upright[:, 1:3], upright[:, 3:]
    rois = np.hstack([upright[:, :1], (low + high) / 2, high - low, scenes.objects(1000)[:, 4:]])
    rows, columns = np.indices((128, 128), np.float32)
    boxes = np.stack([columns, rows, *np.full((2, 128, 128), 4), rows], -1, dtype=np.float32)
    boxes = 8 * (boxes + normal(1, 128, 128, 5))
    for name, options, target in [
        ("roi_align_rotated", (rois, 7, 1.0, 2), 10),
        ("rotated_feature_align", (boxes, 0.125, 5), 1),
    ]:
        function, arrays = getattr(opsc, name), (input, options[0])
        forward = partial(function, input, *options)
        in_mmcv = partial(peers.mmcv_function, name, arrays, options[1:], speedup=target)
        label = f"{name}, {len(options[0].reshape(-1, options[0].shape[-1])):,} boxes"
        yield Workload(label, forward, [in_mmcv()])
        rival = in_mmcv(grad=normal(*forward().shape), constant=[1])
        yield Workload(f"{label}, backward", backward_of(function, input, *options), [rival])
    plain = yardstick("roi_align_rotated", partial(opsc.roi_align_rotated, input, rois, 7, 1.0, 2))
    turned = partial(opsc.riroi_align_rotated, input, rois, 7, 1.0, 2)
    yield Workload("riroi_align_rotated, 1,000 boxes", turned, [plain])

    turns = np.random.default_rng(0).random((9, 8)).argsort(0).reshape(1, 3, 3, 8)
    arrays = normal(32, 256, 1, 3, 3), (turns + 1).astype(np.int32)
    yield Workload(
        "active_rotated_filter, S2A-Net's",
        partial(opsc.active_rotated_filter, *arrays),
        [peers.mmcv_function("active_rotated_filter", arrays)],
    )


GROUPS = [roi_align, other_roi_pooling, rotated_features]
