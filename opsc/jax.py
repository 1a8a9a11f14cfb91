"""Every operator of static output shape for JAX, with opsc's signatures.

They work under ``jit``, ``grad`` and ``vmap``. Options must be static.

Examples
--------
>>> import jax, opsc.jax
>>> iou = lambda box: opsc.jax.diff_iou_rotated_2d(box, [0, 0, 4, 4, 0])
>>> jax.jit(jax.grad(iou))(jax.numpy.array([0.0, 0, 2, 1, 0])).tolist()
[0.0, 0.0, 0.0625, 0.125, 0.0]
"""

import functools as _functools
import typing as _t

import numpy as _np

from opsc import _checks, _extras, _operator

_extras.require("jax", "jax")

import jax as _jax  # noqa: E402
import jax.numpy as _jnp  # noqa: E402

_Arrays = _t.Sequence[_t.Any]


def _on_host(function: _t.Callable[..., _Arrays], results: _Arrays, arrays: _Arrays) -> _Arrays:
    """Calls a NumPy function. Under vmap, one callback loops over the whole batch.

    A callback may run on another thread, where `jax.enable_x64` is not in force and 64-bit arrays
    would be rounded. They therefore travel both ways as pairs of 32-bit words.
    """
    rank, dtypes = arrays[0].ndim, [array.dtype for array in arrays]

    def callback(*given: _t.Any) -> _Arrays:
        # Calling into JAX from a callback can deadlock, so only NumPy arrays go further.
        inputs = [_from_words(_np.asarray(array), dtype) for array, dtype in zip(given, dtypes)]
        batch = inputs[0].shape[: inputs[0].ndim - rank]
        if not batch:
            return [_to_words(output) for output in function(*inputs)]
        outputs = [_np.empty(batch + result.shape, result.dtype) for result in results]
        for index in _np.ndindex(batch):
            for output, value in zip(outputs, function(*[array[index] for array in inputs])):
                output[index] = value
        return [_to_words(output) for output in outputs]

    def narrow(array: _t.Any) -> _t.Any:
        wide = array.dtype.itemsize == 8
        return _jax.lax.bitcast_convert_type(array, _np.uint32) if wide else array

    words = _jax.pure_callback(
        callback,
        [_jax.eval_shape(narrow, result) for result in results],
        *map(narrow, arrays),
        vmap_method="broadcast_all",
    )
    return [
        _jax.lax.bitcast_convert_type(w, r.dtype) if w.dtype != r.dtype else w
        for w, r in zip(words, results)
    ]


def _to_words(array: _checks.Array) -> _checks.Array:
    return array[..., None].view(_np.uint32) if array.itemsize == 8 else array


def _from_words(words: _checks.Array, dtype: _t.Any) -> _checks.Array:
    return _np.ascontiguousarray(words).view(dtype)[..., 0] if dtype.itemsize == 8 else words


def _outputs(op: _operator.Operator, *arrays: _t.Any) -> _Arrays:
    def run(*inputs: _checks.Array) -> _Arrays:
        outputs = _operator.Call(op, *inputs).forward()
        return outputs if isinstance(outputs, tuple) else [outputs]

    plan = _operator.make_plan(op, *[(array.shape, array.dtype) for array in arrays])
    results = [
        _jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in zip(plan.shapes, plan.dtypes)
    ]
    return _on_host(run, results, arrays)


@_functools.partial(_jax.custom_jvp, nondiff_argnums=(0,))
def _gradients(op: _operator.Operator, arrays: _Arrays, grad: _t.Any) -> _Arrays:
    def run(grad: _checks.Array, *inputs: _checks.Array) -> _Arrays:
        return [g for g in _operator.Call(op, *inputs).backward(grad) if g is not None]

    results = [_jax.ShapeDtypeStruct(arrays[i].shape, arrays[i].dtype) for i in op.differentiable()]
    return _on_host(run, results, [grad, *arrays])


@_gradients.defjvp
def _refuse(*_: object) -> _t.NoReturn:
    raise NotImplementedError("opsc operators have no second derivative")


def _backward(op: _operator.Operator, arrays: _Arrays, grads: _Arrays) -> tuple[_t.Any, ...]:
    found = dict(
        zip(op.differentiable(), _gradients(op, arrays, grads[op.outputs.index(_operator.FLOAT)]))
    )
    return tuple(found.get(i) for i in range(len(arrays)))


# A Hessian differentiates the forward pass of a gradient too.
_outputs_once = _jax.custom_jvp(_outputs, nondiff_argnums=(0,))
_outputs_once.defjvp(_refuse)
_forward = _jax.custom_vjp(_outputs, nondiff_argnums=(0,))
_forward.defvjp(lambda op, *arrays: (_outputs_once(op, *arrays), arrays), _backward)


@_functools.partial(_jax.jit, static_argnums=0)  # or each eager call would compile its callback
def _traced(op: _operator.Operator, *arrays: _t.Any) -> _Arrays:
    inputs = []
    for i, (array, role) in enumerate(zip(arrays, op.inputs.values())):
        if array.dtype == _jnp.bfloat16:
            array = array.astype(_jnp.float32)
        elif role is not _operator.Role.EXACT and array.dtype.kind != "f":
            array = array.astype(float)  # JAX's default float, since float64 may be disabled
        inputs.append(array if i in op.differentiable() else _jax.lax.stop_gradient(array))
    outputs = _forward(op, *inputs)
    if all(arrays[i].dtype == _jnp.bfloat16 for i in op.valued()):
        return [o.astype(_jnp.bfloat16) if o.dtype.kind == "f" else o for o in outputs]
    return outputs


def _apply(op: _operator.Operator, values: list[_t.Any]) -> _t.Any:
    if not op.static_shapes:
        raise ValueError(
            "JAX needs static shapes, and with these options the shape depends on the data"
        )
    arrays = [
        value
        if isinstance(value, _jax.Array) and not _jnp.iscomplexobj(value)
        else _checks.as_array(name, value)
        for name, value in zip(op.inputs, values)
    ]
    outputs = _traced(op, *arrays)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


__all__ = _operator.adapt_operators(globals(), _apply, lambda operator: operator.static_shapes)


def __getattr__(name: str) -> _t.Any:  # tells type checkers that the names are generated
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
