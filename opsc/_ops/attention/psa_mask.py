"""PSANet's point-wise spatial attention mask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.arrays import blank, broadcast
from opsc._core.call import Call
from opsc._core.checks import (
    Array,
    Int,
    Ints,
    Shape,
    as_operand,
    check_shape,
    choice,
    integers,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
)
from opsc._core.registry import described_by

DISTRIBUTES = {"collect": False, "distribute": True, 0: False, 1: True}


@dataclass(eq=False, repr=False)
class PsaMask(Operator):
    distribute: bool
    mask_size: tuple[int, ...]
    centre: tuple[int, ...]

    name = "psa_mask"
    inputs = {"input": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input",)
    runs_on_gpu = True

    @classmethod
    def parse(cls, psa_type: str | Int, mask_size: Ints) -> PsaMask:
        height, width = integers("mask_size", mask_size, 2, 1)
        centre = (height - 1) // 2, (width - 1) // 2
        return cls(choice("psa_type", psa_type, DISTRIBUTES), (height, width), centre)

    def shapes(self, input: Shape) -> list[Shape]:
        check_shape("input", input, "N", self.mask_size[0] * self.mask_size[1], "H", "W")
        batch, _, height, width = input
        return [(batch, height * width, height, width)]

    def forward(self, call: Call, input: Array) -> Array:
        output = call.empty()
        _opsc.psa_mask_forward(input, output, self.distribute, *self._geometry())
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        grad, grad_input = grads[0], blank(grads[0], inputs[0].shape)
        _opsc.psa_mask_backward(grad, grad_input, self.distribute, *self._geometry())
        return [grad_input]

    def stand_ins(self, grad_output: ArrayLike) -> Arrays:
        """The operator is linear, so its gradient needs only the input's shape and dtype."""
        grad = as_operand("grad_output", grad_output)
        check_shape("grad_output", grad.shape, "N", "H*W", "H", "W")
        shape = (len(grad), self.mask_size[0] * self.mask_size[1], *grad.shape[2:])
        return [broadcast(blank(grad, ()), shape)]

    def _geometry(self) -> tuple[int, int, int, int]:
        return self.mask_size[0], self.mask_size[1], self.centre[0], self.centre[1]


@described_by(PsaMask)
def psa_mask(
    input: ArrayLike,
    psa_type: Literal["collect", "distribute"] | Int,
    mask_size: Ints,
    *,
    out: Array | None = None,
) -> Array:
    """Turn a mask centred on each position into an attention map over all positions.

    At position ``(h, w)``, mask cell ``(a, b)`` points at ``i = h + a - (mh - 1) // 2`` and
    ``j = w + b - (mw - 1) // 2``. Cells that point off the map are dropped.

    Parameters
    ----------
    input : array_like, shape (N, mh * mw, H, W)
        Each position's mask, along its rows.
    psa_type : {"collect", "distribute", 0, 1}
        The value goes to ``output[n, i*W + j, h, w]`` for collect, and to
        ``output[n, h*W + w, i, j]`` for distribute. All else is 0.
    mask_size : int or (mh, mw)
        May be even, oblong or larger than the map.
    out : ndarray, optional

    Returns
    -------
    ndarray, shape (N, H * W, H, W)

    Examples
    --------
    >>> masks = np.arange(1.0, 7.0).reshape(1, 3, 1, 2)
    >>> opsc.psa_mask(masks, "collect", (1, 3))[0, :, 0]
    array([[3., 2.],
           [5., 4.]])
    >>> opsc.psa_mask_backward(np.ones((1, 2, 1, 2)), "collect", (1, 3)).ravel()
    array([0., 1., 1., 1., 1., 0.])
    """
    return Call(PsaMask.parse(psa_type, mask_size), input).forward(out)
