"""Correlation, its lookup and warping in PyTorch and NumPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scenes import Floats


def shift_and_multiply(
    compiled: bool, max_displacement: int, stride: int = 1, dilation_patch: int = 1
) -> Callable[..., Any]:
    import torch

    reach = max_displacement * dilation_patch
    shifts = range(0, 2 * reach + 1, dilation_patch)

    def correlate(first: Any, second: Any) -> Any:
        height, width = first.shape[2:]
        first, padded = first[..., ::stride, ::stride], torch.nn.functional.pad(second, [reach] * 4)
        planes = [
            (first * padded[..., y : y + height : stride, x : x + width : stride]).sum(1)
            for y in shifts
            for x in shifts
        ]
        return torch.stack(planes, 1).unflatten(1, (len(shifts), len(shifts)))

    if not compiled:
        return correlate
    torch.compiler.reset()
    return torch.compile(correlate, dynamic=False, fullgraph=True)


def banded_bmm(
    max_displacement: int, stride: int = 1, dilation_patch: int = 1
) -> Callable[..., Any]:
    """One product of rows for each vertical shift, of which only a band is kept.

    Positions that no displacement connects go to separate images first, so that they never meet.
    """
    import torch

    reach, step = max_displacement, dilation_patch // stride
    patch = 2 * reach + 1

    def by_rows(image: Any) -> Any:
        """(H, images, W, C), so that a vertical shift is a contiguous slice."""
        lattices = image[..., ::stride, ::stride].unflatten(3, (-1, step)).unflatten(2, (-1, step))
        return lattices.permute(2, 0, 3, 5, 4, 1).flatten(1, 3).contiguous()

    def correlate(first: Any, second: Any) -> Any:
        a, b = by_rows(first), torch.nn.functional.pad(by_rows(second), [0, 0, reach, reach])
        height, images, width, _ = a.shape
        volume = a.new_zeros(patch, height, images, width, patch)
        for shift in range(max(-reach, 1 - height), min(reach, height - 1) + 1):
            top, bottom = max(-shift, 0), min(height - shift, height)
            products = a[top:bottom] @ b[top + shift : bottom + shift].mT
            *outer, row, _ = products.stride()
            band = products.as_strided((*products.shape[:3], patch), (*outer, row + 1, 1))
            volume[shift + reach, top:bottom] = band
        volume = volume.unflatten(2, (-1, step, step)).permute(2, 0, 6, 1, 3, 5, 4)
        return volume.reshape(-1, patch, patch, height * step, width * step)

    return correlate


def numpy_block_matching(first: Floats, second: Floats, block: int, reach: int) -> Floats:
    size, patch = first.shape[-1], 2 * reach + 1
    tiles = (size // block, block) * 2
    padded, blocks = np.pad(second[0, 0], reach), first.reshape(tiles)
    sums = [
        np.einsum("aibj,aibj->ab", blocks, padded[y : y + size, x : x + size].reshape(tiles))
        for y, x in np.ndindex(patch, patch)
    ]
    return np.reshape(sums, (1, patch, patch, *tiles[::2]))


def grid_sample(padding: str = "zeros") -> Callable[..., Any]:
    """Takes (N, 2, rows, columns) coordinates in pixels, as opsc does."""
    import torch

    def sample(image: Any, coords: Any) -> Any:
        height, width = image.shape[2:]
        grid = coords * coords.new_tensor([2 / (width - 1), 2 / (height - 1)])[:, None, None] - 1
        return torch.nn.functional.grid_sample(
            image, grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=True
        )

    return sample


def grid_sample_warp() -> Callable[..., Any]:
    import torch

    sample = grid_sample()
    positions = functools.cache(
        lambda size: torch.tensor(np.indices(size, np.float32)[::-1].copy())
    )
    return lambda image, flow: sample(image, flow + positions(flow.shape[2:]))


def lookup_on_demand(radius: int) -> Callable[..., Any]:
    """A batch of the window's rows, since grid_sample has one thread for each image."""
    import torch

    sample, steps = grid_sample(), torch.arange(-radius, radius + 1.0)

    def look_up(first: Any, second: Any, coords: Any) -> Any:
        images = second.expand(len(steps), -1, -1, -1)
        offsets = [torch.stack([steps, dy.expand_as(steps)], 1)[..., None, None] for dy in steps]
        return torch.stack([(sample(images, coords + row) * first).sum(1) for row in offsets])[None]

    return look_up


def raft_all_pairs() -> Callable[..., Any]:
    """RAFT's own way, for one pair of images: 12 iterations over a volume of 4 levels."""
    import torch

    sample, steps = grid_sample(), torch.arange(-4, 5.0)
    window = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))

    def run(first: Any, second: Any, coords: Any) -> list[Any]:
        size = first.shape[2:]
        levels = [(first[0].flatten(1).T @ second[0].flatten(1)).view(-1, 1, *size)]
        for _ in range(3):
            levels.append(torch.nn.functional.avg_pool2d(levels[-1], 2))
        centres = coords[0].flatten(1).T[..., None, None]
        for _ in range(12):
            windows = [sample(level, centres / 2**i + window) for i, level in enumerate(levels)]
        return [found.view(1, *size, 9, 9).permute(0, 3, 4, 1, 2) for found in windows]

    return run
