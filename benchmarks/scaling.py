"""Inputs beside the fast path, each timed against the usual one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scenes
from harness import Run, Workload, backward_of, both_ways, yardstick
from scenes import FLOWNETC, PWC_NET, Lidar, normal

import opsc
from opsc import _opsc

Sample = tuple[str, Callable[..., Any], list[Any], dict[str, Any]]


def _core(lidar: Lidar) -> Iterator[Sample]:
    for name, (shape, options) in {"FlowNetC": FLOWNETC, "PWC-Net": PWC_NET}.items():
        yield name, opsc.correlation, [normal(*shape), normal(*shape, seed=1)], options
    for kind in ("collect", "distribute"):
        yield kind, opsc.psa_mask, [normal(1, 97 * 97, 49, 49)], {"psa_type": kind, "mask_size": 97}
    arrays = [lidar.rois, lidar.frame[:, :3].copy(), normal(len(lidar.frame), 16)]
    yield "pooling", opsc.roiaware_pool3d, arrays, {"out_size": 14}
    boxes = scenes.objects(100_000)
    yield "IoU", opsc.diff_iou_rotated_2d, [boxes, scenes.jittered(boxes, len(boxes))], {}


def _with_setting(run: Run, get: Callable[[], int], set: Callable[[int], None], value: int) -> None:
    before = get()
    set(value)
    run()
    set(before)


def dtypes_and_layouts(lidar: Lidar) -> Iterator[Workload]:
    for name, function, arrays, options in _core(lidar):
        usual = yardstick("contiguous float32", partial(function, *arrays, **options))
        for label, change in {
            "float64": lambda array: array.astype(np.float64),
            "channels last": scenes.channels_last if arrays[0].ndim == 4 else np.asfortranarray,
            "sliced": scenes.sliced,
        }.items():
            run = partial(function, *map(change, arrays), **options)
            yield Workload(f"{name}, {label}", run, [usual])


def threads_and_baseline(lidar: Lidar) -> Iterator[Workload]:
    """Forward and backward together."""
    for name, *call in _core(lidar):
        run = both_ways(*call)
        alone = partial(_with_setting, run, opsc.get_num_threads, opsc.set_num_threads, 1)
        baseline = partial(_with_setting, run, _opsc.get_isa, _opsc.set_isa, 0)
        yield Workload(
            name,
            run,
            [
                yardstick("one thread", alone),
                yardstick("baseline instructions", baseline),
            ],
        )


def growth(lidar: Lidar) -> Iterator[Workload]:
    """Ten times the job. The name gives the large one's scratch over its inputs and output."""

    def samples(scale: int) -> Iterator[Sample]:
        for name, shape in [
            ("batch", (4 * scale, 64, 48, 56)),
            ("image", (1, 64, 48 * scale, 224)),
        ]:
            yield f"correlation, {name}", opsc.correlation, [normal(*shape)] * 2, PWC_NET[1]
        masks = [normal(scale, 66 * 66, 32, 32)]
        yield "psa_mask", opsc.psa_mask, masks, {"psa_type": "collect", "mask_size": 66}
        count, reach = 100_000 * scale, 100 * scale**0.5
        scene = [
            scenes.cars(100 * scale, reach),
            scenes.cloud(count, reach)[:, :3],
            normal(count, 16),
        ]
        yield (
            f"pooling {100 * scale:,} RoIs over {count:,} points",
            opsc.roiaware_pool3d,
            scene,
            {"out_size": 14},
        )
        boxes = scenes.objects(count)
        yield "IoU", opsc.diff_iou_rotated_2d, [boxes, scenes.jittered(boxes, count)], {}
        boxes = scenes.jittered(scenes.objects(2500 * scale, 2200 * scale**0.5), count // 10)
        yield (
            f"NMS of {len(boxes):,}",
            opsc.nms_rotated,
            [boxes, normal(len(boxes))],
            {"iou_threshold": 0.1},
        )

        boxes = scenes.proposals(count // 10, 500 * scale, (1216 * scale, 800))
        arrays = [boxes, scenes.distinct_scores(len(boxes))]
        yield f"upright NMS of {len(boxes):,}", opsc.nms, arrays, {"iou_threshold": 0.5}
        yield f"soft-NMS of {len(boxes):,}", opsc.soft_nms, arrays, {}
        image = normal(1, 256, 50 * scale, 76)
        arrays = [image, scenes.pyramid_rois(200 * scale, 50 * scale, 76)]
        yield "roi_align", opsc.roi_align, arrays, {"output_size": 7}
        arrays = [image, 2 * normal(1, 18, 50 * scale, 76), normal(256, 256, 3, 3)]
        yield "deform_conv2d", opsc.deform_conv2d, arrays, {"padding": 1}
        yield "carafe", opsc.carafe, [image, normal(1, 25, 100 * scale, 152)], {"kernel_size": 5}
        arrays = [*scenes.encoder_attention([(50 * scale, 76), (25 * scale, 38)], None)]
        yield "attention", opsc.multi_scale_deformable_attn, arrays, {}
        arrays = [normal(12_000 * scale, 80), np.full(12_000 * scale, 80)]
        yield "focal loss", opsc.sigmoid_focal_loss, arrays, {}

    for (_, _, small, _), (name, function, large, options) in zip(samples(1), samples(10)):
        _opsc.read_scratch_peak()
        output = function(*large, **options)
        if hasattr(opsc, f"{function.__name__}_backward"):
            backward_of(function, *large, **options)()
        arrays = [*large, *(output if isinstance(output, tuple) else [output])]
        scratch = _opsc.read_scratch_peak() / sum(a.nbytes for a in arrays if a is not None)
        rivals = [yardstick("10 calls on a tenth", partial(function, *small, **options), 10)]
        yield Workload(
            f"{name} (scratch {scratch:.2f})", partial(function, *large, **options), rivals
        )


def torch_adapter(lidar: Lidar) -> Iterator[Workload]:
    """The difference between each pair of times is the adapter's overhead."""
    import torch

    import opsc.torch

    boxes, image = scenes.objects(1), normal(1, 1, 4, 4)
    for name, array in [("diff_iou_rotated_2d", boxes), ("correlation", image)]:
        plain = [yardstick("on NumPy arrays", partial(getattr(opsc, name), array, array))]
        for recording in (False, True):
            tensor = torch.tensor(array, requires_grad=recording)
            run = partial(getattr(opsc.torch, name), tensor, tensor)
            yield Workload(f"{name}, tiny{', requires_grad' * recording}", run, plain)


def _in_turns(*calls: Run) -> None:
    for call in calls * 8:
        call()


def beside_pytorch(lidar: Lidar) -> Iterator[Workload]:
    """Eight plain and eight deformable convolutions. With no fight, 1 / a + 1 / b would be 1."""
    import torch

    import opsc.torch

    for channels, *size in [(64, 25, 38), (256, 50, 76)]:
        image, weight = torch.randn(1, channels, *size), torch.randn(channels, channels, 3, 3)
        plain = partial(torch.nn.functional.conv2d, image, weight, padding=1)
        ours = partial(opsc.torch.deform_conv2d, image, torch.randn(1, 18, *size), weight, 1, 1)
        alone = [
            yardstick(name, partial(_in_turns, call), spins=True)
            for name, call in [("a, PyTorch's alone", plain), ("b, opsc's alone", ours)]
        ]
        name = f"Alternating, {channels}x{size[0]}x{size[1]}"
        yield Workload(name, partial(_in_turns, plain, ours), alone)


GROUPS = [dtypes_and_layouts, threads_and_baseline, growth, torch_adapter, beside_pytorch]
