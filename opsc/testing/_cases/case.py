"""One call of an operator, and the random arrays that go into it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from opsc._core.checks import Array


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    kinked: bool = False
    tied: bool = False
    float32_tolerance: float | None = None  # in place of the usual one; for gradients, if larger

    def __repr__(self) -> str:
        return f"<case {self.name!r}>"


Cases: TypeAlias = Iterator[Case]


def case(name: str, *args: Any, **kwargs: Any) -> Case:
    """Lists become arrays, and floats are rounded to what float32 holds."""

    def converted(value: Any) -> Any:
        if not isinstance(value, (list, np.ndarray)):
            return value
        array = np.array(value)
        return array.astype(np.float32).astype(np.float64) if array.dtype.kind == "f" else array

    return Case(name, tuple(map(converted, args)), {k: converted(v) for k, v in kwargs.items()})


def kinked(name: str, *args: Any, **kwargs: Any) -> Case:
    return replace(case(name, *args, **kwargs), kinked=True)


def tied(name: str, *args: Any, **kwargs: Any) -> Case:
    return replace(case(name, *args, **kwargs), tied=True)


def distant(*args: Any, **kwargs: Any) -> Case:
    return case("far from the origin", *args, **kwargs)


def giving_places(far: Case) -> Case:
    """Its results hold large coordinates, beside which the usual tolerance would pass anything."""
    return replace(far, float32_tolerance=3e-7)


def emptied(usual: Case, *positions: int) -> Case:
    """With no rows in the arguments at these positions."""
    args = [value[:0] if i in positions else value for i, value in enumerate(usual.args)]
    return case("empty input", *args, **usual.kwargs)


class Draw:
    """NumPy keeps the streams of RandomState the same in every version."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.RandomState(seed)

    def normal(self, *shape: int) -> Array:
        return self._state.standard_normal(shape)

    def uniform(self, low: Any, high: Any, *shape: int) -> Array:
        return self._state.uniform(low, high, shape)

    def integers(self, low: int, high: int, *shape: int) -> Array:
        return self._state.randint(low, high, shape, np.int64)

    def whole(self, low: int, high: int, *shape: int) -> Array:
        """Floats with many ties, on which arithmetic is exact."""
        return self.integers(low, high, *shape).astype(np.float64)

    def indices(self, count: int, *shape: int) -> Array:
        """The last is the largest, so that a result depends on both arrays' ends."""
        chosen = self.integers(0, count, *shape)
        chosen.flat[-1] = count - 1
        return chosen

    def among(self, pool: Any, *shape: int) -> Array:
        return np.asarray(pool)[self.integers(0, len(pool), *shape)]

    def inside(self, extent: Any, *shape: int) -> Array:
        """Places among so many pixels, clear of the kinks at whole ones. The last is at the end."""
        cells = np.floor(self.uniform(0, np.subtract(extent, 1), *shape))
        cells[..., -1, :] = np.broadcast_to(np.subtract(extent, 2), shape)[..., -1, :]
        return cells + self.uniform(0.05, 0.95, *shape)

    def permutation(self, count: int) -> Array:
        return self._state.permutation(count).astype(np.int64)
