"""The description of an operator, from which its calls, gradients and adapters all follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from opsc._core.checks import Array, Dtype, Shape
from opsc._core.device import BFLOAT16


@dataclass(eq=False, repr=False)
class Spec:
    """What kind of array an input or an output is."""

    grad: bool = False
    optional: bool = False  # an input that may be None
    row: Shape = ()  # of an input that lists things: ``[]`` stands for none, of this shape each
    flat: bool = False  # an input without `grad` whose true slope is 0 almost everywhere


class Float(Spec):
    """Float inputs promote together, and give float outputs their dtype."""


class Geometry(Spec):
    """Float inputs that only decide where things go. They promote among themselves."""


class Verbatim(Spec):
    """An input that keeps its dtype, such as scores, labels or a mask."""


@dataclass(eq=False, repr=False)
class Index(Spec):
    """An input of any integer dtype, which is checked and then arrives as `dtype`."""

    into: str = ""  # the input that it indexes; without one, it holds sizes or counts
    axis: int = 0
    lowest: int = 0
    beyond: int = 0  # how many values past the axis's last index are allowed too
    dtype: type = np.int64
    int32_on_gpu: bool = False  # whether int32 arrives there as it is


@dataclass(eq=False, repr=False)
class Typed(Spec):
    """An output of a fixed dtype."""

    dtype: type = np.int32


@dataclass(frozen=True)
class Unknown:
    """A size that depends on the data. Sizes with one name are equal."""

    name: str
    # In saved state: enough for usual inputs, or None for an array that is empty there.
    room: int | None = None


OutputShape: TypeAlias = tuple[int | Unknown, ...]
Arrays: TypeAlias = Sequence[Array]
Gradients: TypeAlias = Sequence[Array | None]
Needed: TypeAlias = Sequence[bool]


@dataclass(eq=False, repr=False)
class Operator:
    """An operator with its options bound.

    A subclass is a dataclass that nothing changes once it is made. Its fields are the checked
    options, each a bool, int, float or tuple of those, so that an adapter can hash them and pass
    them through a compiler. Users' traced graphs store the name, the inputs, the fields and the
    outputs: `opsc.torch._stored` must go on serving any that change.
    """

    name: ClassVar[str]
    inputs: ClassVar[dict[str, Spec]]  # the public function's array arguments, in order
    outputs: ClassVar[dict[str, Spec]] = {"output": Float()}
    saved: ClassVar[dict[str, Spec]] = {}  # what forward leaves for backward
    static_shapes: ClassVar[bool] = True  # no output has an Unknown size
    linear_inputs: ClassVar[tuple[str, ...]] = ()  # each has a gradient that does not depend on it
    # Whether both passes take a DeviceArray for each array. If not, they are staged on the host.
    runs_on_gpu: ClassVar[bool] = False
    # There, whether its kernels store float16 and bfloat16 themselves. If not, those are widened.
    stores_halves: ClassVar[bool] = False
    # And whether its forward kernel checks the values of inputs, which the backward one does not.
    checks_values: ClassVar[bool] = False

    # Takes the public function's options by name, checks them, and returns an instance.
    parse: ClassVar[Callable[..., "Operator"]] = classmethod(lambda cls: cls())  # type: ignore[assignment]
    # Takes the shape of each input, or None for an absent one, and checks them. Returns the shape
    # of each output and then of each saved array.
    shapes: ClassVar[Callable[..., Sequence[OutputShape]]]
    # Takes the Call and the converted inputs. Returns the outputs and then the saved arrays, as a
    # tuple if there are several.
    forward: ClassVar[Callable[..., Any]]
    # Optional. Takes the converted inputs, and returns the saved arrays sooner than forward would.
    recover: ClassVar[Callable[..., Arrays]]
    # Optional, for a maximum. Takes the converted inputs and the saved arrays, and returns those
    # with the winners among them, so that the backward pass need not read the input again.
    with_winners: ClassVar[Callable[..., Arrays]]
    # Optional, if the saved arrays do not have the Unknown sizes of the output that has a gradient.
    # Takes the converted inputs and those arrays.
    output_shape_from: ClassVar[Callable[..., Shape]]
    # Optional, for an operator whose NAME_backward takes no inputs. Takes the output's gradient,
    # and returns arrays of the inputs' shapes and dtypes.
    stand_ins: ClassVar[Callable[..., Arrays]]
    # Optional, for slopes in inputs that are not linear. Takes a `tangents.Point`, an input's name
    # and its change, and returns the slope of the one output that has a gradient. It is made of the
    # operator's own calls and of array arithmetic, which a framework can differentiate again.
    tangent: ClassVar[Callable[..., Any]]

    # The positions of the inputs and of the outputs that have gradients, and of the indices.
    differentiable_inputs: ClassVar[tuple[int, ...]] = ()
    differentiable_outputs: ClassVar[tuple[int, ...]] = ()
    index_inputs: ClassVar[tuple[int, ...]] = ()

    def __init_subclass__(cls) -> None:
        inputs, outputs = getattr(cls, "inputs", {}).values(), cls.outputs.values()
        cls.differentiable_inputs = tuple(i for i, spec in enumerate(inputs) if spec.grad)
        cls.differentiable_outputs = tuple(i for i, spec in enumerate(outputs) if spec.grad)
        cls.index_inputs = tuple(i for i, spec in enumerate(inputs) if isinstance(spec, Index))

    # Written once here: generating these for each subclass would nearly double the import's time.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __hash__(self) -> int:
        return hash((type(self), *self.__dict__.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__dict__})"

    def backward(self, grads: Arrays, inputs: Arrays, saved: Arrays, needed: Needed) -> Gradients:
        """Takes a gradient for each output that has one, and returns one for each input.

        `needed` has a flag for each input, and at least one is set. The others may get None.
        """
        raise NotImplementedError

    def for_gpu(self) -> "Operator":
        """What runs in its place if it `runs_on_gpu`. That saves at most one flat int32 array."""
        return self

    def is_linear_in(self, name: str) -> bool:
        return name in self.linear_inputs

    def unread_input(self, needed: Needed, has_winners: bool = False) -> int | None:
        """The position of an input whose values these gradients do not depend on, if any."""
        if sum(needed) != 1:
            return None
        position = needed.index(True)
        is_settled = has_winners or "argmax" in self.saved
        return position if is_settled or self.is_linear_in(list(self.inputs)[position]) else None

    def empty_row(self, name: str, shapes: Sequence[Shape | None]) -> Shape:
        """The `row` of an input, for an operator where it depends on the other inputs."""
        return self.inputs[name].row


class Plan(NamedTuple):
    """All that follows from the shapes and dtypes of the inputs."""

    input_shapes: Sequence[Shape | None]  # with the rows of empty lists filled in
    input_dtypes: Sequence[Dtype | None]  # as the kernels take them
    shapes: Sequence[OutputShape]  # of the outputs, then of the saved arrays
    dtypes: Sequence[Dtype]
    work_dtype: Dtype


def is_float(dtype: Dtype) -> bool:
    return dtype.kind == "f" or dtype is BFLOAT16


def float_dtype(dtype: Dtype) -> Dtype:
    """Integers and booleans count as float64."""
    return dtype if dtype is BFLOAT16 else np.dtype(dtype.char if dtype.kind == "f" else np.float64)


def _promoted(*floats: Dtype) -> Dtype:
    if floats and all(dtype is BFLOAT16 for dtype in floats):
        return BFLOAT16
    return np.result_type(np.float16, *[np.float32 if d is BFLOAT16 else d for d in floats])


def _result_shapes(
    op: Operator, given: Sequence[Shape | None], filled: Sequence[Shape | None]
) -> Sequence[OutputShape]:
    """An error quotes the shape that was passed, and not that of an empty list with its rows."""
    try:
        return op.shapes(*filled)
    except ValueError as error:
        refusal, blamed = error, str(error).partition(" must ")[0].split()
    op.shapes(*[a if name in blamed else b for name, a, b in zip(op.inputs, given, filled)])
    raise refusal


def make_plan(op: Operator, *inputs: tuple[Shape, Dtype] | None, on_gpu: bool = False) -> Plan:
    """Also takes the symbolic sizes of a tracing compiler."""
    present = [(spec, given[1]) for spec, given in zip(op.inputs.values(), inputs) if given]

    def promoted(kind: type[Spec]) -> Dtype:
        return _promoted(*[float_dtype(dtype) for spec, dtype in present if isinstance(spec, kind)])

    result, single = promoted(Float), np.dtype(np.float32)
    work = result if on_gpu and op.stores_halves else _promoted(result, single)
    converted: dict[type[Spec], Dtype] = {
        Float: work,
        Geometry: _promoted(promoted(Geometry), single),
    }

    given_shapes = [None if given is None else given[0] for given in inputs]
    shapes: list[Shape | None] = []
    dtypes: list[Dtype | None] = []
    for (name, spec), given in zip(op.inputs.items(), inputs):
        if given is None:
            shapes.append(None)
            dtypes.append(None)
            continue
        shape, dtype = given
        is_empty_list = bool(spec.row and shape and shape[-1] == 0)
        shapes.append((*shape, *op.empty_row(name, given_shapes)) if is_empty_list else shape)
        if isinstance(spec, Index) and not (on_gpu and spec.int32_on_gpu and dtype == np.int32):
            dtypes.append(np.dtype(spec.dtype))
        else:
            dtypes.append(converted.get(type(spec), dtype))
        if isinstance(spec, Index) and dtype.kind not in "iu" and 0 not in shape:
            raise TypeError(f"{name} must hold integers, got {dtype}")

    def dtypes_of(specs: dict[str, Spec], floats: Dtype) -> list[Dtype]:
        return [np.dtype(s.dtype) if isinstance(s, Typed) else floats for s in specs.values()]

    results = dtypes_of(op.outputs, result) + dtypes_of(op.saved, work)
    return Plan(shapes, dtypes, _result_shapes(op, given_shapes, shapes), results, work)
