"""When an array is close enough to the reference's."""

import numpy as np

from opsc._core.checks import Array

TOLERANCES = {"bfloat16": 5e-2, "float16": 1e-2, "float32": 2e-4, "float64": 1e-8}  # coarsest first
_LEAST_SIZE = 1e-3  # that an array counts as having, so that rounding passes for a true 0


def allowed_error(wanted: Array, tolerance: float) -> Array:
    """That share of each element, and of a tenth of the largest, since its terms may cancel."""
    sizes = np.where(np.isfinite(wanted), abs(wanted), 0).astype(np.float64)
    return tolerance * (sizes + sizes.max(initial=_LEAST_SIZE) / 10)


def difference(found: Array, wanted: Array, allowed: Array | float) -> str:
    """Says how they differ, to follow the array's name. It is empty if they agree."""
    if found.shape != wanted.shape:
        return f"has shape {found.shape}, but should have {wanted.shape}"
    with np.errstate(invalid="ignore"):
        excess = abs(found.astype(np.float64) - wanted) - allowed
    is_equal = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    excess = np.where(is_equal, 0, np.where(np.isnan(excess), np.inf, excess))
    if not (excess > 0).any():
        return ""
    wrong = np.argwhere(excess > 0)
    worst = np.unravel_index(excess.argmax(), excess.shape)
    spans = ", ".join(f"{axis.min()}:{axis.max() + 1}" for axis in wrong.T)
    return (
        f"is {found[worst].item()!r} at {[int(i) for i in worst]}, but should be "
        f"{wanted[worst].item()!r}. {len(wrong)} of {wanted.size} elements differ, "
        f"all in [{spans}]."
    )
