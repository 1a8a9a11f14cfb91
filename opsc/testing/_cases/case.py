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

    def permutation(self, count: int) -> Array:
        return self._state.permutation(count).astype(np.int64)
