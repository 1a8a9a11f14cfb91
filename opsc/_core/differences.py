"""Judges one argument's gradient by central differences, allowing for the function's rounding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opsc._core.checks import Array
from opsc._core.gradient_problems import Problem

# Rounding drowns a small step far from the origin, and curvature spoils a large one near a pole.
# A wrong gradient fails them all. The first is the usual one.
_STEP_FACTORS = {np.float64: (1, 30, 1000, 1 / 30, 1 / 1000), np.float32: (1000, 30_000, 30)}
_ROUNDINGS = 8  # that one result may be off by
_FLOAT32_RTOL = 2e-3
_MOST_NOISE = 1e-7  # in a float64 slope, where a larger step could do better


class Tolerance(NamedTuple):
    eps: float
    rtol: float
    atol: float


class Slopes(NamedTuple):
    claimed: float
    found: float
    step: float

    @property
    def error(self) -> float:
        return abs(self.claimed - self.found)


def _norm(*arrays: Array) -> float:
    return float(np.linalg.norm([np.linalg.norm(a[np.isfinite(a)]) for a in arrays]))


class Judge:
    """The outputs are summed with random weights, so that one backward pass covers them all."""

    def __init__(
        self,
        problem: Problem,
        weights: Sequence[Array],
        position: int,
        gradient: Array,
        tolerance: Tolerance,
    ) -> None:
        self.problem, self.weights, self.position = problem, weights, position
        self.value, self.gradient = problem.values[position], gradient.astype(np.float64)
        self.dtype: Any = np.float32 if self._computes_in_float32() else np.float64
        self.steps = [tolerance.eps * factor for factor in _STEP_FACTORS[self.dtype]]
        is_narrow = self.dtype is np.float32 or gradient.dtype == np.float32
        self.rtol = max(tolerance.rtol, _FLOAT32_RTOL * is_narrow)
        self.norm = _norm(self.gradient)

        rounding = _ROUNDINGS * np.finfo(self.dtype).eps / 2
        outputs = [w * output for w, output in zip(weights, self._outputs(self.value))]
        self.noise = rounding * _norm(*outputs, self.gradient * self.value)
        self.floor = tolerance.atol + _ROUNDINGS * np.finfo(np.float64).eps * _norm(*weights)

    def _outputs(self, value: Array) -> list[Array]:
        values = self.problem.values.copy()
        values[self.position] = np.asarray(value)
        return self.problem.outputs(values)

    def _computes_in_float32(self) -> bool:
        """It then returns only float32's numbers, or ignores a change that float32 cannot hold."""
        with np.errstate(over="ignore"):
            rounded = self.value.astype(np.float32).astype(np.float64)
            if not np.isfinite(rounded).all():
                return False
            plain, nudged = self._outputs(rounded), self._outputs(rounded * (1 + 2**-26))
            moved = self._outputs(self.value + 1e-9 * np.pi)
            return any(output.dtype == np.float32 for output in plain) or (
                bool(rounded.any() and self.gradient.any())
                and (
                    all(np.array_equal(a, b) for a, b in zip(plain, nudged))
                    or all(np.array_equal(a, a.astype(np.float32)) for a in [*nudged, *moved])
                )
            )

    def slopes(self, direction: Array, step: float) -> Slopes:
        least = 8 * np.spacing(abs(self.value).astype(self.dtype))  # a smaller step would be none
        move = np.fmax(step, least) * direction
        after, before = self.value + move, self.value - move
        changes = zip(self.weights, self._outputs(after), self._outputs(before))
        found = sum(np.sum(w * (a.astype(np.float64) - b)) for w, a, b in changes)
        claimed = np.sum(self.gradient * (after - before))  # far from 0, the step is rounded
        return Slopes(claimed / (2 * step), float(found) / (2 * step), step)

    def _allowance(self, step: float, scale: float) -> float:
        """For rounding. It is limited, or anything would pass at a step that rounding drowns."""
        usual = self.noise / self.steps[0]
        if self.dtype is np.float32:
            return max(usual, min(self.noise / step, 0.01 * scale))
        return max(min(usual, _MOST_NOISE), self.noise / max(self.steps))

    def disagreement(self, direction: Array, scale: float) -> Slopes | None:
        """The slopes at the usual step, unless some step agrees within `rtol` of `scale`."""
        tried = []
        for step in self.steps:
            tried.append(self.slopes(direction, step))
            if tried[-1].error <= self.floor + self.rtol * scale + self._allowance(step, scale):
                return None
        # Terms that cancel leave more noise than the outputs suggest. The two least steps show it.
        seen = max(slopes.error * slopes.step for slopes in tried[-2:]) * _ROUNDINGS / self.steps[0]
        if self.dtype is np.float64 and tried[0].error <= min(seen, _MOST_NOISE):
            return None
        return tried[0]

    def along(self, indices: Sequence[int], direction: Array) -> Array:
        """`direction` at these flat indices, and 0 elsewhere."""
        part = np.zeros(self.value.size)
        part[list(indices)] = direction.ravel()[list(indices)]
        return part.reshape(self.value.shape)

    def worst_element(self, direction: Array) -> int:
        """By halving: it follows the half of the elements that disagrees more."""
        indices = range(self.value.size)
        while len(indices) > 1:
            halves = indices[: len(indices) // 2], indices[len(indices) // 2 :]
            indices = max(
                halves,
                key=lambda half: self.slopes(self.along(half, direction), self.steps[0]).error,
            )
        return indices[0]
