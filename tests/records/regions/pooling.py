import numpy as np
from cases import Record, call, unless
from draw import DENORMAL


def _regions(random, shape, count, output_size=(2, 3), deforms=False, **options):
    """Some RoIs leave the image. The last image has none."""
    size = np.divide(shape[:1:-1], options.get("spatial_scale", 1))
    low = random.uniform(-0.3, 0.8, (count, 2)) * size
    high = low + random.uniform(0.05, 0.9, (count, 2)) * size
    rois = np.column_stack([random.integers(0, max(shape[0] - 1, 1), count), low, high])
    arrays = {"input": random.standard_normal(shape), "rois": rois}
    if deforms:
        arrays["offset"] = random.standard_normal((count, 2, *np.broadcast_to(output_size, 2)))
    return call(arrays, output_size=output_size, **options)


def _usual(random, **options):
    yield _regions(random, (1, 139, 7, 5), 2, (9, 8), spatial_scale=0.25, **options)
    yield _regions(random, (1, 133, 30, 40), 1, 1, spatial_scale=0.01, **options)


def _align_samples(random):
    for mode in ("avg", "max"):
        yield from _usual(random, pool_mode=mode)
        yield _regions(random, (2, 130, 20, 30), 2, pool_mode=mode, sampling_ratio=2, aligned=False)


def _any_regions(draw, deforms=False, **options):
    shape, grid = (draw.int(1, 3), draw.size(20), draw.size(7), draw.size(9)), draw.ints(1, 3)
    arrays, options = _regions(draw.random, shape, draw.size(4), grid, deforms, **options)
    # Eighths are exact, so a sample on a border is on it for the reference too.
    draw.spoiled(arrays["rois"][:, 1:], [np.nan, np.inf, -np.inf, 0.125, -2.375, 12.625])
    draw.spoiled(arrays["input"], [DENORMAL, np.nan, np.inf, -np.inf])
    if deforms:
        draw.spoiled(arrays["offset"], [np.nan, np.inf, 1e30, 0.0])
    return arrays, options


def _any_alignment(draw):
    return _any_regions(
        draw,
        sampling_ratio=draw.int(0, 3),
        pool_mode=draw.one_of("avg", "max"),
        aligned=draw.one_of(True, False),
    )


def _record(name, samples, generate, module, gradients=("input",), **more):
    deforms = "offset" in gradients
    return Record(
        name,
        generate,
        lambda random, n: _regions(random, (1, n, 2, 3), 1, (1, n), deforms),
        samples=samples,
        errors=[
            ({"output_size": 0}, "output_size"),
            *[
                ({"rois": np.full((4, 5), bad)}, "image index below 2")
                for bad in (2, -1, 0.5, np.nan)
            ],
        ],
        gradients=gradients,
        dtype_from=gradients,
        lists=[] if deforms else [{"rois": (5,)}],
        emptied=lambda arrays: list(arrays)[1:],
        uses_scratch=True,
        module=lambda modules, **options: getattr(modules, module)(**options),
        **more,
    )


def _mmcv_align(ops, input, rois, **options):
    return ops.RoIAlign(**options)(input, rois)


def _torchvision_align(ops, input, rois, pool_mode="avg", aligned=True, **options):
    return ops.roi_align(input, rois, aligned=aligned, **options) if pool_mode == "avg" else None


RECORDS = [
    _record(
        "roi_align",
        _align_samples,
        _any_alignment,
        "RoIAlign",
        tangents=unless("pool_mode", "max", ["input"], "avg"),
        mmcv=_mmcv_align,
        torchvision=_torchvision_align,
    ),
    _record("roi_pool", _usual, _any_regions, "RoIPool", flat=["rois"]),
    _record(
        "deform_roi_pool",
        lambda random: _usual(random, deforms=True, gamma=0.2),
        lambda draw: _any_regions(draw, True, sampling_ratio=draw.int(0, 3)),
        "DeformRoIPool",
        ("input", "offset"),
        tangents=["input"],
    ),
]
