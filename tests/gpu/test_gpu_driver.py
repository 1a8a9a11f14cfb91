"""Streams, threads, graphs, transfers and errors, and whether the emulator would notice a fault."""

import contextlib
import ctypes
import gc
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import emulated_driver
import numpy as np
import pytest
from cases import ROOT, assert_matches, assert_same_bits
from on_gpu import (
    CONVOLUTIONS,
    NATIVE,
    all_up,
    cupy,
    down,
    every_device,
    every_native,
    every_static,
    in_int32,
    is_native,
    run,
    up,
    waits_of,
)
from records import DESCRIPTIONS, ONE_EACH, ORDINARY, RECORDS

import opsc
from opsc import _gpu_doctor, _opsc
from opsc._core.checks import as_operand
from opsc._core.cupy_device import cupy_device

TRANSFERS = "upload", "download", "fetch", "wait"


def on_gpu(case, dtype=np.float32):
    """Gives a function that runs both passes, with no transfer of its own."""
    inputs = all_up(case.inputs(dtype))
    grad = up(case.grad.astype(dtype)) if case.differentiable else None
    return lambda: case.run(inputs, grad)


@pytest.mark.parametrize("case", [*filter(is_native, ORDINARY)], ids=repr)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_native_pass_neither_copies_nor_waits_unless_it_checks_values(case, dtype, driver):
    both_passes = on_gpu(in_int32(case), dtype)
    with driver.events() as events:
        both_passes()
    assert events["launch"] > 0 and [events[e] for e in TRANSFERS] == [0, 0, *[waits_of(case)] * 2]


@pytest.mark.parametrize("case", [c for c in ONE_EACH if not is_native(c)], ids=repr)
def test_staging_moves_each_array_once(case, driver):
    both_passes = on_gpu(case)
    with driver.events() as events:
        results = both_passes()
    assert events["download"] == len(case.arrays) + case.differentiable
    assert events["upload"] == len(results) and not events["launch"]


@every_native
@every_device
def test_kernels_run_on_their_arrays_device(case, device, driver):
    with driver.events() as events, cupy.cuda.Device(1 - device):
        run(case, case.arrays, device)
    assert events[f"launch on {device}"] == events["launch"] > 0
    assert driver.library().cuStreamSynchronize(None) == 201  # no context is left current


@every_native
def test_any_stream_from_any_thread(case):
    def on_own_stream(_):
        with cupy.cuda.Stream(non_blocking=True):
            return run(case, case.arrays)

    expected = run(case, case.arrays)
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(on_own_stream, range(12)):
            assert_same_bits(results, expected)


@every_static
def test_both_passes_can_be_captured_in_a_graph(case):
    if case.name in CONVOLUTIONS and not emulated_driver.library():
        pytest.skip("CuPy cannot capture a matrix product")
    changed = case.changed(lambda array: array[::-1].copy())
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs = all_up(case.inputs(np.float32))
        grad = up(case.grad.astype(np.float32)) if case.differentiable else None
        stream.begin_capture()
        results = case.run(inputs, grad)
        graph = stream.end_capture()
        for name, array in changed.inputs(np.float32).items():
            inputs[name][...] = up(array)
        graph.launch()
        assert_matches(down(results), changed.expected, np.float32)


def test_a_driver_error_is_raised_by_name_and_spoils_nothing(driver):
    case = RECORDS["roiaware_pool3d"].cases[0]
    driver.library().emulated_fail_next_launch(700)
    message = r"cuLaunchKernel failed with CUDA_ERROR_ILLEGAL_ADDRESS \(700\): an illegal memory"
    with driver.events() as events, pytest.raises(RuntimeError, match=message):
        run(case, case.arrays)
    assert not events["launch"]
    assert_matches(run(case, case.arrays), case.expected, np.float64)


def test_the_allocators_own_error_is_raised_and_out_is_untouched(monkeypatch):
    def refuse(size):
        raise MemoryError("of the caller's pool")

    monkeypatch.setattr(cupy_device(0), "scratch", refuse)
    image, out = up(np.ones((1, 1, 4, 4), np.float32)), up(np.full((1, 3, 3, 2, 2), 7, np.float32))
    with pytest.raises(MemoryError, match="of the caller's pool"):
        opsc.correlation(image, image, kernel_size=3, out=out)
    assert np.all(out.get() == 7)


def test_the_compiled_module_refuses_arrays_in_the_wrong_place():
    boxes, output = np.ones((1, 1, 5)), np.ones((1, 1))
    on_device = [as_operand("", up(array)) for array in (boxes, output)]
    for first, second, out in [(boxes, *on_device), (on_device[0], boxes, on_device[1])]:
        with pytest.raises(ValueError, match="box2 must be on the device of the arrays before"):
            _opsc.aligned_iou_forward(first, second, 0, True, False, out)
    with pytest.raises(TypeError, match="the kernel needs NumPy's arrays"):
        _opsc.furthest_by_distances(on_device[1][None], as_operand("", up(np.zeros((1, 1), "i4"))))
    arrays = [np.ones(shape) for shape in [(1, 7), (1, 3), (1, 1), (1, 1, 1, 1, 1)]]
    with pytest.raises(TypeError, match="the kernel needs a GPU"):
        _opsc.gpu_roiaware_forward(*arrays, np.zeros(8, np.int32), 1, True, True, 0.0, None)
    for tables in (up(np.zeros(5, np.int32)), up(np.zeros(9, np.int32))[1:]):
        operands = [as_operand("", array) for array in (*map(up, arrays), tables)]
        with pytest.raises(ValueError, match="the forward pass's tables"):
            _opsc.gpu_roiaware_backward(*operands, 1, True, True, 0.0)


def test_any_tables_are_safe_in_the_backward_pass(random):
    case = RECORDS["roiaware_pool3d"].cases[0]
    _, pullback = opsc.vjp(case.function, **all_up(case.arrays), **case.options)
    (tables,) = pullback._call.saved
    tables.owner[...] = up(random.integers(-(2**31), 2**31, tables.shape, np.int32))
    assert down(pullback(1.0)[2:])[0].shape == case.arrays["pts_feature"].shape


def test_calls_leak_no_references():
    names = "nms", "roiaware_pool3d", "deform_conv2d", "sparse_neighbours"
    calls = [on_gpu(RECORDS[name].cases[0]) for name in names]

    def counts(repeats):
        for call in repeats * calls:
            call()
        gc.collect()
        sys._clear_type_cache()  # which holds on to names that were looked up
        return sys.getallocatedblocks(), sys.getrefcount(cupy_device(0))

    before, after = counts(5), counts(50)
    assert after[0] - before[0] < 40 and after[1] == before[1]


def test_the_doctor_reaches_every_kernel(driver, capsys):
    with driver.events() as events:
        assert _gpu_doctor.examine() == 0
    assert "Every GPU kernel works" in capsys.readouterr().out
    with open(_opsc.__file__, "rb") as module:
        kernels = {name.decode() for name in re.findall(rb"\.entry (\w+)", module.read())}
    assert kernels and kernels <= set(events)


def test_the_doctor_reports_a_wrong_kernel(monkeypatch, capsys):
    def swapped(first, second, *rest, kernel=_opsc.correlation_forward):
        kernel(*((first, second) if isinstance(first, np.ndarray) else (second, first)), *rest)

    monkeypatch.setattr(_opsc, "correlation_forward", swapped)
    monkeypatch.setattr(_gpu_doctor, "larger_calls", lambda name: [])
    monkeypatch.setattr(
        _gpu_doctor,
        "all_descriptions",
        lambda: [DESCRIPTIONS["correlation"], DESCRIPTIONS["psa_mask"]],
    )
    assert _gpu_doctor.examine() == 1
    assert re.search("correlation: WRONG.*\n.*agree", capsys.readouterr().out)


@pytest.mark.native
def test_the_driver_stays_closed_until_a_device_array_arrives(python, driver):
    script = """
import numpy as np, opsc
opsc.diff_iou_rotated_2d(np.ones(5), np.ones(5))
assert "libcuda" not in open("/proc/self/maps").read()
import emulated_driver, pretend_cupy, cupy
with emulated_driver.events() as events:
    opsc.show_config()
assert not events
with emulated_driver.events() as events:
    for _ in range(3):
        opsc.diff_iou_rotated_2d(cupy.asarray(np.ones(5)), cupy.asarray(np.ones(5)))
assert (events["init"], events["load"], events["launch"]) == (1, 1, 3)
"""
    printed = python("-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r})" + script)
    assert "GPU driver: for CUDA 12.8\nGPU 0: Emulated Ampere (compute capability 8.6)" in printed
    native, staged = printed.partition("GPU kernels:")[2].split("staged through the host:")
    assert set(re.findall(r"\w+", native)) == set(NATIVE)
    assert set(re.findall(r"\w+", staged)) == set(RECORDS) - set(NATIVE) | {"roi_align_max"}


@pytest.mark.native
def test_a_forked_loader_worker_runs_on_the_cpu_after_the_gpu_was_used(python):
    pytest.importorskip("torch")
    script = """
import emulated_driver
if emulator := emulated_driver.library():
    import pretend_cuda
import torch, opsc.compat, opsc.torch
from torch.utils.data import DataLoader
boxes, scores = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [8, 8, 9, 9]]), torch.ones(3)
print(opsc.torch.nms(boxes.cuda(), scores.cuda(), 0.5)[1].tolist(), flush=True)
opsc.compat.install()
from spconv.pytorch.utils import PointToVoxel
voxelizer = PointToVoxel([5, 5, 5], [0, 0, 0, 10, 10, 10], 4, 9, 9)
assert voxelizer(boxes.cuda())[0].is_cuda
def in_worker(_):
    emulator and emulator.emulated_read_log()
    keep = opsc.torch.nms(boxes, scores, 0.5)[1].tolist()
    assert voxelizer(boxes)[2].tolist() == [2, 1]
    assert not (emulator and emulator.emulated_read_log())
    return keep
print(*DataLoader([0], num_workers=1, collate_fn=in_worker, multiprocessing_context="fork"))
"""
    printed = python("-c", f"import sys; sys.path.append({str(ROOT / 'tests')!r})" + script)
    assert printed == "[0, 2]\n" * 2


def test_a_small_call_takes_its_scratch_at_once(monkeypatch):
    device, sizes = cupy_device(0), []
    monkeypatch.delattr(device, "least_scratch")
    monkeypatch.setattr(device, "scratch", lambda n, own=device.scratch: sizes.append(n) or own(n))
    case = RECORDS["modulated_deform_conv2d"].cases[0]
    assert_matches(down(on_gpu(case)()), case.expected, np.float32)
    assert len(sizes) == 2  # once for each pass


def test_the_matrix_librarys_own_error_is_raised(monkeypatch):
    def refuse(*stacks):
        raise ArithmeticError("of the caller's library")

    monkeypatch.setattr(cupy_device(0), "matmul", refuse)
    with pytest.raises(ArithmeticError, match="of the caller's library"):
        on_gpu(RECORDS["deform_conv2d"].cases[0])()


def test_a_call_beyond_a_limit_says_so():
    image = cupy.broadcast_to(up(np.ones(())), (1, 1, 2**16, 2**16))
    with pytest.raises(RuntimeError, match="exceeds a limit of opsc's GPU kernels"):
        opsc.roi_align_rotated(image, [[0, 1, 1, 1, 1, 0]], 1)


# ---- The emulator itself


def test_the_emulator_converts_float16_as_numpy_does(driver):
    to_half, from_half = driver.library().to_float16, driver.library().from_float16
    to_half.restype, from_half.restype = ctypes.c_uint16, ctypes.c_float
    halves = np.arange(0, 2**16, 7, dtype=np.uint16)
    floats = halves.view(np.float16).astype(np.float32)
    np.testing.assert_array_equal([from_half(bits) for bits in halves.tolist()], floats)
    with np.errstate(all="ignore"):
        values = np.outer(floats, np.float32([0.5, 1, 1 + 2**-12, 1 + 2**-11, 1.5, 2])).ravel()
        rounded = np.uint16([to_half(ctypes.c_float(value)) for value in values])
        assert_same_bits([rounded.view(np.float16)], [values.astype(np.float16)])


def test_the_emulator_shows_a_wrong_stream(driver, monkeypatch):
    case = RECORDS["correlation"].cases[0]
    monkeypatch.setattr(cupy_device(0), "stream", lambda: 0xBAD)
    with pytest.raises(AssertionError):
        assert_matches(run(case, case.arrays), case.expected, np.float64)


PSA = "attention/psa_mask_gpu.c", "test_psa_mask"
NMS = "boxes/nms_gpu.c", "test_blocks_that_wait"
WRONG = "elements differ|Mismatched elements|nan location mismatch|shapes .* mismatch"
TICKET = "__atomic_fetch_add(&job->ranked.tallies->tickets, 1, __ATOMIC_RELAXED)"
FAULTS = {
    "no barrier": (*PSA, "block_barrier();\n        write_tile", "write_tile", WRONG),
    "no wait": (*PSA, "copies_wait(0);\n        block_barrier", "block_barrier", WRONG),
    "no wait for a block": (*NMS, "waiting = m->waiting;", "waiting = 0;", WRONG),
    "no ticket": (*NMS, TICKET, "block_x()", "blocks wait for ever"),
}


@pytest.mark.native
@pytest.mark.parametrize("name", FAULTS)
def test_the_emulator_shows_a_planted_fault(name, driver, python, tmp_path):
    broken, test, old, new, symptom = FAULTS[name]
    for folder in ("csrc", "tools"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    source = tmp_path / "csrc/kernels" / broken
    for other in tmp_path.glob("csrc/**/*_gpu.c"):
        if other.name not in (source.name, "rank_gpu.c"):
            other.unlink()
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    python("tools/build_emulated_driver.py", "broken")
    files = [f"{ROOT}/tests/gpu/test_gpu_{part}.py" for part in ("kernels", "boxes")]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-qxs", "-m", "gpu", "-k", test, *files],
        env=os.environ | {"LD_LIBRARY_PATH": os.fspath(tmp_path / "broken")},
        capture_output=True,
        text=True,
    )
    assert run.returncode and re.search(symptom, run.stdout + run.stderr)


def test_the_emulator_refuses_what_a_driver_does(driver):
    cuda, pointer = driver.library(), ctypes.c_void_p
    context, other, module, function = (pointer() for _ in range(4))
    ptx = b".target sm_80\n.entry sort_rows_f32_gpu(job_param_0[360])\n.maxntid 128"

    @contextlib.contextmanager
    def inside(handle):
        assert cuda.cuCtxPushCurrent_v2(handle) == 0
        yield
        cuda.cuCtxPopCurrent_v2(ctypes.byref(pointer()))

    def launch(x=1, y=1, threads=128, memory=0):
        return cuda.cuLaunchKernel(function, x, y, 1, threads, 1, 1, memory, None, None, None)

    cuda.cuInit(0)
    for ordinal, handle in enumerate([context, other]):
        cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), ordinal)
    assert cuda.cuModuleLoadData(ctypes.byref(module), ptx) == 201
    with inside(other):
        assert cuda.cuModuleLoadData(ctypes.byref(module), ptx) == 218
        assert cuda.cuModuleLoadData(ctypes.byref(module), ptx.replace(b"80", b"75")) == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(function), module, b"sort_rows_f32_gpu") == 0
        refused = [launch(x=-(2**31)), launch(y=65536), launch(threads=160), launch(memory=50_000)]
        assert refused == [1] * 4 and cuda.cuFuncSetAttribute(function, 8, 65537) == 1
    assert launch() == 201
    with inside(context):
        assert launch() == 400
