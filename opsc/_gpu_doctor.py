"""Checks each GPU kernel against the CPU, on each card that PyTorch or CuPy sees."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import opsc
import opsc.testing
from opsc import ext
from opsc._core.call import Call
from opsc._core.checks import Array, Dtype
from opsc._core.cupy_device import cupy_device
from opsc._core.description import Operator
from opsc._core.device import BFLOAT16, Device, to_device, to_host
from opsc._core.registry import Description, all_descriptions
from opsc._gpu_calls import larger_calls

# Of an array's largest value.
_TOLERANCES: dict[Dtype, float] = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-11}
_TOLERANCES_OF_HALVES: dict[Dtype, float] = {np.dtype(np.float16): 4e-3, BFLOAT16: 3e-2}


def _devices() -> list[Device]:
    try:
        if count := importlib.import_module("torch").cuda.device_count():
            return [*map(importlib.import_module("opsc.torch._device").torch_device, range(count))]
    except ImportError:
        pass
    try:
        return [
            *map(cupy_device, range(importlib.import_module("cupy").cuda.runtime.getDeviceCount()))
        ]
    except (ImportError, RuntimeError):
        return []


def _both_passes(op: Operator, arrays: list[Any]) -> list[Array]:
    call = Call(op, *arrays)
    results = call.outputs()
    normal = np.random.default_rng(1).standard_normal
    grads = [normal(results[position].shape) for position in op.differentiable_outputs]
    results += call.gradients(
        [g if call.device is None else to_device(g, call.device) for g in grads]
    )
    return [to_host(result) for result in results if result is not None]


def _difference(found: Array, expected: Array) -> float:
    if found.shape != expected.shape:
        return math.inf
    finite = np.isfinite(expected) & (expected.dtype.kind == "f")
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    gap = np.abs(found[finite] - wanted).max(initial=0) / np.abs(wanted).max(initial=1e-30)
    return math.inf if np.isnan(gap) else float(gap)


def _uploaded(value: Any, dtype: Dtype, device: Device) -> Any:
    if value is None:
        return None
    if np.ndim(value) == 4 and not (host := np.asarray(value)).flags.c_contiguous:  # channels last
        turned = _uploaded(host.swapaxes(1, 3).copy(), dtype, device)
        return device.view(turned.owner.swapaxes(1, 3))
    array = to_device(np.asarray(value), device)
    return array.astype(dtype) if array.dtype.kind == "f" else array


def _with_tables(move: Callable[[Array], Any], dtype: Dtype) -> list[Array]:
    """The extension's pooling, whose gradient has kernels of its own."""
    normal = np.random.default_rng(0).standard_normal
    results: list[Array] = []
    cloud = np.array([[0, 0, -1, 3, 2, 2, 1], [1, 0, 0, 2, 2, 2, 0]]), *normal((2, 300, 3))
    for mode in (0, 1):
        argmax, lists = (move(np.empty((2, 2, 2, 2, n), np.int32)) for n in (3, 9))
        pooled, gradient = (move(np.empty(shape, dtype)) for shape in (argmax.shape, (300, 3)))
        inputs = [move(array.astype(dtype)) for array in cloud]
        ext.roiaware_pool3d_forward(inputs[0], inputs[1], inputs[2], argmax, lists, pooled, mode)
        ext.roiaware_pool3d_backward(lists, argmax, pooled, gradient, mode)
        results += map(to_host, (argmax, lists, gradient))
    return results


def _check_tables(device: Device) -> tuple[bool, str]:
    for dtype, tolerance in _TOLERANCES.items():
        found = _with_tables(lambda array: to_device(array, device), dtype)
        if (gap := max(map(_difference, found, _with_tables(np.asarray, dtype)))) > tolerance:
            return False, f"WRONG: it differs from the CPU by {gap:.1e} on {dtype}"
    return True, "both modes agree with the CPU"


def _check(entry: Description, device: Device) -> tuple[bool, str]:
    calls: list[Any] = [(case.args, case.kwargs) for case in opsc.testing.cases(entry.function)]
    bound = [entry.bind(*call)[:2] for call in [*calls, *larger_calls(entry.name)]]
    halves = _TOLERANCES_OF_HALVES if entry.operator.stores_halves else {}
    tolerances = _TOLERANCES | {d: t for d, t in halves.items() if device.has_dtype(d)}
    jobs = [(dtype, op, given) for dtype in tolerances for op, given in bound if op.runs_on_gpu]
    for dtype, op, given in jobs:
        on_gpu = [_uploaded(value, dtype, device) for value in given]
        first, again = _both_passes(op, on_gpu), _both_passes(op, on_gpu)
        expected = _both_passes(op, [*map(to_host, on_gpu)])
        name = "bfloat16" if dtype is BFLOAT16 else dtype
        where = f"on {name} of shape {on_gpu[0].shape}, with {vars(op)}"
        if (gap := max(map(_difference, first, expected))) > tolerances[dtype]:
            return False, f"WRONG: it differs from the CPU by {gap:.1e} {where}"
        if any(a.tobytes() != b.tobytes() for a, b in zip(first, again)):
            return False, f"WRONG: two runs differ {where}"
    return True, f"{len(jobs)} calls agree with the CPU, and repeat their bits"


def examine() -> int:
    """Prints its findings, and returns the exit status."""
    opsc.show_config()
    devices, faults = _devices(), 0
    if not devices:
        print("\nNo GPU was found. This check needs PyTorch built for CUDA, or CuPy.")
        return 1
    for device in devices:
        print(f"\nOn {device}:")
        entries = [entry for entry in all_descriptions() if entry.operator.runs_on_gpu]
        checks: dict[str, Any] = {entry.name: partial(_check, entry) for entry in entries}
        for name, check in {**checks, "pooling with mmcv's tables": _check_tables}.items():
            try:
                is_right, finding = check(device)
            except RuntimeError as error:
                is_right, finding = False, f"FAILED: {error}"
            print(f"    {name}: {finding}", flush=True)
            faults += not is_right
    print(f"\n{faults} of the checks failed." if faults else "\nEvery GPU kernel works.")
    return int(bool(faults))
