"""The operators that ONNX has standard nodes for, in both of PyTorch's exporters."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsc._core.description import Operator
from opsc.torch import _library
from opsc.torch._device import TO_TORCH
from opsc.torch._tensors import as_array

_FIT_FLOAT32 = torch.float16, torch.float32


class _Node(NamedTuple):
    kind: str
    attributes: dict[str, Any]
    opset: int  # the first that has it so
    example: Any  # the result of the call that is being exported


def _check_opset(node: _Node, opset: int) -> None:
    if opset < node.opset:
        raise ValueError(
            f"opset_version must be at least {node.opset} for {node.kind}, got {opset}"
        )


def _exporters_arguments() -> dict[str, Any]:
    """The default exporter shows the opset that was asked for only in its own calls."""
    frame = inspect.currentframe()
    while frame is not None:
        is_exporters = frame.f_globals.get("__name__", "").startswith("torch.onnx")
        if is_exporters and {"opset_version", "registry"} <= set(frame.f_locals):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _check_opset_in_translation(node: _Node) -> None:
    """The default exporter would write an invalid model.

    It would also answer an error here by capturing the graph in another way, and drop the message.
    So the error takes the place of the node's translation, in this export alone.
    """
    arguments = _exporters_arguments()
    opset = arguments.get("opset_version") or node.opset
    if opset < node.opset:

        def refuse(*args: Any, **kwargs: Any) -> None:
            _check_opset(node, opset)

        registry, target = arguments["registry"], torch.ops.onnx_symbolic._symbolic.default
        registry.functions.pop(target.name(), None)  # or PyTorch 2.10 would prefer its own
        registry.register_op(target, refuse)


class _Traced(torch.autograd.Function):
    """For the older exporter, which traces. The node is in a closure, as it takes tuples apart."""

    @staticmethod
    def forward(ctx: Any, node: Callable[[], _Node], *inputs: Tensor) -> Tensor:
        return torch.from_numpy(node().example).to(inputs[0].device)

    @staticmethod
    def symbolic(graph: Any, node: Callable[[], _Node], *inputs: Any) -> Any:
        _check_opset(node(), graph.opset)
        kind, attributes, *_ = node()
        suffixes = {float: "f", str: "s"}
        typed = {f"{key}_{suffixes.get(type(a), 'i')}": a for key, a in attributes.items()}
        return graph.op(kind, *inputs, **typed)


def _emit(node: _Node, *inputs: Tensor) -> Tensor:
    if torch.jit.is_tracing():
        # Out of the tracer's sight. In PyTorch 2.1, a forward may use no tensor but its inputs.
        untraced = node._replace(example=as_array(node.example.cpu()).copy())
        return _Traced.apply(lambda: untraced, *inputs)
    _check_opset_in_translation(node)
    example = node.example
    return torch.onnx.ops.symbolic(
        node.kind, inputs, node.attributes, dtype=example.dtype, shape=example.shape
    )


def _corners(boxes: Tensor, offset: int) -> Tensor:
    """In float32, which is all that the node takes. Wider boxes move to the origin before that."""
    if boxes.dtype not in _FIT_FLOAT32:
        boxes = boxes.double()
        starts = torch.cat([boxes[:, :2], boxes.new_zeros(1, 2)])  # never empty
        median = starts.sort(0).values[boxes.shape[0] // 2]  # which a stray box does not move
        boxes = boxes - torch.cat([median, median])
    low, high = boxes[:, :2].float(), boxes[:, 2:].float() + offset
    return torch.cat([low, torch.maximum(low, high)], 1)  # ONNX would turn an inverted box round


def _nms(op: Any, result: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor | None) -> Tensor:
    def constant(value: float, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor([value], dtype=dtype, device=boxes.device)

    def kept(corners: Tensor, by_class: Tensor, *least_score: Tensor) -> Tensor:
        limits = constant(2**31 - 1, torch.int64), constant(min(op.threshold, 1.0)), *least_score
        node = _Node("NonMaxSuppression", {}, 11, result[:, None].expand(-1, 3))
        keep = _emit(node, corners[None], by_class[None], *limits)[:, 2]
        return keep[keep >= 0]  # all of them, with a size that no longer follows from `result`

    corners = _corners(boxes, op.offset)
    if labels is None and scores.dtype in _FIT_FLOAT32:
        return kept(corners, scores.float()[None])
    # Ranks stand in for the scores: they fit float32, and leave 0 for the boxes of other classes.
    exact = scores.float() if scores.dtype in _FIT_FLOAT32 else scores.double()
    order = exact.sort(descending=True).indices  # ONNX breaks ties by the lower index
    places = torch.ones_like(order).cumsum(0)
    ranks = (scores.shape[0] + 1 - places).float()[None]
    if labels is not None:
        ranked = (labels.double() if labels.is_floating_point() else labels.long())[order]
        ranks = ranks * (torch.unique(ranked)[:, None] == ranked).float()
    return order[kept(corners[order], ranks, constant(0.5)).sort().values]  # it goes class by class


def _roi_align(op: Any, result: Tensor, input: Tensor, rois: Tensor) -> Tensor:
    attributes = {
        "coordinate_transformation_mode": "half_pixel" if op.aligned else "output_half_pixel",
        "output_height": op.output_size[0],
        "output_width": op.output_size[1],
        "sampling_ratio": op.sampling_ratio,
        "spatial_scale": op.spatial_scale,
    }
    # The node has one dtype, and float16 would move wider RoIs by up to a pixel.
    is_too_narrow = result.dtype == torch.float16 and rois.dtype != torch.float16
    dtype = torch.float32 if is_too_narrow else result.dtype
    node = _Node("RoiAlign", attributes, 16, result.to(dtype))
    return _emit(node, input.to(dtype), rois[:, 1:].to(dtype), rois[:, 0].long()).to(result.dtype)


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
