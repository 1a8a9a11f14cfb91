"""PSA mask, on the shapes of published models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import peers
from harness import Rival, Workload, yardstick
from scenes import Lidar, normal

import opsc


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


GROUPS = [psa_mask]
