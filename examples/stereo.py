"""Disparity from a one-dimensional cost volume, coarse to fine by warping, and then by a lookup.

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


def peak(scores: Image) -> Image:
    """Where the scores are highest along their first axis, to a fraction of a step."""
    best = scores.argmax(0).clip(1, len(scores) - 2)
    before, top, after = np.take_along_axis(scores, best + np.arange(-1, 2)[:, None, None], 0)
    fraction = (after - before) / np.maximum(2 * (2 * top - before - after), 1e-6)
    return best + fraction.clip(-1, 1)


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
    return -(peak(scores) - (count - 1) // 2 + offset)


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


def refine(left: Image, right: Image, disparity: Image) -> Image:
    """Smooths, looks up the costs around each pixel's match, and moves to their peak."""
    first, second = describe(left), describe(right)
    y, x = np.indices(left.shape, np.float32)
    for _ in range(3):
        disparity = filters.median(disparity, np.ones((7, 7))).astype(np.float32)
        window = opsc.correlation_lookup(first, second, np.stack([x - disparity, y])[None], 2)
        along_x = filters.gaussian(window[0, 2], 1.5, channel_axis=0)
        disparity -= peak(along_x) - 2
    return disparity


left_rgb, right_rgb, measured = data.stereo_motorcycle()
left, right = color.rgb2gray(left_rgb), color.rgb2gray(right_rgb)
estimates = {
    "full search": search(left, right, 64, -32, 7),
    "coarse to fine": coarse_to_fine(left, right),
}
estimates["coarse to fine, after the lookup"] = refine(left, right, estimates["coarse to fine"])
for name, estimate in estimates.items():
    error = abs(estimate - measured)[np.isfinite(measured)]
    errors = f"mean error {error.mean():.2f} px, median {np.median(error):.3f}"
    print(f"{name}: {errors}, {np.mean(error < 2):.1%} within 2 px")

figure = Figure(figsize=(15, 7.5), layout="constrained")
pictures = {"left image": left_rgb, "right image": right_rgb, "measured": measured, **estimates}
for axes, (name, picture) in zip(figure.subplots(2, 3).flat, pictures.items()):
    axes.imshow(picture, vmin=0, vmax=64, cmap="turbo")
    axes.set(title=name, xticks=[], yticks=[])
figure.savefig("stereo.png")
print("saved stereo.png")
