"""What the poolings of upright regions share. One kernel serves them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Int, Ints, Real, Shape, check_shape, integer, integers, number
from opsc._core.description import Arrays, Float, Geometry, Gradients, Needed, Operator

# pool_kind in csrc/kernels/regions/roi_pool.h
SAMPLE_MEAN, SAMPLE_MAX, PIXEL_MAX, INTEGRAL, LINE_MAX = range(5)

SAMPLING_LIMIT = 2**12  # samples along a bin, as in csrc/kernels/regions/roi_pool.h


def checked_rois(rois: Array, images: int, name: str = "rois") -> Array:
    """A copy in float64, once its first column is known to hold image indices."""
    rois = rois.astype(np.float64)
    indices = rois[:, 0]
    bad = indices[~((indices >= 0) & (indices < images) & (indices == np.floor(indices)))]
    if bad.size:
        raise ValueError(f"{name} must start with an image index below {images}, got {bad[0]}")
    return rois


def parse_sampling_ratio(sampling_ratio: Int) -> int:
    """torchvision writes -1 for mmcv's 0."""
    return max(integer("sampling_ratio", sampling_ratio, -1, SAMPLING_LIMIT), 0)


@dataclass(eq=False, repr=False)
class Pooling(Operator):
    output_size: tuple[int, ...]
    spatial_scale: float

    inputs = {"input": Float(grad=True), "rois": Geometry(row=(5,))}
    outputs = {"output": Float(grad=True)}
    kind: ClassVar[int]

    def sampling(self) -> tuple[int, bool, float]:
        """The kernel's `sampling_ratio`, `aligned` and `gamma`."""
        return 0, False, 0.0

    def shapes(self, input: Shape, rois: Shape, offset: Shape | None = None) -> list[Shape]:
        (input_name, _), (rois_name, spec), *_ = self.inputs.items()
        check_shape(input_name, input, "N", "C", "H", "W")
        check_shape(rois_name, rois, "R", *spec.row)
        if offset is not None:
            check_shape("offset", offset, rois[0], 2, *self.output_size)
        return [(rois[0], input[1], *self.output_size)] * (1 + len(self.saved))

    def arguments(self, input: Array, rois: Array, offset: Array | None = None) -> list[Any]:
        arrays = input, checked_rois(rois, len(input)), merged(offset, 2), None
        grid = *self.output_size, self.spatial_scale, rois.dtype == np.float32
        return [*arrays, self.kind, *grid, *self.sampling()]

    def forward(self, call: Call, *inputs: Array) -> tuple[Array, ...]:
        output, argmax = call.empty(), call.empty(1) if self.saved else None
        _opsc.roi_pool_forward(*self.arguments(*inputs), *[merged(a, 2) for a in (output, argmax)])
        return (output,) if argmax is None else (output, argmax)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = [*empty_gradients(inputs, needed), None]
        given: list[Any] = [merged(grads[0], 2), merged(saved[0], 2) if saved else None]
        wanted: list[Any] = [results[0], merged(results[2], 2), False]
        _opsc.roi_pool_backward(*self.arguments(*inputs), *given, *wanted)
        return results[: len(inputs)]


def parse_grid(output_size: Ints, spatial_scale: Real) -> tuple[Shape, float]:
    return integers("output_size", output_size, 2, 1), number("spatial_scale", spatial_scale)
