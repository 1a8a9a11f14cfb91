import numpy as np
from cases import Record, call, derived
from draw import AWKWARD


def _boxes(random, shape, size, scale):
    """Some leave the image."""
    size = np.divide(size, scale)
    low, high = [*(-0.2 * size), *(0.05 * size), -7], [*(1.1 * size), *size, 7]
    return random.uniform(low, high, (*shape, 5))


def _rois(key, random, shape, count, **options):
    boxes = _boxes(random, [count], shape[:1:-1], options["spatial_scale"])
    rois = np.column_stack([random.integers(0, max(shape[0] - 1, 1), count), boxes])
    return call({key: random.standard_normal(shape), "rois": rois}, **options)


def _any_rois(key, draw, channels, **options):
    shape = draw.int(1, 3), channels, draw.size(7), draw.size(9)
    options |= {"spatial_scale": draw.one_of(1, 0.25), "clockwise": draw.one_of(False, True)}
    arrays, options = _rois(key, draw.random, shape, draw.size(4), **options)
    draw.spoiled(arrays["rois"][:, 1:], [*AWKWARD[:3], -2.3, 21.7])
    draw.spoiled(arrays[key])
    return arrays, options


def _any_riroi(draw):
    count = draw.int(1, 8)
    options = {
        "out_size": draw.ints(1, 3),
        "num_samples": draw.int(0, 2),
        "num_orientations": count,
        "like_mmcv": draw.one_of(False, True),
    }
    return _any_rois("features", draw, count * draw.size(3), **options)


def _pixel_boxes(random, shape, **options):
    boxes = _boxes(random, (shape[0], *shape[2:]), shape[2:], options.get("spatial_scale", 0.125))
    return call({"features": random.standard_normal(shape), "best_rbboxes": boxes}, **options)


def _any_pixel_boxes(draw):
    shape = draw.size(2), draw.size(20), draw.size(4), draw.size(5)
    arrays, options = _pixel_boxes(
        draw.random, shape, points=draw.one_of(1, 5), like_mmcv=draw.one_of(False, True)
    )
    draw.spoiled(arrays["best_rbboxes"], AWKWARD[:3])
    draw.spoiled(arrays["features"])
    if draw.one_of(False, True):
        arrays["best_rbboxes"] = arrays["best_rbboxes"].reshape(-1, 5)
    return arrays, options


def _roi_record(name, key, samples, generate, tail_options, module, **more):
    return Record(
        name,
        generate,
        lambda random, n: _rois(key, random, (1, n, 2, 3), 1, spatial_scale=1, **tail_options(n)),
        samples=lambda random: [
            _rois(key, random, shape, 5, **options) for shape, options in samples
        ],
        errors=[({"rois": np.full((3, 6), bad)}, "image index below 2") for bad in (2, np.nan)],
        gradients=[key],
        tangents=[key],
        dtype_from=[key],
        lists=[{"rois": (6,)}],
        emptied=lambda arrays: ["rois"],
        uses_scratch=True,
        module=lambda modules, **options: getattr(modules, module)(**options),
        **more,
    )


RECORDS = [
    _roi_record(
        "roi_align_rotated",
        "input",
        [
            (
                (1, 139, 7, 5),
                {"output_size": 3, "spatial_scale": 0.25, "sampling_ratio": 2, "clockwise": True},
            ),
            ((1, 2, 7, 5), {"output_size": 2, "spatial_scale": 2, "aligned": False}),
        ],
        lambda draw: _any_rois(
            "input",
            draw,
            draw.size(20),
            output_size=draw.ints(1, 3),
            sampling_ratio=draw.int(0, 3),
            aligned=draw.one_of(True, False),
        ),
        lambda n: {"output_size": (1, n)},
        "RoIAlignRotated",
        mmcv=lambda ops, *tensors, **options: ops.RoIAlignRotated(**options)(*tensors),
    ),
    _roi_record(
        "riroi_align_rotated",
        "features",
        [
            ((3, 16, 6, 9), {"out_size": (2, 3), "spatial_scale": 0.5, "clockwise": True} | more)
            for more in ({}, {"like_mmcv": True})
        ],
        _any_riroi,
        lambda n: {"out_size": (1, n), "num_orientations": n},
        "RiRoIAlignRotated",
        in_torch=derived("riroi_align_rotated"),
        fixed_in_mmcv={"like_mmcv": True},
    ),
    Record(
        "rotated_feature_align",
        _any_pixel_boxes,
        lambda random, n: _pixel_boxes(random, (1, n, 1, n)),
        samples=lambda random: [
            _pixel_boxes(random, (2, 3, 4, 5), points=5, like_mmcv=True),
            _pixel_boxes(random, (1, 70, 3, 9), spatial_scale=0.5, like_mmcv=True),
        ],
        errors=[({"points": 2}, "points must be one of")],
        gradients=["features"],
        tangents=["features"],
        dtype_from=["features"],
        uses_scratch=True,
        in_torch=derived("rotated_feature_align"),
        fixed_in_mmcv={"like_mmcv": True},
        mmcv=lambda ops, *tensors, **options: ops.rotated_feature_align(*tensors, **options),
    ),
]
