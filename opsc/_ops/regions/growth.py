"""Seeds that grow over a mask, which text detectors use to part words that touch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call
from opsc._core.checks import (
    COUNT_LIMIT,
    OPTION_LIMIT,
    Array,
    Int,
    Real,
    Shape,
    check_shape,
    checked_by_kernel,
    flag,
    integer,
    number,
)
from opsc._core.description import Float, Operator, Typed, Verbatim
from opsc._core.registry import described_by


@dataclass(eq=False, repr=False)
class ContourExpand(Operator):
    min_kernel_area: int
    like_mmcv: bool

    name = "contour_expand"
    inputs = {"kernel_mask": Verbatim(), "internal_kernel_label": Verbatim()}
    outputs = {"labels": Typed()}

    @classmethod
    def parse(cls, min_kernel_area: Int, like_mmcv: bool) -> ContourExpand:
        area = integer("min_kernel_area", min_kernel_area, 0, COUNT_LIMIT)
        return cls(area, flag("like_mmcv", like_mmcv))

    def shapes(self, masks: Shape, seeds: Shape) -> list[Shape]:
        check_shape("kernel_mask", masks, "K", "H", "W")
        check_shape("internal_kernel_label", seeds, *masks[1:])
        return [seeds]

    def forward(self, call: Call, masks: Array, seeds: Array) -> Array:
        widening = masks[:-1][: 1 if self.like_mmcv else None][::-1].astype(bool)
        area = self.min_kernel_area
        with checked_by_kernel("internal_kernel_label", seeds, 0, OPTION_LIMIT, "labels") as labels:
            largest = min(int(labels.max(initial=0)), OPTION_LIMIT)  # each below it takes memory
            for mask in widening if len(widening) else [np.zeros(seeds.shape, bool)]:
                grown = call.empty()
                _opsc.contour_expand(labels, mask, grown, largest + 1, area)
                labels, area = grown, 0
        return labels


@dataclass(eq=False, repr=False)
class PixelGroup(Operator):
    regions: int
    distance: float

    name = "pixel_group"
    inputs = {
        "score": Float(),
        "mask": Verbatim(),
        "embedding": Float(flat=True),
        "kernel_label": Verbatim(),
        "kernel_contour": Verbatim(),
    }
    outputs = {"labels": Typed(), "scores": Float()}

    @classmethod
    def parse(cls, kernel_region_num: Int, distance_threshold: Real) -> PixelGroup:
        return cls(
            integer("kernel_region_num", kernel_region_num, 1),
            number("distance_threshold", distance_threshold, 0, finite=False),
        )

    def shapes(
        self, score: Shape, mask: Shape, embedding: Shape, seeds: Shape, starts: Shape
    ) -> list[Shape]:
        check_shape("score", score, "H", "W")
        check_shape("embedding", embedding, *score, "D")
        for name, shape in {"mask": mask, "kernel_label": seeds, "kernel_contour": starts}.items():
            check_shape(name, shape, *score)
        return [score, (self.regions,)]

    def forward(
        self, call: Call, score: Array, mask: Array, embedding: Array, seeds: Array, starts: Array
    ) -> tuple[Array, Array]:
        labels, means = call.empty(), call.empty(1)
        mask, starts = mask.astype(bool, copy=False), starts.astype(bool, copy=False)
        with checked_by_kernel("kernel_label", seeds, 0, self.regions - 1, "labels") as given:
            _opsc.pixel_group(given, mask, labels, starts, embedding, score, self.distance, means)
        return labels, means


@described_by(ContourExpand)
def contour_expand(
    kernel_mask: ArrayLike,
    internal_kernel_label: ArrayLike,
    min_kernel_area: Int = 0,
    *,
    like_mmcv: bool = False,
) -> Array:
    """Grow labelled seeds over ever wider masks, as PSENet does.

    In each mask, a pixel goes to the region that reaches it in the fewest steps along rows and
    columns. Of two, it goes to the one that starts earlier in the order of the rows.

    Parameters
    ----------
    kernel_mask : array_like, shape (K, H, W)
        Masks from the widest to the seeds' own, which is not read.
    internal_kernel_label : array_like of int, shape (H, W)
        The seeds, with 0 for none.
    min_kernel_area : int
        A seed of fewer pixels is dropped.
    like_mmcv : bool
        Skip the masks in between, as mmcv does, and grow straight over the widest.

    Returns
    -------
    ndarray of int32, shape (H, W)

    Examples
    --------
    >>> opsc.contour_expand([[[1, 1, 1, 1, 0]], [[1, 0, 0, 1, 0]]], [[1, 0, 0, 2, 0]]).tolist()
    [[1, 1, 2, 2, 0]]
    """
    op = ContourExpand.parse(min_kernel_area, like_mmcv)
    return Call(op, kernel_mask, internal_kernel_label).forward()


@described_by(PixelGroup)
def pixel_group(
    score: ArrayLike,
    mask: ArrayLike,
    embedding: ArrayLike,
    kernel_label: ArrayLike,
    kernel_contour: ArrayLike,
    kernel_region_num: Int,
    distance_threshold: Real,
) -> tuple[Array, Array]:
    """Grow labelled seeds over the pixels of a mask that resemble them, as PAN does.

    The order is that of `contour_expand`.

    Parameters
    ----------
    score, mask : array_like, shape (H, W)
        Each pixel's confidence, and whether a seed may grow over it.
    embedding : array_like, shape (H, W, D)
        Each pixel's vector, by which it is compared with a seed.
    kernel_label : array_like of int, shape (H, W)
        The seeds, with 0 for none.
    kernel_contour : array_like, shape (H, W)
        The pixels of the seeds that growth starts from.
    kernel_region_num : int
        More than the largest label.
    distance_threshold : float
        A pixel joins a seed only if its embedding is strictly nearer than this to the seed's mean.

    Returns
    -------
    labels : ndarray of int32, shape (H, W)
    scores : ndarray, shape (kernel_region_num,)
        Each label's mean score. It is 0 for label 0, and for one without pixels.

    Examples
    --------
    >>> seeds, embedding = [[1, 0, 0]], [[[0], [0.5], [2]]]
    >>> labels, scores = opsc.pixel_group([[1, 0.5, 1]], [[1, 1, 1]], embedding, seeds, seeds, 2, 1)
    >>> labels.tolist(), scores.tolist()
    ([[1, 1, 0]], [0.0, 0.75])
    """
    op = PixelGroup.parse(kernel_region_num, distance_threshold)
    return Call(op, score, mask, embedding, kernel_label, kernel_contour).forward()
