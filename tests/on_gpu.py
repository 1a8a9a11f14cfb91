"""The records' cases on CuPy's arrays."""

import numpy as np
import pytest
from cases import as_tuple
from records import CASES, DESCRIPTIONS, ONE_EACH, RECORDS

import opsc

cupy = pytest.importorskip("cupy")

DEVICES = range(min(cupy.cuda.runtime.getDeviceCount(), 2))
NATIVE = "correlation psa_mask roiaware_pool3d sort_vertices rotated_iou_loss".split()  # noqa: SIM905
NATIVE += ["diff_iou_rotated_2d", "diff_iou_rotated_3d"]
NATIVE_CASES = [case for case in CASES if case.name in NATIVE]
assert {name for name, entry in DESCRIPTIONS.items() if entry.operator.runs_on_gpu} == {*NATIVE}

every_case = pytest.mark.parametrize("case", CASES, ids=repr)
every_operator = pytest.mark.parametrize("case", ONE_EACH, ids=repr)
every_native = pytest.mark.parametrize("case", [RECORDS[n].cases[0] for n in NATIVE], ids=repr)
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
    output, pullback = opsc.vjp(function, *map(move, arrays), *options, **named)
    grad = np.random.default_rng(1).standard_normal(output.shape).astype(output.dtype)
    results = [*as_tuple(output), *[g for g in pullback(move(grad)) if g is not None]]
    return results if device is None else down(results, device)
