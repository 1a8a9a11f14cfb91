"""Formulas for PyTorch's ``FlopCounterMode``.

As in PyTorch's own, a multiply-add of a product counts as two, and biases and bilinear sampling
count as nothing. A backward pass repeats the product for each factor that needs a gradient.
"""

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from torch import Tensor

from opsc._core.description import Operator
from opsc._core.registry import all_descriptions
from opsc._imports import when_imported
from opsc.torch._library import REGISTRATIONS
from opsc.torch._versions import COMPILES


class _Product(NamedTuple):
    # Takes the library operator's arguments by name, and an `output` of the result's shape.
    multiply_adds: Callable[[Any], int]
    factors: tuple[tuple[str, ...], ...]  # the inputs that each is made of


def _above(tensor: Tensor, bound: int) -> int:
    """How many elements are. A compiler's tensor has no values, so all of its elements count."""
    return int((tensor > bound).sum()) if type(tensor) is Tensor else tensor.numel()


def _positions(output: Tensor) -> int:
    return output.shape[0] * output.shape[2] * output.shape[3]


_DEFORMABLE = _Product(
    lambda a: _positions(a.output) * a.weight.numel(), (("input", "offset", "mask"), ("weight",))
)
# By the name of the public function.
_PRODUCTS = {
    "assign_score_withk": _Product(
        lambda a: a.output.numel() * a.scores.shape[-1],
        (("scores",), ("point_features", "center_features")),
    ),
    "carafe": _Product(lambda a: a.output.numel() * a.kernel_size**2, (("features",), ("masks",))),
    "correlation": _Product(
        lambda a: a.output.numel() * a.input1.shape[1] * math.prod(a.kernel_size),
        (("input1",), ("input2",)),
    ),
    "correlation_lookup": _Product(
        lambda a: a.output.numel() * a.input1.shape[1], (("input1",), ("input2",), ("coords",))
    ),
    "deform_conv2d": _DEFORMABLE,
    "masked_conv2d": _Product(
        lambda a: _above(a.mask, 0) * a.weight.numel(), (("input",), ("weight",))
    ),
    "modulated_deform_conv2d": _DEFORMABLE,
    "multi_scale_deformable_attn": _Product(
        lambda a: a.attention_weights.numel() * a.value.shape[-1],
        (("value",), ("sampling_locations", "attention_weights")),
    ),
    "sparse_conv": _Product(
        lambda a: _above(a.neighbours, -1) * math.prod(a.weight.shape[-2:]),
        (("features",), ("weight",)),
    ),
}


def _flops(
    product: _Product, operator: type[Operator], names: list[str], *args: Any, out_val: Any
) -> int:
    given = dict(zip(names, args))
    if "needed" not in given:
        return 2 * product.multiply_adds(SimpleNamespace(**given, output=out_val))
    upstream = args[0]
    if upstream is None:
        return 0
    needed = {name for name, is_needed in zip(operator.inputs, given["needed"]) if is_needed}
    repeats = sum(not needed.isdisjoint(factor) for factor in product.factors)
    return 2 * repeats * product.multiply_adds(SimpleNamespace(**given, output=upstream))


def _register(counter: ModuleType) -> None:
    chosen = [(d.name, op) for d in all_descriptions() if d.name in _PRODUCTS for op in d.operators]
    for name, operator in chosen:
        registration = REGISTRATIONS[operator.name]
        for overload in (registration.forward_op, registration.backward_op):
            names = [argument.name for argument in overload._schema.arguments]
            formula = partial(_flops, _PRODUCTS[name], operator, names)
            counter.register_flop_formula(overload.overloadpacket, get_raw=True)(formula)


def register_formulas() -> None:
    """The counter's module imports Triton, which is slow, so this waits for it."""
    if COMPILES:  # older counters take formulas in other ways, or not at all
        when_imported("torch.utils.flop_counter", _register)
