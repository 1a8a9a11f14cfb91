import numpy as np
from cases import Record, call, derived, unless
from draw import AWKWARD_FIELDS, random_boxes

import opsc


def _pooling(random, points, channels, **options):
    arrays = {
        "rois": random_boxes(random, 11, 7),
        "pts": 2.5 * random.standard_normal((points, 3)),
        "pts_feature": random.standard_normal((points, channels)),
    }
    return call(arrays, **options)


def _pooling_samples(random):
    yield _pooling(random, 600, 4, out_size=(2, 1, 3), mode="avg", max_pts_per_voxel=4)
    yield _pooling(random, 600, 8, out_size=(300, 1, 2), max_pts_per_voxel=None, z_origin="center")


def _any_pooling(draw):
    count = draw.size(300)
    features = draw.normal(count, draw.size(18)).round(draw.one_of(0, 5))
    return call(
        {"rois": draw.boxes(draw.size(10), 7), "pts": draw.points(count), "pts_feature": features},
        out_size=draw.ints(1, 7, 3),
        max_pts_per_voxel=draw.one_of(128, 1, 2, 3, None),
        mode=draw.one_of("max", "avg"),
        z_origin=draw.one_of("bottom", "center"),
    )


def _pooling_record(name, **more):
    return Record(
        name,
        _any_pooling,
        lambda random, n: _pooling(random, 32 + n, n, out_size=2, mode=n // 2 % 2),
        samples=_pooling_samples,
        errors=[({"pts": np.ones((60, 2))}, "pts must"), ({"max_pts_per_voxel": 0}, "max_pts")],
        gradients=["pts_feature"],
        tangents=lambda options: ["pts_feature"] * (options.get("mode") in ("avg", "mean", 1)),
        flat=["rois", "pts"],
        dtype_from=["pts_feature"],
        lists=[{"rois": (7,)}],
        uses_scratch=True,
        **more,
    )


def _huge_pooling(random):
    box, point = [[0, 0, 0, 2, 2, 2, 0]], [[0.9999, 0.9999, 2]]
    output = opsc.roiaware_pool3d(box, point, np.float32([[5]]), 1300)
    return output, output[0, -1, -1, -1], [5]


def _sampling(random, points, channels):
    arrays = {
        "points": 3 * random.standard_normal((2, points, 3)),
        "point_features": random.standard_normal((2, points, channels)),
        "boxes": random_boxes(random, (2, 7), 7, 9),
    }
    return call(arrays, num_sampled_points=10)


def _any_sampling(draw):
    batch, count = draw.size(3), draw.size(100)
    arrays = {
        "points": draw.points(batch, count),
        "point_features": draw.normal(batch, count, draw.size(10)),
        "boxes": draw.boxes((batch, draw.size(5)), 7),
    }
    return call(arrays, num_sampled_points=draw.int(1, 20))


def _scene(random, points, boxes, spread, **options):
    arrays = {
        "points": random.normal(0, [0.6 * spread, 0.6 * spread, 2], (2, points, 3)),
        "boxes": random_boxes(random, (2, boxes), 7, spread),
    }
    return call(arrays, **options)


def _any_scene(draw):
    batch = draw.size(3)
    boxes = draw.boxes((*draw.one_of((), (1,), (batch,)), draw.size(80)), 7)
    return call({"points": draw.points(batch, draw.size(60)), "boxes": boxes})


def _inside_record(name, from_mask, **more):
    """`from_mask` makes the result from mmcv's mask, which has only the one z_origin."""
    return Record(
        name,
        _any_scene,
        lambda random, n: _scene(random, n, n, 3),
        samples=lambda random: [
            _scene(random, 300, 90, 15),
            _scene(random, 90, 9, 4, z_origin="center"),
        ],
        lists=[{"points": (3,)}, {"boxes": (7,)}],
        uses_scratch=True,
        mmcv=lambda ops, *arrays, **options: (
            None if options else from_mask(ops.points_in_boxes_cpu(*arrays))
        ),
        **more,
    )


def _voxels(random, points, channels, **caps):
    grid = {"voxel_size": (0.5, 1.0, 2.0), "coors_range": (-4, -3, -2, 4, 3, 2)}
    return call({"points": 2 * random.standard_normal((points, channels))}, **grid, **caps)


def _any_voxels(draw):
    return call(
        {"points": draw.normal(draw.size(200), draw.int(3, 10), values=AWKWARD_FIELDS).round(1)},
        voxel_size=tuple(draw.one_of(0.1, 0.3, 1.0) for _ in range(3)),
        coors_range=(-1.2, -2, 0, 1.3, 2, 1),
        max_points=draw.one_of(draw.int(-1, 4), None),
        max_voxels=draw.one_of(draw.int(-1, 50), None),
    )


def _scatter(random, count, channels, **options):
    coors = random.integers(-1, [2, 3, 4], (count, 3)).astype(np.int32)
    if "keep_negative" not in options:
        coors[(coors < 0).any(1)] = -1
    return call({"feats": random.standard_normal((count, channels)), "coors": coors}, **options)


def _any_scatter(draw):
    values = [draw.one_of(-1, -(2**31)), 0, 1, draw.one_of(2, 2**20, 2**31 - 1)]
    coors = draw.random.choice(values, (draw.size(60), draw.size(5)), p=[0.05, 0.4, 0.15, 0.4])
    feats = draw.normal(len(coors), draw.size(20)).round(1)
    return call(
        {"feats": feats, "coors": coors},
        reduce_type=draw.one_of("max", "mean", "sum"),
        keep_negative=draw.one_of(False, True),
    )


RECORDS = [
    _pooling_record(
        "roiaware_pool3d",
        huge=_huge_pooling,
        module=lambda modules, **options: modules.RoIAwarePool3d(**options),
    ),
    _pooling_record("roiaware_pool3d_sparse", static_shapes=False),
    Record(
        "roipoint_pool3d",
        _any_sampling,
        lambda random, n: _sampling(random, 64 + n, n),
        errors=[({"num_sampled_points": 0}, "num_sampled_points")],
        gradients=["point_features"],
        tangents=["point_features"],
        flat=["boxes"],
        uses_scratch=True,
        module=lambda modules, **options: modules.RoIPointPool3d(**options),
    ),
    _inside_record(
        "points_in_boxes_part", lambda mask: mask.argmax(-1).where(mask.bool().any(-1), -1).int()
    ),
    _inside_record(
        "points_in_boxes_all",
        lambda mask: mask == 1,
        in_torch=lambda ops, *arrays, **options: ops.points_in_boxes_all(*arrays, **options) == 1,
    ),
    Record(
        "voxelization",
        _any_voxels,
        lambda random, n: _voxels(random, n, 2 + n, max_points=2),
        samples=lambda random: [
            _voxels(random, 501, 5, max_points=3, max_voxels=60),
            _voxels(random, 501, 4, max_points=None, max_voxels=None),
        ],
        errors=[
            ({"voxel_size": 0}, "voxel_size"),
            ({"voxel_size": 1e-12}, "voxel_size"),
            ({"coors_range": (0, 0, 0, 1, -1, 1)}, "coors_range"),
            ({"points": np.ones((4, 2))}, "points"),
        ],
        static_shapes=lambda options: options.get("max_points") == -1,
        uses_scratch=lambda options: options.get("max_points") != -1,
        in_torch=lambda ops, points, max_points=None, max_voxels=None, **grid: ops.voxelization(
            points, max_points=max_points, max_voxels=max_voxels, **grid
        ),
        module=lambda modules, voxel_size, coors_range, max_points=None, max_voxels=None: (
            modules.Voxelization(voxel_size, coors_range, max_points, (1, max_voxels)).eval()
        ),
        mmcv=lambda ops, points, **options: (
            ops.voxelization(points, *options.values()) if options.get("max_points") else None
        ),
    ),
    Record(
        "dynamic_scatter",
        _any_scatter,
        lambda random, n: _scatter(random, 20, n),
        samples=lambda random: [
            *[
                _scatter(random, 70, 5, reduce_type=kind, keep_negative=False)
                for kind in ("max", "mean", "sum")
            ],
            _scatter(random, 70, 5, reduce_type="mean", keep_negative=True),
        ],
        errors=[({"coors": np.full((20, 3), 2**31)}, "coors must hold integers")],
        gradients=["feats"],
        tangents=unless("reduce_type", "max", ["feats"], "max"),
        dtype_from=["feats"],
        static_shapes=False,
        uses_scratch=True,
        in_torch=derived("dynamic_scatter"),
        fixed_in_mmcv={"keep_negative": False},
    ),
]
