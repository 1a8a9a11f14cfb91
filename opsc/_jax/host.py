"""Calls a NumPy function on JAX arrays, through a callback to the host."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from opsc._core.checks import Array

Arrays: TypeAlias = Sequence[Any]  # with None for an absent one


def _to_words(array: Array) -> Array:
    return array[..., None].view(np.uint32) if array.itemsize == 8 else array


def _from_words(words: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(words).view(dtype)[..., 0] if dtype.itemsize == 8 else words


def on_host(function: Callable[..., Arrays], results: Arrays, arguments: Arrays) -> list[Any]:
    """Calls a NumPy function. Under vmap, one callback loops over the whole batch.

    A callback may run on another thread, where `jax.enable_x64` is not in force and 64-bit arrays
    would be rounded. They therefore travel both ways as pairs of 32-bit words.
    """
    arrays, structure = jax.tree.flatten(arguments)
    rank, dtypes = arrays[0].ndim, [array.dtype for array in arrays]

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
