"""Checks each GPU kernel against the CPU, on each card that PyTorch or CuPy sees."""

import importlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opsc
import opsc.testing
from opsc._core.call import Call
from opsc._core.checks import Array
from opsc._core.cupy_device import cupy_device
from opsc._core.description import Operator
from opsc._core.device import Device, to_device, to_host
from opsc._core.registry import Description, all_descriptions

_TOLERANCES = {np.float32: 1e-5, np.float64: 1e-11}  # of an array's largest value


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


def _larger_calls(name: str) -> Iterator[tuple[Any, Any]]:
    """Those of several tiles or blocks, and those that reach a kernel of their own."""
    random = np.random.default_rng(0)
    if name == "correlation":
        for channels, options in [
            (20, {"patch_size": 9}),
            (70, {"patch_size": (5, 21), "dilation_patch": 2}),
            (9, {"kernel_size": 3, "padding": 1}),
            (9, {"stride": 4}),
        ]:
            yield list(random.standard_normal((2, 1, channels, 10, 72))), options
    elif name == "psa_mask":
        for kind in ("collect", "distribute"):
            yield [random.standard_normal((1, 5 * 139, 3, 70)), kind, (5, 139)], {}
    elif name == "roiaware_pool3d":
        for boxes, points, mode in [(3, 3000, "max"), (3, 3000, "mean"), (2100, 20, "max")]:
            rois = random.uniform([-1, -1, -2, 1, 1, 1, -4], [1, 1, 0, 5, 3, 4, 4], (boxes, 7))
            yield [rois, *random.standard_normal((2, points, 3)), 2], {"mode": mode}


def _both_passes(op: Operator, arrays: list[Any]) -> list[Array]:
    call = Call(op, *arrays)
    results = call.outputs()
    if op.differentiable_inputs:
        grad = np.random.default_rng(1).standard_normal(results[0].shape)
        results += call.gradients([grad if call.device is None else to_device(grad, call.device)])
    return [to_host(result) for result in results if result is not None]


def _difference(found: Array, expected: Array) -> float:
    finite = np.isfinite(expected) & (expected.dtype.kind == "f")
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    gap = np.abs(found[finite] - wanted).max(initial=0) / np.abs(wanted).max(initial=1e-30)
    return math.inf if np.isnan(gap) else float(gap)


def _check(entry: Description, device: Device) -> tuple[bool, str]:
    calls = [(case.args, case.kwargs) for case in opsc.testing.cases(entry.function)]
    calls += _larger_calls(entry.name)
    for dtype, tolerance in _TOLERANCES.items():
        for args, kwargs in calls:
            op, given, _ = entry.bind(args, kwargs)
            arrays = [a.astype(dtype) if a.dtype.kind == "f" else a for a in map(np.asarray, given)]
            on_gpu = [to_device(array, device) for array in arrays]
            first, again = _both_passes(op, on_gpu), _both_passes(op, on_gpu)
            where = f"on {dtype.__name__} of shape {arrays[0].shape}, with {vars(op)}"
            if (gap := max(map(_difference, first, _both_passes(op, arrays)))) > tolerance:
                return False, f"WRONG: it differs from the CPU by {gap:.1e} {where}"
            if any(a.tobytes() != b.tobytes() for a, b in zip(first, again)):
                return False, f"WRONG: two runs differ {where}"
    return True, f"{len(calls) * len(_TOLERANCES)} calls agree with the CPU, and repeat their bits"


def examine() -> int:
    """Prints its findings, and returns the exit status."""
    opsc.show_config()
    devices, faults = _devices(), 0
    if not devices:
        print("\nNo GPU was found. This check needs PyTorch built for CUDA, or CuPy.")
        return 1
    for device in devices:
        print(f"\nOn {device}:")
        for entry in [entry for entry in all_descriptions() if entry.operator.runs_on_gpu]:
            try:
                is_right, finding = _check(entry, device)
            except RuntimeError as error:
                is_right, finding = False, f"FAILED: {error}"
            print(f"    {entry.name}: {finding}", flush=True)
            faults += not is_right
    print(f"\n{faults} of the checks failed." if faults else "\nEvery GPU kernel works.")
    return int(bool(faults))
