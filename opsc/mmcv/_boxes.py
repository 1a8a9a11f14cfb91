"""mmcv's functions of boxes, with all that they let a caller get away with."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

import opsc.torch
from opsc._core.checks import check_shape, choice
from opsc.torch._functions.derived import DERIVED
from opsc.torch._functions.suppression import BY_LABEL, with_scores


def _first_fields(boxes: Tensor, fields: int) -> Tensor:
    """mmcv reads the start of each row, and nothing at all if there are no rows."""
    if not isinstance(boxes, Tensor) or boxes.ndim == 0:
        return boxes  # for the operator to refuse
    if len(boxes) == 0:
        return boxes.reshape(0, fields)
    return boxes.flatten(1)[:, :fields] if boxes.ndim > 1 else boxes


def box_iou_rotated(
    bboxes1: Tensor,
    bboxes2: Tensor,
    mode: Literal["iou", "iof"] = "iou",
    aligned: bool = False,
    clockwise: bool = True,
) -> Tensor:
    first, second = _first_fields(bboxes1, 5), _first_fields(bboxes2, 5)
    return opsc.torch.box_iou_rotated(first, second, mode, bool(aligned), bool(clockwise))


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor]:
    boxes = _first_fields(dets, 5)
    if len(boxes) == 0:  # mmcv then looks at nothing else
        scores, labels = boxes.new_zeros(0), None
    _, keep = opsc.torch.nms_rotated(boxes, scores, iou_threshold, labels, bool(clockwise))
    return with_scores(dets, scores[keep], keep), keep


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
    if nms_cfg is None or kind not in BY_LABEL:
        return theirs(boxes, scores, idxs, nms_cfg, class_agnostic)
    read = _first_fields(boxes, 5) if kind == "nms_rotated" else boxes
    dets, keep = opsc.torch.batched_nms(read, scores, idxs, options, class_agnostic)
    return dets if read.shape == boxes.shape else with_scores(boxes, dets[:, -1], keep), keep


# The next six are functions of the extension.
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return DERIVED["nms"](boxes, scores, iou_threshold, offset=int(offset))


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
    name: Any = choice("method", method, {0: "naive", 1: "linear", 2: "gaussian"})
    check_shape("dets", dets.shape, len(boxes), 5)
    kept, keep = opsc.torch.soft_nms(boxes, scores, iou_threshold, sigma, min_score, name, offset)
    dets[: len(keep)] = kept
    return keep


def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    return [group.tolist() for group in opsc.torch.nms_match(dets, iou_threshold)]


def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int
) -> None:
    name: Any = choice("mode", mode, {0: "iou", 1: "iof"})
    found = opsc.torch.bbox_overlaps(bboxes1, bboxes2, name, bool(aligned), int(offset))
    check_shape("ious", ious.shape, *found.shape)
    ious.copy_(found)


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, iou: Tensor) -> None:
    check_shape("iou", iou.shape, len(boxes_a), len(boxes_b))
    iou.copy_(opsc.torch.boxes_overlap_bev(boxes_a, boxes_b))


def on_ranked_boxes(suppress: Callable[..., Tensor]) -> Callable[..., None]:
    def entry_point(
        boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
    ) -> None:
        check_shape("keep", keep.shape, len(boxes))
        kept = suppress(boxes, torch.zeros(len(boxes)), nms_overlap_thresh)  # ties keep the order
        keep[: len(kept)] = kept
        num_out.fill_(len(kept))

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
    first, second = _rectangles(corners1), _rectangles(corners2)
    iou = opsc.torch.diff_iou_rotated_2d(first, second)
    sizes = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3]
    _, polygon = theirs(corners1.float(), corners2.float())
    return (sizes * iou / (1 + iou)).to(dtype), polygon.to(dtype)
