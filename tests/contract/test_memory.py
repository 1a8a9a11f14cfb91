"""Kernels stay inside their buffers, fail cleanly and leak nothing."""

import contextlib
import ctypes
import functools
import gc
import itertools
import mmap
import sys

import numpy as np
import pytest
from cases import Case, assert_matches, assert_same_bits, float_output
from draw import every_kernel
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import LAYOUTS, channels_last
from records import CASES, ORDINARY, RECORDS, SHORT

import opsc
from opsc import _opsc

OTHERS = ("_", "get_", "set_", "count_", "read_", "new_", "gpu_", "tree_")
KERNELS = {k: v for k, v in vars(_opsc).items() if callable(v) and not k.startswith(OTHERS)}
REFUSALS = (TypeError, ValueError, MemoryError)
WITH_SCRATCH = [case for case in ORDINARY if case.has("uses_scratch")]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@contextlib.contextmanager
def intercepted(handler):
    """Routes every call of a kernel through handler(kernel, arguments)."""
    try:
        vars(_opsc).update({k: lambda *a, f=f: handler(f, a) for k, f in KERNELS.items()})
        yield
    finally:
        vars(_opsc).update(KERNELS)


def forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*page, 1, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(*page, 0) == 0


def beside_guard_page(array, at_end):
    """A copy with the same axis order, next to a page that faults when touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        forbid(memory.ctypes.data + page * mmap.PAGESIZE)
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, memory, start, np.empty_like(array).strides)
    copy[...] = array
    return copy


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_every_buffer_beside_a_guard_page(case):
    def guarded(at_end, kernel, arguments):
        moved = [
            beside_guard_page(a, at_end) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        result = kernel(*moved)
        for original, copy in zip(arguments, moved):
            if isinstance(original, np.ndarray) and original.flags.writeable:
                original[...] = copy
        return result

    has_channels = any(array.ndim > 2 for array in case.arrays.values())
    layouts = [np.asarray, channels_last][: 1 + has_channels]
    for dtype in every_kernel():
        for at_end, layout in itertools.product([True, False], layouts):
            with intercepted(functools.partial(guarded, at_end)):
                results = case.run({key: layout(a) for key, a in case.inputs(dtype).items()})
            case.assert_is_right(results, dtype)


@pytest.fixture(scope="module")
def kernel_calls():
    calls = {}

    def record(kernel, arguments):
        calls.setdefault(kernel.__name__, []).append(arguments)
        return kernel(*arguments)

    with intercepted(record):
        for case in SHORT:
            case.run(case.inputs(np.float32))
    return calls


def _scrambled(array):
    """Indices that point anywhere, and floats of any bits."""
    random = np.random.default_rng(0)
    if array.dtype.kind == "i":
        return random.choice([-2, -1, 0, 1, 5, 600, 2**31 - 1], array.shape).astype(array.dtype)
    return random.integers(0, 256, array.nbytes, np.uint8).view(array.dtype).reshape(array.shape)


ARRAY_CHANGES = [
    *LAYOUTS.values(),
    _scrambled,
    _scrambled,
    lambda a: a[1:],
    lambda a: a[:0],
    lambda a: a[..., 1:].copy(),
    lambda a: a[..., :0],
    lambda a: a[None],
    lambda a: np.zeros(a.shape),
    lambda a: np.zeros(a.shape, np.int8),
    lambda a: np.broadcast_to(a, a.shape),
    lambda a: np.broadcast_to(np.zeros((), a.dtype), (2**49, *[1] * (a.ndim - 1))),
]
SCALARS = [None, "1", -1, 0, 1, 2, 7, 2**20, 2**31, -(2**63), 2**70, 0.5, np.nan, np.inf]


@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=3 * settings().max_examples)
@given(st.data())
def test_the_compiled_module_refuses_or_survives_any_arguments(name, kernel_calls, data):
    original = data.draw(st.sampled_from(kernel_calls[name]))
    arguments = [a.copy() if isinstance(a, np.ndarray) else a for a in original]
    for position in data.draw(st.sets(st.integers(0, len(arguments) - 1), min_size=1, max_size=2)):
        if isinstance(arguments[position], np.ndarray) and data.draw(st.integers(0, 9)):
            arguments[position] = data.draw(st.sampled_from(ARRAY_CHANGES))(arguments[position])
        else:
            arguments[position] = data.draw(st.sampled_from(SCALARS))
    at_end = data.draw(st.booleans())
    for position, value in enumerate(arguments):
        if isinstance(value, np.ndarray) and value.flags.behaved and value.flags.c_contiguous:
            arguments[position] = beside_guard_page(value, at_end)
    try:
        KERNELS[name](*arguments)
    except REFUSALS as error:
        assert str(error)
    for wrong_count in (original[:-1], (*original, 0)):
        with pytest.raises(TypeError):
            KERNELS[name](*wrong_count)


@pytest.mark.parametrize("case", [c for c in CASES if not c.has("uses_scratch")], ids=repr)
def test_the_other_calls_need_no_scratch(case):
    _opsc.set_scratch_limit(0)
    assert_matches(case.run(case.arrays), case.expected, np.float64)


@pytest.mark.parametrize("case", WITH_SCRATCH, ids=repr)
def test_failed_scratch_allocations_on_several_threads(case):
    """What they take can vary from call to call, so near the peak a call may also succeed."""
    opsc.set_num_threads(5)
    _opsc.read_scratch_peak()
    expected, peak, refusals = case.run(case.arrays), _opsc.read_scratch_peak(), 0
    for limit in range(0, peak, peak // 15 + 1):
        _opsc.set_scratch_limit(limit)
        try:
            assert_same_bits(case.run(case.arrays), expected)
        except MemoryError:
            refusals += 1
    assert refusals


@pytest.mark.parametrize("case", WITH_SCRATCH, ids=repr)
def test_failed_scratch_allocations_are_memory_errors(case):
    opsc.set_num_threads(1)
    _opsc.read_scratch_peak()
    expected = case.run(case.arrays)
    peak = _opsc.read_scratch_peak()
    assert peak > 0
    for limit in range(0, peak, peak // 40 + 1):
        _opsc.set_scratch_limit(limit)
        with pytest.raises(MemoryError):
            case.run(case.arrays)
        if case.takes_out:
            out = np.full_like(expected[0], 7)
            try:
                case.function(**case.arrays, **case.options, out=out)
            except MemoryError:
                assert np.all(out == 7)
    _opsc.set_scratch_limit(2 * peak + 1000)
    assert_same_bits(case.run(case.arrays), expected)


@linux_only
@pytest.mark.native
def test_absurd_options_are_refused_under_a_memory_cap(python):
    script = """
import resource, numpy as np, opsc
image, box, pts = np.ones((1, 1, 4, 4)), np.ones((1, 7)), np.ones((1, 3))
many = np.broadcast_to(box, (2**28, 7))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
for call in [
    lambda: opsc.correlation(image, image, max_displacement=2**31),
    lambda: opsc.correlation(image, image, max_displacement=2**18),
    lambda: opsc.correlation(image, image, padding=2**20),
    lambda: opsc.psa_mask(np.broadcast_to(1.0, (1, 1, 2**12, 2**12)), 0, 1),
    lambda: opsc.roiaware_pool3d(box, pts, pts, 2**21),
    lambda: opsc.roiaware_pool3d(box, pts, pts, 2**12),
    lambda: opsc.roiaware_pool3d_sparse(box.repeat(9, 0), pts, pts, 2**20),
    lambda: opsc.roipoint_pool3d(pts[None], pts[None], box[None], 2**31),
    lambda: opsc.voxelization(pts, 1, (0, 0, 0, 2, 2, 2), 2**31),
    lambda: opsc.points_in_boxes_part(pts, many),  # only its scratch is large
]:
    try:
        call()
    except (ValueError, MemoryError) as error:
        print("M" if isinstance(error, MemoryError) else "V", end="")
"""
    assert python("-c", script) == "VMMMVMVVVM"


def _resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * mmap.PAGESIZE


@linux_only
@pytest.mark.native
def test_100000_calls_leak_no_memory_and_no_references(random):
    opsc.set_num_threads(1)
    cases = [Case(record, *record.tail(random, 2)) for record in RECORDS.values()]
    small = [(case, case.arrays) for case in cases]
    watched = [array for _, inputs in small for array in inputs.values()]

    def run(calls):
        for _ in range(calls // (4 * len(small))):
            for case, inputs in small:
                with contextlib.suppress(MemoryError):
                    _opsc.set_scratch_limit(500)
                    case.function(**inputs, **case.options)
                _opsc.set_scratch_limit(sys.maxsize)
                result = case.function(**inputs, **case.options)
                if case.differentiable:
                    result, pullback = opsc.vjp(case.function, **inputs, **case.options)
                    pullback(case.upstream(float_output(result)))
                with pytest.raises(ValueError):
                    case.function(**dict.fromkeys(inputs, 1), **case.options)
                with pytest.raises((TypeError, ValueError)):
                    _opsc.find_hits(*inputs.values())
        gc.collect()
        return _resident_bytes(), sys.getallocatedblocks(), [sys.getrefcount(a) for a in watched]

    before, after = run(5000), run(100_000)
    assert after[0] - before[0] < 1_000_000
    assert after[1] - before[1] < 500
    assert after[2] == before[2]


@pytest.mark.slow
@pytest.mark.parametrize("record", [r for r in RECORDS.values() if r.huge], ids=repr)
def test_output_above_2_to_the_31_elements(record, random):
    output, found, expected = record.huge(random)
    assert output.size > 2**31
    np.testing.assert_array_equal(found, expected)
    assert np.count_nonzero(output) == len(expected)
