"""What the three adapters' tests of forward mode and second derivatives share."""

import functools

import numpy as np
import pytest
from cases import as_tuple, assert_matches, float_output
from records import DESCRIPTIONS, ORDINARY

import opsc

STEP = 1e-6


class Moving:
    """A case as a function of the arrays that have tangents, with finite differences of it."""

    def __init__(self, case):
        self.case, self.arrays = case, list(case.arrays.values())
        self.positions = [i for i, name in enumerate(case.arrays) if name in case.has("tangents")]
        self.point = [self.arrays[i] for i in self.positions]
        random = np.random.default_rng(2)
        self.changes = [random.uniform(-1, 1, array.shape) for array in self.point]

    def __repr__(self):
        return repr(self.case)

    def function(self, run, convert=np.asarray):
        """`run` takes all the arrays, and returns the float output."""
        return self.case.moving(run, [*map(convert, self.arrays)], self.positions)

    def _difference(self, function):
        ahead, behind = (
            function([x + step * v for x, v in zip(self.point, self.changes)])
            for step in (STEP, -STEP)
        )
        with np.errstate(invalid="ignore"):
            return [np.nan_to_num((a - b) / (2 * STEP)) for a, b in zip(ahead, behind)]

    def _vjp(self, point):
        return self.function(functools.partial(opsc.vjp, self.case.function, **self.case.options))(
            *point
        )

    @functools.cached_property
    def tangent(self):
        return self._difference(lambda point: [float_output(self._vjp(point)[0])])[0]

    @functools.cached_property
    def curvature(self):
        """The slope along `changes` of the gradients of `case.grad`."""

        def gradients(point):
            found = self._vjp(point)[1](self.case.grad)
            return [found[i] for i in self.positions]

        return self._difference(gradients)

    def check(self, actual, expected):
        """Rounding is relative to the gradients that were subtracted."""
        size = max(abs(array[np.isfinite(array)]).max(initial=0) for array in self.case.expected)
        actual = [np.asarray(array) for array in actual]
        assert_matches(actual, expected, np.float64, 1e-6, cancelling=100 * size / STEP)


def _kind(case):
    op = DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]
    return op.name, bool(case.has("tangents"))


def _missing(case):
    return [i for i in case.positions if list(case.arrays)[i] not in case.has("tangents")]


def _constant(case):
    """The float arguments whose slope a user would miss."""
    if not any(output.dtype.kind == "f" for output in as_tuple(case.outputs)):
        return []
    known = *case.record.gradients, *case.record.flat
    return [name for name, a in case.arrays.items() if a.dtype.kind == "f" and name not in known]


# Of each kind of call, the one with the most arrays.
_KINDS = list({_kind(c): c for c in sorted(ORDINARY, key=lambda c: -len(c.arrays))[::-1]}.values())
ALL_WITH_TANGENTS = [Moving(case) for case in ORDINARY if case.has("tangents")]
WITH_TANGENTS = [moving for moving in ALL_WITH_TANGENTS if moving.case in _KINDS]
WITHOUT_TANGENTS = [(case, position) for case in _KINDS for position in _missing(case)]
WITHOUT_GRADIENTS = [(case, name) for case in _KINDS for name in _constant(case)]
FLAT = [(case, name) for case in _KINDS for name in case.record.flat]


def each(names, items, keep=lambda case: True):
    def case_of(item):
        return item[0] if isinstance(item, tuple) else item.case

    return pytest.mark.parametrize(names, [i for i in items if keep(case_of(i))], ids=repr)
