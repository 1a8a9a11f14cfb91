"""Precise RoI pooling, which integrates the image and has a gradient for the RoIs."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged, summed
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Ints, Real
from opsc._core.description import Arrays, Float, Gradients, Needed
from opsc._core.registry import described_by
from opsc._ops.regions.pooling import Bins, Pooling, parse_grid


class PrroiPool(Pooling):
    name = "prroi_pool"
    inputs = {"features": Float(grad=True), "rois": Float(grad=True, row=(5,))}
    linear_inputs = ("features",)
    kind = _opsc.POOL_INTEGRAL

    @classmethod
    def parse(cls, output_size: Ints, spatial_scale: Real) -> PrroiPool:
        return cls(*parse_grid(output_size, spatial_scale))

    def bins(self, input: Array, rois: Array, offset: Array | None = None) -> Bins:
        rois = rois.astype(np.float64)
        with np.errstate(over="ignore"):
            rois[:, 0] = rois[:, 0].round(3)  # a check by finite differences moves the index too
        return super().bins(input, rois)

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        grad, (by_features, by_rois) = merged(grads[0], 2), empty_gradients(inputs, needed)
        by_bin = np.empty((len(grad), 4, grad.shape[2]), grad.dtype) if needed[1] else None
        _opsc.roi_pool_backward(*self.bins(*inputs), grad, None, by_features, by_bin)
        if by_rois is not None and by_bin is not None:
            by_rois[:, 0], by_rois[:, 1:] = 0, summed(by_bin, 2)
        return [by_features, by_rois]


@described_by(PrroiPool)
def prroi_pool(
    features: ArrayLike, rois: ArrayLike, output_size: Ints, spatial_scale: Real = 1.0
) -> Array:
    """Pool each region of interest to a fixed grid, by the exact mean over each bin.

    The image is interpolated bilinearly, with the first pixel's centre at 0 and zeros outside. A
    RoI without area gives 0, and one that is not finite NaN.

    Parameters
    ----------
    features : array_like, shape (N, C, H, W)
        The feature maps.
    rois : array_like, shape (R, 5)
        ``(image, x1, y1, x2, y2)``. The corners have a gradient.
    output_size : int or (int, int)
    spatial_scale : float

    Returns
    -------
    ndarray, shape (R, C, rows, columns)

    Examples
    --------
    >>> image, rois = [[[[0, 2, 4], [0, 2, 4]]]], [[0, 0, 0, 2, 1]]
    >>> opsc.prroi_pool(image, rois, 1), opsc.prroi_pool_backward(1.0, image, rois, 1)[1]
    (array([[[[2.]]]]), array([[0., 1., 0., 1., 0.]]))
    """
    return Call(PrroiPool.parse(output_size, spatial_scale), features, rois).forward()
