"""The operators that ONNX has standard nodes for, in both of PyTorch's exporters."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsc._core.description import Operator
from opsc.torch import _library
from opsc.torch._device import TO_TORCH
from opsc.torch._tensors import as_array


class _Node(NamedTuple):
    kind: str
    attributes: dict[str, Any]
    opset: int  # the first that has it so
    example: Any  # the result of the call that is being exported


class _Traced(torch.autograd.Function):
    """For the older exporter, which traces. The node is in a closure, as it takes tuples apart."""

    @staticmethod
    def forward(ctx: Any, node: Callable[[], _Node], *inputs: Tensor) -> Tensor:
        return torch.from_numpy(node().example).to(inputs[0].device)

    @staticmethod
    def symbolic(graph: Any, node: Callable[[], _Node], *inputs: Any) -> Any:
        kind, attributes, opset, _ = node()
        if graph.opset < opset:
            raise ValueError(
                f"opset_version must be at least {opset} for {kind}, got {graph.opset}"
            )
        suffixes = {float: "f", str: "s"}
        typed = {f"{key}_{suffixes.get(type(a), 'i')}": a for key, a in attributes.items()}
        return graph.op(kind, *inputs, **typed)


def _emit(node: _Node, *inputs: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        # Out of the tracer's sight. In PyTorch 2.1, a forward may use no tensor but its inputs.
        untraced = node._replace(example=as_array(node.example.cpu()).copy())
        return _Traced.apply(lambda: untraced, *inputs)
    example = node.example
    return torch.onnx.ops.symbolic(
        node.kind, inputs, node.attributes, dtype=example.dtype, shape=example.shape
    )


def _nms(op: Any, result: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor | None) -> Tensor:
    low, high = boxes[:, :2].float(), boxes[:, 2:].float() + op.offset
    corners = torch.cat([low, torch.maximum(low, high)], 1)  # ONNX would turn an inverted box round
    if labels is not None:  # moves the labels apart
        reach = torch.cat([corners.flatten(), corners.new_zeros(1)])
        corners = corners + (labels.float() * (reach.max() - reach.min() + 1))[:, None]
    most = torch.tensor([2**31 - 1], device=boxes.device)
    threshold = torch.tensor([min(op.threshold, 1.0)], dtype=torch.float32, device=boxes.device)
    node = _Node("NonMaxSuppression", {}, 11, result[:, None].expand(-1, 3))
    keep = _emit(node, corners[None], scores.float()[None, None], most, threshold)[:, 2]
    return keep[keep >= 0]  # all of them, with a size that no longer follows from `result`


def _roi_align(op: Any, result: Tensor, input: Tensor, rois: Tensor) -> Tensor:
    attributes = {
        "coordinate_transformation_mode": "half_pixel" if op.aligned else "output_half_pixel",
        "output_height": op.output_size[0],
        "output_width": op.output_size[1],
        "sampling_ratio": op.sampling_ratio,
        "spatial_scale": op.spatial_scale,
    }
    node = _Node("RoiAlign", attributes, 16, result)
    return _emit(node, input.to(result.dtype), rois[:, 1:].to(result.dtype), rois[:, 0].long())


def _deform_conv(op: Any, result: Tensor, *inputs: Tensor | None) -> Tensor:
    input, offset, mask, weight, bias = op.as_modulated(inputs)
    attributes = {
        "dilations": list(op.dilation),
        "group": op.groups,
        "offset_group": op.deform_groups,
        "pads": 2 * list(op.padding),
        "strides": list(op.stride),
    }
    if bias is None and mask is not None:
        bias = weight.new_zeros(weight.shape[0])
    given = [t.to(result.dtype) for t in (input, weight, offset, bias, mask) if t is not None]
    return _emit(_Node("DeformConv", attributes, 19, result), *given)


NODES: dict[str, Callable[..., Tensor]] = {
    "deform_conv2d": _deform_conv,
    "modulated_deform_conv2d": _deform_conv,
    "nms": _nms,
    "roi_align": _roi_align,
}


def outputs(op: Operator, inputs: Sequence[Any]) -> Sequence[Tensor]:
    """A node needs an example of its result, which is then dropped from the graph unused."""
    if torch.jit.is_tracing():
        return [NODES[op.name](op, _library.outputs(op, inputs)[0], *inputs)]
    plan = _library.symbolic_plan(op, inputs)  # the operator would be kept for its result's sizes
    if op.static_shapes:
        result = inputs[0].new_empty(plan.shapes[0], dtype=TO_TORCH[plan.dtypes[0]])
    else:
        result = inputs[1].nonzero()[:, 0]  # of any unknown size
    return [NODES[op.name](op, result, *inputs)]
