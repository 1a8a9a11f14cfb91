"""Features sampled at rotated boxes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import empty, merged
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Int,
    Ints,
    Real,
    Shape,
    check_shape,
    choice,
    flag,
    integer,
    integers,
    number,
)
from opsc._core.description import Arrays, Float, Geometry, Gradients, Needed, Operator
from opsc._core.registry import described_by
from opsc._ops.regions.pooling import checked_rois, parse_sampling_ratio


@dataclass(eq=False, repr=False)
class RoiAlignRotated(Operator):
    output_size: tuple[int, ...]
    spatial_scale: float
    sampling_ratio: int
    aligned: bool
    clockwise: bool

    name = "roi_align_rotated"
    inputs = {"input": Float(grad=True), "rois": Geometry(row=(6,))}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)
    runs_on_gpu = stores_halves = checks_values = True

    @classmethod
    def parse(
        cls,
        output_size: Ints,
        spatial_scale: Real,
        sampling_ratio: Int,
        aligned: bool,
        clockwise: bool,
    ) -> RoiAlignRotated:
        return cls(
            integers("output_size", output_size, 2, 1),
            number("spatial_scale", spatial_scale),
            parse_sampling_ratio(sampling_ratio),
            flag("aligned", aligned),
            flag("clockwise", clockwise),
        )

    def shapes(self, input: Shape, rois: Shape) -> list[Shape]:
        check_shape(next(iter(self.inputs)), input, "N", "C", "H", "W")
        check_shape("rois", rois, "R", 6)
        return [(rois[0], input[1], *self.output_size)]

    def _arguments(self, image: Array, rois: Array, bins: Array) -> list[object]:
        given = rois.dtype == np.float32, checked_rois(rois, len(image)), merged(bins, 2)
        sampling = self.sampling_ratio, self.aligned, self.clockwise
        return [image, *given, *self.output_size, self.spatial_scale, *sampling]

    def forward(self, call: Call, input: Array, rois: Array) -> Array:
        output = call.empty()
        _opsc.rotated_rois_forward(*self._arguments(input, rois, output))
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        result = empty(inputs[0], inputs[0].shape)
        _opsc.rotated_rois_backward(*self._arguments(result, inputs[1], grads[0]))
        return [result, None]


@dataclass(eq=False, repr=False)
class RiroiAlignRotated(RoiAlignRotated):
    orientations: int
    like_mmcv: bool

    name = "riroi_align_rotated"
    inputs = {"features": Float(grad=True), "rois": Geometry(row=(6,))}
    linear_inputs = ("features",)
    runs_on_gpu = False

    @classmethod
    def parse(  # type: ignore[override]
        cls,
        out_size: Ints,
        spatial_scale: Real,
        num_samples: Int,
        num_orientations: Int,
        clockwise: bool,
        like_mmcv: bool,
    ) -> RiroiAlignRotated:
        return cls(
            integers("out_size", out_size, 2, 1),
            number("spatial_scale", spatial_scale),
            integer("num_samples", num_samples, 0, _opsc.MOST_SAMPLING_RATIO),
            False,
            flag("clockwise", clockwise),
            integer("num_orientations", num_orientations, 1),
            flag("like_mmcv", like_mmcv),
        )

    def shapes(self, input: Shape, rois: Shape) -> list[Shape]:
        shapes = super().shapes(input, rois)
        if input[1] % self.orientations:
            raise ValueError(f"num_orientations must divide the {input[1]} channels of features")
        return shapes

    def _turns(self, angles: Array) -> tuple[Array, Array]:
        """Each angle in orientations, as a whole number and the rest.

        mmcv's result jumps at each whole number, where the usual ranges of angles end. To be like
        it, this rounds to the angles' dtype at each step, and to float32 before the floor.
        """
        angles = angles if self.like_mmcv else angles.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            product = angles * angles.dtype.type(self.orientations)
            turns = (product.astype(np.float64) / (2 * np.pi)).astype(angles.dtype)
            turns[~np.isfinite(turns)] = 0
            is_narrowed = self.like_mmcv & (abs(turns) < 2**24)
            whole = np.floor(np.where(is_narrowed, turns.astype(np.float32), turns))
        return whole % self.orientations, turns - whole

    def _mixed(self, pooled: Array, rois: Array, direction: int) -> Array:
        """The direction is 1 going forward, and -1 for the transpose."""
        whole, fractions = self._turns(rois[:, 5])
        count, channels, bins = merged(pooled, 2).shape
        grouped = pooled.reshape(count, channels // self.orientations, self.orientations, bins)
        result, shifts = empty(pooled, grouped.shape), -direction * whole.astype(np.int64)
        step = direction if self.like_mmcv else -direction
        _opsc.mix_orientations(grouped, shifts, fractions.astype(pooled.dtype), step, result)
        return result.reshape(pooled.shape)

    def forward(self, call: Call, input: Array, rois: Array) -> Array:
        return self._mixed(super().forward(call, input, rois), rois, 1)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        return super().backward([self._mixed(grads[0], inputs[1], -1)], inputs, saved, needed)


@dataclass(eq=False, repr=False)
class RotatedFeatureAlign(Operator):
    spatial_scale: float
    points: int
    like_mmcv: bool

    name = "rotated_feature_align"
    inputs = {"features": Float(grad=True), "best_rbboxes": Geometry()}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("features",)

    @classmethod
    def parse(cls, spatial_scale: Real, points: Int, like_mmcv: bool) -> RotatedFeatureAlign:
        return cls(
            number("spatial_scale", spatial_scale),
            choice("points", points, {1: 1, 5: 5}),
            flag("like_mmcv", like_mmcv),
        )

    def shapes(self, features: Shape, boxes: Shape) -> list[Shape]:
        check_shape("features", features, "N", "C", "H", "W")
        pixels = features[0], *features[2:]
        check_shape("best_rbboxes", boxes, *([math.prod(pixels)] if len(boxes) == 2 else pixels), 5)
        return [features]

    def _by_pixel(self, boxes: Array, features: Shape) -> Array:
        """As the kernel reads them: with y first."""
        wide = boxes.reshape(features[0], *features[2:], 5).astype(np.float64, copy=False)
        return wide if self.like_mmcv else wide.take([1, 0, 2, 3, 4], -1)

    def forward(self, call: Call, features: Array, boxes: Array) -> Array:
        output, wide = call.empty(), self._by_pixel(boxes, features.shape)
        _opsc.feature_align_forward(features, wide, output, self.spatial_scale, self.points)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (grad,), (features, boxes) = grads, inputs
        result = empty(features, features.shape)
        wide = self._by_pixel(boxes, features.shape)
        _opsc.feature_align_backward(result, wide, grad, self.spatial_scale, self.points)
        return [result, None]


@described_by(RoiAlignRotated)
def roi_align_rotated(
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Array:
    """Run the average `roi_align` on rotated regions.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    rois : array_like, shape (R, 6)
        ``(image, x, y, w, h, angle)``, with the angle in radians. One that is not finite gives
        NaN, and no gradient.
    output_size : int or (int, int)
        The bins along h and along w.
    spatial_scale : float
    sampling_ratio : int
    aligned : bool
    clockwise : bool
        True for an angle that turns +x towards +y, as `corners_to_boxes` gives it and the other
        functions of rotated boxes take it. The default is mmcv's, and the opposite. The manual's
        recipe "Cropping rotated boxes" shows the whole way.

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image, rois = [[[[1], [2], [3], [4]]]], [[0, 0.5, 2, 4, 1, np.pi / 2]]
    >>> opsc.roi_align_rotated(image, rois, (1, 2), clockwise=True).round(6)
    array([[[[1.5, 3.5]]]])
    >>> opsc.roi_align_rotated_backward(1.0, image, rois, (1, 2), clockwise=True).round(6).ravel()
    array([0.5, 0.5, 0.5, 0.5])
    """
    op = RoiAlignRotated.parse(output_size, spatial_scale, sampling_ratio, aligned, clockwise)
    return Call(op, input, rois).forward()


@described_by(RiroiAlignRotated)
def riroi_align_rotated(
    features: ArrayLike,
    rois: ArrayLike,
    out_size: Ints,
    spatial_scale: Real = 1.0,
    num_samples: Int = 0,
    num_orientations: Int = 8,
    clockwise: bool = False,
    *,
    like_mmcv: bool = False,
) -> Array:
    """Run the unaligned `roi_align_rotated`, and turn the orientation channels with each RoI.

    With ``angle * O / (2 * pi) = j + f``, orientation ``o`` is ``1 - f`` of ``o - j`` and ``f`` of
    ``o - j - 1``.

    Parameters
    ----------
    features : array_like, shape (N, C * O, H, W)
        The orientation varies fastest.
    rois : array_like, shape (R, 6)
        ``(image, x, y, w, h, angle)``.
    out_size : int or (int, int)
        The bins along h and along w.
    spatial_scale : float
    num_samples : int
        As `roi_align`'s ``sampling_ratio``.
    num_orientations : int
        How many orientations each feature has, O.
    clockwise : bool
        It changes where the samples lie, but not how the channels turn.
    like_mmcv : bool
        For weights trained with mmcv, which mixes in ``o - j + 1`` instead. The result then jumps
        at each whole ``j``.

    Returns
    -------
    ndarray, shape (R, C * O, rows, columns)

    Examples
    --------
    >>> arguments = [[[[1]], [[5]]]], [[0, 0, 0, 1, 1, np.pi / 4]], 1, 1.0, 1, 2
    >>> opsc.riroi_align_rotated(*arguments).ravel()
    array([2., 4.])
    >>> opsc.riroi_align_rotated_backward([[[[1]], [[0]]]], *arguments).ravel()
    array([0.75, 0.25])
    """
    options = out_size, spatial_scale, num_samples, num_orientations, clockwise, like_mmcv
    return Call(RiroiAlignRotated.parse(*options), features, rois).forward()


@described_by(RotatedFeatureAlign)
def rotated_feature_align(
    features: ArrayLike,
    best_rbboxes: ArrayLike,
    spatial_scale: Real = 0.125,
    points: Int = 1,
    *,
    like_mmcv: bool = False,
) -> Array:
    """Add to each pixel the features at its own box, as R3Det does.

    Parameters
    ----------
    features : array_like, shape (N, C, H, W)
        The feature maps.
    best_rbboxes : array_like, shape (N, H, W, 5) or (N * H * W, 5)
        ``(x, y, w, h, angle)``, with 0 at the first pixel's centre. One that is not finite makes
        its pixel NaN.
    spatial_scale : float
    points : {1, 5}
        The centre, or the four corners too.
    like_mmcv : bool
        For weights trained with mmcv, which takes a box's x for its y, and its y for its x.

    Returns
    -------
    ndarray, shape (N, C, H, W)

    Examples
    --------
    >>> features, boxes = [[[[10, 20]]]], [[[[1, 0, 1, 1, 0], [0.5, 0, 1, 1, 0]]]]
    >>> opsc.rotated_feature_align(features, boxes, 1.0)
    array([[[[30., 35.]]]])
    >>> opsc.rotated_feature_align_backward(1.0, features, boxes, 1.0)
    array([[[[1.5, 2.5]]]])
    """
    op = RotatedFeatureAlign.parse(spatial_scale, points, like_mmcv)
    return Call(op, features, best_rbboxes).forward()
