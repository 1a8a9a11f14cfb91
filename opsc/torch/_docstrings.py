"""Gives the modules and functions the texts of opsc's own arguments, in terms of tensors."""

from collections.abc import Mapping
from typing import Any

from opsc._core import docstrings
from opsc._core.registry import DESCRIPTIONS
from opsc.torch._examples import EXAMPLES

# mmcv's name for an argument, and opsc's.
_RENAMED = {
    "bboxes1": "boxes1",
    "bboxes2": "boxes2",
    "boxes_a": "boxes1",
    "boxes_b": "boxes2",
    "box3d1": "box1",
    "box3d2": "box2",
    "center_xyz": "centers",
    "max_radius": "radius",
    "point_cloud_range": "coors_range",
    "xyz": "points",
}


def complete(public: Mapping[str, Any]) -> None:
    functions = {name: entry.function for name, entry in DESCRIPTIONS.items()}
    for name, item in public.items():
        if hasattr(item, "__signature__"):  # a derived function
            example = next(text for text in EXAMPLES if f"opsc.torch.{name}(" in text)
            item.__doc__ = docstrings.for_tensors(item, example)
        else:
            item.__doc__ = docstrings.of_wrapper(item, functions, _RENAMED)
