"""Wrong kernels, derived from a right one: each misreads or miswrites one array of one pass."""

import inspect
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from cases import as_tuple


def _cut(array, axis, start):
    changed = array.copy()
    changed.swapaxes(0, axis)[start:] = 0
    return changed


def _ragged(array, axis):
    """The loop over whole tiles is right, and the one after it stops short."""
    size = array.shape[axis]
    return _cut(array, axis, size - 1) if size > 64 and size % 8 else array


def _first_for_all(array, axis):
    return np.broadcast_to(array.swapaxes(0, axis)[:1].swapaxes(0, axis), array.shape).copy()


def _exchanged(array, axes):
    return array.swapaxes(*axes).reshape(array.shape)


def _slips(rank):
    for axis in range(rank):
        for start in (4, 32, 64):
            yield f"cut at {start}", (axis - rank,), partial(_cut, axis=axis, start=start)
        yield "ragged", (axis - rank,), partial(_ragged, axis=axis)
        yield "first for all", (axis - rank,), partial(_first_for_all, axis=axis)
    for axes in itertools.combinations(range(-rank, 0), 2):
        yield "exchanged", axes, partial(_exchanged, axes=axes)


class Pass:
    """A call of an operator or of its backward function, and its right results."""

    def __init__(self, function, *args, **kwargs):
        self.function = function
        self.arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        self.right = as_tuple(function(**self.arguments))
        everything = self.arguments | dict(enumerate(self.right))
        if type(everything.get("grad_output")) is tuple:
            everything["grad_output"] = everything["grad_output"][0]
        self.arrays = {key: a for key, a in everything.items() if isinstance(a, np.ndarray)}

    def mutants(self):
        for key, array in self.arrays.items():
            for slip in _slips(array.ndim):
                yield Mutant(key, array.ndim, *slip)


class Mutant(NamedTuple):
    array: str | int  # an argument's name, or a result's position
    rank: int
    kind: str
    axes: tuple  # counted from the end
    change: Callable

    def shows_in(self, call):
        array = call.arrays.get(self.array)
        return np.ndim(array) == self.rank and not np.array_equal(self.change(array), array)

    def results(self, call):
        if isinstance(self.array, int):
            return tuple(self.change(r) if i == self.array else r for i, r in enumerate(call.right))
        given = call.arguments[self.array]
        changed = tuple(map(self.change, given)) if type(given) is tuple else self.change(given)
        return call.function(**call.arguments | {self.array: changed})
