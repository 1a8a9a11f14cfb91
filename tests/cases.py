"""Sample calls of every operator. The contract, memory and framework tests all run over them."""

import functools
import inspect

import numpy as np
import references

import opsc


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def float_output(result):
    return next(part for part in as_tuple(result) if part.dtype.kind == "f")


class Case:
    """`arrays` maps argument names to values; the floats among them are exact in float32."""

    def __init__(self, name, arrays, **options):
        self.name, self.options = name, options
        self.function = getattr(opsc, name)
        self.arrays = {
            key: array.astype(np.float32).astype(np.float64) if array.dtype.kind == "f" else array
            for key, array in arrays.items()
        }
        self.differentiable = hasattr(references, name + "_backward")
        self.takes_out = "out" in inspect.signature(self.function).parameters

    def __repr__(self):
        shapes = ["x".join(map(str, array.shape)) for array in self.arrays.values()]
        options = [f"{key}={value}".replace(" ", "") for key, value in self.options.items()]
        return "-".join([self.name, shapes[0], *options])

    def inputs(self, dtype=np.float64):
        return {
            k: a.astype(dtype if a.dtype.kind == "f" else a.dtype) for k, a in self.arrays.items()
        }

    def run(self, inputs, grad=None):
        """The outputs, followed by the gradients."""
        if not self.differentiable:
            return as_tuple(self.function(**inputs, **self.options))
        output, pullback = opsc.vjp(self.function, **inputs, **self.options)
        gradients = pullback(self.grad if grad is None else grad)
        return as_tuple(output) + tuple(g for g in gradients if g is not None)

    def reference(self, inputs):
        with np.errstate(all="ignore"):
            return as_tuple(getattr(references, self.name)(**inputs, **self.options))

    @functools.cached_property
    def outputs(self):
        return self.reference(self.arrays)

    @functools.cached_property
    def grad(self):
        shape = float_output(self.outputs).shape
        return np.random.default_rng(1).standard_normal(shape).astype(np.float16).astype(np.float64)

    @functools.cached_property
    def expected(self):
        if not self.differentiable:
            return self.outputs
        backward = getattr(references, self.name + "_backward")
        with np.errstate(all="ignore"):
            return self.outputs + tuple(backward(self.grad, *self.arrays.values(), **self.options))


def assert_matches(actual, expected, dtype, tolerance=None):
    """Floats must have `dtype` and be close; all else must be equal."""
    tolerance = tolerance or (1e-5 if dtype == np.float32 else 1e-8)
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert got.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert got.dtype == dtype
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def assert_same_bits(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        np.testing.assert_array_equal(got, wanted, strict=True)


def random_boxes(random, shape, fields=5, spread=3.0):
    axes = fields // 2
    shape = np.atleast_1d(shape).astype(int).tolist()
    centres = random.uniform(-spread, spread, (*shape, axes))
    if axes == 3:
        centres[..., 2] = random.uniform(-1, 1, shape)
    sides = random.uniform(1, 6, (*shape, axes))
    return np.concatenate([centres, sides, random.uniform(-4, 4, (*shape, 1))], -1)


def random_vertices(random, batch, count):
    vertices = random.standard_normal((batch, count, 24, 2))
    vertices[:, ::2, 5] = vertices[:, ::2, 1]
    mask = random.random((batch, count, 24)) < random.random((batch, count, 1)) ** 2 * 1.3
    return {"vertices": vertices, "mask": mask, "num_valid": mask.sum(2).astype(np.int32)}


def _cases():
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape)

    def boxes(shape, fields=5, spread=3.0):
        return random_boxes(random, shape, fields, spread)

    for psa_type in ("collect", "distribute"):
        for shape, mask in [((2, 3, 4), (3, 2)), ((1, 3, 19), (5, 37)), ((1, 2, 9), (8, 24))]:
            input = normal(shape[0], mask[0] * mask[1], *shape[1:])
            yield Case("psa_mask", {"input": input}, psa_type=psa_type, mask_size=mask)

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
        ((1, 3, 2, 150), {"patch_size": (1, 20), "offset": (0, -10)}),
    ]:
        yield Case("correlation", {"input1": normal(*shape), "input2": normal(*shape)}, **options)
    for n, c, h, w in [(2, 3, 5, 11), (1, 2, 2, 300)]:
        yield Case("flow_warp", {"input": normal(n, c, h, w), "flow": 2 * normal(n, 2, h, w)})

    yield Case("diff_iou_rotated_2d", {"box1": boxes(71), "box2": boxes(71)})
    yield Case("diff_iou_rotated_2d", {"box1": boxes((3, 1)), "box2": boxes(5)})
    yield Case("diff_iou_rotated_3d", {"box1": boxes((2, 19), 7), "box2": boxes((2, 19), 7)})
    for mode in ("linear", "log", "square", "giou", "diou"):
        for fields in (5, 7):
            arrays = {"pred": boxes(13, fields), "target": boxes(13, fields)}
            yield Case("rotated_iou_loss", arrays, mode=mode)
    sets = {"boxes1": boxes(21, spread=8), "boxes2": boxes(75, spread=8)}
    yield Case("box_iou_rotated", sets)
    yield Case("box_iou_rotated", sets, mode="iof", clockwise=False)
    yield Case(
        "box_iou_rotated", {"boxes1": boxes(9), "boxes2": boxes(9)}, mode="iof", aligned=True
    )
    for name in ("boxes_iou3d", "boxes_overlap_bev"):
        yield Case(name, {"boxes1": boxes(9, 7), "boxes2": boxes(14, 7)})
    crowd = {"boxes": boxes(700, spread=40), "scores": random.random(700).round(2)}
    yield Case("nms_rotated", crowd, iou_threshold=0.1)
    labels = (random.random(700) < 0.4).astype(np.int64)
    yield Case("nms_rotated", {**crowd, "labels": labels}, iou_threshold=0.3, clockwise=False)
    for name in ("nms3d", "nms3d_normal"):
        yield Case(name, {"boxes": boxes(40, 7, 6), "scores": normal(40)}, iou_threshold=0.2)
    yield Case("boxes_to_corners", {"boxes": boxes((2, 3))})
    for convention in ("le90", "le135", "oc", "oc_negative"):
        # Parallelograms, since two rectangles can tie for a general quadrilateral.
        start, u, v = (1024 * normal(3, 12, 2)).round() / 256
        corners = np.stack([start, start + u, start + v, start + u + v], 1)
        yield Case("corners_to_boxes", {"corners": corners}, convention=convention)
    yield Case("sort_vertices", random_vertices(random, 2, 30))

    for name in ("roiaware_pool3d", "roiaware_pool3d_sparse"):
        for channels, options in [
            (19, {"out_size": 3}),
            (4, {"out_size": (2, 1, 3), "mode": "avg", "max_pts_per_voxel": 4}),
            (8, {"out_size": (300, 1, 2), "max_pts_per_voxel": None, "z_origin": "center"}),
        ]:
            arrays = {
                "rois": boxes(11, 7),
                "pts": 2.5 * normal(600, 3),
                "pts_feature": normal(600, channels),
            }
            yield Case(name, arrays, **options)
    scene = {"points": 3 * normal(2, 300, 3), "point_features": normal(2, 300, 9)}
    yield Case("roipoint_pool3d", {**scene, "boxes": boxes((2, 7), 7, 9)}, num_sampled_points=10)
    scene = {"points": 9 * normal(2, 300, 3) * [1, 1, 0.2], "boxes": boxes((2, 90), 7, 15)}
    yield Case("points_in_boxes_part", scene)
    yield Case("points_in_boxes_all", scene, z_origin="center")
    grid = {"voxel_size": (0.5, 1.0, 2.0), "coors_range": (-4, -3, -2, 4, 3, 2)}
    yield Case("voxelization", {"points": 2 * normal(501, 5)}, **grid, max_points=3, max_voxels=60)
    yield Case("voxelization", {"points": 2 * normal(501, 3)}, **grid, max_points=-1)


CASES = list(_cases())
DIFFERENTIABLE = [case for case in CASES if case.differentiable]
ONE_EACH = list({case.name: case for case in reversed(CASES)}.values())
