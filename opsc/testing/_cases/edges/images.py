"""Cases for attention, matching, convolution and the losses."""

import numpy as np

from opsc.testing._cases.case import Cases, Draw, case, emptied


def psa_mask(draw: Draw) -> Cases:
    for kind in ("collect", "distribute"):
        yield (usual := case(kind, draw.normal(2, 9, 4, 4), kind, (3, 3)))
        yield case(f"{kind}, even and oblong", draw.normal(1, 8, 3, 5), kind, (4, 2))
        yield case(f"{kind}, a mask beyond the map", draw.normal(1, 35, 2, 3), kind, (5, 7))
    yield emptied(usual, 0)


def multi_scale_deformable_attn(draw: Draw) -> Cases:
    levels = draw.normal(2, 20, 2, 3), [[3, 4], [4, 2]], [0, 12]
    weights = draw.uniform(0, 1, 2, 3, 2, 2, 2)
    yield (usual := case("usual", *levels, draw.uniform(0, 1, *weights.shape, 2), weights))
    yield case("beyond the borders", *levels, draw.uniform(-0.4, 1.4, *weights.shape, 2), weights)
    yield emptied(usual, 0, 3, 4)


def correlation(draw: Draw) -> Cases:
    pair = draw.normal(2, 3, 5, 7), draw.normal(2, 3, 5, 7)
    yield (usual := case("usual", *pair, max_displacement=2))
    yield case("a dilated patch", *pair, max_displacement=2, dilation_patch=2)
    yield case(
        "kernel, stride and padding", *pair, kernel_size=3, stride=2, padding=1, max_displacement=1
    )
    yield case("an even and oblong patch", *pair, patch_size=(2, 5))
    yield case(
        "a dilated, oblong kernel", *pair, kernel_size=(2, 3), dilation=2, max_displacement=1
    )
    yield case("stereo, with a scale", *pair, patch_size=(1, 4), offset=(0, -2), scale=0.25)
    yield emptied(usual, 0, 1)


def sample_bilinear(draw: Draw) -> Cases:
    image, wide = draw.normal(2, 3, 4, 6), draw.uniform(-2, 7, 2, 2, 5, 4)
    yield (usual := case("usual", image, draw.uniform(0, 3, 2, 2, 3, 5)))
    yield case("beyond the borders", image, wide)
    yield case("border padding", image, wide, padding="border")
    yield case("whole pixels", image, draw.whole(-1, 7, 2, 2, 5, 4))
    yield case("repeated points", image, np.full((2, 2, 2, 3), 1.25))
    yield emptied(usual, 0, 1)


def flow_warp(draw: Draw) -> Cases:
    image = draw.normal(2, 3, 4, 6)
    yield (usual := case("usual", image, draw.uniform(-1, 1, 2, 2, 4, 6)))
    yield case("beyond the borders", image, draw.uniform(-5, 5, 2, 2, 4, 6))
    yield case("whole pixels", image, draw.whole(-1, 2, 2, 2, 4, 6))
    yield emptied(usual, 0, 1)


def correlation_lookup(draw: Draw) -> Cases:
    pair = draw.normal(2, 3, 2, 3), draw.normal(2, 3, 5, 7)
    yield (usual := case("usual", *pair, draw.uniform(1, 3, 2, 2, 2, 3), 1))
    yield case("beyond the borders", *pair, draw.uniform(-3, 9, 2, 2, 2, 3), 2)
    yield case("whole pixels", *pair, draw.whole(0, 5, 2, 2, 2, 3), 1)
    yield emptied(usual, 0, 1, 2)


def _convolutions(draw: Draw, is_modulated: bool) -> Cases:
    for name, kernel, size, spread, options in [
        ("usual", (3, 3), (4, 5), 0.5, {"padding": 1}),
        ("no offsets", (3, 3), (4, 5), 0, {"padding": 1}),
        ("beyond the borders", (3, 3), (2, 3), 3, {}),
        ("an even and oblong kernel", (2, 3), (2, 2), 1, {"stride": 2}),
        ("dilation", (2, 2), (2, 3), 1, {"dilation": 2}),
        ("groups", (1, 2), (4, 4), 1, {"groups": 2, "deform_groups": 2}),
        ("empty input", (3, 3), (2, 3), 1, {}),
    ]:
        batch, groups = 0 if name == "empty input" else 2, options.get("groups", 1)
        taps = groups * kernel[0] * kernel[1]
        arrays = [draw.normal(batch, 4, 4, 5), spread * draw.normal(batch, 2 * taps, *size)]
        weight = draw.normal(6, 4 // groups, *kernel)
        if is_modulated:
            arrays += [draw.uniform(0, 1, batch, taps, *size), weight, draw.normal(6)]
        else:
            arrays += [weight]
        yield case(name, *arrays, **options)


def deform_conv2d(draw: Draw) -> Cases:
    return _convolutions(draw, is_modulated=False)


def modulated_deform_conv2d(draw: Draw) -> Cases:
    return _convolutions(draw, is_modulated=True)


def masked_conv2d(draw: Draw) -> Cases:
    image, weight = draw.normal(2, 3, 4, 5), draw.normal(4, 3, 3, 3)
    yield (
        usual := case("usual", image, draw.whole(0, 2, 2, 4, 5), weight, draw.normal(4), padding=1)
    )
    mask = draw.whole(-1, 2, 2, 3, 3)
    yield case("an even and oblong kernel, and no bias", image, mask, weight[:, :, :2], None)
    yield case("no position is active", image, np.zeros((2, 2, 3)), weight, draw.normal(4))
    yield emptied(usual, 0, 1)


def carafe(draw: Draw) -> Cases:
    features = draw.normal(2, 4, 3, 4)
    yield (usual := case("usual", features, draw.normal(2, 9, 6, 8), 3))
    masks = draw.normal(2, 50, 9, 12)
    yield case(
        "groups, and a kernel beyond the map", features, masks, 5, group_size=2, scale_factor=3
    )
    yield emptied(usual, 0, 1)


def tin_shift(draw: Draw) -> Cases:
    clips = draw.normal(2, 4, 6, 3)
    yield (usual := case("usual", clips, [[1, 0, -2], [-1, 2, 1]]))
    yield case("beyond the clip", clips, [[4, -4], [3, -9]])
    yield emptied(usual, 0, 1)


def active_rotated_filter(draw: Draw) -> Cases:
    for name, shape in [("an oblong filter", (1, 2, 3)), ("usual", (2, 3, 3))]:
        turns = [draw.permutation(int(np.prod(shape))).reshape(shape) + 1 for _ in range(4)]
        yield (usual := case(name, draw.normal(2, 3, *shape), np.stack(turns, -1)))
    yield emptied(usual, 0)


def _focal_losses(draw: Draw, targets: list[int]) -> Cases:
    logits = 2 * draw.normal(6, 3)
    yield (usual := case("usual", logits, targets))
    yield case("weights, summed", logits, targets, draw.uniform(0.5, 2, 3), reduction="sum")
    yield case("no reduction", logits, targets, gamma=1.5, alpha=0.75, reduction="none")
    yield case("large logits", 40 * logits, targets, reduction="none")
    yield emptied(usual, 0, 1)


def sigmoid_focal_loss(draw: Draw) -> Cases:
    return _focal_losses(draw, [0, 1, 2, 3, 3, 1])  # 3 is the background


def softmax_focal_loss(draw: Draw) -> Cases:
    return _focal_losses(draw, [0, 1, 2, 2, 0, 1])
