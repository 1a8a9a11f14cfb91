"""Growing regions in mmcv's form, which takes arrays too and returns lists."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from opsc._core.checks import Array, Real
from opsc.torch._functions.derived import DERIVED

__all__ = ["contour_expand", "pixel_group"]


def _on_host(*arrays: Tensor | Array) -> list[Tensor]:
    """The results are lists, and callers mix NumPy's arrays with tensors from any device."""
    return [torch.as_tensor(array, device="cpu") for array in arrays]


def contour_expand(
    kernel_mask: Tensor | Array,
    internal_kernel_label: Tensor | Array,
    min_kernel_area: int,
    kernel_num: int,
    *,
    like_mmcv: bool = True,
) -> list[list[int]]:
    """`opsc.contour_expand`, as a list of rows, and by default like mmcv's.

    Parameters
    ----------
    kernel_num : int
        Has no effect.

    Examples
    --------
    >>> masks, seeds = torch.tensor([[[1, 1, 0]], [[1, 0, 0]]]), torch.tensor([[1, 0, 0]])
    >>> opsc.torch.contour_expand(masks, seeds, 0, 2)
    [[1, 1, 0]]
    """
    tensors = _on_host(kernel_mask, internal_kernel_label)
    area = max(min_kernel_area, 0)
    return DERIVED["contour_expand"](*tensors, area, like_mmcv=like_mmcv).tolist()


def pixel_group(
    score: Tensor | Array,
    mask: Tensor | Array,
    embedding: Tensor | Array,
    kernel_label: Tensor | Array,
    kernel_contour: Tensor | Array,
    kernel_region_num: int,
    distance_threshold: Real,
) -> list[list[float]]:
    """`opsc.pixel_group`, as a list for each label: its score, its area, then x, y, x, y, ...

    Examples
    --------
    >>> score, mask, seeds = torch.ones(1, 2), torch.ones(1, 2).bool(), torch.tensor([[1, 0]])
    >>> opsc.torch.pixel_group(score, mask, torch.zeros(1, 2, 1), seeds, seeds, 2, 1.0)
    [[0.0, 0.0], [1.0, 2.0, 0.0, 0.0, 1.0, 0.0]]
    """
    tensors = _on_host(score, mask, embedding, kernel_label, kernel_contour)
    labels, scores = DERIVED["pixel_group"](*tensors, kernel_region_num, distance_threshold)
    pixels = np.flatnonzero(labels.numpy() > 0)
    owners = labels.numpy().ravel()[pixels]
    y, x = np.divmod(pixels[owners.argsort(kind="stable")], labels.shape[1])
    areas = np.bincount(owners, minlength=kernel_region_num)
    regions = np.split(np.column_stack([x, y]).ravel(), 2 * areas.cumsum()[:-1])
    # The lists share these floats: making one for each pixel would take most of the time.
    coordinates = np.arange(max(labels.shape), dtype=float).astype(object)
    return [
        [mean, float(area), *coordinates[region].tolist()]
        for mean, area, region in zip(scores.tolist(), areas, regions)
    ]
