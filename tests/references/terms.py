"""A linear operator as a list of terms: a place in the output, one in the input, and a weight."""

import numpy as np

ALL = slice(None)


def _applied(terms, input, shape):
    output = np.zeros(shape)
    for to, source, weight in terms:
        output[to] += np.nan if source is None else weight * input[source]
    return output


def _transposed(terms, grad, shape):
    return [_applied([(b, a, weight) for a, b, weight in terms if b is not None], grad, shape)]
