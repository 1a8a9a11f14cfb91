"""The PSA mask as a strided copy in NumPy."""

import numpy as np
from scenes import Floats


def _psa_view(masks: Floats, psa_type: str, size: int) -> Floats:
    """The attention map as a view. The mask must reach the whole map from every position."""
    batch, _, height, width = masks.shape
    n, c, h, w = masks.strides
    start = masks[:, (size - 1) // 2 * (size + 1) :]
    target, position = (size * c, c), (h - size * c, w - c)
    strides = (*target, *position) if psa_type == "collect" else (*position, *target)
    return np.lib.stride_tricks.as_strided(
        start, (batch, height, width, height, width), (n, *strides)
    )


def numpy_psa_mask(masks: Floats, psa_type: str, size: int) -> Floats:
    batch, _, height, width = masks.shape
    if (margin := max(height, width) - 1 - (size - 1) // 2) > 0:
        padded = np.pad(
            masks.reshape(batch, size, size, -1), [(0, 0), *[(margin, margin)] * 2, (0, 0)]
        )
        masks, size = padded.reshape(batch, -1, height, width), size + 2 * margin
    return _psa_view(masks, psa_type, size).copy().reshape(batch, -1, height, width)


def numpy_psa_mask_backward(grad: Floats, psa_type: str, size: int) -> Floats:
    batch, _, height, width = grad.shape
    margin = max(max(height, width) - 1 - (size - 1) // 2, 0)
    wide = size + 2 * margin
    masks = np.zeros((batch, wide * wide, height, width), grad.dtype)
    _psa_view(masks, psa_type, wide)[...] = grad.reshape(batch, height, width, height, width)
    kept = slice(margin, margin + size)
    return masks.reshape(batch, wide, wide, -1)[:, kept, kept].reshape(batch, -1, height, width)
