"""PSA mask and deformable attention, on the shapes of published models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import peers.psa_mask
import scenes
from harness import Rival, Workload, backward_of, yardstick
from scenes import Lidar, normal

import opsc


def psa_mask(lidar: Lidar) -> Iterator[Workload]:
    """mmcv takes seconds, so it runs only the smallest forward passes."""
    for size, height, width in [(97, 49, 49), (97, 32, 64), (66, 32, 32)]:
        masks, grad = (
            normal(1, size * size, height, width),
            normal(1, height * width, height, width),
        )
        for kind in ("collect", "distribute"):

            def theirs(ops: Any, input: Any, kind: str = kind, size: int = size) -> Any:
                return ops.PSAMask(kind, (size, size))(input)

            name = f"{kind} {size}x{size} on {height}x{width}"
            strided = partial(partial, peers.psa_mask.numpy_psa_mask, masks, kind, size)
            rivals = [Rival("NumPy strided copy", strided), yardstick("a copy", grad.copy)]
            rivals += [peers.mmcv(theirs, masks)] * (size == 66)
            yield Workload(name, partial(opsc.psa_mask, masks, kind, size), rivals)
            strided = partial(partial, peers.psa_mask.numpy_psa_mask_backward, grad, kind, size)
            rivals = [Rival("NumPy strided copy", strided), yardstick("a copy", masks.copy)]
            yield Workload(
                f"{name}, backward", partial(opsc.psa_mask_backward, grad, kind, size), rivals
            )


def deformable_attention(lidar: Lidar) -> Iterator[Workload]:
    """8 heads of 32 channels, with 4 points on each of the 4 levels of an 800x1216 image."""

    def theirs(ops: Any, *tensors: Any) -> Any:
        return ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(*tensors)

    for queries in (None, 300):
        arrays = scenes.encoder_attention([(100, 152), (50, 76), (25, 38), (13, 19)], queries)
        given, count = [array for array in arrays if array is not None], arrays[3].shape[1]
        forward, name = partial(opsc.multi_scale_deformable_attn, *arrays), f"{count:,} queries"
        yield Workload(name, forward, [peers.mmcv(theirs, *given)])
        rivals = [peers.mmcv(theirs, *given, grad=normal(1, count, 256), constant=[1])]
        backward = backward_of(opsc.multi_scale_deformable_attn, *arrays)
        yield Workload(f"{name}, backward", backward, rivals)


GROUPS = [psa_mask, deformable_attention]
