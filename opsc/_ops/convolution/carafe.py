"""CARAFE: upsampling with a kernel of its own for each output pixel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import Array, Int, Shape, check_shape, integer
from opsc._core.description import Arrays, Float, Gradients, Needed, Operator
from opsc._core.registry import described_by


@dataclass(eq=False, repr=False)
class Carafe(Operator):
    kernel_size: int
    group_size: int
    scale_factor: int

    name = "carafe"
    inputs = {"features": Float(grad=True), "masks": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("features", "masks")

    @classmethod
    def parse(cls, kernel_size: Int, group_size: Int, scale_factor: Int) -> Carafe:
        side = integer("kernel_size", kernel_size, 1)
        if side % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {side}")
        return cls(
            side, integer("group_size", group_size, 1), integer("scale_factor", scale_factor, 1)
        )

    def shapes(self, features: Shape, masks: Shape) -> list[Shape]:
        check_shape("features", features, "N", "C", "H", "W")
        if features[1] % self.group_size:
            raise ValueError(f"group_size must divide the {features[1]} channels")
        sizes = [size * self.scale_factor for size in features[2:]]
        check_shape("masks", masks, features[0], self.group_size * self.kernel_size**2, *sizes)
        return [(*features[:2], *sizes)]

    def _by_group(self, *arrays: Array | None) -> list[Any]:
        """Each group of channels as an image."""
        count = self.group_size
        return [
            a if a is None else a.reshape(len(a) * count, a.shape[1] // count, *a.shape[2:])
            for a in arrays
        ]

    def forward(self, call: Call, features: Array, masks: Array) -> Array:
        output = call.empty()
        features, masks, grouped = self._by_group(features, masks, output)
        _opsc.carafe_forward(features, masks, self.kernel_size, self.scale_factor, grouped)
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        results = empty_gradients(inputs, needed)
        features, masks, *gradients = self._by_group(*inputs, *grads, *results)
        _opsc.carafe_backward(features, masks, self.kernel_size, self.scale_factor, *gradients)
        return results


@described_by(Carafe)
def carafe(
    features: ArrayLike,
    masks: ArrayLike,
    kernel_size: Int,
    group_size: Int = 1,
    scale_factor: Int = 2,
) -> Array:
    """Upsample features, blending a window of them with other weights at each output pixel.

    The window of output pixel ``(y, x)`` is centred on ``(y // s, x // s)``. Pixels outside count
    as 0.

    Parameters
    ----------
    features : array_like, shape (N, C, H, W)
        The feature maps to upsample.
    masks : array_like, shape (N, group_size * k * k, s * H, s * W)
        The weights, by group, row and column. Used as they are: apply any softmax first.
    kernel_size : int
        The side of the window, ``k``, which is odd.
    group_size : int
        The number of groups of channels that have their own weights.
    scale_factor : int
        How many times larger each side becomes, ``s``.

    Returns
    -------
    ndarray, shape (N, C, s * H, s * W)

    Examples
    --------
    >>> features, masks = [[[[10]]]], [[[[1, 2], [3, 4]]]]
    >>> opsc.carafe(features, masks, 1)[0, 0].tolist()
    [[10.0, 20.0], [30.0, 40.0]]
    >>> opsc.carafe_backward(1.0, features, masks, 1)[0]
    array([[[[10.]]]])
    """
    return Call(Carafe.parse(kernel_size, group_size, scale_factor), features, masks).forward()
