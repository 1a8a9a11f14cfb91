"""A linear operator as a list of terms: a place in the output, one in the input, and a weight."""

from typing import Any

import numpy as np

from .types import Array, Shape

ALL = slice(None)


def applied(terms: Any, input: Array, shape: Shape) -> Array:
    output = np.zeros(shape)
    for to, source, weight in terms:
        output[to] += np.nan if source is None else weight * input[source]
    return output


def transposed(terms: Any, grad: Array, shape: Shape) -> list[Array]:
    return [applied([(b, a, weight) for a, b, weight in terms if b is not None], grad, shape)]
