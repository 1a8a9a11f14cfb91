from functools import partial

import numpy as np
from cases import Record, call
from draw import DENORMAL

NAMES = {
    "deform_conv2d": ["input", "offset", "weight"],
    "modulated_deform_conv2d": ["input", "offset", "mask", "weight", "bias"],
    "masked_conv2d": ["input", "mask", "weight", "bias"],
}
UNMASKED = ["input", "weight", "bias"]


def _convolution(name, random, shape, outputs, kernel, **options):
    stride, padding, dilation = (
        np.broadcast_to(options.get(key, default), 2)
        for key, default in [("stride", 1), ("padding", 0), ("dilation", 1)]
    )
    sizes = (shape[2:] + 2 * padding - dilation * np.subtract(kernel, 1) - 1) // stride + 1
    points = options.get("deform_groups", 1) * kernel[0] * kernel[1]
    shapes = {
        "input": shape,
        "offset": (shape[0], 2 * points, *sizes),
        "mask": (shape[0], points, *sizes),
        "weight": (outputs, shape[1] // options.get("groups", 1), *kernel),
        "bias": outputs,
    }
    if name == "masked_conv2d":
        shapes["mask"] = shape[0], *sizes
        options.pop("deform_groups", None)
    return call({key: random.standard_normal(shapes[key]) for key in NAMES[name]}, **options)


def _samples(name, random):
    one = partial(_convolution, name, random)
    yield one((1, 140, 5, 6), 38, (1, 2), groups=2, deform_groups=1, stride=(2, 1))
    yield one(
        (3, 12, 2, 7),
        9,
        (3, 5),
        groups=3,
        deform_groups=2,
        padding=(2, 3),
        dilation=(1, 2),
        stride=2,
    )
    yield one((1, 66, 15, 14), 5, (1, 1))


def _any_convolution(name, draw):
    groups, deform_groups, kernel = draw.int(1, 3), draw.int(1, 2), draw.ints(1, 3)
    shape = draw.size(2), groups * deform_groups * draw.size(12), draw.size(4), draw.size(6)
    dilation = draw.ints(1, 2)
    needed = [max((d * (k - 1) + 2 - n) // 2, 0) for k, d, n in zip(kernel, dilation, shape[2:])]
    arrays, options = _convolution(
        name,
        draw.random,
        shape,
        groups * draw.size(19),
        kernel,
        stride=draw.ints(1, 3),
        padding=tuple(np.add(needed, draw.ints(0, 1))),
        dilation=dilation,
        groups=groups,
        deform_groups=deform_groups,
    )
    if "offset" in arrays:
        arrays["offset"] *= draw.one_of(0, 1, 3)
        draw.spoiled(arrays["offset"], [np.nan, np.inf, -np.inf, 0.0, -1.0, 3e9, -1e30])
    draw.spoiled(arrays["input"], [DENORMAL] if "offset" in arrays else [np.nan, np.inf])
    return arrays, options


def _record(name, **more):
    return Record(
        name,
        partial(_any_convolution, name),
        lambda random, n: _convolution(name, random, (1, n, 1, n), n, (1, 1)),
        samples=partial(_samples, name),
        errors=[
            ({"groups": 5}, "groups must divide"),
            ({"padding": 0, "dilation": 3}, "weight's kernel"),
            ({"weight": np.ones((4, 2, 3, 3))}, "weight must have shape"),
            ({"padding": 0}, f"{NAMES[name][1]} must have shape"),
        ],
        emptied=lambda arrays: [key for key in arrays if key not in ("weight", "bias")],
        uses_scratch=True,
        **more,
    )


def _as_mmcv_takes(stride=1, padding=0, dilation=1, groups=1, deform_groups=1):
    return stride, padding, dilation, groups, deform_groups


def _mmcv_plain(ops, input, offset, weight, **options):
    """It refuses an input smaller than the kernel."""
    fits = input.shape[2] >= weight.shape[2]
    return ops.deform_conv2d(input, offset, weight, *_as_mmcv_takes(**options)) if fits else None


def _torchvision(ops, input, offset, *arrays, groups=1, deform_groups=1, **options):
    mask, weight, bias = arrays if len(arrays) == 3 else (None, *arrays, None)
    return ops.deform_conv2d(input, offset, weight, bias, mask=mask, **options)


def _carafe(random, shape, kernel_size, group_size, scale_factor):
    masks = shape[0], group_size * kernel_size**2, *np.multiply(shape[2:], scale_factor)
    arrays = {"features": random.standard_normal(shape), "masks": random.standard_normal(masks)}
    return call(arrays, kernel_size=kernel_size, group_size=group_size, scale_factor=scale_factor)


def _any_carafe(draw):
    groups = draw.int(1, 2)
    shape = draw.size(2), groups * draw.size(18), draw.size(3), draw.size(7)
    arrays, options = _carafe(draw.random, shape, draw.one_of(1, 3, 5), groups, draw.int(1, 3))
    return {key: draw.spoiled(a, [np.nan, DENORMAL]) for key, a in arrays.items()}, options


def _video(random, shape, groups):
    shift = random.integers(-shape[1] - 1, shape[1] + 2, (shape[0], groups), np.int32)
    return call({"input": random.standard_normal(shape), "shift": shift})


def _any_video(draw):
    groups = draw.int(1, 3)
    shape = draw.size(2), draw.size(4), groups * draw.size(3), *draw.ints(1, 5, draw.int(0, 2))
    arrays, _ = _video(draw.random, shape, groups)
    draw.spoiled(arrays["input"]), draw.spoiled(arrays["shift"], [2**31 - 1, 1 - 2**31])
    return call(arrays)


def _filters(random, shape, turns):
    order = random.random((np.prod(shape[2:]), turns)).argsort(0)
    indices = 1 + order.reshape(*shape[2:], turns).astype(np.int32)
    return call({"input": random.standard_normal(shape), "indices": indices})


def _any_filters(draw):
    arrays, _ = _filters(
        draw.random, (draw.size(3), draw.size(20), *draw.ints(1, 3, 3)), draw.int(1, 4)
    )
    draw.spoiled(arrays["indices"], [1])
    return call(arrays)


RECORDS = [
    Record(
        "tin_shift",
        _any_video,
        lambda random, n: _video(random, (1, 3, 4, n), 4),
        errors=[({"shift": np.zeros((2, 4), int)}, "4 groups must divide")],
        gradients=["input"],
        tangents=["input"],
        dtype_from=["input"],
        open_ended=["input"],
        module=lambda modules: modules.TINShift(),
    ),
    _record(
        "deform_conv2d",
        gradients=NAMES["deform_conv2d"],
        tangents=NAMES["deform_conv2d"],
        mmcv=_mmcv_plain,
        torchvision=_torchvision,
    ),
    _record(
        "modulated_deform_conv2d",
        gradients=NAMES["modulated_deform_conv2d"],
        tangents=NAMES["modulated_deform_conv2d"],
        mmcv=lambda ops, *arrays, **options: ops.modulated_deform_conv2d(
            *arrays, *_as_mmcv_takes(**options)
        ),
        torchvision=_torchvision,
    ),
    _record(
        "masked_conv2d",
        gradients=UNMASKED,
        constant_in_mmcv=UNMASKED,
        tangents=UNMASKED,
        dtype_from=UNMASKED,
        flat=["mask"],
    ),
    Record(
        "carafe",
        _any_carafe,
        lambda random, n: _carafe(random, (1, n, 1, n), 3, 1, 1),
        samples=lambda random: [
            _carafe(random, (1, 38, 4, 7), 5, 2, 3),
            _carafe(random, (1, 9, 2, 13), 11, 1, 1),
        ],
        errors=[
            ({"kernel_size": 2}, "kernel_size must be odd"),
            ({"group_size": 3}, "group_size"),
            ({"scale_factor": 3}, "masks must have shape"),
        ],
        gradients=["features", "masks"],
        tangents=["features", "masks"],
        uses_scratch=True,
        module=lambda modules, **options: modules.CARAFE(**options),
    ),
    Record(
        "active_rotated_filter",
        _any_filters,
        lambda random, n: _filters(random, (1, n, 1, 1, n), 2),
        errors=[({"indices": np.full((1, 2, 3, 4), bad)}, "indices must hold") for bad in (0, 7)],
        gradients=["input"],
        tangents=["input"],
        dtype_from=["input"],
        emptied=lambda arrays: ["input"],
        uses_scratch=True,
        mmcv=lambda ops, input, indices: ops.active_rotated_filter(input, indices.int()),
    ),
]
