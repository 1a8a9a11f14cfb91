"""Polygons and sets of points, which may be flat rows or rows of pairs."""

from opsc._core.checks import Shape


def check_quads(name: str, shape: Shape, count: int | None = None) -> None:
    if tuple(shape[1:]) not in ((8,), (4, 2)) or (count is not None and shape[0] != count):
        rows = "N" if count is None else count
        raise ValueError(
            f"{name} must have shape ({rows}, 8) or ({rows}, 4, 2), got {tuple(shape)}"
        )


def check_sets(name: str, shape: Shape) -> None:
    is_flat, in_pairs = len(shape) == 2 and shape[1] % 2 == 0, tuple(shape[2:]) == (2,)
    if not (is_flat or in_pairs) or shape[1] == 0:
        raise ValueError(
            f"{name} must have shape (N, 2 * P) or (N, P, 2) with P > 0, got {tuple(shape)}"
        )
