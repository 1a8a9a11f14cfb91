from functools import partial

import numpy as np
from cases import Record, call, derived, unless
from draw import AWKWARD, DENORMAL

QUERIES = {
    "knn": ("points", "queries"),
    "three_nn": ("target", "source"),
    "chamfer_distance": ("points1", "points2"),
    "ball_query": ("points", "centers"),
}


def _any_batch(draw):
    return draw.one_of((), (1,), (3,), (2, 2), (0,))


def _any_cloud(draw, *shape, places=(0, 4096)):
    """On a grid, where ties are the rule. Rounding makes and breaks those of the coarser one."""
    grid = draw.random.integers(-4, 5, shape) * draw.one_of(0.5, 0.7) + draw.one_of(*places)
    return draw.spoiled(grid, AWKWARD[:3])


def _clouds(name, random, sizes, axes=3, batch=2, **options):
    arrays = [random.standard_normal((batch, size, axes)) for size in sizes]
    return call(dict(zip(QUERIES.get(name, ["points"]), arrays)), **options)


def _any_clouds(name, draw, **options):
    batch, axes = _any_batch(draw), draw.int(1, 5)
    sizes = draw.size(draw.one_of(5, 40, 400)), draw.size(draw.one_of(4, 40))
    # Between distant clouds, the terms of that one's gradient are large, and cancel.
    places = [draw.one_of(0, 4096)] if name == "chamfer_distance" else [0, 4096]
    arrays = [_any_cloud(draw, *batch, size, axes, places=places) for size in sizes]
    return call(dict(zip(QUERIES[name], arrays)), **options)


def _any_ball(draw):
    radii = sorted([draw.one_of(0, 0, 0.5, 1), draw.one_of(0, 1, 1.5, 3, np.inf)])
    return {"radius": radii[1], "sample_num": draw.one_of(1, 3, 20, None), "min_radius": radii[0]}


def _search(name, samples, generate, tail_options, **more):
    return Record(
        name,
        generate,
        lambda random, n: _clouds(name, random, (n, n), batch=1, **tail_options),
        samples=lambda random: [
            _clouds(name, random, *sizes, **options) for *sizes, options in samples
        ],
        uses_scratch=True,
        **more,
    )


def _voxels(random, count, queries, grid, **options):
    """On a lattice, where both dtypes are exact. Some cells are off the grid."""
    table = random.integers(-2 * count - 1, count, grid).clip(-1)
    cells = random.integers([0, -2, -2, -2], np.add(grid, [0, 2, 2, 2]), (queries, 4))
    points, centers = (random.integers(-4, 5, (size, 3)) / 2 for size in (count, queries))
    arrays = {"points": points, "centers": centers, "center_coords": cells, "point_indices": table}
    return call(arrays, **{"radius": 2.5, "sample_num": 4, "max_range": (1, 2, 3)} | options)


def _any_voxels(draw):
    arrays, options = _voxels(
        draw.random,
        draw.size(30),
        draw.size(20),
        (draw.int(1, 3), draw.size(4), draw.size(6), draw.size(20)),
        radius=draw.one_of(0, 1, 2.5, np.inf),
        sample_num=draw.one_of(1, 3, 40),
        max_range=draw.one_of(0, 1, (2, 0, 9), 2**20),
    )
    for name in ("points", "centers"):
        draw.spoiled(arrays[name], AWKWARD[:3])
    return arrays, options


def _any_sampling(draw):
    size = draw.int(1, draw.one_of(5, 300))
    points = _any_cloud(draw, *_any_batch(draw), size, draw.int(1, 5))
    return call({"points": points}, num_points=draw.int(0, 50))


def _matrices(random, size):
    return call({"distances": random.random((2, size, size)) * (1 - np.eye(size))}, num_points=12)


def _any_matrices(draw):
    size = draw.int(1, 20)
    distances = draw.normal(*_any_batch(draw), size, size).round()
    return call({"distances": distances}, num_points=draw.int(0, 25))


def _stacked(random, point_counts, center_counts, **options):
    counts = {"point_counts": np.array(point_counts), "center_counts": np.array(center_counts)}
    points, centers = (random.standard_normal((n.sum(), 3)) for n in counts.values())
    return call({"points": points, "centers": centers, **counts}, **options)


def _any_stacked(draw):
    counts = draw.random.integers(0, [[draw.one_of(3, 90)], [4]], (2, draw.size(4)))
    arrays, _ = _stacked(draw.random, *counts)
    clouds = {key: _any_cloud(draw, *arrays[key].shape) for key in ("points", "centers")}
    return call(arrays | clouds, **_any_ball(draw))


def _grouping(random, shape, slots, weighted=False):
    indices = random.integers(0, shape[-1], shape[:-2] + slots).astype(np.int32)
    arrays = {"features": random.standard_normal(shape), "indices": indices}
    return call(arrays | ({"weight": random.standard_normal(indices.shape)} if weighted else {}))


def _grouping_record(name, slots, weighted=False):
    floats = ["features", "weight"][: 1 + weighted]

    def generate(draw):
        shape = (*_any_batch(draw), draw.size(20), draw.int(1, 20))
        arrays, _ = _grouping(draw.random, shape, tuple(draw.size(4 * n) for n in slots), weighted)
        draw.spoiled(arrays["features"], [np.nan, DENORMAL])
        return call(arrays)

    return Record(
        name,
        generate,
        lambda random, n: _grouping(random, (n, n), (n, *slots[1:]), weighted),
        errors=[
            ({"indices": np.full((2, *slots), bad)}, "from 0 to 19") for bad in (-1, 20, 2**32)
        ],
        gradients=floats,
        constant_in_mmcv=floats[1:],
        tangents=floats,
        dtype_from=floats,
        uses_scratch=True,
    )


def _stacked_groups(random, sizes, rows, channels, slots):
    sizes, rows = np.array(sizes), np.array(rows)
    highs = np.repeat(np.maximum(sizes, 1), rows)[:, None]
    features = random.standard_normal((sizes.sum(), channels))
    indices = (random.random((rows.sum(), slots)) * (highs + 1)).astype(np.int64) - 1
    return call(
        {"features": features, "indices": indices, "feature_counts": sizes, "index_counts": rows}
    )


def _scores(random, batch, points, slots, kernels, channels, **options):
    features = random.standard_normal((2, *batch, points, kernels, channels))
    arrays = {
        "scores": random.standard_normal((*batch, *slots, kernels)),
        "point_features": features[0],
        "center_features": features[1],
        "knn_idx": random.integers(0, points, (*batch, *slots)),
    }
    return call(arrays, **options)


def _any_scores(draw):
    sizes = draw.int(1, 5), (draw.size(6), draw.size(7)), draw.int(1, 4), draw.size(20)
    return _scores(
        draw.random, _any_batch(draw), *sizes, aggregate=draw.one_of("sum", "avg", "max")
    )


BALL = {"radius": 0.9, "sample_num": 4}


def _is_capped(options):
    return options["sample_num"] is not None


RECORDS = [
    _search(
        "furthest_point_sample",
        [
            ((2100,), 2, {"num_points": 200}),
            ((70,), 6, {"num_points": 75}),
        ],
        _any_sampling,
        {"num_points": 20},
        errors=[({"points": np.ones((0, 3))}, "points must have a point")],
        any_rank=True,
    ),
    Record(
        "furthest_point_sample_with_dist",
        _any_matrices,
        _matrices,
        samples=lambda random: [_matrices(random, 21)],
        uses_scratch=True,
    ),
    _search(
        "knn",
        [((2100, 9), {"k": 16}), ((300, 5), 7, {"k": 150})],
        lambda draw: _any_clouds("knn", draw, k=draw.one_of(1, 3, 8, 17, 40, 200)),
        {"k": 5},
        errors=[({"k": 0}, "k must"), ({"queries": np.ones((2, 5, 2))}, "as many coordinates")],
        gradients=QUERIES["knn"],
        tangents=QUERIES["knn"],
        in_torch=derived("knn"),
    ),
    _search(
        "three_nn",
        [],
        partial(_any_clouds, "three_nn"),
        {},
        gradients=QUERIES["three_nn"],
        tangents=QUERIES["three_nn"],
        constant_in_mmcv=["target", "source"],
    ),
    _search(
        "chamfer_distance",
        [((40, 1), 2, {})],
        partial(_any_clouds, "chamfer_distance"),
        {},
        gradients=["points1", "points2"],
        later_gradients=1,
    ),
    _search(
        "ball_query",
        [
            ((4200, 9), {"radius": 1.5, "sample_num": 16, "min_radius": 0.5}),
            ((50, 7), BALL | {"sample_num": None}),
        ],
        lambda draw: _any_clouds("ball_query", draw, **_any_ball(draw)),
        BALL,
        errors=[({"min_radius": 2}, "radius must"), ({"sample_num": 0}, "sample_num")],
        static_shapes=_is_capped,
        in_torch=derived("ball_query"),
    ),
    Record(
        "stack_ball_query",
        _any_stacked,
        lambda random, n: _stacked(random, [n, 3], [2, n], **BALL),
        samples=lambda random: [
            _stacked(random, [300, 0, 9, 50], [4, 2, 0, 3], **BALL),
            _stacked(random, [40, 40], [5, 5], **BALL | {"sample_num": None}),
        ],
        distinct_rows=True,
        errors=[({"point_counts": [15, 26]}, "point_counts must sum to the 40")],
        static_shapes=_is_capped,
        uses_scratch=True,
    ),
    Record(
        "voxel_query",
        _any_voxels,
        lambda random, n: _voxels(random, 9, n, (1, 2, 2, n), sample_num=n, max_range=n),
        samples=lambda random: [
            _voxels(random, 300, 70, (1, 5, 9, 30), radius=1.5, sample_num=16, max_range=4),
        ],
        errors=[
            ({"point_indices": np.full((2, 3, 4, 5), 60, kind)}, "point_indices must hold")
            for kind in (np.int32, np.int64)
        ]
        + [({"center_coords": np.full((6, 4), 2)}, "batch indices"), ({"max_range": -1}, "max_r")],
        emptied=lambda arrays: ["centers", "center_coords"],
    ),
    _grouping_record("gather_points", (7,)),
    _grouping_record("grouping_operation", (5, 4)),
    _grouping_record("three_interpolate", (5, 3), weighted=True),
    Record(
        "stack_group_points",
        lambda draw: _stacked_groups(
            draw.random,
            *draw.random.integers(0, 9, (2, draw.size(3))),
            draw.size(20),
            draw.size(20),
        ),
        lambda random, n: _stacked_groups(random, [n], [2], n, n),
        samples=lambda random: [
            _stacked_groups(random, [30, 0, 4], [2, 1, 4], 19, 16),
        ],
        errors=[
            ({"indices": np.full((3, 2), 7)}, "indices must be below"),
            ({"index_counts": [3, 2]}, "index_counts must sum"),
        ],
        distinct_rows=True,
        gradients=["features"],
        tangents=["features"],
        dtype_from=["features"],
        uses_scratch=True,
    ),
    Record(
        "assign_score_withk",
        _any_scores,
        lambda random, n: _scores(random, (), 3, (n, 1), 2, n),
        errors=[({"knn_idx": np.full((2, 4, 3), 6)}, "knn_idx must hold indices from 0 to 5")],
        gradients=["scores", "point_features", "center_features"],
        tangents=unless("aggregate", "max", ["scores", "point_features", "center_features"], "sum"),
        uses_scratch=True,
    ),
]
