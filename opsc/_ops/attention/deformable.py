"""Multi-scale deformable attention, as in Deformable DETR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import merged
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import (
    OPTION_LIMIT,
    Array,
    Int,
    Shape,
    check_indices,
    check_shape,
    some_integers,
)
from opsc._core.description import Arrays, Float, Geometry, Gradients, Index, Needed, Operator
from opsc._core.messages import shown
from opsc._core.registry import described_by
from opsc._core.tangents import Point

_MOST_UNEVEN_LEVELS = 64


def _check_levels(pixels: int, sizes: Array, starts: Array | None) -> None:
    check_indices("spatial_shapes", sizes, 0, OPTION_LIMIT, "sizes")
    areas = sizes.prod(1)
    firsts = areas.cumsum() - areas if starts is None else starts
    if np.any(firsts + areas > pixels):
        raise ValueError(
            f"spatial_shapes and level_start_index must keep within value's {pixels} pixels, got "
            f"levels that end at {shown((firsts + areas).tolist())}"
        )


class DeformableAttention(Operator):
    name = "multi_scale_deformable_attn"
    inputs = {
        "value": Float(grad=True),
        "spatial_shapes": Index(),
        "level_start_index": Index(optional=True),
        "sampling_locations": Float(grad=True),
        "attention_weights": Float(grad=True),
    }
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("value", "attention_weights")
    runs_on_gpu = stores_halves = checks_values = True

    @classmethod
    def parse(cls, points_per_level: Sequence[Int] | None) -> DeformableAttention:
        if points_per_level is None:
            return cls()
        return UnevenAttention(
            some_integers("points_per_level", points_per_level, _MOST_UNEVEN_LEVELS, 0)
        )

    def _point_axes(self, sizes: Shape) -> tuple[int | str, ...]:
        return sizes[0], "P"

    def _counts(self) -> Sequence[int | None]:
        return [None]

    def _levels_of_points(self) -> tuple[Any, ...]:
        """An index that spreads the levels over the points' axes."""
        return slice(None), None

    def _arguments(
        self, value: Array, sizes: Array, starts: Array | None, locations: Array, weights: Array
    ) -> list[Any]:
        if isinstance(sizes, np.ndarray):  # a GPU's kernel checks them
            _check_levels(value.shape[1], sizes, starts)
        points = merged(weights, 3)
        places = locations.reshape(*points.shape, 2)
        return [merged(value, 2), sizes, starts, places, points, *self._counts()]

    def shapes(
        self, value: Shape, sizes: Shape, starts: Shape | None, locations: Shape, weights: Shape
    ) -> list[Shape]:
        check_shape("value", value, "B", "S", "heads", "D")
        check_shape("spatial_shapes", sizes, "L", 2)
        if starts is not None:
            check_shape("level_start_index", starts, sizes[0])
        points = self._point_axes(sizes)
        check_shape("sampling_locations", locations, value[0], "Q", value[2], *points, 2)
        check_shape("attention_weights", weights, *locations[:-1])
        return [(*locations[:2], value[2] * value[3])]

    def forward(self, call: Call, value: Array, *others: Any) -> Array:
        output = call.empty()
        by_head = output.reshape(*output.shape[:2], *value.shape[2:])
        _opsc.deformable_attention_forward(*self._arguments(value, *others), by_head)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = by_value, _, _, by_place, by_weight = empty_gradients(inputs, needed)
        arguments = _, _, _, locations, weights, *_ = self._arguments(*inputs)
        upstream = grads[0].reshape(*weights.shape[:3], inputs[0].shape[3])
        by_point = None if by_place is None else by_place.reshape(locations.shape)
        gradients = merged(by_value, 2), by_point, merged(by_weight, 3)
        _opsc.deformable_attention_backward(*arguments, upstream, *gradients)
        return results

    def tangent(self, at: Point, name: str, change: Any) -> Any:
        if name != "sampling_locations":
            return at.linear_tangent(name, change)
        where, total = at.numpy.where, 0
        sizes = at.floats(at["spatial_shapes"][:, [1, 0]][self._levels_of_points()])  # x first
        sizes = where(sizes > 0, sizes, 1)
        pixels = at[name] * sizes - 0.5
        # A point at exactly -1 has no taps, and so no gradient.
        moves = where(pixels == -1, 0, change * sizes)
        for axis, (own, *ends) in enumerate(at.cell_ends(pixels, [0, 1])):
            weights = at["attention_weights"] * moves[..., axis]
            lower, upper = (
                at.output(
                    sampling_locations=where(own, (end + 0.5) / sizes, at[name]),
                    attention_weights=weights,
                )
                for end in ends
            )
            total = total + (upper - lower)
        return total


class AttentionOfHalves(DeformableAttention):
    """For values in half precision, whose dtype the result has, at points in float32.

    That is what the extensions compute under autocast, and it spares a GPU two casts.
    """

    name = "multi_scale_deformable_attn_of_halves"
    inputs = DeformableAttention.inputs | {
        "sampling_locations": Geometry(grad=True),
        "attention_weights": Geometry(grad=True),
    }


@dataclass(eq=False, repr=False)
class UnevenAttention(DeformableAttention):
    """With its own count of points on each level, as in D-FINE."""

    points_per_level: tuple[int, ...]

    name = "multi_scale_deformable_attn_uneven"

    def _point_axes(self, sizes: Shape) -> tuple[int | str, ...]:
        if len(self.points_per_level) != sizes[0]:
            raise ValueError(
                f"points_per_level must have a count for each of spatial_shapes' {sizes[0]} "
                f"levels, got {len(self.points_per_level)}"
            )
        return (sum(self.points_per_level),)

    def _counts(self) -> Sequence[int | None]:
        return self.points_per_level

    def _levels_of_points(self) -> tuple[Any, ...]:
        return (np.repeat(np.arange(len(self.points_per_level)), self.points_per_level),)


@described_by(DeformableAttention, AttentionOfHalves, UnevenAttention)
def multi_scale_deformable_attn(
    value: ArrayLike,
    spatial_shapes: ArrayLike,
    level_start_index: ArrayLike | None,
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    *,
    points_per_level: Sequence[Int] | None = None,
) -> Array:
    """Give each query a weighted sum of bilinear samples from several feature maps.

    Pixels outside a map count as 0. A NaN location gives NaN for its query and head.

    Parameters
    ----------
    value : array_like, shape (B, S, heads, D)
        The pixels of all L maps, each along its rows.
    spatial_shapes : array_like of int, shape (L, 2)
        Each map's height and width.
    level_start_index : array_like of int of shape (L,), or None
        Where each map starts in `value`. None means one after the other.
    sampling_locations : array_like, shape (B, Q, heads, L, P, 2)
        ``(x, y)``, with 0 and 1 at the map's outer edges.
    attention_weights : array_like, shape (B, Q, heads, L, P)
        Used as they are: apply any softmax first.
    points_per_level : list or tuple of int, optional
        Each map's own count of points, for up to 64 maps. The locations and the weights then have
        one axis in place of ``L, P``, with the first map's points first.

    Returns
    -------
    ndarray, shape (B, Q, heads * D)

    Examples
    --------
    >>> value, where = np.reshape([2, 4], (1, 2, 1, 1)), np.full((1, 1, 1, 1, 1, 2), 0.5)
    >>> arrays = value, [[1, 2]], None, where, np.ones((1, 1, 1, 1, 1))
    >>> opsc.multi_scale_deformable_attn(*arrays)
    array([[[3.]]])
    >>> opsc.multi_scale_deformable_attn_backward(1.0, *arrays)[0].ravel()
    array([0.5, 0.5])
    """
    arrays = value, spatial_shapes, level_start_index, sampling_locations, attention_weights
    return Call(DeformableAttention.parse(points_per_level), *arrays).forward()
