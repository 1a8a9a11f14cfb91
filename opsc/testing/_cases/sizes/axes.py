"""The sizes at which kernels break: past a vector, a warp, a word or a tile, and all unlike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from opsc.testing._cases.case import Case, case

_DISTINCT = 3, 4, 5, 6, 7, 9, 10, 11, 13
_LONG, _MANY, _SHORT = 67, 259, 2


@dataclass(frozen=True)
class Sizes:
    """The length of each axis, as an attribute."""

    name: str
    long: dict[str, int]
    is_distinct: bool = False

    def __getattr__(self, axis: str) -> int:
        return self.long.get(axis, _SHORT)


def long(group: str) -> Sizes:
    """These axes are long, and the others short. A star marks a count of items."""
    lengths = {
        axis.removesuffix("*"): (_MANY if axis.endswith("*") else _LONG) + 2 * place
        for place, axis in enumerate(group.split())
    }
    names = [f"{length} {axis.replace('_', ' ')}" for axis, length in lengths.items()]
    return Sizes(" and ".join(names), lengths)


def sizes(*groups: str) -> Iterator[Sizes]:
    """All axes distinct, the first the shortest; and then each group of them long."""
    axes = dict.fromkeys(" ".join(groups).replace("*", "").split())
    yield Sizes("distinct sizes", dict(zip(axes, _DISTINCT[: len(axes)], strict=True)), True)
    yield from map(long, groups)


def sampling(name: str, *args: Any, **kwargs: Any) -> Case:
    """Between pixels. Along a long side, float32 places a sample ten times less exactly."""
    is_long = any(side in name for side in ("rows", "columns", "pixels"))
    return replace(case(name, *args, **kwargs), float32_tolerance=2e-3 if is_long else None)
