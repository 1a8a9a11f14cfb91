"""RoIAlign between two curves, for lines of text."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call
from opsc._core.checks import Array, Int, Ints, Real, flag
from opsc._core.description import Float, Geometry
from opsc._core.registry import described_by
from opsc._ops.regions.pooling import (
    Bins,
    Pooling,
    checked_rois,
    parse_grid,
    parse_sampling_ratio,
)


def _controls(beziers: Array, scale: float) -> Array:
    return beziers.dtype.type(scale) * beziers[:, 1:].reshape(-1, 8, 2).swapaxes(1, 2)


@dataclass(eq=False, repr=False)
class BezierAlign(Pooling):
    sampling_ratio: int
    aligned: bool

    name = "bezier_align"
    inputs = {"input": Float(grad=True), "beziers": Geometry(row=(17,))}
    linear_inputs = ("input",)
    kind = _opsc.POOL_SAMPLE_MEAN

    @classmethod
    def parse(
        cls, output_size: Ints, spatial_scale: Real, sampling_ratio: Int, aligned: bool
    ) -> BezierAlign:
        grid = parse_grid(output_size, spatial_scale)
        return cls(*grid, parse_sampling_ratio(sampling_ratio), flag("aligned", aligned))

    def _bin_sizes(self, beziers: Array) -> Array:
        """(R, 2), in the curves' own dtype: as in mmcv, that decides the number of samples."""
        controls = _controls(beziers, self.spatial_scale)
        extent = np.abs(controls[..., 3::4] - controls[..., ::4]).max(2)
        bins = np.array(self.output_size[::-1], beziers.dtype)
        sizes = np.maximum(extent, 0 if self.aligned else 1) / bins
        return np.maximum(sizes, np.finfo(np.float32).tiny)  # level text still takes a sample

    def _places(self, controls: Array, bin_sizes: Array) -> Array:
        """From (R, 2, 8) control points, the (R, 4, rows, columns) corner and size of each bin."""
        rows, columns = self.output_size
        u, v = np.arange(columns) / columns, np.arange(rows)[:, None] / rows
        basis = np.array([(1 - u) ** 3, 3 * u * (1 - u) ** 2, 3 * u**2 * (1 - u), u**3])
        top, bottom = (
            (points[..., None] * basis).sum(2)[:, :, None]
            for points in (controls[..., :4], controls[..., :3:-1])
        )
        sizes = bin_sizes[..., None, None]
        places = np.empty((len(controls), 4, rows, columns))
        places[:, :2] = (top - 0.5 * self.aligned - sizes / 2) + v * (bottom - top)
        places[:, 2:] = sizes
        return places

    def bins(self, input: Array, rois: Array, offset: Array | None = None) -> Bins:
        wide = checked_rois(rois, len(input), "beziers")
        with np.errstate(invalid="ignore", over="ignore"):
            places = self._places(_controls(wide, self.spatial_scale), self._bin_sizes(rois))
        bins = super().bins(input, wide[:, :5])
        return bins._replace(places=merged(places, 2), sampling_ratio=self.sampling_ratio)


@described_by(BezierAlign)
def bezier_align(
    input: ArrayLike,
    beziers: ArrayLike,
    output_size: Ints,
    spatial_scale: Real = 1.0,
    sampling_ratio: Int = 0,
    aligned: bool = True,
) -> Array:
    """Run the average `roi_align` on regions between two cubic Bezier curves.

    Bin ``(p, q)`` is centred ``q / columns`` along the curves, and ``p / rows`` of the way from the
    top one to the bottom one. As in mmcv, the bins are upright, and their size along x or y is the
    longer curve's reach from end to end, over the columns or the rows. Each takes at least one
    sample.

    Parameters
    ----------
    input : array_like, shape (N, C, H, W)
    beziers : array_like, shape (R, 17)
        The image, then ``(x, y)`` of the top curve's four control points, then those of the bottom
        curve, which runs back. One that is not finite gives NaN, and no gradient.
    output_size : int or (int, int)
    spatial_scale : float
    sampling_ratio : int
    aligned : bool

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image = [[[[0, 1, 2, 3, 4]]]]
    >>> curves = [[0, 1, 0, 2, 0, 3, 0, 4, 0, 4, 1, 3, 1, 2, 1, 1, 1]]
    >>> opsc.bezier_align(image, curves, (1, 3), aligned=False).round(6)
    array([[[[1., 2., 3.]]]])
    >>> opsc.bezier_align_backward(1.0, image, curves, (1, 3), aligned=False).round(6)
    array([[[[0., 1., 1., 1., 0.]]]])
    """
    op = BezierAlign.parse(output_size, spatial_scale, sampling_ratio, aligned)
    return Call(op, input, beziers).forward()
