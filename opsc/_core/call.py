"""Runs an operator on arrays: conversion, rounding, staging, ``out=`` and the backward pass."""

import functools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from opsc._core.arrays import broadcast, empty, rounded
from opsc._core.checks import (
    COUNT_LIMIT,
    Array,
    Dtype,
    Shape,
    as_array,
    as_operand,
    check_indices,
    check_real,
    check_shape,
    check_writable,
    common_device,
    for_kernel,
    narrowed,
)
from opsc._core.description import (
    Arrays,
    Needed,
    Operator,
    Plan,
    Unknown,
    float_dtype,
    is_float,
    make_plan,
)
from opsc._core.device import Device, DeviceArray, as_given, device_of, to_device, to_host

# A dtype comes with its letter, since on Windows a long double equals a float64.
_Layout: TypeAlias = tuple[Shape, Dtype, str] | None


def _layouts_of(values: Sequence[Any]) -> tuple[list[_Layout], bool]:
    """And whether they are all plain, aligned arrays or None. If not, the list is cut short."""
    layouts: list[_Layout] = []
    for value in values:
        if value is None:
            layouts.append(None)
        elif type(value) is np.ndarray and value.flags.aligned:
            layouts.append((value.shape, value.dtype, value.dtype.char))
        else:
            return layouts, False
    return layouts, True


@functools.lru_cache(maxsize=1024)
def _plan(op: Operator, on_gpu: bool, *inputs: _Layout) -> tuple[Plan, bool]:
    """And whether the inputs fit the kernel as they are."""
    for (name, spec), given in zip(op.inputs.items(), inputs):
        if given is not None:
            check_real(name, given[1])
        elif not spec.optional:
            as_array(name, None)  # which refuses it
    plan = make_plan(op, *[given and given[:2] for given in inputs], on_gpu=on_gpu)
    return plan, not op.index_inputs and all(
        given is None or (given[1] == dtype and 0 not in given[0])
        for given, dtype in zip(inputs, plan.input_dtypes)
    )


def _require_staging(name: str) -> None:
    if os.environ.get("OPSC_HOST_FALLBACK", "").strip() == "0":
        raise RuntimeError(
            f"{name} has no GPU kernel, and OPSC_HOST_FALLBACK=0 forbids running it on the host"
        )


def _overlap(out: Any, array: Any) -> bool:
    if type(out) is DeviceArray:
        return type(array) is DeviceArray and out.may_share_memory(array)
    return array is not None and np.shares_memory(out, array)


class Call:
    """An operator applied to checked inputs. It can run forward, and backward many times.

    If the inputs are on a `device`, so are the results. An operator that has no kernel there gets
    copies on the host as its `inputs`, and what it has `saved` stays there.
    """

    __slots__ = (
        "_is_unchecked",
        "_out",
        "device",
        "given",
        "inputs",
        "is_native",
        "op",
        "plan",
        "saved",
    )

    def __init__(self, op: Operator, *values: Any) -> None:
        self.given: Sequence[Any] = values
        self.device: Device | None = None
        layouts, are_plain = _layouts_of(values)
        if not are_plain:
            self._take_operands(op, values)
            layouts = [a if a is None else (a.shape, a.dtype, a.dtype.char) for a in self.given]
        self.is_native = self.device is not None and op.runs_on_gpu
        self.op = op = op.for_gpu() if self.is_native else op
        self.plan, fit = _plan(op, self.is_native, *layouts)
        self.inputs: list[Any] = list(self.given)
        if not (are_plain and fit):
            self._convert_inputs()
        self.saved: Arrays | None = None if op.saved else ()
        self._out: Array | None = None
        self._is_unchecked = self.is_native and op.checks_values

    def _take_operands(self, op: Operator, values: Sequence[Any]) -> None:
        devices = {device_of(value) for value in values if value is not None}
        if len(devices) == 1 and None not in devices:  # as from PyTorch, on one GPU
            (self.device,) = devices
            return
        self.given = [
            None if value is None and spec.optional else as_operand(name, value)
            for (name, spec), value in zip(op.inputs.items(), values)
        ]
        if DeviceArray in map(type, self.given):
            self.device = common_device(dict(zip(op.inputs, values)))

    def _convert_inputs(self) -> None:
        """To where the kernel runs, and to its dtypes and shapes."""
        if self.device is not None:
            if not self.is_native:
                _require_staging(self.op.name)
            if not self.is_native or np.ndarray in map(type, self.given):
                self.inputs = [*map(self._for_operator, self.given)]
        for i in self.op.index_inputs:
            if not self.is_native:
                self.inputs[i] = self._checked_index(i)
            elif self.inputs[i] is not None:
                self.inputs[i] = self._castable_index(i)
        for i, dtype in enumerate(self.plan.input_dtypes):
            array = self.inputs[i]
            if array is not None and not (
                array.dtype == dtype
                and (self.is_native or array.flags.aligned)
                and 0 not in array.shape
            ):
                self.inputs[i] = array.astype(dtype).reshape(self.plan.input_shapes[i])

    def _for_operator(self, array: Any) -> Any:
        """Moves a list to the GPU for a kernel there, or else an array to the host."""
        if self.device is None or not self.is_native or not isinstance(array, np.ndarray):
            return array if self.is_native else to_host(array)
        if array.ndim == 0:
            return self.device.scalar(array.item(), array.dtype)
        return to_device(array, self.device)

    def _result(self, array: Any, dtype: Dtype) -> Any:
        """Compilers rely on its being C-contiguous, and NumPy's follow the layout of its inputs."""
        array = rounded(array, dtype)
        if self.is_native:
            return array
        array = np.asarray(array, order="C")
        return array if self.device is None else to_device(array, self.device)

    def _check_beside_inputs(self, name: str, value: object) -> None:
        pairs = zip(self.op.inputs, self.given)
        first = next(pair for pair in pairs if self.device is None or type(pair[1]) is DeviceArray)
        common_device(dict([first, (name, value)]))

    def _checked_index(self, position: int) -> Array | None:
        """A copy, which no other thread can change. It keeps its dtype, since a cast could wrap."""
        spec: Any
        name, spec = list(self.op.inputs.items())[position]
        if self.inputs[position] is None:
            return None
        indices: Array = to_host(self.inputs[position]).copy()
        if spec.into:
            shape: Any = self.plan.input_shapes[list(self.op.inputs).index(spec.into)]
            check_indices(name, indices, spec.lowest, shape[spec.axis] - 1 + spec.beyond)
        else:
            check_indices(name, indices, spec.lowest, COUNT_LIMIT, "integers")
        return indices

    def _castable_index(self, position: int) -> Array:
        """On a GPU the kernel checks the values, unless a cast could wrap them first."""
        indices, dtype = self.inputs[position], self.plan.input_dtypes[position]
        if indices.dtype == np.uint64:
            self._checked_index(position)
        elif indices.dtype != dtype == np.int32:
            spec: Any
            name, spec = list(self.op.inputs.items())[position]
            return narrowed(name, indices, spec.lowest, COUNT_LIMIT, "integers")
        return indices

    @property
    def fills_users_out(self) -> bool:
        """If so, the first output must be left untouched by a call that raises."""
        return self._out is not None

    def empty(self, position: int = 0) -> Array:
        """An uninitialised, C-contiguous array for an output or saved array of static shape."""
        if self._out is not None and position == 0:
            return self._out
        shape: Any = self.plan.shapes[position]
        dtype = self.plan.dtypes[position]
        return empty(self.inputs[0], shape, self.plan.work_dtype if is_float(dtype) else dtype)

    def _explained(self, refusal: ValueError) -> ValueError:
        """A GPU's kernel says only that a value is bad. The CPU's checks say which, and why."""
        try:
            if self._is_unchecked:
                Call(self.op, *map(to_host, self.given)).outputs()
        except ValueError as reason:
            return reason
        return refusal

    def outputs(self) -> list[Any]:
        try:
            results = self.op.forward(self, *self.inputs)
        except ValueError as refusal:
            raise self._explained(refusal) from None
        self._is_unchecked = False
        if not isinstance(results, tuple):
            return [self._result(results, self.plan.dtypes[0])]
        count = len(self.op.outputs)
        self.saved = results[count:]
        return list(map(self._result, results[:count], self.plan.dtypes))

    def forward(self, out: Array | None = None) -> Any:
        """`outputs` as users get them: the one, or a tuple if there are several."""
        if out is not None:
            self._forward_into(out)
            return out
        outputs = self.outputs()
        return tuple(map(as_given, outputs)) if len(outputs) > 1 else as_given(outputs[0])

    def _forward_into(self, given: Array) -> None:
        shape: Any = self.plan.shapes[0]
        out = check_writable("out", given, shape, self.plan.dtypes[0])
        if self.device is not None or type(out) is DeviceArray:
            self._check_beside_inputs("out", out)
        if not out.flags.c_contiguous:
            raise ValueError("out must be C-contiguous")
        for name, array in zip(self.op.inputs, self.given):
            if _overlap(out, array):
                raise ValueError(f"out must not overlap {name}")
        is_staged = self.device is not None and not self.is_native
        if out.dtype == self.plan.work_dtype and out.flags.aligned and not is_staged:
            self._out = out if self.is_native else np.asarray(out)
            self.outputs()
            self._out = None
        else:
            out[...] = self.outputs()[0]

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
        if hasattr(self.op, "output_shape_from"):
            return self.op.output_shape_from(self.inputs, self._recovered())
        sizes = {
            size.name: actual
            for declared, array in zip(self.plan.shapes[len(self.op.outputs) :], self._recovered())
            for size, actual in zip(declared, array.shape)
            if isinstance(size, Unknown)
        }
        return tuple(sizes[size.name] if isinstance(size, Unknown) else size for size in shape)

    def _checked_gradient(self, value: object, position: int) -> Array:
        shape, work = self._output_shape(position), self.plan.work_dtype
        grad = as_operand("grad_output", value)
        if grad.ndim > 0 and grad.shape != shape:
            check_shape("grad_output", grad.shape, *shape)
        if self.device is not None or type(grad) is DeviceArray:
            self._check_beside_inputs("grad_output", value)
            grad = self._for_operator(grad if type(grad) is DeviceArray else rounded(grad, work))
        grad = for_kernel(rounded(grad, work), work)
        return grad if grad.shape == shape else broadcast(grad, shape)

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
            self._result(result.reshape(given.shape), float_dtype(given.dtype))
            if is_wanted
            else None
            for result, given, is_wanted in zip(results, self.given, wanted)
        ]

    def backward(self, grad_output: Any, needed: Needed | None = None) -> tuple[Any, ...]:
        """`gradients` as users call it: with one gradient, or a tuple for several outputs."""
        count = len(self.op.differentiable_outputs)
        if count == 1 and grad_output is None:
            as_array("grad_output", grad_output)  # which refuses it
        if count == 1 or isinstance(grad_output, (int, float)):
            grad_output = [grad_output] * count
        if not isinstance(grad_output, (tuple, list)) or len(grad_output) != count:
            raise ValueError(f"grad_output must be a tuple of {count} gradients")
        if self._is_unchecked:
            self.outputs()
        return tuple(map(as_given, self.gradients(grad_output, needed)))


def empty_gradients(inputs: Arrays, needed: Needed) -> list[Array | None]:
    """For an operator's backward pass: an uninitialised array for each gradient that is needed."""
    return [empty(x, x.shape) if wanted else None for x, wanted in zip(inputs, needed)]
