"""RoI-aware pooling on a GPU, where nothing may have a size that depends on the data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty
from opsc._core.call import Call
from opsc._core.checks import Array, Shape
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator, OutputShape, Typed
from opsc._ops.points.hits import INPUTS

if TYPE_CHECKING:
    from opsc._ops.points.roiaware import RoiawarePool3d

_ROW = 4  # the words of a point's holders, to which the tables are aligned


def _promoted(*arrays: Array) -> list[Array]:
    """The kernels take one dtype for the geometry and the features."""
    dtype = np.promote_types(arrays[0].dtype, arrays[-1].dtype)
    return [array.astype(dtype, copy=False) for array in arrays]


@dataclass(eq=False, repr=False)
class PoolingOnGpu(Operator):
    """It saves the tables of csrc/kernels/points/roiaware.h in place of the hits."""

    pooling: RoiawarePool3d

    name = "roiaware_pool3d"
    inputs = INPUTS
    outputs = {"output": Float(grad=True)}
    saved = {"tables": Typed()}

    def shapes(self, rois: Shape, pts: Shape, pts_feature: Shape) -> list[OutputShape]:
        output = self.pooling.shapes(rois, pts, pts_feature)[0]
        winners = 1 if self.pooling.average else pts_feature[1]
        words = _ROW * pts[0] + rois[0] * math.prod(self.pooling.grid) * (1 + winners)
        return [output, ((words + _ROW - 1) // _ROW * _ROW,)]  # so that a stack of them is aligned

    def _options(self) -> tuple[int, bool, bool, float]:
        return self.pooling.cap, self.pooling.average, self.pooling.z_at_centre, self.pooling.rim

    def forward(self, call: Call, *inputs: Array, lists: Array | None = None) -> Arrays:
        """`lists` is mmcv's table of each voxel's points."""
        (rois, pts, features), output, tables = _promoted(*inputs), call.empty(), call.empty(1)
        pooled = output if output.dtype == features.dtype else empty(features, output.shape)
        _opsc.gpu_roiaware_forward(rois, pts, features, pooled, tables, *self._options(), lists)
        if pooled is not output:
            output[...] = pooled
        return output, tables

    def winners_in(self, tables: Array, points: int, shape: Shape) -> Array:
        """Of a maximum, whose output has this shape."""
        first = _ROW * points + math.prod(shape[:-1])
        return tables[first : first + math.prod(shape)].reshape(shape)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        rois, pts, grad = _promoted(*inputs[:2], grads[0])
        gradient = empty(grad, inputs[2].shape)
        _opsc.gpu_roiaware_backward(rois, pts, gradient, grad, saved[0], *self._options())
        return [None, None, gradient]

    def unread_input(self, needed: Needed, has_winners: bool = False) -> int | None:
        return super().unread_input(needed, has_winners=True)
