"""Ties each public function to its operator, and derives the other functions from the pair."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar

from opsc import _ops
from opsc._core import docstrings
from opsc._core.call import Call
from opsc._core.description import Operator

AnyFunction: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=AnyFunction)
# An adapter's way to run an operator on its framework's arrays.
Apply: TypeAlias = Callable[[Operator, list[Any]], Any]
Bound: TypeAlias = tuple[Operator, list[Any], Any]
_MOST_KNOWN = 256


def _is_constant(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str)


class Binder:
    """Names the arguments of a call. ``Signature.bind`` is too slow to use on every one."""

    def __init__(self, signature: inspect.Signature) -> None:
        self.signature = signature
        parameters = signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._names = frozenset(signature.parameters)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = {**dict(zip(self._positional, args)), **kwargs}
        arguments = {**self._defaults, **given}
        if len(given) != len(args) + len(kwargs) or set(arguments) != self._names:
            self.signature.bind(*args, **kwargs)  # to word the error
        return arguments


def _name(function: Any, module: str, name: str, signature: inspect.Signature, doc: str) -> None:
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    function.__signature__, function.__doc__ = signature, doc
    annotated = {p.name: p.annotation for p in signature.parameters.values()}
    annotated["return"] = signature.return_annotation
    function.__annotations__ = {k: a for k, a in annotated.items() if a is not signature.empty}


class Description:
    """A public function, and the operators that it may run. The first one parses its options."""

    def __init__(self, function: AnyFunction, *operators: type[Operator]) -> None:
        self.function, self.name = function, function.__name__
        self.operators, self.operator = operators, operators[0]
        self.signature = inspect.signature(function)
        self._binder = Binder(self.signature)
        self._known: dict[tuple[object, ...], tuple[Operator, object]] = {}
        inputs = list(self.operator.inputs)
        self._inputs_lead = list(self.signature.parameters)[: len(inputs)] == inputs
        has_backward = bool(self.operator.differentiable_inputs)
        function.__doc__ = docstrings.of_function(function, has_backward)
        self.backward = self._derive_backward() if has_backward else None

    def _parameters_without(self, names: Collection[str]) -> list[inspect.Parameter]:
        return [p for p in self.signature.parameters.values() if p.name not in names]

    def bind_again(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
        """As `bind`, but sooner when the options are the very objects of an earlier call.

        A module's are, and so are literals. Equal ones would not do, as True equals 1.
        """
        count = len(self.operator.inputs)
        options = (*args[count:], *kwargs.values())
        key = (*kwargs, *map(id, options))
        if len(args) >= count and (known := self._known.get(key)):
            return known[0], list(args[:count]), None
        bound = self.bind(args, kwargs)
        if self._inputs_lead and len(args) >= count and _is_constant(options):
            if len(self._known) >= _MOST_KNOWN:
                self._known.clear()
            self._known[key] = bound[0], options  # while they live, nothing else has their ids
        return bound

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
        """Splits a call of the function into the operator, its array arguments and `out`."""
        arguments = self._binder.bind(args, kwargs)
        arrays = [arguments.pop(name) for name in self.operator.inputs]
        out = arguments.pop("out", None)
        return self.operator.parse(**arguments), arrays, out

    def _derive_backward(self) -> AnyFunction:
        """NAME_backward: `grad_output`, then the function's own arguments."""
        operator, positions = self.operator, self.operator.differentiable_inputs
        takes_inputs = not hasattr(operator, "stand_ins")
        dropped = ["out"] if takes_inputs else ["out", *operator.inputs]
        first = inspect.Parameter("grad_output", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        several = len(operator.differentiable_outputs) > 1
        specs = list(operator.inputs.values())
        returned = ", ".join("Array | None" if specs[i].optional else "Array" for i in positions)
        signature = inspect.Signature(
            [
                first.replace(annotation="Sequence[ArrayLike | None]" if several else "ArrayLike"),
                *self._parameters_without(dropped),
            ],
            return_annotation=f"tuple[{returned}]" if len(positions) > 1 else returned,
        )
        binder = Binder(signature)

        def backward(*args: Any, **kwargs: Any) -> Any:
            arguments = binder.bind(args, kwargs)
            grad = arguments.pop("grad_output")
            arrays = [arguments.pop(name) for name in operator.inputs if takes_inputs]
            op = operator.parse(**arguments)
            call = Call(op, *(arrays if takes_inputs else op.stand_ins(grad)))
            gradients = call.backward(grad)
            results = tuple([gradients[position] for position in positions])
            return results if len(results) > 1 else results[0]

        doc = docstrings.of_backward(self.function, operator, dropped)
        _name(backward, "opsc", f"{self.name}_backward", signature, doc)
        vars(backward)["__wrapped__"] = self.function  # whose module resolves the annotations
        return backward

    def adapt(self, module: str, apply: Apply, is_traced: Callable[[], bool] = bool) -> AnyFunction:
        """The function for a framework's `module`: the same arguments, less `out`."""
        name = self.name

        def adapted(*args: Any, **kwargs: Any) -> Any:
            op, arrays, out = (self.bind if is_traced() else self.bind_again)(args, kwargs)
            if out is not None:
                raise TypeError(f"{module}.{name} does not take out")
            return apply(op, arrays)

        bare = [p.replace(annotation=p.empty) for p in self._parameters_without(["out"])]
        doc = docstrings.of_adapter(self.function, module)
        _name(adapted, module, name, inspect.Signature(bare), doc)
        return adapted


DESCRIPTIONS: dict[str, Description] = {}  # those that have been loaded


def described_by(*operators: type[Operator]) -> Callable[[Function], Function]:
    """Makes a function public, with its NAME_backward, `vjp` and every adapter."""

    def register(function: Function) -> Function:
        entry = DESCRIPTIONS[function.__name__] = Description(function, *operators)
        if entry.backward:
            function.__globals__[entry.backward.__name__] = entry.backward
        return function

    return register


def all_descriptions() -> list[Description]:
    """By name. `import opsc` alone loads no operator."""
    for module in pkgutil.walk_packages(_ops.__path__, f"{_ops.__name__}."):
        importlib.import_module(module.name)
    return [DESCRIPTIONS[name] for name in sorted(DESCRIPTIONS)]


def adapted_functions(
    module: str,
    apply: Apply,
    wanted: Callable[[type[Operator]], object] = lambda operator: True,
    is_traced: Callable[[], bool] = bool,
) -> dict[str, AnyFunction]:
    """`is_traced` says whether a compiler is reading the Python, which can follow no cache."""
    chosen = [entry for entry in all_descriptions() if wanted(entry.operator)]
    return {entry.name: entry.adapt(module, apply, is_traced) for entry in chosen}
