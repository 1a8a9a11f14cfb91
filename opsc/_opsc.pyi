"""The compiled module. Its wrappers, in csrc/python, check every argument as they run."""

from collections.abc import Callable
from typing import Any

OPTION_LIMIT: int
MOST_SAMPLING_RATIO: int
MAX_GRID_CELLS: int
POOL_SAMPLE_MEAN: int
POOL_SAMPLE_MAX: int
POOL_PIXEL_MAX: int
POOL_INTEGRAL: int
POOL_LINE_MAX: int
REDUCE_MAXIMUM: int
REDUCE_MEAN: int
REDUCE_SUM: int
DECAY_TO_ZERO: int
DECAY_LINEAR: int
DECAY_GAUSSIAN: int
OVERLAP_AREA: int
MEASURE_IOU: int
MEASURE_IOF: int
LOSS_LINEAR: int
LOSS_LOG: int
LOSS_SQUARE: int
LOSS_GIOU: int
LOSS_DIOU: int
VIEW_AS_GIVEN: int
VIEW_MIRRORED: int
VIEW_FROM_ABOVE: int
VIEW_UNTURNED: int
KEEP_NEGATIVE: int
DROP_NEGATIVE: int
DROP_MARKED: int

def __getattr__(name: str) -> Callable[..., Any]: ...
