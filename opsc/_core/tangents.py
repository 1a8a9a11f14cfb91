"""Forward mode and second derivatives for any framework, from an operator's `tangent`.

With J the Jacobian at x, the tangent is T(x, v) = J v and the backward pass is B(x, g) = J' g. As
<v, B(x, g)> = <T(x, v), g>, the backward pass needs no rules of its own. Its slope in g is T, and
its slope in x is H(x, g, v), the gradient of <T(x, v), g>. H is symmetric, so it serves both modes.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from opsc._core.checks import Dtype
from opsc._core.description import Float, Geometry, Operator, make_plan

ByInput: TypeAlias = Mapping[int, Any]  # arrays, by the position of their input


class Framework(NamedTuple):
    numpy: Any  # a module with NumPy's elementwise functions
    outputs: Callable[[Operator, list[Any]], Sequence[Any]]
    dtype_of: Callable[[Any], Dtype]
    cast: Callable[[Any, Dtype], Any]  # takes one of NumPy's arrays too
    # Takes a function of a list of arrays, and that list. Returns the result and its pullback.
    vjp: Callable[[Callable[[Any], Any], list[Any]], tuple[Any, Callable[[Any], Sequence[Any]]]]


class Point:
    """The inputs at which a tangent is taken, by name, in the dtype that kernels compute in."""

    def __init__(self, framework: Framework, op: Operator, arrays: Sequence[Any]) -> None:
        given = [a if a is None else (tuple(a.shape), framework.dtype_of(a)) for a in arrays]
        plan = make_plan(op, *given)
        self.numpy, self._framework, self._op = framework.numpy, framework, op
        self._work_dtype, self._position = plan.work_dtype, op.differentiable_outputs[0]
        self.output_shape: Any = plan.shapes[self._position]
        self.output_dtype = plan.dtypes[self._position]
        self._inputs = {
            name: self.floats(array) if isinstance(spec, Float) and array is not None else array
            for (name, spec), array in zip(op.inputs.items(), arrays)
        }

    def __getitem__(self, name: str) -> Any:
        return self._inputs.get(name)

    def floats(self, array: Any) -> Any:
        return self._framework.cast(array, self._work_dtype)

    def constant(self, values: ArrayLike) -> Any:
        return self.floats(np.array(values))

    def outputs(self, op: Operator, **replaced: Any) -> Sequence[Any]:
        """Of any operator, on these inputs and otherwise on the point's own."""
        named = self._inputs | replaced
        return self._framework.outputs(op, [named.get(name) for name in op.inputs])

    def output(self, **replaced: Any) -> Any:
        return self.outputs(self._op, **replaced)[self._position]

    def linear_tangent(self, name: str, change: Any) -> Any:
        """For an input that the operator has no other rule for."""
        if not self._op.is_linear_in(name):
            raise NotImplementedError(
                f"opsc's {self._op.name} has no forward-mode or second derivative in {name}"
            )
        return self.output(**{name: change})

    def cell_ends(self, positions: Any, axes: ArrayLike) -> Iterator[tuple[Any, Any, Any]]:
        """For each of two axes: where it is, and `positions` moved down and up to whole pixels.

        A bilinear sample's slope along an axis is the sample at the upper end less that at the
        lower one. `axes` broadcasts to `positions`, and has the axis of each, 0 or 1.
        """
        below, where = self.numpy.floor(positions), self.numpy.where
        for axis in (0, 1):
            own = self.constant(axes) == axis
            yield own, where(own, below, positions), where(own, below + 1, positions)

    def sampled_tangent(self, name: str, change: Any, spread: int = 1) -> Any:
        """For (N, 2, ...) coordinates, where the output has `spread` axes in place of the 2."""
        axes = np.arange(2).reshape(2, *[1] * (change.ndim - 2))
        return sum(
            (self.output(**{name: upper}) - self.output(**{name: lower}))
            * change[(slice(None), axis, *[None] * spread)]
            for axis, (_, lower, upper) in enumerate(self.cell_ends(self[name], axes))
        )

    def biased_tangent(self, name: str, change: Any) -> Any:
        """For a linear layer that adds a `bias` along its output's second axis."""
        if name != "bias":
            return self.output(**{name: change}, bias=None)
        by_channel = change[(..., *[None] * (len(self.output_shape) - 2))]
        return by_channel + self.constant(np.zeros(self.output_shape, np.int8))


def has_slope(op: Operator, position: int) -> bool:
    """Whether float outputs really depend on this input, with or without a gradient to show it."""
    spec = list(op.inputs.values())[position]
    return isinstance(spec, (Float, Geometry)) and not spec.flat


class MissingGradient(NotImplementedError):
    pass


def require_gradients(op: Operator, output: int, inputs: Collection[int], stopper: str) -> None:
    """Called when a derivative arrives, which would otherwise be a silent 0."""
    output_name, output_spec = list(op.outputs.items())[output]
    for name, spec in (list(op.inputs.items())[position] for position in inputs):
        if not (spec.grad and output_spec.grad):
            result = f"the {output_name} of " * (len(op.outputs) > 1) + f"opsc's {op.name}"
            held = output_name if spec.grad else name
            raise MissingGradient(
                f"{result} has no gradient in {name}: to hold {held} constant, pass it through "
                f"{stopper}"
            )


def tangent(framework: Framework, op: Operator, inputs: Sequence[Any], changes: ByInput) -> Any:
    """T(x, v). There must be at least one change."""
    at, names = Point(framework, op, inputs), list(op.inputs)
    slope = getattr(op, "tangent", Point.linear_tangent)
    first, *others = [slope(at, names[i], at.floats(v)) for i, v in changes.items()]
    return framework.cast(sum(others, first), at.output_dtype)


def tangent_and_curvature(
    framework: Framework,
    op: Operator,
    inputs: Sequence[Any],
    changes: ByInput,
    grad: Any,
    wanted: Collection[int],
) -> tuple[Any, dict[int, Any]]:
    """T(x, v), and H(x, g, v) for the `wanted` inputs, less those where it is known to be 0."""
    names = list(op.inputs)
    curved = [i for i in wanted if set(changes) != {i} or not op.is_linear_in(names[i])]

    def moved(arrays: Any) -> Any:
        replaced = {position: arrays[k] for k, position in enumerate(curved)}
        return tangent(framework, op, [replaced.get(i, x) for i, x in enumerate(inputs)], changes)

    if not curved:
        return moved([]), {}
    result, pullback = framework.vjp(moved, [inputs[i] for i in curved])
    gradients = pullback(grad)
    return result, {position: gradients[k] for k, position in enumerate(curved)}
