"""Every operator on tensors, with opsc's own signature."""

from opsc._core.registry import adapted_functions
from opsc.torch._apply import apply

DERIVED = adapted_functions("opsc.torch", apply)
