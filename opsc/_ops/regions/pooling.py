"""What the poolings of upright regions share. One kernel serves them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Int, Ints, Real, Shape, check_shape, integer, integers, number
from opsc._core.description import Arrays, Float, Geometry, Gradients, Needed, Operator
from opsc._core.device import DeviceArray


class Bins(NamedTuple):
    """What both passes of the kernel take first. See csrc/kernels/regions/roi_pool.h."""

    input: Array
    counts_in_float32: bool
    rois: Array
    offset: Array | None
    places: Array | None
    kind: int
    rows: int
    columns: int
    spatial_scale: float = 1.0
    sampling_ratio: int = 0
    aligned: bool = False
    gamma: float = 0.0


def checked_rois(rois: Array, images: int, name: str = "rois") -> Array:
    """A copy in float64, once its first column is known to hold image indices.

    A GPU's kernel checks them itself, as they are.
    """
    if isinstance(rois, DeviceArray):
        return rois
    rois = rois.astype(np.float64)
    indices = rois[:, 0]
    bad = indices[~((indices >= 0) & (indices < images) & (indices == np.floor(indices)))]
    if bad.size:
        raise ValueError(f"{name} must start with an image index below {images}, got {bad[0]}")
    return rois


def parse_sampling_ratio(sampling_ratio: Int) -> int:
    """torchvision writes -1 for mmcv's 0."""
    return max(integer("sampling_ratio", sampling_ratio, -1, _opsc.MOST_SAMPLING_RATIO), 0)


@dataclass(eq=False, repr=False)
class Pooling(Operator):
    output_size: tuple[int, ...]
    spatial_scale: float

    inputs = {"input": Float(grad=True), "rois": Geometry(row=(5,))}
    outputs = {"output": Float(grad=True)}
    kind: ClassVar[int]

    def shapes(self, input: Shape, rois: Shape, offset: Shape | None = None) -> list[Shape]:
        (input_name, _), (rois_name, spec), *_ = self.inputs.items()
        check_shape(input_name, input, "N", "C", "H", "W")
        check_shape(rois_name, rois, "R", *spec.row)
        if offset is not None:
            check_shape("offset", offset, rois[0], 2, *self.output_size)
        return [(rois[0], input[1], *self.output_size)] * (1 + len(self.saved))

    def bins(self, input: Array, rois: Array, offset: Array | None = None) -> Bins:
        given = rois.dtype == np.float32, checked_rois(rois, len(input)), merged(offset, 2), None
        rows, columns = self.output_size
        return Bins(input, *given, self.kind, rows, columns, self.spatial_scale, *self.sampling())

    def sampling(self) -> tuple[int, bool, float]:
        """The sampling ratio, whether RoIs are aligned, and gamma."""
        return 0, False, 0.0

    def forward(self, call: Call, *inputs: Array) -> tuple[Array, ...]:
        output, argmax = call.empty(), call.empty(1) if self.saved else None
        _opsc.roi_pool_forward(*self.bins(*inputs), merged(output, 2), merged(argmax, 2))
        return (output,) if argmax is None else (output, argmax)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = empty_gradients(inputs, needed)
        grad, argmax = merged(grads[0], 2), merged(saved[0], 2) if saved else None
        grad_offset = merged(results[2], 2) if results[2:] else None
        _opsc.roi_pool_backward(*self.bins(*inputs), grad, argmax, results[0], grad_offset)
        return results


def parse_grid(output_size: Ints, spatial_scale: Real) -> tuple[Shape, float]:
    return integers("output_size", output_size, 2, 1), number("spatial_scale", spatial_scale)
