"""mmcv's functions of boxes, with all that they let a caller get away with."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

import opsc.torch
from opsc._core.checks import check_shape, choice
from opsc.mmcv._rows import in_dtype_of, is_tracing_for_onnx
from opsc.torch._buffers import fill_with_kept
from opsc.torch._functions.derived import DERIVED
from opsc.torch._functions.suppression import BY_LABEL, upright_nms, with_scores
from opsc.torch._tensors import has_tangent
from opsc.torch._versions import is_compiling, is_exporting

_FIELDS = {"nms_rotated": 5, "nms_quadri": 8}


def _first_fields(boxes: Tensor, fields: int) -> Tensor:
    """mmcv reads the start of each row, and nothing at all if there are no rows."""
    if not isinstance(boxes, Tensor) or boxes.ndim == 0:
        return boxes  # for the operator to refuse
    if not is_compiling() and len(boxes) == 0:
        return boxes.reshape(0, fields)
    return boxes.flatten(1)[:, :fields] if boxes.ndim > 1 else boxes


def _flat(scores: Tensor) -> Tensor:
    return scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores


def _as_floats(boxes: Tensor) -> Tensor:
    """Integers count as float64, as in every operator."""
    return boxes.double() if isinstance(boxes, Tensor) and not boxes.is_floating_point() else boxes


def _check_buffer(name: str, buffer: Tensor, *shape: int) -> None:
    check_shape(name, buffer.shape, *shape)
    if not buffer.is_floating_point():
        raise TypeError(f"{name} must hold floats, got {buffer.dtype}")


def overlaps_in_floats(
    theirs: Callable[..., Tensor], bboxes1: Tensor, bboxes2: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """mmcv's ``bbox_overlaps`` gives a result of its boxes' dtype."""
    return theirs(_as_floats(bboxes1), _as_floats(bboxes2), *args, **kwargs)


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    first, second = _first_fields(bboxes1, 5), _first_fields(bboxes2, 5)
    return opsc.torch.box_iou_rotated(first, second, mode, bool(aligned), bool(clockwise))


def box_iou_quadri(
    bboxes1: Tensor, bboxes2: Tensor, mode: Literal["iou", "iof"] = "iou", aligned: bool = False
) -> Tensor:
    first, second = _first_fields(bboxes1, 8), _first_fields(bboxes2, 8)
    return opsc.torch.box_iou_quadri(first, second, mode, bool(aligned))


def _suppressed(
    name: str, dets: Tensor, scores: Tensor, threshold: float, labels: Tensor | None, *options: bool
) -> tuple[Tensor, Tensor]:
    boxes = _first_fields(dets, _FIELDS[name])
    if not is_compiling() and len(boxes) == 0:  # mmcv then looks at nothing else
        scores, labels = boxes.new_zeros(0), None
    keep = DERIVED[name](boxes, scores, threshold, labels, *options)
    rows = dets.flatten(1) if dets.ndim > 2 else dets
    return with_scores(rows, scores[keep], keep, _FIELDS[name]), keep


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    return _suppressed("nms_rotated", dets, scores, iou_threshold, labels, bool(clockwise))


def nms_quadri(
    dets: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _suppressed("nms_quadri", dets, scores, iou_threshold, labels)


def nms_op(
    bboxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> Tensor:
    options = iou_threshold, int(offset), score_threshold, max_num
    return upright_nms(bboxes, _flat(scores), *options)


def soft_nms_op(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> tuple[Tensor, Tensor]:
    name: Any = choice("method", method, {0: "naive", 1: "linear", 2: "gaussian"})
    options = iou_threshold, sigma, min_score, name, int(offset)
    dets, keep = opsc.torch.soft_nms(boxes, _flat(scores), *options)
    return in_dtype_of(boxes, dets), keep


def batched_nms(
    theirs: Callable[..., tuple[Tensor, Tensor]],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: dict[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """Compares labels. mmcv adds them to the coordinates, where classes can collide."""
    options = {{"iou_thr": "iou_threshold"}.get(k, k): v for k, v in (nms_cfg or {}).items()}
    kind = options.get("type", "nms")
    if getattr(kind, "__module__", "").startswith("mmcv."):
        kind = options["type"] = kind.__name__
    if nms_cfg is None or kind not in BY_LABEL or (kind == "soft_nms" and is_tracing_for_onnx()):
        return theirs(boxes, scores, idxs, nms_cfg, class_agnostic)
    if "offset" in options:
        options["offset"] = int(options["offset"])
    read = _first_fields(boxes, _FIELDS[kind]) if kind in _FIELDS else boxes
    dets, keep = opsc.torch.batched_nms(read, _flat(scores), idxs, options, class_agnostic)
    return dets if read is boxes else with_scores(boxes, dets[:, -1], keep), keep


# The next six are functions of the extension.
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return DERIVED["nms"](boxes, _flat(scores), iou_threshold, offset=int(offset))


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    _check_buffer("dets", dets, len(boxes), 5)
    kept, keep = soft_nms_op(boxes, scores, iou_threshold, sigma, min_score, method, offset)
    dets[: len(keep)] = kept
    return keep


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    return [group.tolist() for group in opsc.torch.nms_match(dets, iou_threshold)]


def _given_area(
    bboxes1: Tensor, bboxes2: Tensor, aligned: bool, offset: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Both sets with a unit square for each box without area, and which pairs are unchanged.

    mmcv's own CPU code divides 0 by 0 for such boxes, which spoils the others' gradients too.
    """
    flat1, flat2 = ((b[:, 2:] + offset <= b[:, :2]).any(1) for b in (bboxes1, bboxes2))
    square = bboxes1.new_tensor([0, 0, 1, 1])
    return (
        torch.where(flat1[:, None], square, bboxes1),
        torch.where(flat2[:, None], square, bboxes2),
        ~((flat1 if aligned else flat1[:, None]) | flat2),
    )


def overlaps_on_cpu(
    theirs: Callable[..., Tensor],
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: str = "iou",
    aligned: bool = False,
    offset: int = 0,
) -> Tensor:
    """mmcv 1.6 runs this function of PyTorch's operations in place of its extension."""
    first, second, unchanged = _given_area(bboxes1, bboxes2, aligned, offset)
    return theirs(first, second, mode, aligned, offset) * unchanged


def bbox_overlaps(
    theirs: Callable[..., None],
    bboxes1: Tensor,
    bboxes2: Tensor,
    ious: Tensor,
    mode: int,
    aligned: bool,
    offset: int,
) -> None:
    """The full mmcv's CPU kernel is PyTorch's operations, which differentiate and export."""
    has_slope = bboxes1.requires_grad or bboxes2.requires_grad or has_tangent([bboxes1, bboxes2])
    if (has_slope or is_exporting()) and bboxes1.is_cpu and inspect.isbuiltin(theirs):
        first, second, unchanged = _given_area(bboxes1, bboxes2, aligned, offset)
        theirs(first, second, ious, mode, aligned, offset)
        ious.mul_(unchanged)
        return
    name: Any = choice("mode", mode, {0: "iou", 1: "iof"})
    first, second = bboxes1.detach(), bboxes2.detach()  # mmcv's CUDA kernel has no gradient
    found = opsc.torch.bbox_overlaps(first, second, name, bool(aligned), int(offset))
    _check_buffer("ious", ious, *found.shape)
    ious.copy_(found)


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, iou: Tensor) -> None:
    _check_buffer("iou", iou, len(boxes_a), len(boxes_b))
    iou.copy_(opsc.torch.boxes_overlap_bev(boxes_a, boxes_b))


def on_ranked_boxes(suppress: Callable[..., Tensor]) -> Callable[..., None]:
    def entry_point(
        boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
    ) -> None:
        num_out.fill_(fill_with_kept(suppress, boxes, keep, nms_overlap_thresh))

    return entry_point


def _rectangles(corners: Tensor) -> Tensor:
    """The boxes whose corners these are, in either winding. It is differentiable."""
    a, b, c, d = corners.double().unbind(-2)
    along, across = (a - b + d - c) / 2, (a - d + b - c) / 2
    w, h = along.norm(dim=-1), across.norm(dim=-1)
    # The longer side gives the better angle. A box of no size has none, and a NaN slope for it.
    x, y = torch.where((w >= h)[..., None], along, across).unbind(-1)
    w, h = torch.where(w >= h, w, h), torch.where(w >= h, h, w)
    angle = torch.atan2(y, torch.where(w > 0, x, 1.0))
    return torch.cat([(a + b + c + d) / 4, torch.stack([w, h, angle], -1)], -1)


def oriented_box_intersection_2d(
    theirs: Callable[..., tuple[Tensor, Tensor]], corners1: Tensor, corners2: Tensor
) -> tuple[Tensor, Tensor]:
    """mmcv's polygon can lose vertices, so the area comes from opsc's IoU instead."""
    dtype = torch.promote_types(corners1.dtype, corners2.dtype)
    dtype = dtype if dtype.is_floating_point else torch.float64
    first, second = _rectangles(corners1), _rectangles(corners2)
    iou = opsc.torch.diff_iou_rotated_2d(first, second)
    sizes = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3]
    _, polygon = theirs(corners1.float(), corners2.float())
    return (sizes * iou / (1 + iou)).to(dtype), polygon.to(dtype)
