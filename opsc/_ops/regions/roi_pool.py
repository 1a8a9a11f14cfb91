"""RoIAlign, RoIPool and deformable RoI pooling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Int,
    Ints,
    Real,
    choice,
    flag,
    number,
)
from opsc._core.description import Float, Geometry, Typed
from opsc._core.registry import described_by
from opsc._ops.regions.pooling import Pooling, parse_grid, parse_sampling_ratio


@dataclass(eq=False, repr=False)
class RoiAlign(Pooling):
    sampling_ratio: int
    aligned: bool

    name = "roi_align"
    linear_inputs: ClassVar[tuple[str, ...]] = ("input",)
    runs_on_gpu = stores_halves = checks_values = True
    kind = _opsc.POOL_SAMPLE_MEAN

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
        grid = parse_grid(output_size, spatial_scale)
        return chosen(*grid, parse_sampling_ratio(sampling_ratio), flag("aligned", aligned))

    def sampling(self) -> tuple[int, bool, float]:
        return self.sampling_ratio, self.aligned, 0.0


class RoiAlignMax(RoiAlign):
    name = "roi_align_max"
    saved = {"argmax": Typed()}
    linear_inputs = ()
    runs_on_gpu = False
    kind = _opsc.POOL_SAMPLE_MAX


class RoiPool(Pooling):
    name = "roi_pool"
    inputs = {"input": Float(grad=True), "rois": Geometry(row=(5,), flat=True)}
    saved = {"argmax": Typed()}
    kind = _opsc.POOL_PIXEL_MAX

    @classmethod
    def parse(cls, output_size: Ints, spatial_scale: Real) -> RoiPool:
        return cls(*parse_grid(output_size, spatial_scale))


@dataclass(eq=False, repr=False)
class DeformRoiPool(Pooling):
    sampling_ratio: int
    gamma: float

    name = "deform_roi_pool"
    inputs = {**Pooling.inputs, "offset": Float(grad=True, optional=True)}
    linear_inputs = ("input",)
    kind = _opsc.POOL_SAMPLE_MEAN

    @classmethod
    def parse(
        cls, output_size: Ints, spatial_scale: Real, sampling_ratio: Int, gamma: Real
    ) -> DeformRoiPool:
        grid = parse_grid(output_size, spatial_scale)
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
    pool_mode: Literal["avg", "mean", "max"] = "avg",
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
    spatial_scale : float
    sampling_ratio : int
    pool_mode : {"avg", "mean", "max"}
        Whether a bin is the mean or the largest of its samples.
    aligned : bool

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
    spatial_scale : float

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
