"""A call that gpu.py times, with its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Prepare = Callable[[Any], Callable[..., Any]]  # takes a module, and gives a function of tensors


@dataclass
class Work:
    name: str
    function: Callable[..., Any]  # opsc's own, with its options
    arrays: list[Any]
    in_torch: Prepare
    peers: dict[str, Prepare]  # by module
    multiply_adds: float = 0
    leaves: list[int] = field(default_factory=list)  # the arrays that get a gradient
    reads_all: bool = True  # False if a pass may skip most of its inputs
    is_ordered: bool = True  # False if the peers list the same rows in another order
    own_arrays: list[Any] | None = None  # for `function`, if it takes others


def times(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def like_mmcv(name: str, function: Any, arrays: list[Any], prepare: Prepare, **more: Any) -> Work:
    return Work(name, function, arrays, prepare, {"mmcv.ops": prepare}, **more)
