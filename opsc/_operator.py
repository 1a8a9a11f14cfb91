"""The description of an operator, from which its calls, gradients and adapters all follow."""

import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from opsc._checks import Array, Shape, as_array, check_shape, check_writable, for_kernel

Dtype: TypeAlias = np.dtype[Any]
# None is a size that depends on the data. An operator has at most one such size.
OutputShape: TypeAlias = tuple[int | None, ...]
Function = TypeVar("Function", bound=Callable[..., Any])

FLOAT = None  # in Operator.outputs: the dtype to which the inputs promote


class Role(enum.Enum):
    """How an array argument is converted."""

    DIFFERENTIABLE = enum.auto()  # a VALUE that has a gradient
    VALUE = enum.auto()  # floats that promote together, and set the dtype of the result
    GEOMETRY = enum.auto()  # floats that promote among themselves only
    EXACT = enum.auto()  # keeps its dtype
    OPTIONAL = enum.auto()  # EXACT, or None


@dataclass(frozen=True)
class Operator:
    """An operator with its options bound.

    A subclass is a frozen dataclass. Its fields are the checked options, each a bool, int, float
    or tuple of those, so that an adapter can hash them and pass them through a compiler.
    """

    inputs: ClassVar[dict[str, Role]]  # the public function's array arguments, in order
    outputs: ClassVar[tuple[type | None, ...]] = (FLOAT,)  # the FLOAT one carries the gradient
    static_shapes: ClassVar[bool] = True

    # Takes the public function's options by name, checks them, and returns an instance.
    parse: ClassVar[Callable[..., "Operator"]] = classmethod(lambda cls: cls())  # type: ignore[assignment]
    # Takes the shape of each input, checks them, and returns the shape of each output.
    shapes: ClassVar[Callable[..., Sequence[OutputShape]]]
    # Takes the Call and the converted inputs, and returns the output or a tuple of them.
    forward: ClassVar[Callable[..., Any]]
    # Takes the Call, the output's gradient and the inputs. Returns a tuple with a gradient for
    # each DIFFERENTIABLE input.
    backward: ClassVar[Callable[..., Sequence[Array]]]

    @classmethod
    def differentiable(cls) -> list[int]:
        """The positions of the inputs that have gradients."""
        return [i for i, role in enumerate(cls.inputs.values()) if role is Role.DIFFERENTIABLE]

    @classmethod
    def valued(cls) -> list[int]:
        """The positions of the inputs that set the dtype of the result."""
        roles = Role.DIFFERENTIABLE, Role.VALUE
        return [i for i, role in enumerate(cls.inputs.values()) if role in roles]


class Plan(NamedTuple):
    """All that follows from the shapes and dtypes of the inputs."""

    shapes: Sequence[OutputShape]
    dtypes: Sequence[Dtype]
    work_dtype: Dtype
    kernel_dtypes: Sequence[Dtype | None]


def float_dtype(dtype: Dtype) -> Dtype:
    """Integers and booleans count as float64."""
    return np.dtype(dtype.char if dtype.kind == "f" else np.float64)


def make_plan(op: Operator, *inputs: tuple[Shape, Dtype] | None) -> Plan:
    def promoted(*roles: Role) -> Dtype:
        members = [given for given, role in zip(inputs, op.inputs.values()) if role in roles]
        return np.result_type(np.float16, *[float_dtype(given[1]) for given in members if given])

    result = promoted(Role.DIFFERENTIABLE, Role.VALUE)
    work = np.promote_types(result, np.float32)
    geometry = np.promote_types(promoted(Role.GEOMETRY), np.float32)
    by_role = {Role.DIFFERENTIABLE: work, Role.VALUE: work, Role.GEOMETRY: geometry}
    return Plan(
        op.shapes(*[given and given[0] for given in inputs]),
        [result if dtype is FLOAT else np.dtype(dtype) for dtype in op.outputs],
        work,
        [by_role.get(role) for role in op.inputs.values()],
    )


_cached_plan = functools.lru_cache(maxsize=256)(make_plan)


def _rounded(array: Array, dtype: Dtype) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):  # the kernels overflow to infinity silently too
        return array.astype(dtype)


def _result(array: Array, dtype: Dtype) -> Array:
    """Compilers rely on results being C-contiguous, and NumPy's follow the layout of its inputs."""
    return np.asarray(_rounded(array, dtype), order="C")


class Call:
    """An operator applied to checked inputs. It can run forward, and backward many times."""

    __slots__ = ("_given", "_out", "arrays", "found", "op", "plan")

    def __init__(self, op: Operator, *values: object) -> None:
        self.op = op
        self._given: list[Any] = [
            None if value is None and role is Role.OPTIONAL else as_array(name, value)
            for (name, role), value in zip(op.inputs.items(), values)
        ]
        self.plan = _cached_plan(
            op, *[None if array is None else (array.shape, array.dtype) for array in self._given]
        )
        self.arrays = [
            array if dtype is None else for_kernel(array, dtype)
            for array, dtype in zip(self._given, self.plan.kernel_dtypes)
        ]
        self.found: Any = None  # what the operator keeps from forward for backward
        self._out: Array | None = None

    def empty(self) -> Array:
        """An uninitialised, C-contiguous array for the first output, if its shape is static."""
        if self._out is not None:
            return self._out
        shape: Any = self.plan.shapes[0]
        return np.empty(shape, self.op.outputs[0] or self.plan.work_dtype)

    def forward(self, out: Array | None = None) -> Any:
        if out is not None:
            return self._forward_into(out)
        result = self.op.forward(self, *self.arrays)
        if type(result) is tuple:
            return tuple(map(_result, result, self.plan.dtypes))
        return _result(result, self.plan.dtypes[0])

    def _forward_into(self, out: Array) -> Array:
        shape: Any = self.plan.shapes[0]
        check_writable("out", out, shape, self.plan.dtypes[0])
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous")
        for name, array in zip(self.op.inputs, self._given):
            if np.shares_memory(out, array):
                raise ValueError(f"out must not overlap {name}")
        if out.dtype == self.plan.work_dtype and out.flags.aligned:
            self._out = np.asarray(out)
            self.forward()
        else:
            out[...] = self.forward()
        return out

    def backward(self, grad_output: object) -> tuple[Any, ...]:
        """The gradient of each input, or None where it has none."""
        grad = as_array("grad_output", grad_output)
        shape = self.plan.shapes[self.op.outputs.index(FLOAT)]
        if grad.shape != shape:
            check_shape("grad_output", grad.shape, *["K" if s is None else s for s in shape])
        grad = for_kernel(_rounded(grad, self.plan.work_dtype), self.plan.work_dtype)
        gradients: list[Array | None] = [None] * len(self.arrays)
        for i, found in zip(self.op.differentiable(), self.op.backward(self, grad, *self.arrays)):
            gradients[i] = _result(found, float_dtype(self._given[i].dtype))
        return tuple(gradients)


class Description:
    """Ties a public function to its operator."""

    def __init__(self, function: Callable[..., Any], operator: type[Operator]) -> None:
        self.function = function
        self.operator = operator
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._names = frozenset(self.signature.parameters)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Operator, list[Any], Any]:
        """Splits a call of the function into the operator, its array arguments and `out`."""
        given = {**dict(zip(self._positional, args)), **kwargs}
        arguments = {**self._defaults, **given}
        if len(given) != len(args) + len(kwargs) or set(arguments) != self._names:
            self.signature.bind(*args, **kwargs)  # too slow for every call, but words the error
        arrays = [arguments.pop(name) for name in self.operator.inputs]
        out = arguments.pop("out", None)
        return self.operator.parse(**arguments), arrays, out

    def adapt(self, module: str, apply: Callable[[Operator, list[Any]], Any]) -> Callable[..., Any]:
        """The function for a framework's `module`: the same arguments, less `out`."""
        name = self.function.__name__

        def adapted(*args: Any, **kwargs: Any) -> Any:
            op, arrays, out = self.bind(args, kwargs)
            if out is not None:
                raise TypeError(f"{module}.{name} does not take out")
            return apply(op, arrays)

        adapted.__module__, adapted.__name__, adapted.__qualname__ = module, name, name
        adapted.__doc__ = f"`opsc.{name}` for {module.split('.')[1]}.\n\n{self.function.__doc__}"
        kept = [p for p in self.signature.parameters.values() if p.name != "out"]
        adapted.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [p.replace(annotation=p.empty) for p in kept]
        )
        return adapted


DESCRIPTIONS: dict[str, Description] = {}


def described_by(operator: type[Operator]) -> Callable[[Function], Function]:
    """Registers a public function, which gives it `vjp` and every adapter."""

    def register(function: Function) -> Function:
        DESCRIPTIONS[function.__name__] = Description(function, operator)
        return function

    return register


def adapt_operators(
    namespace: dict[str, Any],
    apply: Callable[[Operator, list[Any]], Any],
    wanted: Callable[[type[Operator]], object],
) -> list[str]:
    """Defines the wanted operators in an adapter module, and returns their names."""
    names = sorted(name for name, found in DESCRIPTIONS.items() if wanted(found.operator))
    for name in names:
        namespace[name] = DESCRIPTIONS[name].adapt(namespace["__name__"], apply)
    return names
