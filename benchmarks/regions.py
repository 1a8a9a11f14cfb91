"""RoIs are pooled to 7x7, and have the size that a feature pyramid gives their level."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import peers.matching
import scenes
from harness import Workload, assert_close, backward_of, yardstick
from scenes import Lidar, normal

import opsc


def roi_align(lidar: Lidar) -> Iterator[Workload]:
    def in_openvino(ops: Any, *nodes: Any) -> Any:
        return ops.roi_align(*nodes, 7, 7, 0, 1.0, "avg", "half_pixel_for_nn")

    for count, size in [(1000, (100, 152)), (100, (200, 304)), (5, (200, 304))]:
        input, rois = normal(1, 256, *size), scenes.pyramid_rois(count, *size)
        name = f"{count:,} RoIs on 256x{size[0]}x{size[1]}"
        theirs = [
            partial(
                peers.torchvision,
                lambda ops, *a: ops.roi_align(*a, 7, aligned=True),
            ),
            partial(peers.mmcv, lambda ops, *a: ops.roi_align(*a, 7)),
        ]
        rivals = [
            *[peer(input, rois) for peer in theirs],
            peers.openvino(in_openvino, input, rois[:, 1:].copy(), np.zeros(count, np.int32)),
        ]
        yield Workload(name, partial(opsc.roi_align, input, rois, 7), rivals)
        rivals = [peer(input, rois, grad=normal(count, 256, 7, 7), constant=[1]) for peer in theirs]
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
    for name, options in [
        ("roi_align_rotated", (rois, 7, 1.0, 2)),
        ("rotated_feature_align", (boxes, 0.125, 5)),
    ]:
        function, arrays = getattr(opsc, name), (input, options[0])
        if name == "rotated_feature_align":
            function = partial(function, like_mmcv=True)
        forward = partial(function, input, *options)
        in_mmcv = partial(peers.mmcv_function, name, arrays, options[1:])
        label = f"{name}, {len(options[0].reshape(-1, options[0].shape[-1])):,} boxes"
        yield Workload(label, forward, [in_mmcv()])
        rival = in_mmcv(grad=normal(*forward().shape), constant=[1])
        yield Workload(f"{label}, backward", backward_of(function, input, *options), [rival])
    plain = yardstick("roi_align_rotated", partial(opsc.roi_align_rotated, input, rois, 7, 1.0, 2))
    turned = partial(opsc.riroi_align_rotated, input, rois, 7, 1.0, 2)
    yield Workload("riroi_align_rotated, 1,000 boxes", turned, [plain])


def _precise_by_products(torch: Any, features: Any, rois: Any) -> Any:
    """The integral is separable: two products for each RoI, on windows gathered in one call."""
    height, width = features.shape[2:]
    low, high = rois[:, 1:3, None], rois[:, 3:, None]
    first = low.detach().floor().long().clamp(min=0)
    last = high.detach().ceil().long().minimum(torch.tensor([[width - 1], [height - 1]]))
    spans = last + 1 - first
    steps = torch.arange(spans.max())
    edges = low + (high - low) * torch.linspace(0, 1, 8)
    gaps = (edges[..., None] - (first + steps)[:, :, None]).clamp(-1, 1)
    weights = (gaps - gaps * gaps.abs() / 2).diff(dim=2) * (7 / (high - low))[..., None]
    (x, y), (in_x, in_y) = (first + steps).unbind(1), (steps < spans).unbind(1)
    pixels = (y[:, :, None] * width + x[:, None])[in_y[:, :, None] & in_x[:, None]]
    windows = features[0].flatten(1).T.contiguous().index_select(0, pixels)
    pooled = [
        weight[0, :, :columns] @ (weight[1, :, :rows] @ window.view(rows, -1)).view(7, columns, -1)
        for weight, window, (columns, rows) in zip(
            weights, windows.split(spans.prod(1)[:, 0].tolist()), spans[..., 0].tolist()
        )
    ]
    return torch.stack(pooled).permute(0, 3, 1, 2).contiguous()


def _borders_by_grid_sample(torch: Any, input: Any, boxes: Any) -> Any:
    corners = boxes[0][:, torch.tensor([[0, 1], [0, 1], [2, 3], [2, 3], [2, 1], [0, 3]])]
    starts, ends = corners[:, :4, None], corners[:, [4, 5, 5, 4], None]
    samples = starts + (ends - starts) * torch.linspace(0, 1, 11)[:, None]
    sides = input.view(4, -1, *input.shape[2:])
    values = peers.matching.grid_sample("border")(sides, samples.permute(1, 3, 0, 2))
    return values.max(3).values.permute(1, 2, 0).contiguous()[None]


def other_regions(lidar: Lidar) -> Iterator[Workload]:
    """Precise pooling, BorderDet's box at each pixel, and ABCNet's lines of text."""
    input, small = normal(1, 256, 100, 152), normal(1, 1024, 50, 76)
    centres = np.indices((50, 76), np.float32)[::-1].reshape(2, -1).T
    reach = 1 + 3 * abs(normal(3800, 4))
    boxes = np.hstack([centres - reach[:, :2], centres + reach[:, 2:]])
    boxes = boxes.clip(0, np.float32([75, 49] * 2))[None]
    outline = np.float32([[0, 12, 24, 36, 36, 24, 12, 0], [0, 0, 0, 2, 8, 6, 6, 6]]).T
    controls = outline + normal(100, 8, 2) + scenes.pyramid_rois(100, 90, 110)[:, None, 1:3]
    curves = np.pad(controls.reshape(100, 16), [(0, 0), (1, 0)])
    for name, arrays, options, peer, backward in [
        (
            "prroi_pool, 1,000 RoIs on 256x100x152",
            (input, scenes.pyramid_rois(1000, 100, 152)),
            (7,),
            partial(peers.pytorch, "PyTorch's batched products", _precise_by_products),
            {"check": lambda ours, theirs: assert_close(ours, theirs, 1e-3)},
        ),
        (
            "border_align, 1024x50x76",
            (small, boxes),
            (10,),
            partial(peers.pytorch, "grid_sample and max", _borders_by_grid_sample),
            {"constant": [1], "check": None},  # near a tie, rounding chooses the winner
        ),
        (
            "bezier_align, 100 lines to 256x8x32",
            (input, curves),
            ((8, 32), 1.0, 1),
            partial(peers.mmcv, lambda ops, *a: ops.bezier_align(*a, (8, 32), 1.0, 1)),
            {"constant": [1]},
        ),
    ]:
        function = getattr(opsc, name.partition(",")[0])
        forward = partial(function, *arrays, *options)
        yield Workload(name, forward, [peer(*arrays)])
        rival = peer(*arrays, grad=normal(*forward().shape), **backward)
        yield Workload(f"{name}, backward", backward_of(function, *arrays, *options), [rival])


def growing_regions(lidar: Lidar) -> Iterator[Workload]:
    """60 words on 736x1280. mmcv returns lists, so the rows with lists compare like with like."""
    masks, seeds = np.zeros((2, 736, 1280), np.uint8), np.zeros((736, 1280), np.int32)
    for label, (row, column) in enumerate(np.ndindex(10, 6), 1):
        top, left = 70 * row + 20, 210 * column + 20
        masks[0, top : top + 40, left : left + 160] = 1
        seeds[top + 10 : top + 30, left + 10 : left + 150] = label
    masks[1] = seeds > 0
    edges = masks[1] * (masks[1] != np.roll(masks[1], 1, 0) * np.roll(masks[1], -1, 0))
    score, embedding = abs(normal(736, 1280)), normal(736, 1280, 4)
    for name, arrays, options, unused in [
        ("contour_expand", (masks, seeds), (16,), (61,)),
        ("pixel_group", (score, masks[0] > 0, embedding, seeds, edges), (61, 3.0), ()),
    ]:
        rival = partial(peers.mmcv_function, name, arrays, options + unused)
        yield Workload(name, partial(getattr(opsc, name), *arrays, *options), [rival(check=None)])
        as_lists = partial(_as_lists, name, *arrays, *options, *unused)
        yield Workload(f"{name}, as lists", as_lists, [rival()])


def _as_lists(name: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module("opsc.torch"), name)(*arguments)


GROUPS = [roi_align, other_roi_pooling, rotated_features, other_regions, growing_regions]
