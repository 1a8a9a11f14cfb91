"""The shapes of published models, each beside its peers and a measure of the machine."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import peers
import scenes
from harness import Rival, Run, Workload, yardstick
from scenes import Lidar, normal

import opsc
from opsc._operator import DESCRIPTIONS

FLOWNETC = (1, 256, 48, 56), {"max_displacement": 10, "dilation_patch": 2}
PWC_NET = (4, 64, 48, 56), {"max_displacement": 4}


def shape_name(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def useful_multiply_adds(shape: tuple[int, ...], options: dict[str, Any]) -> int:
    """The distinct products of two pixels in the image. Taps that share a product count once."""
    op: Any = DESCRIPTIONS["correlation"].bind([None, None], options)[0]
    total = shape[0] * shape[1]
    for axis, (size, outputs) in enumerate(zip(shape[2:], op.shapes(shape, shape)[0][3:])):
        taps = np.arange(op.kernel_size[axis]) * op.dilation[axis] - op.padding[axis]
        first = np.unique(np.arange(outputs)[:, None] * op.stride[axis] + taps)[:, None]
        cells = np.arange(op.patch_size[axis]) - (op.patch_size[axis] - 1) // 2
        second = first + cells * op.dilation_patch[axis] + op.offset[axis]
        total *= np.count_nonzero((first >= 0) & (first < size) & (second >= 0) & (second < size))
    return total


def matmul_rate(multiply_adds: int, target: float) -> Rival:
    square = normal(1024, 1024)
    share = multiply_adds / 1024**3
    return Rival(
        "sgemm, per useful multiply-add",
        lambda: lambda: square @ square,
        None,
        target,
        share=share,
        spins=True,
    )


def backward_of(function: Callable[..., Any], *args: Any, **options: Any) -> Run:
    """The pullback alone, as in a training step."""
    output, pullback = opsc.vjp(function, *args, **options)
    floats = [o for o in (output if isinstance(output, tuple) else [output]) if o.dtype.kind == "f"]
    grad = normal(*floats[0].shape).astype(floats[0].dtype)
    return lambda: [gradient for gradient in pullback(grad) if gradient is not None]


def correlation(lidar: Lidar) -> Iterator[Workload]:
    pyramid = [(32, 96, 112), (64, 48, 56), (96, 24, 28), (128, 12, 14), (196, 6, 7)]
    for model, shape, options, rate in [
        ("FlowNetC", *FLOWNETC, 0.75),
        ("PWC-Net", *PWC_NET, 0.6),
        *[("PWC-Net", (1, *level), PWC_NET[1], None) for level in pyramid],
        (
            "LiteFlowNet",
            (1, 64, 80, 112),
            {"max_displacement": 3, "stride": 2, "dilation_patch": 2},
            None,
        ),
    ]:
        inputs = normal(*shape), normal(*shape, seed=1)
        forward = partial(opsc.correlation, *inputs, **options)
        output = forward()
        loaders = {
            "PyTorch banded bmm": partial(peers.banded_bmm, **options),
            "PyTorch shifts": partial(peers.shift_and_multiply, False, **options),
            "compiled shifts": partial(peers.shift_and_multiply, True, **options),
            "correlation-sampler": partial(peers.correlation_sampler, **options),
        }
        name = f"{model} {shape_name(shape)}"
        rivals = [peers.torch_rival(peer, load, *inputs) for peer, load in loaders.items()]
        if model == "FlowNetC":
            rivals[0].speedup = 4
        if rate:
            rivals.append(matmul_rate(useful_multiply_adds(shape, options), rate))
        yield Workload(name, forward, rivals)
        grad = normal(*output.shape)
        rivals = [
            peers.torch_rival(peer, load, *inputs, grad=grad) for peer, load in loaders.items()
        ]
        backward = partial(opsc.correlation_backward, grad, *inputs, **options)
        yield Workload(f"{name}, backward", backward, [*rivals, yardstick("forward", forward, 2.5)])


def psa_mask(lidar: Lidar) -> Iterator[Workload]:
    for size, height, width in [(97, 49, 49), (97, 32, 64), (66, 32, 32)]:
        masks, grad = (
            normal(1, size * size, height, width),
            normal(1, height * width, height, width),
        )
        headline = height == 49
        for kind in ("collect", "distribute"):

            def theirs(ops: Any, input: Any, kind: str = kind, size: int = size) -> Any:
                return ops.PSAMask(kind, (size, size))(input)

            name = f"{kind} {size}x{size} on {height}x{width}"
            strided = partial(partial, peers.numpy_psa_mask, masks, kind, size)
            rivals = [
                peers.mmcv(theirs, masks),
                Rival("NumPy strided copy", strided, speedup=2),
                yardstick("copy of the output", grad.copy, 2.5 if headline else None),
            ]
            yield Workload(name, partial(opsc.psa_mask, masks, kind, size), rivals)
            strided = partial(partial, peers.numpy_psa_mask_backward, grad, kind, size)
            rivals = [
                peers.mmcv(theirs, masks, grad=grad),
                Rival("NumPy strided copy", strided),
                yardstick("copy of the output", masks.copy, 1.2 if headline else None),
            ]
            yield Workload(
                f"{name}, backward", partial(opsc.psa_mask_backward, grad, kind, size), rivals
            )


def roiaware_pool3d(lidar: Lidar) -> Iterator[Workload]:
    for scene, points, rois, channels, mode in [
        ("frame", lidar.frame, lidar.rois, 16, "max"),
        ("frame", lidar.frame, lidar.rois, 4, "avg"),
        ("sweep", lidar.sweep, lidar.sweep_rois, 16, "max"),
    ]:
        arguments = rois, points[:, :3], normal(len(points), channels), 14
        hits = opsc.points_in_boxes_all(points[:, :3], rois).sum()
        forward = partial(opsc.roiaware_pool3d, *arguments, mode=mode)
        grad, theirs = normal(*forward().shape), peers.NumpyPooling(*arguments, mode)
        name = f"{lidar.name} {scene} ({hits:,} hits), {mode} of {channels}"
        fill = yardstick(
            "np.full of the output",
            partial(np.full, grad.shape, 1, np.float32),
            1.5 if channels == 16 else 3,
        )
        yield Workload(name, forward, [Rival("NumPy", partial(partial, theirs.forward)), fill])
        rivals = [
            Rival("NumPy", partial(partial, theirs.backward, grad)),
            yardstick("forward", forward, 1),
        ]
        yield Workload(
            f"{name}, backward", backward_of(opsc.roiaware_pool3d, *arguments, mode=mode), rivals
        )
        search_again = partial(opsc.roiaware_pool3d_backward, grad, *arguments, mode=mode)
        limit = 1 if channels == 16 else None
        yield Workload(
            f"{name}, backward without vjp", search_again, [yardstick("forward", forward, limit)]
        )


def diff_iou_rotated(lidar: Lidar) -> Iterator[Workload]:
    for count in (100_000, 100):
        first = scenes.objects(count)
        pairs = first, scenes.jittered(first, count)
        forward = partial(opsc.diff_iou_rotated_2d, *pairs)
        mmcv = peers.mmcv(
            lambda ops, a, b: ops.box_iou_rotated(a, b, aligned=True),
            *pairs,
            check=peers.mostly_close,
            speedup=300 if count > 100 else 1,
        )
        yield Workload(f"{count:,} pairs", forward, [mmcv, peers.shapely_aligned(*pairs)])
        backward = backward_of(opsc.diff_iou_rotated_2d, *pairs)
        yield Workload(f"{count:,} pairs, backward", backward, [yardstick("forward", forward, 2.5)])

    # These peers have no aligned form.
    cluster = scenes.jittered(first[:1], 632)
    rows, columns = cluster[:316], cluster[316:]
    rivals = [*peers.powerboxes_pairwise(rows, columns), peers.torchvision_pairwise(rows, columns)]
    yield Workload(
        "316 by 316, all overlapping",
        partial(opsc.diff_iou_rotated_2d, rows[:, None], columns),
        rivals,
    )

    one, other = pairs[0][:1], pairs[1][:1]
    stack = yardstick("np.stack of the pair", lambda: np.stack([one, one]), 2)
    yield Workload("one pair", lambda: opsc.diff_iou_rotated_2d(one, other), [stack])


def rotated_iou_loss(lidar: Lidar) -> Iterator[Workload]:
    flat, solid = scenes.objects(100_000), scenes.cars(100_000, 70)
    flat, solid = ((boxes, scenes.jittered(boxes, len(boxes))) for boxes in (flat, solid))
    plain = [yardstick("2D IoU", partial(opsc.diff_iou_rotated_2d, *flat))]
    yield Workload("100,000 pairs, 3D IoU", partial(opsc.diff_iou_rotated_3d, *solid), plain)
    for mode in ("linear", "log", "giou", "diou"):
        forward = partial(opsc.rotated_iou_loss, *flat, mode)
        yield Workload(f"100,000 pairs, {mode}", forward, plain)
        backward = backward_of(opsc.rotated_iou_loss, *flat, mode)
        yield Workload(
            f"100,000 pairs, {mode}, backward", backward, [yardstick("forward", forward)]
        )


def box_iou_rotated(lidar: Lidar) -> Iterator[Workload]:
    sets = scenes.jittered(scenes.objects(536), 2000), scenes.objects(536)
    rivals = [
        peers.mmcv(
            lambda ops, *sets: ops.box_iou_rotated(*sets),
            *sets,
            check=peers.mostly_close,
            speedup=500,
        ),
        peers.shapely_pairwise(*sets),
        *peers.powerboxes_pairwise(*sets),
        peers.torchvision_pairwise(*sets),
    ]
    yield Workload("2,000 by 536", partial(opsc.box_iou_rotated, *sets), rivals)
    solid = scenes.jittered(scenes.cars(536, 140), 2000), scenes.cars(536, 140)
    fill = [yardstick("np.full of the output", partial(np.full, (2000, 536), 1, np.float32))]
    for function in (opsc.boxes_iou3d, opsc.boxes_overlap_bev):
        yield Workload(f"{function.__name__}, 2,000 by 536", partial(function, *solid), fill)


def nms(lidar: Lidar) -> Iterator[Workload]:
    for count in (2000, 9000):
        boxes = scenes.jittered(scenes.objects(536), count)
        scores = (np.random.default_rng(0).permutation(count).astype(np.float32) + 1) / count
        rivals = [
            peers.mmcv(
                lambda ops, *arrays: ops.nms_rotated(*arrays, 0.1)[1],
                boxes,
                scores,
                speedup=200 if count == 2000 else 1,
            ),
            peers.shapely_nms(boxes, scores, 0.1),
            *peers.powerboxes_nms(boxes, scores, 0.1),
        ]
        flat = partial(opsc.nms_rotated, boxes, scores, 0.1)
        yield Workload(f"nms_rotated, {count:,} boxes", flat, rivals)
    solid = np.insert(boxes, [2, 4], 1, axis=1)
    for function in (opsc.nms3d, opsc.nms3d_normal):
        name = f"{function.__name__}, {count:,} boxes"
        yield Workload(
            name, partial(function, solid, scores, 0.1), [yardstick("nms_rotated", flat)]
        )


def corners(lidar: Lidar) -> Iterator[Workload]:
    boxes = scenes.objects(100_000)
    points = opsc.boxes_to_corners(boxes)
    copy = [yardstick("copy of the corners", points.copy)]
    yield Workload("boxes_to_corners, 100,000", partial(opsc.boxes_to_corners, boxes), copy)
    yield Workload("corners_to_boxes, 100,000", partial(opsc.corners_to_boxes, points), copy)
    vertices, mask = normal(1, 100_000, 24, 2), normal(1, 100_000, 24, seed=1) > 0.7
    run = partial(opsc.sort_vertices, vertices, mask, mask.sum(2))
    yield Workload(
        "sort_vertices, 100,000", run, [yardstick("copy of the vertices", vertices.copy)]
    )


def points_in_boxes(lidar: Lidar) -> Iterator[Workload]:
    arrays = lidar.sweep[None, :, :3], lidar.sweep_rois[None]
    hits = opsc.points_in_boxes_all(*arrays).sum()

    def same_first_box(ours: Any, theirs: Any) -> None:
        inside = np.asarray(theirs)
        peers.mostly_close(ours + 1, np.where(inside.any(-1), inside.argmax(-1) + 1, 0))

    for function, check, target in [
        (opsc.points_in_boxes_part, same_first_box, 40),
        (opsc.points_in_boxes_all, peers.mostly_close, 1),
    ]:
        mmcv = peers.mmcv(
            lambda ops, *arrays: ops.points_in_boxes_cpu(*arrays),
            *arrays,
            check=check,
            speedup=target,
        )
        yield Workload(
            f"{function.__name__}, {lidar.name} sweep by 128 ({hits:,} hits)",
            partial(function, *arrays),
            [mmcv],
        )


def point_pooling(lidar: Lidar) -> Iterator[Workload]:
    points, features = lidar.frame[:, :3], normal(len(lidar.frame), 16)
    dense = yardstick("dense", partial(opsc.roiaware_pool3d, lidar.rois, points, features, 14))
    fill = yardstick("np.full of the output", partial(np.full, (128, 512, 19), 1, np.float32))
    for function, arguments, rival in [
        (opsc.roiaware_pool3d_sparse, (lidar.rois, points, features, 14), dense),
        (opsc.roipoint_pool3d, (points[None], features[None], lidar.rois[None]), fill),
    ]:
        name, forward = f"{function.__name__}, {lidar.name} frame", partial(function, *arguments)
        yield Workload(name, forward, [rival])
        yield Workload(
            f"{name}, backward", backward_of(function, *arguments), [yardstick("forward", forward)]
        )


def voxelization(lidar: Lidar) -> Iterator[Workload]:
    def identical(ours: Any, theirs: Any) -> None:
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(a, b.numpy(), strict=True)

    for model, options, target in [
        ("SECOND", ([0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1], 5, 40_000), 50),
        ("PointPillars", ([0.16, 0.16, 4], [0, -39.68, -3, 69.12, 39.68, 1], 32, 40_000), 1),
    ]:
        mmcv = peers.mmcv(
            lambda ops, points, options=options: ops.voxelization(points, *options),
            lidar.sweep,
            check=identical,
            speedup=target,
        )
        yield Workload(
            f"{model}, {lidar.name} sweep",
            partial(opsc.voxelization, lidar.sweep, *options),
            [mmcv],
        )


def flow_warp(lidar: Lidar) -> Iterator[Workload]:
    # Far from whole pixels, where rounding could put the peer on the other side of a kink.
    image, flow = normal(4, 32, 96, 112), (2 * normal(4, 2, 96, 112)).round() + np.float32(0.3)
    for suffix, run, grad in [
        ("", partial(opsc.flow_warp, image, flow), None),
        (", backward", backward_of(opsc.flow_warp, image, flow), normal(*image.shape)),
    ]:
        rival = peers.torch_rival(
            "PyTorch grid_sample", peers.grid_sample_warp, image, flow, grad=grad
        )
        yield Workload(f"PWC-Net 4x32x96x112{suffix}", run, [rival])


def torch_adapter(lidar: Lidar) -> Iterator[Workload]:
    """The difference between each pair of times is the adapter's overhead."""
    try:
        import torch

        import opsc.torch
    except ImportError as error:
        print(f"skipped the PyTorch adapter: {error}")
        return
    boxes, image = scenes.objects(1), normal(1, 1, 4, 4)
    for name, array in [("diff_iou_rotated_2d", boxes), ("correlation", image)]:
        plain = [yardstick("on NumPy arrays", partial(getattr(opsc, name), array, array))]
        for recording in (False, True):
            tensor = torch.tensor(array, requires_grad=recording)
            run = partial(getattr(opsc.torch, name), tensor, tensor)
            yield Workload(f"{name}, tiny{', requires_grad' * recording}", run, plain)


GROUPS = [
    correlation, psa_mask, roiaware_pool3d, diff_iou_rotated, rotated_iou_loss, box_iou_rotated,
    nms, corners, points_in_boxes, point_pooling, voxelization, flow_warp, torch_adapter,
]  # fmt: skip
