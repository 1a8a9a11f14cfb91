"""The calls on images and boxes that gpu.py times, and the list of all."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import gpu_clouds
import numpy as np
import scenes
from gpu_work import Prepare, Work, like_mmcv, times
from scenes import Lidar, normal

import opsc

FINEST = 2, 256, 200, 304  # of the feature pyramid of two 800x1216 images
LEVELS = [(100, 152), (50, 76), (25, 38), (13, 19)]
ROTATED_OVERLAPS = "box_iou_rotated", "boxes_iou3d", "boxes_overlap_bev"


def correlation(shape: tuple[int, ...], reach: int, step: int = 1, kernel: int = 1) -> Work:
    options = {"max_displacement": reach, "dilation_patch": step}
    options |= {"kernel_size": kernel, "padding": kernel // 2}
    # Only the products that lie inside both images are useful.
    shifts = abs(np.arange(-reach, reach + 1) * step)
    pairs = math.prod(np.maximum(size - shifts, 0).sum() for size in shape[2:])
    return like_mmcv(
        f"correlation {times(shape)}, patch {2 * reach + 1}, kernel {kernel}",
        partial(opsc.correlation, **options),
        [normal(*shape), normal(*shape, seed=1)],
        lambda ops: ops.Correlation(**options),
        multiply_adds=shape[0] * shape[1] * pairs,
        leaves=[0, 1],
    )


def psa_mask(batch: int, side: int, kind: str) -> Work:
    mask = 2 * side - 1
    return like_mmcv(
        f"psa_mask {kind}, {mask}x{mask} on {batch}x{side}x{side}",
        partial(opsc.psa_mask, psa_type=kind, mask_size=mask),
        [normal(batch, mask * mask, side, side)],
        lambda ops: ops.PSAMask(kind, (mask, mask)),
        leaves=[0],
        reads_all=False,
    )


def pooling(rois: Any, points: Any, channels: int) -> Work:
    return like_mmcv(
        f"roiaware_pool3d, {len(rois)} RoIs, max of {channels}, {len(points):,} points",
        partial(opsc.roiaware_pool3d, out_size=14, max_pts_per_voxel=128),
        [rois, points[:, :3].copy(), normal(len(points), channels)],
        lambda ops: ops.RoIAwarePool3d(14),
        leaves=[2],
        reads_all=False,
    )


def iou(pairs: int) -> Work:
    boxes = scenes.objects(pairs, image=64)
    return like_mmcv(
        f"diff_iou_rotated_2d, {pairs:,} pairs",
        opsc.diff_iou_rotated_2d,
        [boxes[None], scenes.jittered(boxes, pairs)[None]],
        lambda ops: ops.diff_iou_rotated_2d,
        leaves=[0, 1],
    )


def sort_vertices(rows: int) -> Work:
    """Each polygon has 3 to 8 of its 24 candidates."""
    random = np.random.default_rng(0)
    mask = random.random((1, rows, 24)).argsort() < random.integers(3, 9, (1, rows, 1))
    return Work(
        f"sort_vertices, {rows:,} rows",
        opsc.sort_vertices,
        [normal(1, rows, 24, 2), mask, mask.sum(2, np.int32)],
        lambda ops: ops.sort_vertices,
        {"mmcv.ops.diff_iou_rotated": lambda module: module.SortVertices.apply},
        reads_all=False,
    )


def with_torchvision(work: Work, prepare: Prepare) -> Work:
    return replace(work, peers=work.peers | {"torchvision.ops": prepare})


def in_halves(make: Callable[[], Work]) -> Work:
    work = make()
    arrays = [a.astype(np.float16) if a.dtype.kind == "f" else a for a in work.arrays]
    return replace(work, name=f"{work.name}, float16", arrays=arrays, multiply_adds=0)


def overlaps(name: str, rows: int, columns: int) -> Work:
    if name == "bbox_overlaps":
        sets = [scenes.proposals(rows, rows), scenes.proposals(columns, columns // 10 + 1)]
    else:
        boxes = scenes.objects(rows) if name == "box_iou_rotated" else scenes.cars(rows, 70)
        sets = [boxes, scenes.jittered(boxes, columns)]
    title = f"{name}, {rows:,} by {columns:,}"
    work = like_mmcv(title, getattr(opsc, name), sets, lambda ops: getattr(ops, name))
    return with_torchvision(work, lambda ops: ops.box_iou) if name == "bbox_overlaps" else work


def overlaps_with_gradients(rows: int, columns: int) -> Work:
    """mmcv's kernel has none."""
    work = overlaps("bbox_overlaps", rows, columns)
    peers = {"torchvision.ops": work.peers["torchvision.ops"]}
    return replace(work, name=f"{work.name}, with gradients", peers=peers, leaves=[0, 1])


def corners(count: int) -> Work:
    return Work(
        f"boxes_to_corners, {count:,} boxes",
        opsc.boxes_to_corners,
        [scenes.objects(count)[None]],
        lambda ops: ops.boxes_to_corners,
        {"mmcv.ops.diff_iou_rotated": lambda module: module.box2corners},
        leaves=[0],
    )


def suppression(name: str, title: str, boxes: Any, scores: Any = None) -> Work:
    def prepare(ops: Any) -> Any:
        function = partial(getattr(ops, name), iou_threshold=0.5)
        return function if "3d" in name else lambda *tensors: function(*tensors)[1]

    arrays = [boxes, scenes.distinct_scores(len(boxes)) if scores is None else scores]
    function = partial(getattr(opsc, name), iou_threshold=0.5)
    work = like_mmcv(f"{name}, {len(boxes):,} {title}", function, arrays, prepare)
    if name != "nms":
        return work
    return with_torchvision(work, lambda ops: partial(ops.nms, iou_threshold=0.5))


def proposals(count: int) -> Work:
    return suppression("nms", "boxes", scenes.proposals(count, count // 20 + 1))


def chain(count: int) -> Work:
    steps = np.arange(count, dtype=np.float32)
    boxes = np.outer(steps, np.float32([1, 0, 1, 0])) + np.float32([0, 0, 4, 1])
    return suppression("nms", "in a chain, where each decides the next", boxes, -steps)


def labelled_proposals(count: int, classes: int) -> Work:
    work = like_mmcv(
        f"nms, {count:,} boxes with {classes} labels",
        lambda boxes, scores, labels: opsc.nms(boxes, scores, 0.5, labels),
        [*proposals(count).arrays, np.random.default_rng(0).integers(classes, size=count)],
        lambda ops: lambda *tensors: ops.batched_nms(*tensors, {"iou_threshold": 0.5})[1],
    )
    return with_torchvision(work, lambda ops: partial(ops.batched_nms, iou_threshold=0.5))


def detections(name: str, count: int) -> Work:
    things = scenes.objects(count // 20) if name == "nms_rotated" else scenes.cars(count // 20, 70)
    return suppression(name, "boxes", scenes.jittered(things, count))


def rois_on(count: int, shape: tuple[int, ...]) -> Any:
    rois = scenes.pyramid_rois(count, *shape[2:])
    rois[:, 0] = np.arange(count) * shape[0] // count
    return rois


def roi_align(count: int, bins: int, shape: tuple[int, ...], mode: Any = "avg") -> Work:
    work = like_mmcv(
        f"roi_align, {mode} of {count:,} RoIs to {bins}x{bins} on {times(shape)}",
        partial(opsc.roi_align, output_size=bins, pool_mode=mode),
        [normal(*shape), rois_on(count, shape)],
        lambda ops: ops.RoIAlign(bins, pool_mode=mode),
        leaves=[0],
        reads_all=False,
    )
    if mode == "max":
        return work
    return with_torchvision(work, lambda ops: ops.RoIAlign(bins, 1.0, 0, aligned=True))


def roi_align_rotated(count: int, shape: tuple[int, ...]) -> Work:
    image, low, high = np.split(rois_on(count, shape), [1, 3], 1)
    return like_mmcv(
        f"roi_align_rotated, {count:,} RoIs to 7x7 on {times(shape)}",
        partial(opsc.roi_align_rotated, output_size=7, sampling_ratio=2),
        [
            normal(*shape),
            np.hstack([image, (low + high) / 2, high - low, scenes.objects(count)[:, 4:]]),
        ],
        lambda ops: ops.RoIAlignRotated(7, 1.0, 2),
        leaves=[0],
        reads_all=False,
    )


def attention(levels: list[tuple[int, int]], queries: int | None = None) -> Work:
    value, sizes, _, *points = scenes.encoder_attention(levels, queries)
    value, *points = (np.concatenate([array, array]) for array in (value, *points))
    starts = sizes.prod(1).cumsum() - sizes.prod(1)

    def theirs(module: Any) -> Any:
        return lambda *tensors: module.MultiScaleDeformableAttnFunction.apply(*tensors, 64)

    return Work(
        f"multi_scale_deformable_attn, 2x{points[0].shape[1]:,} queries",
        opsc.multi_scale_deformable_attn,
        [value, sizes, starts, *points],
        lambda ops: ops.multi_scale_deformable_attn,
        {"mmcv.ops.multi_scale_deform_attn": theirs},
        leaves=[0, 3, 4],
        reads_all=queries is None,
    )


def convolution(shape: tuple[int, ...]) -> Work:
    images, channels, *size = shape
    offset = scenes.off_whole_pixels(2 * normal(images, 18, *size, seed=1))
    weight = normal(channels, channels, 3, 3, seed=3) / channels
    work = like_mmcv(
        f"modulated_deform_conv2d, 3x3 on {times(shape)}",
        partial(opsc.modulated_deform_conv2d, padding=1),
        [normal(*shape), offset, normal(images, 9, *size, seed=2), weight],
        lambda ops: lambda *tensors: ops.modulated_deform_conv2d(*tensors, None, 1, 1),
        multiply_adds=math.prod(shape) * channels * 9,
        leaves=[0, 1, 2, 3],
    )

    def theirs(ops: Any) -> Any:
        return lambda x, offset, mask, weight: ops.deform_conv2d(
            x, offset, weight, padding=1, mask=mask
        )

    return with_torchvision(work, theirs)


def focal_loss(name: str, rows: int, classes: int) -> Work:
    return like_mmcv(
        f"{name}, {rows:,} rows of {classes}",
        partial(getattr(opsc, name), reduction="none"),
        [normal(rows, classes) - 4, np.random.default_rng(0).integers(classes, size=rows)],
        lambda ops: lambda *tensors: getattr(ops, name)(*tensors, 2.0, 0.25, None, "none"),
        leaves=[0],
    )


def sampling(name: str, shape: tuple[int, ...]) -> Work:
    """The peer's time includes bringing the coordinates into its range."""
    images, _, height, width = shape
    places = scenes.off_whole_pixels(scenes.moved_grid(images, height, width))
    origins = np.indices((height, width), np.float32)[::-1] * (name == "flow_warp")

    def theirs(torch: Any) -> Any:
        step = torch.tensor([2 / (width - 1), 2 / (height - 1)], device="cuda")[:, None, None]
        start = torch.tensor(origins, device="cuda") * step - 1
        sample = partial(torch.nn.functional.grid_sample, align_corners=True)
        return lambda image, at: sample(image, torch.addcmul(start, at, step).permute(0, 2, 3, 1))

    arrays = [normal(*shape), places - origins]
    title, function = f"{name}, {times(shape)}", getattr(opsc, name)
    return Work(
        title, function, arrays, lambda ops: getattr(ops, name), {"torch": theirs}, leaves=[0, 1]
    )


def workloads(lidar: Lidar) -> dict[str, list[Callable[[], Work]]]:
    frame, sweep = lidar.frame[:16_384], lidar.sweep[:120_000]
    boxes_head, encoder = partial(roi_align, 1000, 7, FINEST), partial(attention, LEVELS)
    return {
        "correlation": [
            partial(correlation, (8, 256, 48, 64), 10, 2),
            partial(correlation, (1, 256, 48, 56), 10, 2),
            partial(correlation, (8, 32, 96, 112), 4),
            partial(correlation, (8, 196, 6, 7), 4),
            partial(correlation, (4, 64, 48, 64), 4, kernel=3),
        ],
        "psa_mask": [partial(psa_mask, 2, 49, kind) for kind in ("collect", "distribute")],
        "roiaware_pool3d": [
            partial(pooling, lidar.rois, frame, 16),
            partial(pooling, lidar.sweep_rois, sweep, 4),
        ],
        "boxes": [
            partial(iou, 100_000),
            partial(sort_vertices, 100_000),
            partial(corners, 100_000),
            *[partial(overlaps, name, 200, 20_000) for name in ROTATED_OVERLAPS],
            partial(overlaps, "bbox_overlaps", 20, 200_000),
            partial(overlaps_with_gradients, 300, 300),
        ],
        "nms": [
            *[partial(proposals, count) for count in (300, 10_000, 100_000)],
            partial(labelled_proposals, 10_000, 80),
            partial(chain, 10_000),
            *[
                partial(detections, name, 10_000)
                for name in ("nms_rotated", "nms3d", "nms3d_normal")
            ],
        ],
        "roi_align": [
            boxes_head,
            partial(in_halves, boxes_head),
            partial(roi_align, 128, 14, FINEST),
            partial(roi_align_rotated, 1000, FINEST),
        ],
        "attention": [encoder, partial(in_halves, encoder), partial(attention, LEVELS, 900)],
        "deform_conv": [
            partial(convolution, (2, 128, 100, 152)),
            partial(in_halves, partial(convolution, (2, 128, 100, 152))),
            partial(convolution, (2, 512, 25, 38)),
        ],
        "focal_loss": [
            partial(focal_loss, "sigmoid_focal_loss", 273_600, 80),
            partial(focal_loss, "softmax_focal_loss", 20_000, 81),
        ],
        "sampling": [
            partial(sampling, "flow_warp", (8, 32, 96, 112)),
            partial(sampling, "sample_bilinear", (8, 3, 384, 512)),
        ],
        **gpu_clouds.workloads(lidar),
        "staged": [partial(roi_align, 1000, 7, FINEST, "max")],
        "tiny": [
            partial(correlation, (1, 8, 8, 8), 1),
            partial(psa_mask, 1, 3, "collect"),
            partial(pooling, lidar.rois[:1], frame[:100], 4),
            partial(iou, 8),
            partial(sort_vertices, 8),
            partial(overlaps, "box_iou_rotated", 4, 8),
            partial(proposals, 20),
            partial(roi_align, 2, 7, (1, 4, 60, 60)),
            partial(attention, [(4, 6), (2, 3)]),
            partial(convolution, (1, 8, 8, 8)),
            partial(focal_loss, "sigmoid_focal_loss", 8, 4),
            partial(sampling, "flow_warp", (1, 3, 8, 8)),
            *gpu_clouds.tiny_workloads(lidar),
        ],
    }
