"""Runs an operator on JAX arrays, through a callback to the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from opsc._core.call import Call
from opsc._core.checks import Array, as_array
from opsc._core.description import Float, Geometry, Needed, Operator, make_plan
from opsc._core.state import pack_state, restore_state, state_size

Arrays: TypeAlias = Sequence[Any]  # with None for an absent one


def _to_words(array: Array) -> Array:
    return array[..., None].view(np.uint32) if array.itemsize == 8 else array


def _from_words(words: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if dtype.itemsize == 8 else words


def _on_host(function: Callable[..., Arrays], results: Arrays, arguments: Arrays) -> list[Any]:
    """Calls a NumPy function. Under vmap, one callback loops over the whole batch.

    A callback may run on another thread, where `jax.enable_x64` is not in force and 64-bit arrays
    would be rounded. They therefore travel both ways as pairs of 32-bit words.
    """
    arrays, structure = jax.tree.flatten(arguments)
    rank, dtypes = arrays[0].ndim, [array.dtype for array in arrays]
    results = [
        jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(dtype)) for s, dtype in results
    ]

    def callback(*given: Any) -> Arrays:
        # Calling into JAX from a callback can deadlock, so only NumPy arrays go further.
        inputs = [_from_words(np.asarray(array), dtype) for array, dtype in zip(given, dtypes)]
        batch = inputs[0].shape[: inputs[0].ndim - rank]
        if not batch:
            values = function(*jax.tree.unflatten(structure, inputs))
            return [_to_words(np.asarray(v, result.dtype)) for v, result in zip(values, results)]
        outputs = [np.empty(batch + result.shape, result.dtype) for result in results]
        for index in np.ndindex(batch):
            values = function(*jax.tree.unflatten(structure, [array[index] for array in inputs]))
            for output, value in zip(outputs, values):
                output[index] = value
        return [_to_words(output) for output in outputs]

    def narrow(array: Any) -> Any:
        wide = array.dtype.itemsize == 8
        return jax.lax.bitcast_convert_type(array, np.uint32) if wide else array

    words = jax.pure_callback(
        callback,
        [jax.eval_shape(narrow, result) for result in results],
        *map(narrow, arrays),
        vmap_method="broadcast_all",
    )
    return [
        jax.lax.bitcast_convert_type(word, result.dtype) if word.dtype != result.dtype else word
        for word, result in zip(words, results)
    ]


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError("opsc operators have no second derivative")


def _outputs(op: Operator, with_state: bool, *arrays: Any) -> list[Any]:
    def run(*inputs: Array) -> Arrays:
        call = Call(op, *inputs)
        return call.outputs() + ([pack_state(call)] if with_state else [])

    plan = make_plan(op, *[a if a is None else (a.shape, a.dtype) for a in arrays])
    results: list[Any] = list(zip(plan.shapes, plan.dtypes))[: len(op.outputs)]
    if with_state:
        results.append(((state_size(op, plan),), np.int32))
    return _on_host(run, results, arrays)


def _gradients(op: Operator, needed: Needed, grads: Arrays, state: Any, arrays: Arrays) -> Arrays:
    def run(grads: Arrays, state: Array | None, inputs: Arrays) -> Arrays:
        call = Call(op, *inputs)
        if state is not None:
            restore_state(call, state)
        return [gradient for gradient in call.gradients(grads, needed) if gradient is not None]

    results = [(array.shape, array.dtype) for array, wanted in zip(arrays, needed) if wanted]
    return _on_host(run, results, [grads, state, arrays])


# A Hessian differentiates both passes of a gradient.
_outputs_once = jax.custom_jvp(_outputs, nondiff_argnums=(0, 1))
_gradients_once = jax.custom_jvp(_gradients, nondiff_argnums=(0, 1))
_outputs_once.defjvp(_refuse)
_gradients_once.defjvp(_refuse)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _differentiable(op: Operator, *arrays: Any) -> list[Any]:
    return _outputs(op, False, *arrays)


def _forward(op: Operator, *primals: Any) -> tuple[list[Any], Any]:
    arrays = [None if primal is None else primal.value for primal in primals]
    outputs = _outputs_once(op, bool(op.saved), *arrays)
    state = outputs.pop() if op.saved else None
    # Only the structure of a residual stays static, so a flag is () or None.
    flags = [() if primal is not None and primal.perturbed else None for primal in primals]
    return outputs, (arrays, state, flags)


def _backward(op: Operator, residuals: Any, cotangents: Arrays) -> tuple[Any, ...]:
    arrays, state, flags = residuals
    needed = tuple(flag is not None for flag in flags)
    grads = [cotangents[position] for position in op.differentiable_outputs]
    grads = [None if isinstance(grad, SymbolicZero) else grad for grad in grads]
    gradients = iter(_gradients_once(op, needed, grads, state, arrays))
    return tuple(next(gradients) if wanted else None for wanted in needed)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=0)  # or each eager call would compile its callback
def _traced(op: Operator, *arrays: Any) -> Arrays:
    inputs: list[Any] = []
    narrow = True
    for array, spec in zip(arrays, op.inputs.values()):
        if array is None:
            inputs.append(None)
            continue
        narrow &= array.dtype == jnp.bfloat16 or not isinstance(spec, Float)
        if array.dtype == jnp.bfloat16:
            array = array.astype(jnp.float32)
        elif isinstance(spec, (Float, Geometry)) and array.dtype.kind != "f":
            array = array.astype(float)  # JAX's default float, since float64 may be disabled
        inputs.append(array if spec.grad else jax.lax.stop_gradient(array))
    outputs = _differentiable(op, *inputs)
    return [o.astype(jnp.bfloat16) if narrow and o.dtype.kind == "f" else o for o in outputs]


def apply(op: Operator, values: list[Any]) -> Any:
    if not op.static_shapes:
        raise ValueError(
            "JAX needs static shapes, and with these options the shape depends on the data"
        )

    def converted(name: str, value: Any) -> Any:
        absent = value is None and op.inputs[name].optional
        usable = isinstance(value, jax.Array) and not jnp.iscomplexobj(value)
        return value if absent or usable else as_array(name, value)

    outputs = _traced(op, *map(converted, op.inputs, values))
    return tuple(outputs) if len(outputs) > 1 else outputs[0]
