"""Names for the definitions' annotations."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = tuple[Array, ...]
Gradients: TypeAlias = Sequence[Array | None]
Ints: TypeAlias = int | Sequence[int] | Array  # one for all axes, or one for each
Shape: TypeAlias = Sequence[int]
