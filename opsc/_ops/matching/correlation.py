"""The cost volume of FlowNetC, PWC-Net and stereo networks."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import ArrayLike

from opsc import _opsc
from opsc._core.call import Call, empty_gradients
from opsc._core.checks import (
    OPTION_LIMIT,
    Array,
    Ints,
    Real,
    Shape,
    check_shape,
    integers,
    number,
)
from opsc._core.description import (
    Arrays,
    Float,
    Gradients,
    Needed,
    Operator,
)
from opsc._core.registry import described_by


@dataclass(eq=False, repr=False)
class Correlation(Operator):
    patch_size: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    dilation_patch: tuple[int, ...]
    offset: tuple[int, ...]
    scale: float

    name = "correlation"
    inputs = {"input1": Float(grad=True), "input2": Float(grad=True)}
    outputs = {"output": Float(grad=True)}
    linear_inputs = ("input1", "input2")
    runs_on_gpu = True

    @classmethod
    def parse(
        cls,
        kernel_size: Ints,
        max_displacement: Ints | None,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        dilation_patch: Ints,
        patch_size: Ints | None,
        offset: Ints,
        scale: Real,
    ) -> Correlation:
        if not isinstance(scale, (int, float)) and getattr(scale, "requires_grad", False):
            raise ValueError("scale gets no gradient: multiply the result by it instead")
        if max_displacement is not None:
            if patch_size is not None:
                raise ValueError("give max_displacement or patch_size, not both")
            dy, dx = integers("max_displacement", max_displacement, 2, 0, OPTION_LIMIT // 2 - 1)
            patch: Shape = (2 * dy + 1, 2 * dx + 1)
        else:
            patch = integers("patch_size", 3 if patch_size is None else patch_size, 2, 1)
        return cls(
            patch,
            integers("kernel_size", kernel_size, 2, 1),
            integers("stride", stride, 2, 1),
            integers("padding", padding, 2, 0),
            integers("dilation", dilation, 2, 1),
            integers("dilation_patch", dilation_patch, 2, 1),
            integers("offset", offset, 2, -OPTION_LIMIT),
            number("scale", scale),
        )

    def shapes(self, input1: Shape, input2: Shape) -> list[Shape]:
        check_shape("input1", input1, "N", "C", "H", "W")
        check_shape("input2", input2, *input1)
        sizes = []
        for axis in range(2):
            extent = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            padded = input1[2 + axis] + 2 * self.padding[axis]
            if extent > padded:
                raise ValueError(
                    f"kernel_size and dilation span {extent} pixels, but input1's "
                    f"{('height', 'width')[axis]} with padding is {padded}"
                )
            sizes.append((padded - extent) // self.stride[axis] + 1)
        return [(input1[0], *self.patch_size, *sizes)]

    def _along(self, axis: int) -> tuple[int, int, int, int, int, int]:
        window = self.kernel_size[axis], self.stride[axis], self.padding[axis], self.dilation[axis]
        return (*window, self.dilation_patch[axis], self.offset[axis])

    def forward(self, call: Call, input1: Array, input2: Array) -> Array:
        output = call.empty()
        _opsc.correlation_forward(
            input1, input2, output, *self._along(0), *self._along(1), self.scale
        )
        return output

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        (input1, input2), (grad1, grad2) = inputs, empty_gradients(inputs, needed)
        _opsc.correlation_backward(
            grads[0], input1, input2, grad1, grad2, *self._along(0), *self._along(1), self.scale
        )
        return [grad1, grad2]


@described_by(Correlation)
def correlation(
    input1: ArrayLike,
    input2: ArrayLike,
    kernel_size: Ints = 1,
    max_displacement: Ints | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
    *,
    patch_size: Ints | None = None,
    offset: Ints = 0,
    scale: Real = 1.0,
    out: Array | None = None,
) -> Array:
    """Compare each position of one feature map with displaced positions of another.

    Along the height, and alike along the width, for kernel tap ``u``::

        r  = y*stride - padding + u*dilation
        dy = (p - (ph - 1) // 2) * dilation_patch + offset
        output[n, p, q, y, x] = scale * sum(input1[n, c, r, s] * input2[n, c, r + dy, s + dx])

    The sum is over channels and taps. Terms outside either image are 0, and nothing is divided
    by C. Every option but `scale` is an int or a (height, width) pair.

    Parameters
    ----------
    input1, input2 : array_like, shape (N, C, H, W)
        The feature maps. The second is the one that is displaced.
    kernel_size, stride, padding, dilation : int or (int, int)
        The window that is summed, as in a convolution.
    max_displacement : int or (int, int), optional
        Gives a patch of ``2 * max_displacement + 1`` displacements.
    dilation_patch : int or (int, int)
        The step between displacements.
    patch_size : int or (int, int), optional
        The patch ``(ph, pw)``, instead of `max_displacement`. With neither, it is 3.
    offset : int or (int, int)
        Added to every displacement.
    scale : float
        Multiplies the result.
    out : ndarray, optional

    Returns
    -------
    ndarray, shape (N, ph, pw, oH, oW)
        ``oH = (H + 2*padding - dilation*(kernel_size - 1) - 1) // stride + 1``.

    Examples
    --------
    >>> row = np.array([1.0, 2.0, 3.0]).reshape(1, 1, 1, 3)
    >>> opsc.correlation(row, row, max_displacement=(0, 1))[0, 0, :, 0]
    array([[0., 2., 6.],
           [1., 4., 9.],
           [2., 6., 0.]])
    >>> grad1, grad2 = opsc.correlation_backward(1.0, row, row, max_displacement=(0, 1))
    >>> grad1.ravel()
    array([3., 6., 5.])
    """
    op = Correlation.parse(
        kernel_size,
        max_displacement,
        stride,
        padding,
        dilation,
        dilation_patch,
        patch_size,
        offset,
        scale,
    )
    return Call(op, input1, input2).forward(out)
