"""One JAX primitive, which carries its own rules.

``jax.custom_vjp`` would rule out forward mode. ``jax.custom_jvp`` cannot transpose a callback, and
loses its rule inside a ``scan`` that is differentiated twice.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from opsc._jax.host import Arrays
from opsc._jax.shards import result_type, varying_like


class Rules(NamedTuple):
    """Functions of lists of arrays, in which None is an absent array or a derivative of 0."""

    run: Callable[[Arrays], Arrays]
    # Takes the operands and their changes. Returns the results and their tangents.
    jvp: Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]
    # Takes the operands, with None for those to transpose in, and the results' cotangents. Returns
    # the operands' cotangents.
    transpose: Callable[[Arrays, Arrays], Arrays]


class _Bound(NamedTuple):
    rules: Rules
    operands: Any  # where the Nones are
    results: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]


def _run(*leaves: Any, bound: _Bound) -> Arrays:
    return jax.tree.leaves(bound.rules.run(bound.operands.unflatten(leaves)))


def _unless_zero(derivatives: Arrays) -> Arrays:
    return [None if isinstance(d, ad.Zero) or d.dtype.kind != "f" else d for d in derivatives]


def _jvp(leaves: Arrays, changes: Arrays, bound: _Bound) -> tuple[Arrays, Arrays]:
    found = bound.rules.jvp(*map(bound.operands.unflatten, (leaves, _unless_zero(changes))))
    results, tangents = (varying_like(leaves, bound.results.flatten_up_to(list(a))) for a in found)
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [zero if t is None else t for t, zero in zip(tangents, zeros)]


def _transpose(cotangents: Arrays, *leaves: Any, bound: _Bound) -> Arrays:
    arrived = _unless_zero(cotangents)
    if all(cotangent is None for cotangent in arrived):
        return [None] * len(leaves)
    known = [None if ad.is_undefined_primal(leaf) else leaf for leaf in leaves]
    found = bound.rules.transpose(bound.operands.unflatten(known), bound.results.unflatten(arrived))
    pairs = zip(varying_like(arrived, bound.operands.flatten_up_to(list(found))), known)
    return [cotangent if leaf is None else None for cotangent, leaf in pairs]


def _batch(leaves: Arrays, axes: Sequence[int | None], bound: _Bound) -> tuple[Arrays, list[int]]:
    size = next(leaf.shape[axis] for leaf, axis in zip(leaves, axes) if axis is not None)
    batched = bound._replace(
        rules=Rules._make(jax.vmap(rule) for rule in bound.rules),
        shapes=tuple(jax.ShapeDtypeStruct((size, *s.shape), s.dtype) for s in bound.shapes),
    )
    batches = [batching.bdim_at_front(leaf, axis, size) for leaf, axis in zip(leaves, axes)]
    return _PRIMITIVE.bind(*batches, bound=batched), [0] * len(bound.shapes)


_PRIMITIVE = Primitive("opsc")
_PRIMITIVE.multiple_results = True
_PRIMITIVE.def_impl(_run)
_PRIMITIVE.def_abstract_eval(lambda first, *_, bound: [result_type(first, s) for s in bound.shapes])
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_run))
ad.primitive_jvps[_PRIMITIVE] = _jvp
ad.primitive_transposes[_PRIMITIVE] = _transpose
batching.primitive_batchers[_PRIMITIVE] = _batch


def bind(rules: Rules, operands: Arrays, results_like: Arrays) -> list[Any]:
    leaves, structure = jax.tree.flatten(list(operands))
    results, result_structure = jax.tree.flatten(list(results_like))
    shapes = tuple(jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results)
    bound = _Bound(rules, structure, result_structure, shapes)
    return bound.results.unflatten(_PRIMITIVE.bind(*varying_like(leaves, leaves), bound=bound))


def linear_map(
    push: Callable[[Arrays, Arrays], Arrays],
    pull: Callable[[Arrays, Arrays], Arrays],
    held: Arrays,
    changes: Arrays,
    results: Arrays,
) -> Arrays:
    """The tangents of `results`. A gradient runs only `pull`, and forward mode only `push`.

    Both take the `held` arrays, and then the changes or the results' cotangents.
    """
    count, is_moving = len(held), [change is not None for change in changes]
    present = len(jax.tree.leaves(held))

    def run(operands: Arrays) -> Arrays:
        return push(operands[:count], operands[count:])

    def jvp(operands: Arrays, moves: Arrays) -> tuple[Arrays, Arrays]:
        def moved(given: Arrays) -> Arrays:
            return run([x if new is None else new for x, new in zip(operands, given)])

        point = [None if move is None else x for x, move in zip(operands, moves)]
        return jax.jvp(moved, [point], [moves])

    def transpose(operands: Arrays, cotangents: Arrays) -> Arrays:
        if len(jax.tree.leaves(operands[:count])) < present:
            raise NotImplementedError("opsc transposes a tangent only in the changes")
        found = pull(operands[:count], cotangents)
        return [None] * count + [g if moves else None for g, moves in zip(found, is_moving)]

    floats = [r if r is not None and r.dtype.kind == "f" else None for r in results]
    if not any(is_moving) or not jax.tree.leaves(floats):
        return [None] * len(results)
    return bind(Rules(run, jvp, transpose), [*held, *changes], floats)
