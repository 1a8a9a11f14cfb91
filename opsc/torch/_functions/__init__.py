"""The functions of `opsc.torch`.

The modules here hold those whose arguments or results in mmcv are not those of opsc's function.
"""

from typing import Any

from opsc.torch._functions import (
    boxes,
    growth,
    layers,
    neighbours,
    points,
    polygons,
    regions,
    suppression,
)
from opsc.torch._functions.derived import DERIVED

FUNCTIONS: dict[str, Any] = DERIVED | {
    name: getattr(module, name)
    for module in (boxes, growth, layers, neighbours, points, polygons, regions, suppression)
    for name in module.__all__
}
