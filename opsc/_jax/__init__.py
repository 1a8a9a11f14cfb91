"""Runs an operator on JAX arrays, and gives it its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opsc._core import tangents
from opsc._core.call import Call
from opsc._core.checks import Array, as_array
from opsc._core.description import Float, Geometry, Needed, Operator, Spec, make_plan
from opsc._core.state import Operands, pack_state, restore_state, state_size
from opsc._jax.host import Arrays, on_host
from opsc._jax.primitive import Rules, bind, linear_map

_STOPPER = "jax.lax.stop_gradient"


def _present(arrays: Arrays) -> dict[int, Any]:
    return {position: array for position, array in enumerate(arrays) if array is not None}


def _types(arrays: Arrays) -> dict[int, tuple[Any, Any]]:
    return {position: (array.shape, array.dtype) for position, array in _present(arrays).items()}


def _require_linear(op: Operator, positions: list[int]) -> None:
    """Two inputs that are linear each may be factors of a product. A bias is only added."""
    names = [list(op.inputs)[position] for position in positions]
    if not all(map(op.is_linear_in, names)) or len(set(names) - {"bias"}) > 1:
        raise NotImplementedError(
            f"opsc's {op.name} has no transpose in {' and '.join(names)}: use jax.vjp"
        )


def _outputs(op: Operator, arrays: Arrays, with_state: bool = False) -> list[Any]:
    plan = make_plan(op, *[a if a is None else (a.shape, a.dtype) for a in arrays])
    declared: list[Any] = list(zip(plan.shapes, plan.dtypes))[: len(op.outputs)]
    declared += [((state_size(op, plan),), np.int32)] * with_state
    shapes = [jax.ShapeDtypeStruct(s, jax.dtypes.canonicalize_dtype(d)) for s, d in declared]
    types = _types(arrays)

    def run(*inputs: Array) -> Arrays:
        call = Call(op, *inputs)
        return call.outputs() + ([pack_state(call)] if with_state else [])

    def push(held: Arrays, changes: Arrays) -> Arrays:
        first = next(i for i, shape in enumerate(shapes) if shape.dtype.kind == "f")
        tangents.require_gradients(op, first, _present(changes), _STOPPER)
        _, *primals = held
        tangent = tangents.tangent(_JAX, op, primals, _present(changes))
        return [tangent if position == first else None for position in range(len(shapes))]

    def jvp(inputs: Arrays, changes: Arrays) -> tuple[Arrays, Arrays]:
        needed, moving = [change is not None for change in changes], list(_present(changes))

        def pull(held: Arrays, cotangents: Arrays) -> Arrays:
            for position in _present(cotangents):
                tangents.require_gradients(op, position, moving, _STOPPER)
            state, *primals = held
            grads = [cotangents[position] for position in op.differentiable_outputs]
            return _gradients(op, needed, Operands(grads, state, primals))

        results = _outputs(op, inputs, bool(op.saved))
        state, results = results[-1] if op.saved else None, results[: len(shapes)]
        return results, linear_map(push, pull, [state, *inputs], changes, results)

    def transpose(known: Arrays, cotangents: Arrays) -> Arrays:
        """The gradient of a linear map is the same everywhere, so it is taken at 0."""
        zeros = {i: jnp.zeros(*kind) for i, kind in types.items() if known[i] is None}
        _require_linear(op, list(zeros))
        inputs = [zeros.get(position, array) for position, array in enumerate(known)]
        grads = [cotangents[position] for position in op.differentiable_outputs]
        needed = [position in zeros for position in range(len(known))]
        return _gradients(op, needed, Operands(grads, None, inputs))

    return bind(Rules(lambda inputs: on_host(run, shapes, inputs), jvp, transpose), arrays, shapes)


def _gradients(op: Operator, needed: Needed, operands: Operands) -> list[Any]:
    """An entry for each input."""
    owners = [position for position, is_needed in enumerate(needed) if is_needed]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (operands.inputs[i] for i in owners)]
    named = functools.partial(Operands.of, op)
    present = list(_present([operands.state, *operands.inputs]))

    def run(*given: Any) -> Arrays:
        grads, state, inputs = named(given)
        call = Call(op, *inputs)
        if state is not None:
            restore_state(call, state)
        return [g for g in call.gradients(grads, needed) if g is not None]

    def curvature(at: Operands, changes: dict[int, Any], wanted: list[int]) -> Any:
        return tangents.tangent_and_curvature(_JAX, op, at.inputs, changes, at.grads[-1], wanted)

    def by_owner(cotangents: Arrays) -> dict[int, Any]:
        return {owners[k]: cotangent for k, cotangent in _present(cotangents).items()}

    def push(held: Arrays, flat_changes: Arrays) -> Arrays:
        at, changes = named(held), named(flat_changes)
        totals = [jnp.zeros(shape.shape, shape.dtype) for shape in shapes]
        if _present(changes.grads):
            totals = jax.tree.leaves(_gradients(op, needed, at._replace(grads=changes.grads)))
        if not (moving := _present(changes.inputs)):
            return totals
        tangents.require_gradients(op, op.differentiable_outputs[0], moving, _STOPPER)
        _, found = curvature(at, moving, owners)
        return [total + found.get(position, 0) for position, total in zip(owners, totals)]

    def jvp(given: Arrays, changes: Arrays) -> tuple[Arrays, Arrays]:
        moving = list(_present(named(changes).inputs))

        def pull(held: Arrays, cotangents: Arrays) -> Arrays:
            by_grad, found = curvature(named(held), by_owner(cotangents), moving)
            return Operands([by_grad], None, [*map(found.get, range(len(needed)))]).flat()

        results = jax.tree.leaves(_gradients(op, needed, named(given)))
        return results, linear_map(push, pull, given, changes, results)

    def transpose(known: Arrays, cotangents: Arrays) -> Arrays:
        _, state, inputs = named(known)
        if list(_present([state, *inputs])) != present:
            raise NotImplementedError(
                f"the gradient of opsc's {op.name} has no transpose in the inputs: use jax.vjp"
            )
        by_grad = tangents.tangent(_JAX, op, inputs, by_owner(cotangents))
        return Operands([by_grad], None, [None] * len(inputs)).flat()

    rules = Rules(lambda given: on_host(run, shapes, given), jvp, transpose)
    results = bind(rules, operands.flat(), shapes)
    return [*map(dict(zip(owners, results)).get, range(len(needed)))]


@functools.partial(jax.jit, static_argnums=0)  # or each eager call would compile its callback
def _traced(op: Operator, *arrays: Any) -> Arrays:
    inputs: list[Any] = []
    narrow = True
    for position, (array, spec) in enumerate(zip(arrays, op.inputs.values())):
        if array is None:
            inputs.append(None)
            continue
        narrow &= array.dtype == jnp.bfloat16 or not isinstance(spec, Float)
        if array.dtype == jnp.bfloat16:
            array = array.astype(jnp.float32)
        elif isinstance(spec, (Float, Geometry)) and array.dtype.kind != "f":
            array = array.astype(float)  # JAX's default float, since float64 may be disabled
        inputs.append(array if tangents.has_slope(op, position) else jax.lax.stop_gradient(array))
    outputs = _outputs(op, inputs)
    return [o.astype(jnp.bfloat16) if narrow and o.dtype.kind == "f" else o for o in outputs]


_JAX: tangents.Framework = tangents.Framework(
    numpy=jnp,
    outputs=lambda op, arrays: _traced(op, *arrays),
    dtype_of=lambda array: array.dtype,
    cast=jnp.asarray,
    vjp=lambda function, arrays: jax.vjp(lambda *a: function(a), *arrays),
)


def _without_wrapping(name: str, spec: Spec, array: Any) -> Any:
    """Without x64, JAX would keep only the low 32 bits of each integer."""
    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype.kind not in "iu" or narrow.itemsize == array.dtype.itemsize:
        return array
    values, limits = np.asarray(array), np.iinfo(narrow)
    if isinstance(spec, (Float, Geometry)):
        return values.astype(float)
    for extreme in (int(values.min(initial=0)), int(values.max(initial=0))):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(f"{name} must fit in {narrow} without jax.enable_x64, got {extreme}")
    return values


def apply(op: Operator, values: list[Any]) -> Any:
    if not op.static_shapes:
        raise ValueError(
            "JAX needs static shapes, and with these options the shape depends on the data"
        )

    def converted(name: str, value: Any) -> Any:
        if value is None and op.inputs[name].optional:
            return None
        if not isinstance(value, jax.Array) or jnp.iscomplexobj(value):
            value = as_array(name, value)
        is_traced = isinstance(value, jax.core.Tracer)
        return value if is_traced else _without_wrapping(name, op.inputs[name], value)

    outputs = _traced(op, *map(converted, op.inputs, values))
    return tuple(outputs) if len(outputs) > 1 else outputs[0]
