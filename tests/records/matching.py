import numpy as np
from cases import Record, call
from draw import DENORMAL

import opsc


def _images(random, shape):
    return {"input1": random.standard_normal(shape), "input2": random.standard_normal(shape)}


def _correlation_samples(random):
    for shape, options in [
        ((2, 3, 5, 7), {}),
        ((1, 70, 11, 19), {"max_displacement": 4}),
        ((1, 9, 13, 25), {"max_displacement": 3, "dilation_patch": 2, "scale": 0.25}),
        ((2, 5, 12, 21), {"max_displacement": (1, 3), "stride": 2, "padding": (3, 1)}),
        ((1, 4, 9, 18), {"kernel_size": 3, "padding": 1, "max_displacement": 2}),
        (
            (1, 3, 14, 17),
            {"kernel_size": (2, 3), "stride": (3, 2), "dilation": (2, 3), "patch_size": (4, 2)},
        ),
        ((2, 2, 30, 75), {"kernel_size": (9, 35), "stride": (9, 35), "padding": (2, 17)}),
        ((1, 1, 32, 40), {"kernel_size": 16, "stride": 12, "patch_size": 6, "offset": (3, -9)}),
        ((1, 3, 2, 150), {"patch_size": (1, 20), "offset": (0, -10)}),
    ]:
        yield call(_images(random, shape), **options)


def _any_correlation(draw):
    shape = draw.size(2), draw.size(10), draw.size(12), draw.size(30)
    kernel, dilation = draw.one_of((1, 1), draw.ints(1, 4)), draw.ints(1, 4)
    needed = [
        max((d * (k - 1) + 2 - size) // 2, 0) for k, d, size in zip(kernel, dilation, shape[2:])
    ]
    return call(
        {"input1": draw.normal(*shape), "input2": draw.normal(*shape)},
        kernel_size=kernel,
        dilation=dilation,
        padding=tuple(np.add(needed, draw.ints(0, 3))),
        stride=draw.ints(1, 4),
        patch_size=(draw.int(1, 6), draw.int(1, 11)),
        dilation_patch=draw.one_of(draw.ints(1, 3), draw.ints(1, 40)),
        offset=draw.one_of(0, draw.ints(-12, 12), 2**20),
        scale=draw.one_of(1.0, -0.5),
    )


def _huge_correlation(random):
    input = random.random((1, 1, 1, 2100), np.float32) + 1
    output = opsc.correlation(input, input, patch_size=(2**20, 1), offset=(-(2**19), 0))
    return output, output[0, -1].ravel(), input.ravel() ** 2


def _warp(random, n, c, h, w):
    input, flow = random.standard_normal((n, c, h, w)), 2 * random.standard_normal((n, 2, h, w))
    return call({"input": input, "flow": flow})


def _any_warp(draw):
    n, c, h, w = draw.size(2), draw.size(3), draw.size(6), draw.size(20)
    input = draw.normal(n, c, h, w, values=[np.nan, DENORMAL])
    flow = draw.normal(n, 2, h, w, scale=3, values=[np.nan, DENORMAL, 0.0, -1.0, 3e9, -1e30])
    return call({"input": input, "flow": flow})


COORDINATES = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1.0, 3e9, -1e30]


def _sampling(random, shape, points, **options):
    coords = random.uniform(-1.5, np.add(shape[:1:-1], 0.5), (shape[0], *points, 2))
    return call(
        {"input": random.standard_normal(shape), "coords": np.moveaxis(coords, -1, 1)}, **options
    )


def _any_sampling(draw):
    shape = draw.size(2), draw.size(20), draw.size(6), draw.size(9)
    points = [draw.size(7) for _ in range(draw.int(0, 3))]
    arrays = {
        "input": draw.normal(*shape, values=[np.nan, DENORMAL]),
        "coords": draw.normal(shape[0], 2, *points, scale=4, values=COORDINATES),
    }
    return call(arrays, padding=draw.one_of("zeros", "border"))


def _lookup(random, shape, second, radius):
    arrays, _ = _sampling(random, (*shape[:2], *second), shape[2:])
    first = random.standard_normal(shape)
    return call(
        {"input1": first, "input2": arrays["input"], "coords": arrays["coords"]}, radius=radius
    )


def _any_lookup(draw):
    n, c, h, w = draw.size(2), draw.size(20), draw.size(2), draw.size(4)
    arrays = {
        "input1": draw.normal(n, c, h, w, values=[np.nan, DENORMAL]),
        "input2": draw.normal(n, c, draw.size(6), draw.size(14), values=[np.nan, DENORMAL]),
        "coords": draw.normal(n, 2, h, w, scale=5, values=COORDINATES),
    }
    return call(arrays, radius=draw.int(0, 3))


RECORDS = [
    Record(
        "correlation",
        _any_correlation,
        lambda random, n: call(_images(random, (1, n, 4, n)), max_displacement=2),
        samples=_correlation_samples,
        errors=[
            ({"max_displacement": 1, "patch_size": 3}, "max_displacement or patch_size"),
            ({"kernel_size": 3, "dilation": 3}, "kernel_size"),
            ({"stride": 0}, "stride"),
            ({"stride": 1.5}, "stride"),
            ({"padding": -1}, "padding"),
            ({"patch_size": (1, 0)}, "patch_size"),
        ],
        gradients=["input1", "input2"],
        tangents=["input1", "input2"],
        uses_scratch=True,
        huge=_huge_correlation,
        module=lambda modules, **options: modules.Correlation(**options),
    ),
    Record(
        "flow_warp",
        _any_warp,
        lambda random, n: _warp(random, 1, 2, 3, n),
        samples=lambda random: [
            _warp(random, 1, 2, 2, 300),
            _warp(random, 2, 19, 4, 9),
        ],
        errors=[({"flow": np.zeros((2, 3, 4, 6))}, "flow must have shape")],
        gradients=["input", "flow"],
        tangents=["input", "flow"],
        uses_scratch=True,
    ),
    Record(
        "sample_bilinear",
        _any_sampling,
        lambda random, n: _sampling(random, (1, n, 2, 2), (n,)),
        samples=lambda random: [
            _sampling(random, (2, 19, 5, 7), (2, 140), padding="border"),
            _sampling(random, (1, 17, 20, 20), (11,)),
            _sampling(random, (1, 1, 4, 3), (2, 3, 5), padding="border"),
        ],
        errors=[({"coords": np.zeros((2, 3, 4))}, r"coords must have shape \(2, 2, ...\)")],
        gradients=["input", "coords"],
        tangents=["input", "coords"],
        open_ended=["coords"],
        uses_scratch=True,
    ),
    Record(
        "correlation_lookup",
        _any_lookup,
        lambda random, n: _lookup(random, (1, n, 1, n), (3, 4), n % 2),
        samples=lambda random: [
            _lookup(random, (1, 35, 2, 19), (9, 14), 4),
            _lookup(random, (1, 8, 1, 3), (3, 30), 6),
        ],
        errors=[({"radius": -1}, "radius"), ({"input2": np.zeros((2, 4, 4, 7))}, "input2")],
        gradients=["input1", "input2", "coords"],
        tangents=["input1", "input2", "coords"],
        uses_scratch=True,
    ),
]
