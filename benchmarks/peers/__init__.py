"""Other libraries' versions of the operators. Conversion of their inputs is never timed."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from harness import Rival, Run, assert_close
from scenes import Floats

import opsc

Check = Callable[[Any, Any], None]


def torch_rival(
    name: str,
    load: Callable[[], Callable[..., Any]],
    *arrays: Any,
    grad: Floats | None = None,
    check: Check | None = assert_close,
    constant: Sequence[int] = (),
) -> Rival:
    """Times the function that `load` returns or, given `grad`, its backward pass alone.

    The arrays at the `constant` positions get no gradient.
    """

    def prepare() -> Run:
        import torch

        function = load()
        tensors = [torch.tensor(array) for array in arrays]
        if grad is None:
            return lambda: function(*tensors)
        leaves = [t.requires_grad_() for i, t in enumerate(tensors) if i not in constant]
        output, upstream = function(*tensors), torch.tensor(grad)
        return lambda: torch.autograd.grad(output, leaves, upstream, retain_graph=True)

    return Rival(name, prepare, check, spins=True)


def mmcv(call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``mmcv.ops`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("mmcv.ops"))

    return torch_rival("mmcv", load, *arrays, **options)


def mmcv_function(
    name: str, arrays: Sequence[Any], arguments: Sequence[Any] = (), **options: Any
) -> Rival:
    return mmcv(lambda ops, *tensors: getattr(ops, name)(*tensors, *arguments), *arrays, **options)


def torchvision(call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``torchvision.ops`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("torchvision.ops"))

    return torch_rival("torchvision", load, *arrays, **options)


def pytorch(name: str, call: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`call` takes ``torch`` and the tensors."""

    def load() -> Callable[..., Any]:
        return functools.partial(call, importlib.import_module("torch"))

    return torch_rival(name, load, *arrays, **options)


def openvino(build: Callable[..., Any], *arrays: Any, **options: Any) -> Rival:
    """`build` takes the operator set and a node for each array. Memory is shared both ways."""

    def prepare() -> Run:
        import openvino as ov
        from openvino import opset13

        nodes = [opset13.parameter(array.shape, array.dtype) for array in arrays]
        model = ov.Model([build(opset13, *nodes).output(0)], nodes)
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": opsc.get_num_threads(),
        }
        settings |= {"ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
        request = ov.compile_model(model, "CPU", settings).create_infer_request()
        return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]

    return Rival("OpenVINO", prepare, spins=True, **options)


def mostly_close(ours: Any, theirs: Any) -> None:
    """For peers whose float32 polygon code is wrong on a few pairs."""
    wrong = np.count_nonzero(~(np.abs(ours - np.asarray(theirs)) < 1e-3))
    assert wrong <= 1e-3 * np.count_nonzero(ours), f"{wrong} results differ"


def torch_peak_megabytes(rival: Rival) -> float | None:
    """From PyTorch's own record of its allocations."""
    try:
        from torch.profiler import profile
    except ImportError:
        return None
    run = rival.prepare()
    with profile(profile_memory=True) as record:
        run()
    events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max() / 1e6
