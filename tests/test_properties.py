"""Random shapes, options, strides and awkward values give the reference's result."""

import numpy as np
import pytest
import references
from cases import Case, assert_matches, random_boxes, random_vertices
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS

import opsc
from opsc import _runtime, ext

DENORMAL = 2.0**-140
AWKWARD = [np.nan, np.inf, -np.inf, DENORMAL, 0.0, -0.0]
AWKWARD_FIELDS = [*AWKWARD, -1.5, 2.0**60]  # negative sizes, huge angles


class Draw:
    """Hypothesis chooses the structure, and a seed fills in the bulk."""

    def __init__(self, data):
        self.data = data
        self.random = np.random.default_rng(self.int(0, 1000))

    def int(self, low, high):
        return self.data.draw(st.integers(low, high))

    def ints(self, low, high, count=2):
        return tuple(self.int(low, high) for _ in range(count))

    def one_of(self, *values):
        return self.data.draw(st.sampled_from(values))

    def size(self, high):
        """Now and then 0."""
        return 0 if self.random.random() < 0.04 else self.int(1, high)

    def spoiled(self, array, values=AWKWARD):
        for _ in range(self.int(0, 3) if array.size else 0):
            array.flat[self.random.integers(array.size)] = self.one_of(*values)
        return array

    def normal(self, *shape, scale=1, values=AWKWARD):
        return self.spoiled(scale * self.random.standard_normal(shape), values)

    def boxes(self, shape, fields, values=AWKWARD_FIELDS):
        return self.spoiled(random_boxes(self.random, shape, fields), values)

    def points(self, *shape):
        return self.normal(*shape, 3, scale=2)


def psa_mask(draw):
    mask = draw.int(1, 6), draw.int(1, 30)
    input = draw.normal(draw.size(2), mask[0] * mask[1], draw.size(4), draw.size(20))
    return Case("psa_mask", {"input": input}, psa_type=draw.int(0, 1), mask_size=mask)


def correlation(draw):
    shape = draw.size(2), draw.size(10), draw.size(12), draw.size(30)
    kernel, dilation = draw.one_of((1, 1), draw.ints(1, 4)), draw.ints(1, 4)
    needed = [
        max((d * (k - 1) + 2 - size) // 2, 0) for k, d, size in zip(kernel, dilation, shape[2:])
    ]
    return Case(
        "correlation",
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


def flow_warp(draw):
    n, c, h, w = draw.size(2), draw.size(3), draw.size(6), draw.size(20)
    input = draw.normal(n, c, h, w, values=[np.nan, DENORMAL])
    flow = draw.normal(n, 2, h, w, scale=3, values=[np.nan, DENORMAL, 0.0, -1.0, 3e9, -1e30])
    return Case("flow_warp", {"input": input, "flow": flow})


def rotated_iou_loss(draw):
    fields, rows, columns = draw.one_of(5, 7), draw.size(2), draw.size(5)
    # A side of 0 is a kink, and a denormal one has a slope that overflows.
    values = [np.nan, np.inf, -1.5]
    pred = draw.boxes((rows, draw.one_of(1, columns)), fields, values)
    pred[..., -1] *= draw.one_of(1, 2.0**18, 2.0**60)
    mode = draw.one_of("linear", "log", "square", "giou", "diou")
    return Case(
        "rotated_iou_loss", {"pred": pred, "target": draw.boxes(columns, fields, values)}, mode=mode
    )


def overlaps(draw):
    name = draw.one_of("box_iou_rotated", "boxes_iou3d", "boxes_overlap_bev")
    fields = 5 if name == "box_iou_rotated" else 7
    arrays = {
        key: draw.boxes(draw.size(12), fields, AWKWARD_FIELDS[:-1]) for key in ("boxes1", "boxes2")
    }
    arrays["boxes1"][:, -1] *= draw.one_of(1, 2.0**60)
    return Case(name, arrays, **({"clockwise": draw.one_of(True, False)} if fields == 5 else {}))


def nms(draw):
    name, count = draw.one_of("nms_rotated", "nms3d", "nms3d_normal"), draw.size(30)
    arrays = {
        "boxes": draw.boxes(count, 5 if name == "nms_rotated" else 7),
        "scores": draw.normal(count, values=AWKWARD[1:]).round(1),
    }
    if name == "nms_rotated":
        arrays["labels"] = draw.random.integers(0, draw.int(1, 4), count)
    return Case(name, arrays, iou_threshold=draw.one_of(1e-9, 0.1, 0.4, 1))


def sort_vertices(draw):
    arrays = random_vertices(draw.random, draw.size(2), draw.size(5))
    draw.spoiled(arrays["vertices"], AWKWARD[:3])
    return Case("sort_vertices", arrays)


def boxes_to_corners(draw):
    boxes = draw.boxes(draw.size(5), 5, [DENORMAL, 0.0, -1.5])
    return Case("boxes_to_corners", {"boxes": boxes})


def roiaware_pool3d(draw):
    count = draw.size(300)
    features = draw.normal(count, draw.size(18)).round(draw.one_of(0, 5))
    return Case(
        draw.one_of("roiaware_pool3d", "roiaware_pool3d_sparse"),
        {"rois": draw.boxes(draw.size(10), 7), "pts": draw.points(count), "pts_feature": features},
        out_size=draw.ints(1, 7, 3),
        max_pts_per_voxel=draw.one_of(128, 1, 2, 3, None),
        mode=draw.one_of("max", "avg"),
        z_origin=draw.one_of("bottom", "center"),
    )


def roipoint_pool3d(draw):
    batch, count = draw.size(3), draw.size(100)
    arrays = {
        "points": draw.points(batch, count),
        "point_features": draw.normal(batch, count, draw.size(10)),
        "boxes": draw.boxes((batch, draw.size(5)), 7),
    }
    return Case("roipoint_pool3d", arrays, num_sampled_points=draw.int(1, 20))


def points_in_boxes(draw):
    batch = draw.size(3)
    boxes = draw.boxes((*draw.one_of((), (1,), (batch,)), draw.size(80)), 7)
    name = draw.one_of("points_in_boxes_part", "points_in_boxes_all")
    return Case(name, {"points": draw.points(batch, draw.size(60)), "boxes": boxes})


def voxelization(draw):
    return Case(
        "voxelization",
        {"points": draw.normal(draw.size(200), draw.int(3, 10), values=AWKWARD_FIELDS).round(1)},
        voxel_size=tuple(draw.one_of(0.1, 0.3, 1.0) for _ in range(3)),
        coors_range=(-1.2, -2, 0, 1.3, 2, 1),
        max_points=draw.int(-1, 4),
        max_voxels=draw.int(-1, 50),
    )


def _without_infinities(arrays):
    """Whether a sum with an infinite term is infinite or NaN depends on its order."""
    return [np.where(np.isinf(array), np.nan, array).astype(array.dtype) for array in arrays]


def _choose_machine(draw):
    _runtime.select_isa(draw.one_of(*_runtime.INSTRUCTION_SETS))
    opsc.set_num_threads(draw.int(1, 5))
    return draw.one_of(np.float32, np.float64), draw.one_of(np.asarray, *LAYOUTS.values())


@pytest.mark.parametrize(
    "make_case",
    [
        psa_mask, correlation, flow_warp, rotated_iou_loss, overlaps, nms, sort_vertices,
        boxes_to_corners, roiaware_pool3d, roipoint_pool3d, points_in_boxes, voxelization,
    ],
)  # fmt: skip
@given(st.data())
def test_public_functions(make_case, data):
    draw = Draw(data)
    case = make_case(draw)
    dtype, layout = _choose_machine(draw)
    inputs = case.inputs(dtype)
    grad = layout(case.grad.astype(dtype)) if case.differentiable else None
    actual = case.run({key: layout(array) for key, array in inputs.items()}, grad)
    expected = case.reference(inputs) if case.name == "voxelization" else case.expected
    if case.name == "correlation":
        actual, expected = _without_infinities(actual), _without_infinities(expected)
    assert_matches(actual, expected, dtype)


def _ext_calls(draw, dtype):
    """Valid calls, as (function, arguments, the outputs' positions, their expected values)."""
    case = psa_mask(draw)
    input, options, centre = case.inputs(dtype)["input"], case.options, draw.ints(-3, 9)
    expected = references.psa_mask(input, **options, centre=centre)
    sizes = [options["psa_type"], len(input), *input.shape[2:], *options["mask_size"], *centre]
    yield ext.psamask_forward, [input, np.ones_like(expected, dtype), *sizes], [1], [expected]
    grads = references.psa_mask_backward(expected, input, **options, centre=centre)
    yield ext.psamask_backward, [expected.astype(dtype), np.ones_like(input), *sizes], [1], grads

    case = correlation(draw)
    case.options.update(offset=0, scale=1.0)
    names = "kernel_size", "patch_size", "padding", "dilation", "dilation_patch", "stride"
    twelve = [value for name in names for value in case.options[name]]
    inputs, buffers = (
        list(case.inputs(dtype).values()),
        [np.ones_like(e, dtype) for e in case.expected],
    )
    yield ext.correlation_forward, [*inputs, buffers[0], *twelve], [2], case.expected[:1]
    yield (
        ext.correlation_backward,
        [case.grad, *inputs, *buffers[1:], *twelve],
        [3, 4],
        case.expected[1:],
    )

    inputs, method = roiaware_pool3d(draw).arrays, draw.int(0, 1)
    case = Case("roiaware_pool3d", inputs, out_size=2, max_pts_per_voxel=3, mode=method)
    pooled, grad_in = (np.ones_like(e, dtype) for e in case.expected)
    argmax, table = np.ones(pooled.shape, np.int32), np.ones((*pooled.shape[:4], 3), np.int32)
    arguments = [*case.inputs(dtype).values(), argmax, table, pooled, method]
    yield ext.roiaware_pool3d_forward, arguments, [5], case.expected[:1]
    arguments = [table, argmax, case.grad.astype(dtype), grad_in, method]
    yield ext.roiaware_pool3d_backward, arguments, [3], case.expected[1:]


@given(st.data())
def test_ext(data):
    draw = Draw(data)
    dtype, _ = _choose_machine(draw)
    for function, arguments, outputs, expected in _ext_calls(draw, dtype):
        function(*arguments)
        actual = [arguments[position] for position in outputs]
        assert_matches(_without_infinities(actual), _without_infinities(expected), dtype)

        # An array with an axis too many must be refused before any buffer changes.
        arrays = [i for i, value in enumerate(arguments) if isinstance(value, np.ndarray)]
        spoiled = [np.copy(value) if i in arrays else value for i, value in enumerate(arguments)]
        for position in outputs:
            spoiled[position][...] = 7
        chosen = draw.one_of(*arrays)
        spoiled[chosen] = spoiled[chosen][None]
        with pytest.raises(ValueError, match="shape"):
            function(*spoiled)
        assert all(np.all(spoiled[position] == 7) for position in outputs)
