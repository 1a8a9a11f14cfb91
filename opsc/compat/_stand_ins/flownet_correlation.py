"""FlowNet2's ``correlation_cuda``, which PWC-Net's copies share.

Its windows lie `max_displacement` inside the padded image, and each sum is divided by its number
of terms. The tensors `rbot1` and `rbot2` are its scratch.
"""

from typing import Any

from torch import Tensor

from opsc._core.checks import check_shape, integer
from opsc._ops.matching.correlation import Correlation
from opsc.torch._apply import apply, gradients
from opsc.torch._buffers import check_buffer, entry_point


class _Layout:
    """The result is a part of opsc's, and usually all of it."""

    def __init__(
        self,
        input1: Tensor,
        pad_size: int,
        kernel_size: int,
        max_displacement: int,
        stride1: int,
        stride2: int,
        corr_type_multiply: object,
    ) -> None:
        check_shape("input1", input1.shape, "N", "C", "H", "W")
        padding, reach = (
            integer("pad_size", pad_size, 0),
            integer("max_displacement", max_displacement, 0),
        )
        radius = (integer("kernel_size", kernel_size, 1) - 1) // 2
        stride, step = integer("stride1", stride1, 1), integer("stride2", stride2, 1)
        sizes = [
            len(range(0, size + 2 * (padding - radius - reach), stride))
            for size in input1.shape[2:]
        ]
        if min(sizes) < 1:
            raise ValueError(
                "max_displacement and kernel_size leave nothing of input1's "
                f"{tuple(input1.shape[2:])} pixels, with a pad_size of {padding}"
            )
        start = reach - radius - padding  # of the first window, in the image
        own_padding = max(-start, -start % stride)
        skipped = (start + own_padding) // stride
        scale = 1 / max(kernel_size**2 * input1.shape[1], 1)
        options = 2 * radius + 1, reach // step, stride, own_padding, 1, step, None, 0, scale
        self.op = Correlation.parse(*options)
        (self.whole_shape,) = self.op.shapes(input1.shape, input1.shape)
        self.part: Any = ..., *[slice(skipped, skipped + size) for size in sizes]
        self.shape = len(input1), self.whole_shape[1] ** 2, *sizes

    def whole(self, part: Tensor) -> Tensor:
        part = part.unflatten(1, self.whole_shape[1:3])
        if part.shape == self.whole_shape:
            return part
        whole = part.new_zeros(self.whole_shape)
        whole[self.part] = part
        return whole


def _resize_and_fill(**buffers_and_results: tuple[Any, Tensor]) -> None:
    for name, (buffer, result) in buffers_and_results.items():
        check_buffer(name, buffer, result)
    for buffer, result in buffers_and_results.values():
        if buffer.numel() == 0 and (buffer.dtype, buffer.device) == (result.dtype, result.device):
            buffer.set_(result.contiguous())  # as every caller's is: this spares a copy
        else:
            buffer.resize_(result.shape).copy_(result)


@entry_point
def forward(
    input1: Tensor, input2: Tensor, rbot1: object, rbot2: object, output: Tensor, *options: int
) -> int:
    layout = _Layout(input1, *options)
    volume = apply(layout.op, [input1, input2])
    _resize_and_fill(output=(output, volume[layout.part].flatten(1, 2)))
    return 1


@entry_point
def backward(
    input1: Tensor,
    input2: Tensor,
    rbot1: object,
    rbot2: object,
    grad_output: Tensor,
    grad_input1: Tensor,
    grad_input2: Tensor,
    *options: int,
) -> int:
    layout = _Layout(input1, *options)
    check_shape("grad_output", grad_output.shape, *layout.shape)
    first, second = gradients(layout.op, layout.whole(grad_output), [input1, input2])
    _resize_and_fill(grad_input1=(grad_input1, first), grad_input2=(grad_input2, second))
    return 1
