import numpy as np
from cases import Record, call, derived
from draw import AWKWARD


def _curves(random, shape, count, **options):
    """Some leave the image. The last image has none."""
    outline = np.array([[0, 1, 2, 3, 3, 2, 1, 0], [0, 0, 0, 0, 2, 2, 2, 2]]).T / 4
    points = (
        outline + random.uniform(-0.3, 0.5, (count, 1, 2)) + random.normal(0, 0.2, (count, 8, 2))
    )
    points *= np.divide(shape[:1:-1], options["spatial_scale"])
    images = random.integers(0, max(shape[0] - 1, 1), count)
    beziers = np.column_stack([images, points.reshape(count, 16)])
    return call({"input": random.standard_normal(shape), "beziers": beziers}, **options)


def _any_curves(draw):
    arrays, options = _curves(
        draw.random,
        (draw.int(1, 3), draw.size(20), draw.int(1, 7), draw.int(1, 9)),
        draw.size(4),
        output_size=draw.ints(1, 3),
        spatial_scale=draw.one_of(1, 0.25),
        sampling_ratio=draw.int(0, 2),
        aligned=draw.one_of(True, False),
    )
    draw.spoiled(arrays["beziers"][:, 1:], [*AWKWARD[:3], 21.7])
    return arrays, options


def _borders(random, shape, count, pool_size):
    """Some boxes run backwards, or leave the image."""
    boxes = random.uniform(-0.25, 1.15, (shape[0], count, 4)) * np.tile(shape[:1:-1], 2)
    return call({"input": random.standard_normal(shape), "boxes": boxes}, pool_size=pool_size)


def _any_borders(draw):
    shape = draw.size(2), 4 * draw.size(10), draw.size(7), draw.size(9)
    arrays, options = _borders(draw.random, shape, draw.size(4), draw.int(1, 4))
    draw.spoiled(arrays["boxes"], [*AWKWARD[:3], 0.0, 12.625])
    return arrays, options


def _rois(random, shape, count, **options):
    size = np.divide(shape[:1:-1], options.get("spatial_scale", 1))
    low = random.uniform(-0.3, 0.8, (count, 2)) * size
    high = low + random.uniform(0.05, 0.9, (count, 2)) * size
    rois = np.column_stack([random.integers(0, max(shape[0] - 1, 1), count), low, high])
    return call({"features": random.standard_normal(shape), "rois": rois}, **options)


def _any_rois(draw):
    shape = draw.int(1, 3), draw.size(20), draw.size(7), draw.size(9)
    arrays, options = _rois(draw.random, shape, draw.size(4), output_size=draw.ints(1, 3))
    draw.spoiled(arrays["rois"][:, 1:], [*AWKWARD[:3], 0.0, 2.0, -2.375, 1e6])
    return arrays, options


def _seeds(random, shape, labels):
    return random.integers(1, labels, shape, np.int32) * (random.random(shape) < 0.12)


def _masks(random, shape, **options):
    masks = (random.random(shape) < 0.8).astype(np.uint8)
    return call(
        {"kernel_mask": masks, "internal_kernel_label": _seeds(random, shape[1:], 6)}, **options
    )


def _embedded(random, shape, distance=1.5):
    arrays = {
        "score": random.random(shape[:2]),
        "mask": random.random(shape[:2]) < 0.9,
        "embedding": random.standard_normal(shape),
        "kernel_label": _seeds(random, shape[:2], 6),
        "kernel_contour": (random.random(shape[:2]) < 0.8).astype(np.uint8),
    }
    return call(arrays, kernel_region_num=7, distance_threshold=distance)


def _any_embedded(draw):
    shape = draw.size(9), draw.size(9), draw.size(4)
    arrays, options = _embedded(draw.random, shape, draw.one_of(0, 1.5, 1e30))
    draw.spoiled(arrays["embedding"]), draw.spoiled(arrays["score"], [np.nan])
    return arrays, options


def _expanded(ops, masks, seeds, min_kernel_area=0):
    return seeds.new_tensor(ops.contour_expand(masks.byte(), seeds.int(), min_kernel_area, 6))


def _grouped(ops, score, mask, embedding, seeds, starts, **options):
    regions = ops.pixel_group(score, mask, embedding, seeds.int(), starts, **options)
    labels = 0 * seeds.int()
    for label, (_, area, *places) in enumerate(regions):
        assert len(places) == 2 * area
        labels[list(map(int, places[1::2])), list(map(int, places[::2]))] = label
    return labels, score.new_tensor([region[0] for region in regions])


RECORDS = [
    Record(
        "bezier_align",
        _any_curves,
        lambda random, n: _curves(random, (1, n, 2, 3), 1, output_size=(1, n), spatial_scale=1),
        samples=lambda random: [
            _curves(
                random,
                (1, 70, 7, 5),
                2,
                output_size=9,
                spatial_scale=0.5,
                sampling_ratio=2,
                aligned=False,
            ),
        ],
        errors=[({"beziers": np.full((5, 17), 3)}, "beziers must start with an image index")],
        gradients=["input"],
        dtype_from=["input"],
        tangents=["input"],
        lists=[{"beziers": (17,)}],
        emptied=lambda arrays: ["beziers"],
        uses_scratch=True,
        module=lambda modules, **options: modules.BezierAlign(**options),
        mmcv=lambda ops, *tensors, **options: ops.BezierAlign(**options)(*tensors),
    ),
    Record(
        "border_align",
        _any_borders,
        lambda random, n: _borders(random, (1, 4 * n, 2, 3), 2, 1),
        samples=lambda random: [
            _borders(random, (2, 12, 6, 9), 5, 4),
            _borders(random, (1, 280, 4, 5), 3, 2),
        ],
        errors=[
            ({"input": np.ones((2, 6, 6, 9))}, "multiple of 4"),
            ({"pool_size": 0}, "pool_size"),
        ],
        gradients=["input"],
        dtype_from=["input"],
        uses_scratch=True,
        module=lambda modules, **options: modules.BorderAlign(**options),
    ),
    Record(
        "prroi_pool",
        _any_rois,
        lambda random, n: _rois(random, (1, n, 2, 3), 1, output_size=(1, n)),
        samples=lambda random: [
            _rois(random, (1, 70, 7, 5), 2, output_size=(9, 8), spatial_scale=0.25),
        ],
        errors=[({"rois": np.full((5, 5), bad)}, "image index below 2") for bad in (2, 0.5)],
        gradients=["features", "rois"],
        tangents=["features"],
        lists=[{"rois": (5,)}],
        emptied=lambda arrays: ["rois"],
        uses_scratch=True,
        module=lambda modules, **options: modules.PrRoIPool(**options),
    ),
    Record(
        "contour_expand",
        lambda draw: _masks(
            draw.random,
            (draw.size(4), draw.size(9), draw.size(9)),
            min_kernel_area=draw.int(0, 3),
            like_mmcv=draw.one_of(False, True),
        ),
        lambda random, n: _masks(random, (2, 2, n)),
        samples=lambda random: [
            _masks(random, (4, 12, 15), min_kernel_area=4),
            _masks(random, (3, 12, 15), min_kernel_area=4, like_mmcv=True),
            _masks(random, (1, 5, 9), like_mmcv=True),
        ],
        errors=[
            ({"internal_kernel_label": np.full((6, 9), bad)}, "internal_kernel_label must hold")
            for bad in (-1, 2**21)
        ],
        emptied=lambda arrays: ["kernel_mask"],
        uses_scratch=True,
        in_torch=derived("contour_expand"),
        fixed_in_mmcv={"like_mmcv": True},
        mmcv=_expanded,
    ),
    Record(
        "pixel_group",
        _any_embedded,
        lambda random, n: _embedded(random, (2, n, 2)),
        samples=lambda random: [_embedded(random, (12, 15, 3))],
        errors=[({"kernel_region_num": 3}, "kernel_label must hold labels from 0 to 2")],
        dtype_from=["score", "embedding"],
        uses_scratch=True,
        flat=["embedding"],
        in_torch=derived("pixel_group"),
        mmcv=_grouped,
    ),
]
