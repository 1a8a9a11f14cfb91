"""Gives the modules, and the functions in mmcv's form, the texts of opsc's own arguments."""

from collections.abc import Mapping
from typing import Any

from opsc._core import docstrings
from opsc._core.registry import DESCRIPTIONS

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
    for item in public.values():
        if not hasattr(item, "__signature__"):  # a derived function has its text already
            item.__doc__ = docstrings.of_wrapper(item, functions, _RENAMED)
