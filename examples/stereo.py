"""Disparity from a one-dimensional cost volume, then refined coarse to fine by warping.

The images are the motorcycle pair of Middlebury 2014 (Scharstein et al.), from scikit-image.
"""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage import color, data, filters, transform

import opsc

Image = NDArray[np.floating]


def describe(image: Image) -> Image:
    """Each pixel's 5x5 neighbourhood, with mean 0 and length near 1, as (1, 25, H, W)."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2, "edge"), (5, 5))
    patches = windows.reshape(1, *image.shape, 25).transpose(0, 3, 1, 2).astype(np.float32)
    patches -= patches.mean(1, keepdims=True)
    return patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 0.01)


def search(left: Image, right: Image, count: int, offset: int, window: int) -> Image:
    """The best of `count` displacements around `offset`, to a fraction of a pixel, negated."""
    scores = opsc.correlation(
        describe(left),
        describe(right),
        window,
        padding=window // 2,
        patch_size=(1, count),
        offset=(0, offset),
    )[0, 0]
    best = scores.argmax(0).clip(1, count - 2)
    before, peak, after = np.take_along_axis(scores, best + np.arange(-1, 2)[:, None, None], 0)
    fraction = (after - before) / np.maximum(2 * (2 * peak - before - after), 1e-6)
    return -(best + fraction.clip(-1, 1) - (count - 1) // 2 + offset)


def coarse_to_fine(left: Image, right: Image) -> Image:
    """Searches 18 disparities at a quarter of the size, and then only 7 around the estimate."""
    lefts, rights = (
        [transform.rescale(image, s) for s in (0.25, 0.5, 1)] for image in (left, right)
    )
    disparity = search(lefts[0], rights[0], 18, -9, 3)
    for fixed, moving in zip(lefts[1:], rights[1:]):
        smooth = filters.median(disparity, np.ones((5, 5)))
        disparity = 2 * transform.resize(smooth, fixed.shape)
        flow = np.stack([-disparity, np.zeros_like(disparity)])
        warped = opsc.flow_warp(moving[None, None], flow[None])[0, 0]
        disparity += search(fixed, warped, 7, 0, 7)
    return disparity


left_rgb, right_rgb, measured = data.stereo_motorcycle()
left, right = color.rgb2gray(left_rgb), color.rgb2gray(right_rgb)
estimates = {
    "full search": search(left, right, 64, -32, 7),
    "coarse to fine": coarse_to_fine(left, right),
}
for name, estimate in estimates.items():
    error = abs(estimate - measured)[np.isfinite(measured)]
    print(f"{name}: median error {np.median(error):.2f} px, {np.mean(error < 2):.1%} within 2 px")

figure = Figure(figsize=(11, 7.5), layout="constrained")
for axes, (name, picture) in zip(
    figure.subplots(2, 2).flat, {"left image": left_rgb, "measured": measured, **estimates}.items()
):
    axes.imshow(picture, vmin=0, vmax=64, cmap="turbo")
    axes.set(title=name, xticks=[], yticks=[])
figure.savefig("stereo.png")
print("saved stereo.png")
