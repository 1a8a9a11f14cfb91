"""Under ``jax.shard_map``, an array's type says along which axes of the mesh its values vary.

JAX sums the gradient of a shared array where that array is cast to a varying one. A result that
claimed to be shared would keep the gradient of one device alone.
"""

from typing import Any

import jax

from opsc._jax.host import Arrays


def _axes(kind: Any) -> frozenset[Any]:
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def _cast(array: Any, axes: frozenset[Any]) -> Any:
    if not (missing := tuple(axes - _axes(jax.typeof(array)))):
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, missing, to="varying")
    return jax.lax.pvary(array, missing)  # type: ignore[attr-defined]  # in older versions


def varying_like(others: Arrays, arrays: Arrays) -> list[Any]:
    """The arrays, cast to vary along every axis that one of the others does."""
    axes = frozenset().union(*[_axes(jax.typeof(other)) for other in jax.tree.leaves(others)])
    return [array if array is None else _cast(array, axes) for array in arrays]


def result_type(operand: Any, result: jax.ShapeDtypeStruct) -> Any:
    """It varies as this type of an operand does."""
    if not _axes(operand):
        return jax.core.ShapedArray(result.shape, result.dtype)
    whole = operand.sharding.update(spec=jax.sharding.PartitionSpec())
    return operand.update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=whole)
