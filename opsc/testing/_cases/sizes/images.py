"""Attention, matching, convolution and the losses."""

from functools import partial

import numpy as np

from opsc.testing._cases.case import Cases, Draw, case
from opsc.testing._cases.sizes.axes import sampling, sizes


def psa_mask(draw: Draw) -> Cases:
    for n in sizes("images", "rows mask_rows", "columns mask_columns"):
        mask = n.mask_rows, n.mask_columns
        input = draw.normal(n.images, mask[0] * mask[1], n.rows, n.columns)
        yield case(n.name, input, "collect", mask)
        yield case(f"{n.name}, distributed", input, "distribute", mask)


def multi_scale_deformable_attn(draw: Draw) -> Cases:
    for n in sizes("images", "heads", "levels", "points", "queries*", "channels", "rows columns"):
        shapes = np.vstack([draw.integers(2, 5, n.levels - 1, 2), [n.rows, n.columns]])
        shapes[0] = 3, 5
        areas = shapes.prod(1)
        each = n.images, n.queries, n.heads, n.levels, n.points
        places = (draw.inside(shapes[:, None, ::-1], *each, 2) + 0.5) / shapes[:, None, ::-1]
        yield sampling(
            n.name,
            draw.normal(n.images, areas.sum(), n.heads, n.channels),
            shapes,
            areas.cumsum() - areas,
            places,
            draw.uniform(0, 1, *each),
        )


def correlation(draw: Draw) -> Cases:
    for n in sizes(
        "images", "channels", "patch_rows rows", "patch_columns columns", "rows columns"
    ):
        pair = draw.normal(2, n.images, n.channels, n.rows, n.columns)
        yield case(n.name, *pair, patch_size=(n.patch_rows, n.patch_columns))


def sample_bilinear(draw: Draw) -> Cases:
    for n in sizes("images", "channels", "rows columns", "point_rows", "point_columns*"):
        places = draw.inside([n.columns, n.rows], n.images, n.point_rows, n.point_columns, 2)
        image = draw.normal(n.images, n.channels, n.rows, n.columns)
        yield sampling(n.name, image, np.moveaxis(places, -1, 1))


def flow_warp(draw: Draw) -> Cases:
    for n in sizes("images", "channels", "rows", "columns*"):
        flow = draw.inside(4, n.images, 2, n.rows, n.columns) - 1
        flow[..., -1, -1] = -0.25
        yield sampling(n.name, draw.normal(n.images, n.channels, n.rows, n.columns), flow)


def correlation_lookup(draw: Draw) -> Cases:
    for n in sizes("images", "rows", "columns", "channels", "other_rows other_columns"):
        places = draw.inside([n.other_columns, n.other_rows], n.images, n.rows, n.columns, 2)
        first = draw.normal(n.images, n.channels, n.rows, n.columns)
        second = draw.normal(n.images, n.channels, n.other_rows, n.other_columns)
        yield sampling(n.name, first, second, np.moveaxis(places, -1, 1), 3 if n.is_distinct else 1)
    centre = np.full((1, 2, 1, 1), 33.25)
    yield sampling("67 window rows and columns", first[:1, :, :1, :1], second[:1], centre, 33)


_CONVOLUTION = "groups", "images", "rows", "columns", "channels filters"


def _convolutions(draw: Draw, kind: str) -> Cases:
    """`rows` and `columns` are the output's. Each group has its own offsets."""
    for n in sizes(*_CONVOLUTION, "kernel_rows", "kernel_columns"):
        groups = n.groups if n.groups > 2 else 1
        kernel, output = (n.kernel_rows, n.kernel_columns), (n.rows, n.columns)
        if n.is_distinct:
            kernel = 1, 4  # for the reference's time
        taps = groups * kernel[0] * kernel[1]
        image = draw.normal(n.images, groups * n.channels, *np.add(output, kernel) - 1)
        weight = draw.normal(groups * n.filters, n.channels, *kernel)
        bias, offset = draw.normal(len(weight)), draw.inside(3, n.images, 2 * taps, *output) - 1
        if kind == "masked":
            mask = draw.indices(2, n.images, *output).astype(np.float64)
            yield case(n.name, image, mask, weight, bias, groups=groups)
        else:
            mask = draw.uniform(0, 1, n.images, taps, *output)
            rest = [weight] if kind == "plain" else [mask, weight, bias]
            options = {"groups": groups, "deform_groups": groups} if groups > 1 else {}
            yield sampling(n.name, image, offset, *rest, **options)


deform_conv2d = partial(_convolutions, kind="plain")
modulated_deform_conv2d = partial(_convolutions, kind="modulated")
masked_conv2d = partial(_convolutions, kind="masked")


def carafe(draw: Draw) -> Cases:
    for n in sizes("groups", "images", "rows", "columns", "channels"):
        groups = n.groups if n.groups > 2 else 1
        features = draw.normal(n.images, groups * n.channels, n.rows, n.columns)
        masks = draw.normal(n.images, groups * 9, 2 * n.rows, 2 * n.columns)
        yield case(n.name, features, masks, 3, group_size=groups)
    masks = draw.normal(1, 81, 5, 6)
    yield case("81 taps", draw.normal(1, 2, 5, 6), masks, 9, scale_factor=1)


def tin_shift(draw: Draw) -> Cases:
    for n in sizes("groups", "clips", "frames", "channels", "pixels*"):
        clips = draw.normal(n.clips, n.frames, n.groups * n.channels, n.pixels)
        shift = draw.indices(3, n.clips, n.groups) - 1
        shift[0, -1] = -1
        yield case(n.name, clips, shift)


def active_rotated_filter(draw: Draw) -> Cases:
    for n in sizes("orientations", "rows", "columns", "turns", "filters", "channels"):
        shape = n.orientations, n.rows, n.columns
        turns = [draw.permutation(int(np.prod(shape))).reshape(shape) + 1 for _ in range(n.turns)]
        yield case(n.name, draw.normal(n.filters, n.channels, *shape), np.stack(turns, -1))


def sigmoid_focal_loss(draw: Draw) -> Cases:
    for n in sizes("classes", "rows*"):
        logits, targets = 2 * draw.normal(n.rows, n.classes), draw.indices(n.classes, n.rows)
        weight = draw.uniform(0.5, 2, n.classes)
        yield case(n.name, logits, targets, weight, reduction="none")
    yield case(f"{n.name}, their mean", logits, targets)


softmax_focal_loss = sigmoid_focal_loss
