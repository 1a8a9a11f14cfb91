import math

import numpy as np
from cases import Record, call
from draw import DENORMAL


def random_sites(random, count, grid, batch=2):
    """Distinct, and in no order."""
    cells = random.permutation(batch * math.prod(grid))[:count]
    return np.stack(np.unravel_index(cells, (batch, *grid)), 1).astype(np.int32)


def _sites(random, count, grid, **options):
    return call({"coords": random_sites(random, count, grid)}, spatial_shape=grid, **options)


def _any_submanifold(draw):
    axes = draw.int(1, 4)
    options = {"kernel_size": draw.ints(1, 4 - axes // 3, axes), "dilation": draw.ints(1, 3, axes)}
    return _sites(draw.random, draw.size(30), draw.ints(1, 8, axes), **options)


def _any_layer(draw):
    arrays, options = _any_submanifold(draw)
    axes, transposed = len(options["spatial_shape"]), draw.one_of(False, True)
    options |= {"stride": draw.ints(1, 4, axes), "padding": draw.ints(0, 2, axes)}
    options["spatial_shape"] = tuple(size + 9 for size in options["spatial_shape"])
    return call(arrays, transposed=transposed, output_padding=draw.int(0, transposed), **options)


def _table(random, taps, inputs, outputs):
    rows = [random.permutation(max(inputs, outputs) * 2)[:outputs] for _ in range(taps)]
    return np.where(np.less(rows, inputs), rows, -1).astype(np.int32)


def _convolution(random, inputs, outputs, kernel, channels):
    arrays = {
        "features": random.standard_normal((inputs, channels[0])),
        "neighbours": _table(random, math.prod(kernel), inputs, outputs),
        "weight": random.standard_normal(kernel + channels),
        "bias": random.standard_normal(channels[1]),
    }
    return call(arrays)


def _any_convolution(draw):
    sizes = draw.size(30), draw.size(30), draw.ints(1, 3, draw.int(0, 2))
    arrays, _ = _convolution(draw.random, *sizes, (draw.size(20), draw.size(40)))
    draw.spoiled(arrays["features"], [np.nan, DENORMAL])
    return call(arrays)


def _pooling(random, inputs, outputs, channels, **options):
    features = random.permutation(inputs * channels).reshape(inputs, channels) / 8 - 3.05
    row = _table(random, 1, inputs, outputs + 3)[0]  # as in real tables, no site reads one twice
    return call(
        {"features": features, "neighbours": np.stack([row[tap:][:outputs] for tap in range(4)])},
        **options,
    )


def _any_pooling(draw):
    arrays, _ = _pooling(draw.random, draw.size(20), draw.size(20), draw.size(20))
    return call(
        arrays | {"features": draw.normal(*arrays["features"].shape).round()},
        initial=draw.one_of(None, None, 0, -1, -np.inf),
    )


def _dense(random, count, grid, channels):
    coords = random_sites(random, count, grid)
    features = random.standard_normal((len(coords), channels))
    return call({"features": features, "coords": coords}, spatial_shape=grid, batch_size=2)


BAD_SITES = [
    ({"coords": [[0, 0, 0, 7]] * 30}, r"coords must end below .* \[0, 0, 0, 7\]"),
    ({"coords": [[0, -1, 0, 0]] * 30}, "coords must hold integers from 0"),
    ({"coords": [[1, 2, 3, 4]] * 30}, r"coords must not repeat a site, got \[1, 2, 3, 4\]"),
    ({"spatial_shape": 7}, "spatial_shape must have"),
]
BAD_TABLES = [
    ({"neighbours": np.full((6, 10), bad, kind)}, "neighbours must hold indices from -1 to 7")
    for bad, kind in [(8, np.int32), (-2, np.int32), (2**32, np.int64)]
]

RECORDS = [
    Record(
        "submanifold_neighbours",
        _any_submanifold,
        lambda random, n: _sites(random, n, (40,)),
        samples=lambda random: [
            _sites(random, 200, (16, 15), kernel_size=(2, 5), dilation=(1, 2)),
        ],
        errors=BAD_SITES,
        distinct_rows=True,
        uses_scratch=True,
    ),
    Record(
        "sparse_neighbours",
        _any_layer,
        lambda random, n: _sites(random, n, (40,)),
        samples=lambda random: [
            _sites(random, 40, (9, 8), stride=2, padding=1, transposed=True, output_padding=1),
        ],
        errors=[
            *BAD_SITES,
            ({"kernel_size": 7}, "output sizes from 1"),
            ({"output_padding": 1}, "output_padding"),
        ],
        distinct_rows=True,
        static_shapes=False,
        uses_scratch=True,
    ),
    Record(
        "inverse_neighbours",
        lambda draw: call({"neighbours": _table(draw.random, 3, 9, draw.size(20))}, num_inputs=9),
        lambda random, n: call({"neighbours": _table(random, 2, n, n)}, num_inputs=n),
        samples=lambda random: [call({"neighbours": _table(random, 4, 900, 1100)}, num_inputs=900)],
        errors=[*BAD_TABLES, ({"neighbours": [[3, 3]]}, "one site twice")],
    ),
    Record(
        "sparse_conv",
        _any_convolution,
        lambda random, n: _convolution(random, n, n, (2,), (n, n)),
        samples=lambda random: [
            _convolution(random, 1200, 1100, (3,), (4, 2)),
            _convolution(random, 20, 30, (1, 2, 1), (170, 49)),
        ],
        errors=[*BAD_TABLES, ({"weight": np.ones((3, 3, 5))}, "weight must have the table's 6")],
        gradients=["features", "weight", "bias"],
        tangents=["features", "weight", "bias"],
        dtype_from=["features", "weight", "bias"],
        emptied=lambda arrays: list(arrays)[:3],
        uses_scratch=True,
    ),
    Record(
        "sparse_max_pool",
        _any_pooling,
        lambda random, n: _pooling(random, 3, 3, n),
        samples=lambda random: [
            _pooling(random, 300, 270, 2),
            _pooling(random, 12, 9, 3, initial=-1.5),
        ],
        errors=BAD_TABLES,
        gradients=["features"],
        dtype_from=["features"],
    ),
    Record(
        "sparse_to_dense",
        lambda draw: _dense(
            draw.random, draw.size(9), draw.ints(1, 4, draw.int(1, 4)), draw.size(3)
        ),
        lambda random, n: _dense(random, n, (20,), 2),
        errors=[*BAD_SITES, ({"batch_size": 1}, "coords must end below")],
        gradients=["features"],
        tangents=["features"],
        dtype_from=["features"],
        distinct_rows=True,
        uses_scratch=True,
    ),
]
