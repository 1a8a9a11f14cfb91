"""RoIAlign, RoIPool and deformable RoI pooling, which share one kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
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
    merged,
    number,
)
from opsc._core.description import Arrays, Float, Geometry, Gradients, Needed, Operator, Typed
from opsc._core.registry import described_by

_SAMPLE_MEAN, _SAMPLE_MAX, _PIXEL_MAX = range(3)  # pool_kind in csrc/kernels/regions/roi_pool.h


def checked_rois(rois: Array, images: int) -> Array:
    """The RoIs in float64, once their first column is known to hold image indices."""
    indices = rois[:, 0]
    bad = indices[~((indices >= 0) & (indices < images) & (indices == np.floor(indices)))]
    if bad.size:
        raise ValueError(f"rois must start with an image index below {images}, got {bad[0]}")
    return rois.astype(np.float64, copy=False)


def parse_sampling_ratio(sampling_ratio: Int) -> int:
    """torchvision writes -1 for mmcv's 0."""
    return max(integer("sampling_ratio", sampling_ratio, -1, 2**12), 0)


@dataclass(eq=False, repr=False)
class _Pooling(Operator):
    output_size: tuple[int, ...]
    spatial_scale: float

    inputs = {"input": Float(grad=True), "rois": Geometry(row=(5,))}
    outputs = {"output": Float(grad=True)}
    kind: ClassVar[int]

    def sampling(self) -> tuple[int, bool, float]:
        """The kernel's `sampling_ratio`, `aligned` and `gamma`."""
        return 0, False, 0.0

    def shapes(self, input: Shape, rois: Shape, offset: Shape | None = None) -> list[Shape]:
        check_shape("input", input, "N", "C", "H", "W")
        check_shape("rois", rois, "R", 5)
        if offset is not None:
            check_shape("offset", offset, rois[0], 2, *self.output_size)
        return [(rois[0], input[1], *self.output_size)] * (1 + len(self.saved))

    def _arguments(self, input: Array, rois: Array, offset: Array | None = None) -> list[Any]:
        arrays = input, checked_rois(rois, len(input)), merged(offset, 2)
        return [*arrays, self.kind, *self.output_size, self.spatial_scale, *self.sampling()]

    def forward(self, call: Call, *inputs: Array) -> tuple[Array, ...]:
        output, argmax = call.empty(), call.empty(1) if self.saved else None
        _opsc.roi_pool_forward(*self._arguments(*inputs), *[merged(a, 2) for a in (output, argmax)])
        return (output,) if argmax is None else (output, argmax)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = [*empty_gradients(inputs, needed), None]
        given = [merged(grads[0], 2), merged(saved[0], 2) if saved else None]
        wanted = [results[0], merged(results[2], 2)]
        _opsc.roi_pool_backward(*self._arguments(*inputs), *given, *wanted)
        return results[: len(inputs)]


def _parse_grid(output_size: Ints, spatial_scale: Real) -> tuple[Shape, float]:
    return integers("output_size", output_size, 2, 1), number("spatial_scale", spatial_scale)


@dataclass(eq=False, repr=False)
class RoiAlign(_Pooling):
    sampling_ratio: int
    aligned: bool

    name = "roi_align"
    kind = _SAMPLE_MEAN

    @classmethod
    def parse(
        cls,
        output_size: Ints,
        spatial_scale: Real,
        sampling_ratio: Int,
        pool_mode: str,
        aligned: bool,
    ) -> RoiAlign:
        chosen = choice("pool_mode", pool_mode, {"avg": RoiAlign, "max": RoiAlignMax})
        grid = _parse_grid(output_size, spatial_scale)
        return chosen(*grid, parse_sampling_ratio(sampling_ratio), flag("aligned", aligned))

    def sampling(self) -> tuple[int, bool, float]:
        return self.sampling_ratio, self.aligned, 0.0


class RoiAlignMax(RoiAlign):
    name = "roi_align_max"
    saved = {"argmax": Typed()}
    kind = _SAMPLE_MAX


class RoiPool(_Pooling):
    name = "roi_pool"
    saved = {"argmax": Typed()}
    kind = _PIXEL_MAX

    @classmethod
    def parse(cls, output_size: Ints, spatial_scale: Real) -> RoiPool:
        return cls(*_parse_grid(output_size, spatial_scale))


@dataclass(eq=False, repr=False)
class DeformRoiPool(_Pooling):
    sampling_ratio: int
    gamma: float

    name = "deform_roi_pool"
    inputs = {**_Pooling.inputs, "offset": Float(grad=True, optional=True)}
    kind = _SAMPLE_MEAN

    @classmethod
    def parse(
        cls, output_size: Ints, spatial_scale: Real, sampling_ratio: Int, gamma: Real
    ) -> DeformRoiPool:
        grid = _parse_grid(output_size, spatial_scale)
        return cls(*grid, parse_sampling_ratio(sampling_ratio), number("gamma", gamma))

    def sampling(self) -> tuple[int, bool, float]:
        return self.sampling_ratio, True, self.gamma


@described_by(RoiAlign, RoiAlignMax)
def roi_align(
    input: ArrayLike,
    rois: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    pool_mode: Literal["avg", "max"] = "avg",
    aligned: bool = True,
) -> Array:
    """Pool each region of interest to a fixed grid, from bilinear samples.

    A sample within one pixel of the image moves to its edge, and one further out counts as 0. A bin
    without samples is 0. A RoI that is not finite gives NaN, and no gradient.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    rois : array_like, shape (R, 5)
        ``(image, x1, y1, x2, y2)``, where ``image`` is a whole number below N.
    output_size : int or (int, int)
        The bins' rows and columns.
    spatial_scale : float
        Turns the RoIs' coordinates into the input's, such as 1/16.
    sampling_ratio : int
        A bin has this many samples along each axis. 0 means its size in pixels, rounded up.
    pool_mode : {"avg", "max"}
    aligned : bool
        True puts the first pixel's centre at 0.5. False puts it at 0, and widens each RoI to at
        least one pixel, as early detectors did.

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image, rois = [[[[1, 2, 3, 4]]]], [[0, 0, 0, 4, 1]]
    >>> opsc.roi_align(image, rois, (1, 2))
    array([[[[1.5, 3.5]]]])
    >>> opsc.roi_align_backward(1.0, image, rois, (1, 2))
    array([[[[0.5, 0.5, 0.5, 0.5]]]])
    """
    op = RoiAlign.parse(output_size, spatial_scale, sampling_ratio, pool_mode, aligned)
    return Call(op, input, rois).forward()


@described_by(RoiPool)
def roi_pool(
    input: ArrayLike, rois: ArrayLike, output_size: Ints, spatial_scale: Real = 1.0
) -> Array:
    """Pool each region of interest to a fixed grid, by the largest pixel that each bin touches.

    This is mmcv's, which unlike torchvision's does not round the RoI. An empty bin is 0. The first
    of equal pixels gets the gradient. A RoI that is not finite gives NaN, and no gradient.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    rois : array_like, shape (R, 5)
        ``(image, x1, y1, x2, y2)``. It spans from ``x1`` to ``x2 + 1``, before scaling.
    output_size : int or (int, int)
        The bins' rows and columns.
    spatial_scale : float
        Turns the RoIs' coordinates into the input's.

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image, rois = [[[[1, 2, 4, 3]]]], [[0, 0, 0, 3, 0]]
    >>> opsc.roi_pool(image, rois, (1, 2)), opsc.roi_pool_backward(1.0, image, rois, (1, 2))
    (array([[[[2., 4.]]]]), array([[[[0., 1., 1., 0.]]]]))
    """
    return Call(RoiPool.parse(output_size, spatial_scale), input, rois).forward()


@described_by(DeformRoiPool)
def deform_roi_pool(
    input: ArrayLike,
    rois: ArrayLike,
    offset: ArrayLike | None,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    gamma: Real = 0.1,
) -> Array:
    """Run the aligned, average `roi_align` with each bin moved by its own offset.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    rois : array_like, shape (R, 5)
        ``(image, x1, y1, x2, y2)``.
    offset : array_like of shape (R, 2, rows, columns), or None
        ``x``, then ``y``. One that is not finite makes its bin NaN.
    output_size : int or (int, int)
    spatial_scale : float
    sampling_ratio : int
    gamma : float
        A bin moves by ``gamma * offset`` times the RoI's width and height.

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image, rois, offset = [[[[1, 2, 3, 4]]]], [[0, 0, 0, 2, 1]], [[[[2.5]], [[0]]]]
    >>> opsc.deform_roi_pool(image, rois, offset, 1)
    array([[[[2.]]]])
    >>> opsc.deform_roi_pool_backward(1.0, image, rois, offset, 1)[1].ravel()
    array([0.2, 0. ])
    """
    op = DeformRoiPool.parse(output_size, spatial_scale, sampling_ratio, gamma)
    return Call(op, input, rois, offset).forward()
