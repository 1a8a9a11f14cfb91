"""Deformable and masked 3x3 convolution, CARAFE, temporal shifts and rotated filters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import peers
import scenes
from harness import Rival, Workload, backward_of, yardstick
from scenes import Floats, Lidar, normal

import opsc


def _plain(input: Floats, weight: Floats, groups: int = 1) -> Rival:
    def convolve(torch: Any, *tensors: Any) -> Any:
        return torch.nn.functional.conv2d(*tensors, padding=1, groups=groups)

    rival = peers.pytorch("PyTorch's plain conv2d", convolve, input, weight, check=None)
    return replace(rival, is_peer=False)


def deform_conv2d(lidar: Lidar) -> Iterator[Workload]:
    """The modulated form, with offsets of about two pixels."""
    for shape, groups in [
        ((256, 50, 76), 1),
        ((128, 100, 152), 1),
        ((512, 25, 38), 1),
        ((512, 50, 76), 32),
    ]:
        input, weight = normal(1, *shape), normal(shape[0], shape[0] // groups, 3, 3, seed=1)
        offset = scenes.off_whole_pixels(2 * normal(1, 18, *shape[1:], seed=2))
        arrays = input, offset, 1 / (1 + np.exp(normal(1, 9, *shape[1:]))), weight

        def in_openvino(
            ops: Any, *nodes: Any, weight: Floats = weight, groups: int = groups
        ) -> Any:
            input, offset, mask = nodes
            return ops.deformable_convolution(
                input,
                offset,
                ops.constant(weight),
                *[[1, 1]] * 4,
                mask,
                "EXPLICIT",
                groups,
                1,
                True,
            )

        theirs = [
            partial(
                peers.torchvision,
                lambda ops, x, o, m, w: ops.deform_conv2d(x, o, w, padding=1, mask=m),
            ),
            partial(
                peers.mmcv,
                lambda ops, *a, g=groups: ops.modulated_deform_conv2d(*a, None, 1, 1, 1, g),
            ),
        ]
        function = partial(opsc.modulated_deform_conv2d, padding=1, groups=groups)
        name = "x".join(map(str, shape)) + f", {groups} groups" * (groups > 1)
        forward = partial(function, *arrays)
        rivals = [
            *[peer(*arrays) for peer in theirs],
            peers.openvino(in_openvino, *arrays[:3]),
            _plain(input, weight, groups),
        ]
        yield Workload(name, forward, rivals)
        rivals = [peer(*arrays, grad=normal(1, *shape)) for peer in theirs]
        yield Workload(f"{name}, backward", backward_of(function, *arrays), rivals)


def masked_conv2d(lidar: Lidar) -> Iterator[Workload]:
    input, weight = normal(1, 256, 50, 76), normal(256, 256, 3, 3, seed=1)
    run = partial(opsc.masked_conv2d, input, normal(1, 50, 76) > 1.28, weight, padding=1)
    yield Workload("256x50x76, a tenth of the positions", run, [_plain(input, weight)])


def _unfold_and_multiply(torch: Any, features: Any, masks: Any) -> Any:
    """Each window is unfolded once, for its four output pixels."""
    channels, height, width = features.shape[1:]
    windows = torch.nn.functional.unfold(features, 5, padding=2).view(channels, 25, height, width)
    output = torch.einsum("ckhw,khawb->chawb", windows, masks.view(25, height, 2, width, 2))
    return output.reshape(1, channels, 2 * height, 2 * width)


def carafe(lidar: Lidar) -> Iterator[Workload]:
    arrays = normal(1, 256, 50, 76), normal(1, 25, 100, 152, seed=1)
    peer = partial(peers.pytorch, "unfold and multiply", _unfold_and_multiply, *arrays)
    forward = partial(opsc.carafe, *arrays, 5)
    yield Workload("256x50x76 by 2, kernel 5", forward, [peer()])
    rivals = [peer(grad=normal(1, 256, 100, 152))]
    yield Workload(
        "256x50x76 by 2, kernel 5, backward", backward_of(opsc.carafe, *arrays, 5), rivals
    )


def _shift_by_slices(torch: Any, video: Any, shift: Any) -> Any:
    output, frames = torch.empty_like(video), video.shape[1]
    source, target = (t.unflatten(2, (shift.shape[1], -1)) for t in (video, output))
    for (clip, group), step in np.ndenumerate(shift.numpy()):
        first, last = max(step, 0), frames + min(step, 0)
        target[clip, first:last, group] = source[clip, first - step : last - step, group]
        target[clip, :first, group] = target[clip, last:, group] = 0
    return output


def tin_shift(lidar: Lidar) -> Iterator[Workload]:
    """The backward pass is the same kernel."""
    arrays = normal(6, 8, 64, 56 * 56), np.tile(np.int32([1, 2, -1, -2]), (6, 1))
    rivals = [
        peers.pytorch("PyTorch's slices", _shift_by_slices, *arrays),
        yardstick("a copy", arrays[0].copy),
    ]
    yield Workload("6 clips of 8x64x56x56", partial(opsc.tin_shift, *arrays), rivals)


def active_rotated_filter(lidar: Lidar) -> Iterator[Workload]:
    """Eight turns of 32x256 filters."""
    turns = np.random.default_rng(0).random((9, 8)).argsort(0).reshape(1, 3, 3, 8)
    arrays = normal(32, 256, 1, 3, 3), (turns + 1).astype(np.int32)
    yield Workload(
        "S2A-Net's",
        partial(opsc.active_rotated_filter, *arrays),
        [peers.mmcv_function("active_rotated_filter", arrays)],
    )


GROUPS = [deform_conv2d, masked_conv2d, carafe, tin_shift, active_rotated_filter]
