"""The records' cases on CuPy's arrays."""

import numpy as np
import pytest
from cases import as_tuple, assert_matches, without_infinities
from records import CASES, DESCRIPTIONS, ONE_EACH

import opsc
from opsc._core.cupy_device import cupy_device

cupy = pytest.importorskip("cupy")

DEVICES = range(min(cupy.cuda.runtime.getDeviceCount(), 2))
for ordinal in DEVICES:  # each scratch array apart, so that a sanitizer sees its ends
    cupy_device(ordinal).least_scratch = 0
NATIVE = "correlation psa_mask roiaware_pool3d sort_vertices rotated_iou_loss".split()  # noqa: SIM905
NATIVE += ["diff_iou_rotated_2d", "diff_iou_rotated_3d", "boxes_to_corners", "bbox_overlaps"]
NATIVE += ["box_iou_rotated", "boxes_iou3d", "boxes_overlap_bev", "sample_bilinear", "flow_warp"]
SUPPRESSIONS = ["nms", "nms_rotated", "nms3d", "nms3d_normal"]
CONVOLUTIONS = ["deform_conv2d", "modulated_deform_conv2d"]
SIZED_BY_DATA = [*SUPPRESSIONS, "dynamic_scatter", "sparse_neighbours"]
NATIVE += ["points_in_boxes_part", "points_in_boxes_all", "roipoint_pool3d", "voxelization"]
NATIVE += ["furthest_point_sample", "ball_query", "knn", "three_nn", "chamfer_distance"]
# Their forward pass waits once, for a check of values or for the size of its result.
WAITING = ["sort_vertices", "roi_align", "roi_align_rotated", "multi_scale_deformable_attn"]
WAITING += ["sigmoid_focal_loss", "softmax_focal_loss", *SIZED_BY_DATA]
WAITING += ["stack_ball_query", "voxel_query", "gather_points", "grouping_operation"]
WAITING += ["stack_group_points", "three_interpolate", "submanifold_neighbours", "sparse_conv"]
WAITING += ["inverse_neighbours", "sparse_max_pool", "sparse_to_dense"]
NATIVE += WAITING[1:] + CONVOLUTIONS


def is_native(case):
    return case.name in NATIVE and case.options.get("pool_mode") != "max"


def operator_of(case):
    return DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]


def waits_of(case):
    """In both passes, on int32 indices. A table's inverse is checked too."""
    waits_forward = case.name in WAITING or not operator_of(case).static_shapes
    return waits_forward + (case.name in ("sparse_conv", "sparse_max_pool"))


def in_int32(case):
    return case.changed(lambda array: array.astype(np.int32) if array.dtype.kind == "i" else array)


NATIVE_CASES = [*filter(is_native, CASES)]
assert {name for name, entry in DESCRIPTIONS.items() if entry.operator.runs_on_gpu} == {*NATIVE}

every_case = pytest.mark.parametrize("case", CASES, ids=repr)
every_operator = pytest.mark.parametrize("case", ONE_EACH, ids=repr)
every_native = pytest.mark.parametrize("case", [*filter(is_native, ONE_EACH)], ids=repr)
every_static = pytest.mark.parametrize(
    "case", [c for c in ONE_EACH if is_native(c) and operator_of(c).static_shapes], ids=repr
)
every_device = pytest.mark.parametrize("device", DEVICES)
two_devices = pytest.mark.skipif(len(DEVICES) < 2, reason="needs two GPUs")


def up(array, device=0):
    """With the same strides, where CuPy can have them. The gaps hold junk."""
    if not isinstance(array, np.ndarray):
        return array
    steps = [stride // array.itemsize for stride in array.strides]
    with cupy.cuda.Device(device):
        if not array.size or not array.ndim or array.flags.c_contiguous or not array.dtype.isnative:
            return cupy.asarray(np.array(array, array.dtype.newbyteorder("="), order="C"))
        order = np.argsort([-abs(step) for step in steps], kind="stable")
        gap = 1 + (min(map(abs, steps)) > 1)
        index = tuple(slice(None, None, gap * (-1 if steps[a] < 0 else 1)) for a in order)
        room = np.full([gap * array.shape[axis] for axis in order], 77, array.dtype)
        room[index] = array.transpose(order)
        return cupy.asarray(room)[index].transpose(np.argsort(order).tolist())


def down(arrays, device=0):
    assert all(isinstance(a, cupy.ndarray) and a.device.id == device for a in arrays)
    return [array.get() for array in arrays]


def all_up(arrays, device=0):
    return {name: up(array, device) for name, array in arrays.items()}


def run(case, inputs, device=0, grad=None):
    """As `Case.run`, on that GPU. It need not be the current one."""
    grad = up(case.grad if grad is None else grad, device) if case.differentiable else None
    return down(case.run(all_up(inputs, device), grad), device)


def both_ways(function, arrays, *options, device=None, **named):
    """The output, and the gradients of a seeded one. Without a device, on the CPU."""
    move = (lambda array: array) if device is None else (lambda array: up(array, device))
    if not hasattr(opsc, function.__name__ + "_backward"):
        results = as_tuple(function(*map(move, arrays), *options, **named))
    else:
        output, pullback = opsc.vjp(function, *map(move, arrays), *options, **named)
        results, draw = as_tuple(output), np.random.default_rng(1).standard_normal
        grads = [move(draw(r.shape).astype(r.dtype)) for r in results if r.dtype.kind == "f"]
        gradients = pullback(grads if grads[1:] else grads[0])
        results = [*results, *[gradient for gradient in gradients if gradient is not None]]
    return results if device is None else down(results, device)


def agree(function, arrays, *options, device=0, tolerance=3e-6, in_float64=1e-11, **named):
    """The first tolerance is that of float32."""
    found = both_ways(function, arrays, *options, device=device, **named)
    expected = both_ways(function, arrays, *options, **named)
    dtype = next((part.dtype for part in expected if part.dtype.kind == "f"), None)
    pair = map(without_infinities, (found, expected))
    assert_matches(*pair, dtype, tolerance if dtype == np.float32 else in_float64)
    return found, expected
