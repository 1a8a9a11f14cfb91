"""Runs an operator on NumPy arrays: conversion, rounding, ``out=`` and the backward pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Dtype,
    Shape,
    as_array,
    check_indices,
    check_shape,
    check_writable,
    for_kernel,
)
from opsc._core.description import (
    Arrays,
    Needed,
    Operator,
    Unknown,
    cached_plan,
    float_dtype,
)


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

    __slots__ = ("_out", "given", "inputs", "op", "plan", "saved")

    def __init__(self, op: Operator, *values: object) -> None:
        self.op = op
        self.given: list[Any] = [
            None if value is None and spec.optional else as_array(name, value)
            for (name, spec), value in zip(op.inputs.items(), values)
        ]
        self.plan = cached_plan(
            op, *[None if array is None else (array.shape, array.dtype) for array in self.given]
        )
        self.inputs: list[Any] = self.given.copy()
        for i in op.index_inputs:
            self.inputs[i] = self._checked_index(i)
        for i, dtype in enumerate(self.plan.input_dtypes):
            array = self.inputs[i]
            if array is not None and not (
                array.dtype == dtype and array.flags.aligned and array.size
            ):
                self.inputs[i] = array.astype(dtype).reshape(self.plan.input_shapes[i])
        self.saved: Arrays | None = None if op.saved else ()
        self._out: Array | None = None

    def _checked_index(self, position: int) -> Array | None:
        """A copy, which no other thread can change. It keeps its dtype, since a cast could wrap."""
        spec: Any
        name, spec = list(self.op.inputs.items())[position]
        if self.given[position] is None:
            return None
        indices: Array = self.given[position].copy()
        if spec.into:
            shape: Any = self.plan.input_shapes[list(self.op.inputs).index(spec.into)]
            check_indices(name, indices, spec.lowest, shape[spec.axis] - 1 + spec.beyond)
        else:
            check_indices(name, indices, spec.lowest, COUNT_LIMIT, "integers")
        return indices

    def empty(self, position: int = 0) -> Array:
        """An uninitialised, C-contiguous array for an output or saved array of static shape."""
        if self._out is not None and position == 0:
            return self._out
        shape: Any = self.plan.shapes[position]
        dtype = self.plan.dtypes[position]
        return np.empty(shape, self.plan.work_dtype if dtype.kind == "f" else dtype)

    def outputs(self) -> list[Array]:
        results = self.op.forward(self, *self.inputs)
        if not isinstance(results, tuple):
            return [_result(results, self.plan.dtypes[0])]
        count = len(self.op.outputs)
        self.saved = results[count:]
        return list(map(_result, results[:count], self.plan.dtypes))

    def forward(self, out: Array | None = None) -> Any:
        """The output, or a tuple if there are several."""
        if out is not None:
            return self._forward_into(out)
        outputs = self.outputs()
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _forward_into(self, out: Array) -> Array:
        shape: Any = self.plan.shapes[0]
        check_writable("out", out, shape, self.plan.dtypes[0])
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous")
        for name, array in zip(self.op.inputs, self.given):
            if array is not None and np.shares_memory(out, array):
                raise ValueError(f"out must not overlap {name}")
        if out.dtype == self.plan.work_dtype and out.flags.aligned:
            self._out = np.asarray(out)
            self.outputs()
            self._out = None
        else:
            out[...] = self.forward()
        return out

    def _recovered(self) -> Arrays:
        if self.saved is None and hasattr(self.op, "recover"):
            self.saved = self.op.recover(*self.inputs)
        elif self.saved is None:
            self.outputs()
        assert self.saved is not None
        return self.saved

    def _output_shape(self, position: int) -> Shape:
        """An Unknown size of an output that has a gradient is also that of a saved array."""
        shape: Any = self.plan.shapes[position]
        if self.op.static_shapes:
            return shape
        sizes = {
            size.name: actual
            for declared, array in zip(self.plan.shapes[len(self.op.outputs) :], self._recovered())
            for size, actual in zip(declared, array.shape)
            if isinstance(size, Unknown)
        }
        return tuple(sizes[size.name] if isinstance(size, Unknown) else size for size in shape)

    def _checked_gradient(self, value: object, position: int) -> Array:
        shape, work = self._output_shape(position), self.plan.work_dtype
        grad = for_kernel(_rounded(as_array("grad_output", value), work), work)
        if grad.shape == shape:
            return grad
        if grad.ndim > 0:
            check_shape("grad_output", grad.shape, *shape)
        return np.broadcast_to(grad, shape)

    def gradients(self, grads: Sequence[object], needed: Needed | None = None) -> list[Any]:
        """The gradient of each input, or None where it has none or it is not `needed`.

        `grads` has an array, a scalar or None (for 0) for each output that has a gradient.
        """
        op = self.op
        checked = [
            self._checked_gradient(0 if grad is None else grad, position)
            for grad, position in zip(grads, op.differentiable_outputs, strict=True)
        ]
        wanted = [False] * len(self.inputs)
        for i in op.differentiable_inputs:
            wanted[i] = self.inputs[i] is not None and (needed is None or needed[i])
        if not any(wanted):
            return [None] * len(wanted)
        results: Any = op.backward(checked, self.inputs, self._recovered(), wanted)
        return [
            _result(result, float_dtype(given.dtype)).reshape(given.shape) if is_wanted else None
            for result, given, is_wanted in zip(results, self.given, wanted)
        ]

    def backward(self, grad_output: Any, needed: Needed | None = None) -> tuple[Any, ...]:
        """`gradients` as users call it: with one gradient, or a tuple for several outputs."""
        count = len(self.op.differentiable_outputs)
        if count == 1:
            return tuple(self.gradients([as_array("grad_output", grad_output)], needed))
        if isinstance(grad_output, (int, float)):
            grad_output = [grad_output] * count
        if not isinstance(grad_output, (tuple, list)) or len(grad_output) != count:
            raise ValueError(f"grad_output must be a tuple of {count} gradients")
        return tuple(self.gradients(grad_output, needed))


def empty_gradients(inputs: Arrays, needed: Needed) -> list[Array | None]:
    """For an operator's backward pass: an uninitialised array for each gradient that is needed."""
    return [np.empty(x.shape, x.dtype) if wanted else None for x, wanted in zip(inputs, needed)]
