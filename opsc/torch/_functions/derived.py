"""Every operator on tensors, with opsc's own signature."""

from typing import Any

from torch import Tensor

from opsc._core.registry import adapted_functions
from opsc.torch._apply import apply
from opsc.torch._versions import is_compiling

DERIVED = adapted_functions("opsc.torch", apply, is_traced=is_compiling)


def constant(value: Any) -> Any:
    """For an input that has no gradient in mmcv. The operator refuses what is no tensor."""
    return value.detach() if isinstance(value, Tensor) else value
