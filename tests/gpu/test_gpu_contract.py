"""The rules that hold for every operator on CuPy's arrays, with a GPU kernel or staged."""

import numpy as np
import pytest
from cases import Case, any_case, as_tuple, assert_agrees, assert_matches, assert_same_bits
from draw import Draw
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS
from on_gpu import (
    CONVOLUTIONS,
    DEVICES,
    NATIVE,
    NATIVE_CASES,
    all_up,
    cupy,
    down,
    every_case,
    every_native,
    every_operator,
    is_native,
    run,
    two_devices,
    up,
)
from records import ONE_EACH, ORDINARY, RECORDS

import opsc

with_gradients = pytest.mark.parametrize(
    "case", [c for c in ONE_EACH if c.differentiable], ids=repr
)
with_out = pytest.mark.parametrize("case", [c for c in ONE_EACH if c.takes_out], ids=repr)
every_kernel = pytest.mark.parametrize("record", [RECORDS[name] for name in NATIVE], ids=repr)


@every_case
def test_matches_reference_with_the_same_bits_on_every_run(case):
    for dtype in (np.float32, np.float64):
        for device in DEVICES:
            first = run(case, case.inputs(dtype), device)
            case.assert_is_right(first, dtype)
        assert_same_bits(run(case, case.inputs(dtype), device), first)


@every_kernel
@given(st.data())
def test_any_call(record, data):
    draw = Draw(data)
    case = any_case(record, draw)
    (dtype, layout), device = draw.machine(), draw.int(0, 1) % cupy.cuda.runtime.getDeviceCount()
    grad = layout(case.grad.astype(dtype)) if case.differentiable else None
    actual = run(case, {key: layout(a) for key, a in case.inputs(dtype).items()}, device, grad)
    assert_agrees(case, actual, dtype)


@every_kernel
def test_lengths_around_a_warp(record, random, dtype):
    for length in (1, 2, 3, 5, 31, 32, 33):
        case = Case(record, *record.tail(random, length))
        assert_matches(run(case, case.inputs(dtype)), case.expected_in(dtype), dtype, cancelling=1)


@pytest.mark.parametrize("case", dict.fromkeys([*NATIVE_CASES, *ONE_EACH]), ids=repr)
def test_layout_does_not_change_the_bits(case):
    for dtype in [np.float32, np.float64][: 1 + (case in ORDINARY)]:
        inputs = case.inputs(dtype)
        expected = run(case, inputs)
        for change in map(LAYOUTS.get, ("fortran", "sliced", "reversed", "channels_last")):
            grad = change(case.grad.astype(dtype)) if case.differentiable else None
            changed = {key: change(array) for key, array in inputs.items()}
            assert_same_bits(run(case, changed, 0, grad), expected)


@pytest.mark.parametrize("case", [c for c in ONE_EACH if not c.record.distinct_rows], ids=repr)
def test_broadcast_views(case):
    views = {key: cupy.broadcast_to(up(a[:1]), a.shape) for key, a in case.arrays.items()}
    dense = case.changed(lambda array: np.repeat(array[:1], len(array), 0))
    grad = up(dense.grad) if case.differentiable else None
    assert_same_bits(down(dense.run(views, grad)), run(dense, dense.arrays))


@pytest.mark.parametrize("case", ORDINARY, ids=repr)
def test_empty_input(case, dtype):
    empty = case.changed(lambda array: array[:0], case.record.emptied(case.arrays))
    assert_matches(run(empty, empty.inputs(dtype)), empty.expected, dtype)


@every_operator
def test_float16_is_computed_in_float32_and_rounded_once(case):
    half = case.changed(lambda a: a.astype(np.float16) if a.dtype.kind == "f" else a)
    single = run(half, half.inputs(np.float32))
    expected = [part.astype(np.float16) if part.dtype.kind == "f" else part for part in single]
    found = run(half, half.inputs(np.float16))
    if case.name in CONVOLUTIONS:  # the matrix products take and give halves
        assert_matches(found, single, np.float16, 1e-2)
    else:
        assert_same_bits(found, expected)


@every_operator
@pytest.mark.parametrize("other", [np.float32, np.int16])
def test_mixed_dtypes_promote_as_on_the_cpu(case, other):
    for narrow in case.arrays:
        inputs = {**case.arrays, narrow: case.inputs(other)[narrow]}
        try:
            expected = case.run(inputs)
        except ValueError:  # whole numbers are not valid there
            continue
        for result, wanted in zip(run(case, inputs), expected, strict=True):
            assert_matches([result], [wanted], wanted.dtype, 1e-5)


@with_gradients
def test_backward_functions_scalars_and_single_gradients(case):
    arrays, grad = all_up(case.arrays), case.upstream(up(case.grad))
    backward = getattr(opsc, case.name + "_backward")
    given = arrays if case.record.backward_takes_inputs else {}
    listed = [g for g in as_tuple(backward(grad, **given, **case.options)) if g is not None]
    _, pullback = opsc.vjp(case.function, **arrays, **case.options)
    every = down([pullback(grad)[i] for i in case.positions])
    assert_same_bits(down(listed), every)
    for position, expected in zip(case.positions, every):
        alone = pullback(grad, wrt=list(case.arrays)[position])[position]
        assert_same_bits(down([alone]), [expected])
    twos = 2.0, np.full(case.grad.shape, 2.0).tolist(), up(np.full(case.grad.shape, 2.0))
    found = [down([pullback(case.upstream(two))[i] for i in case.positions]) for two in twos]
    assert_same_bits(found[0] + found[1], 2 * found[2])


@with_gradients
def test_gradcheck(case):
    assert opsc.gradcheck(case.function, **all_up(case.arrays), **case.options)


def test_gradcheck_of_the_callers_own_backward(random):
    def gradients(grad, *boxes, factor):
        first, second = opsc.diff_iou_rotated_2d_backward(grad, *boxes)
        return first, up(factor * down([second])[0])

    boxes = up(np.array([0, 0, 4, 2, 0.3])), up(np.array([1, 0, 3, 3, -0.2]))

    def check(factor):
        def backward(*arrays):
            return gradients(*arrays, factor=factor)

        return opsc.gradcheck(lambda *a: opsc.diff_iou_rotated_2d(*a), *boxes, backward=backward)

    assert check(1)
    with pytest.raises(AssertionError, match="the gradient of argument 1"):
        check(1.01)


@with_out
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_out_is_overwritten_whole(case, dtype):
    arrays = all_up(case.inputs(dtype))
    (expected,) = down([case.function(**arrays, **case.options)])
    out = up(np.full_like(expected, np.nan))
    assert case.function(**arrays, **case.options, out=out) is out
    assert_same_bits(down([out]), [expected])


@with_out
def test_bad_out_is_refused_and_untouched(case):
    shape, arrays, first = case.outputs[0].shape, all_up(case.arrays), next(iter(case.arrays))
    for out, error in [
        (np.full(shape, 7, np.float32), TypeError),
        (np.full((*shape, 1), 7.0), ValueError),
        (LAYOUTS["sliced"](np.full(shape, 7.0)), ValueError),
    ]:
        with pytest.raises(error, match="out must"):
            case.function(**arrays, **case.options, out=(out := up(out)))
        assert np.all(out.get() == 7)
    for inputs, out in [(arrays, np.zeros(shape)), (case.arrays, up(np.zeros(shape)))]:
        with pytest.raises(ValueError, match=f"{first} and out must be on one device"):
            case.function(**inputs, **case.options, out=out)
    size, array = case.outputs[0].size, case.arrays[first]
    memory = up(np.zeros(array.size + size))
    inputs = arrays | {first: memory[: array.size].reshape(array.shape)}
    with pytest.raises(ValueError, match=f"out must not overlap {first}"):
        case.function(**inputs, **case.options, out=memory[array.size - 1 : -1].reshape(shape))


@pytest.mark.parametrize(
    ("case", "changes"),
    [(record.cases[0], changes) for record in RECORDS.values() for changes, _ in record.errors],
)
def test_refused_calls_get_the_cpus_error(case, changes):
    with pytest.raises(ValueError) as expected:
        case.function(**case.arrays | case.options | changes)
    with pytest.raises(ValueError) as found:
        case.function(
            **all_up(case.arrays | changes)
            | {k: v for k, v in case.options.items() if k not in changes}
        )
    assert str(found.value) == str(expected.value)


@every_native
def test_refused_types(case):
    for key, array in case.arrays.items():
        with pytest.raises(TypeError, match=f"{key} must hold real numbers"):
            case.function(**all_up(case.arrays | {key: array.astype(complex)}), **case.options)


@pytest.mark.parametrize("case", [c for c in ONE_EACH if len(c.arrays) > 1], ids=repr)
def test_arrays_must_be_in_one_place_but_lists_go_anywhere(case):
    first, *_, last = case.arrays
    inputs = all_up(case.arrays)
    with pytest.raises(ValueError, match=f"{first} and {last} .* got cuda:0 and the CPU"):
        case.function(**inputs | {last: case.arrays[last]}, **case.options)
    with pytest.raises(ValueError, match=f"{first} and .* got the CPU and cuda:0"):
        case.function(**inputs | {first: case.arrays[first]}, **case.options)
    results = case.function(**inputs | {first: case.arrays[first].tolist()}, **case.options)
    assert_matches(down(as_tuple(results)), case.outputs, np.float64)


@two_devices
def test_two_gpus_do_not_mix():
    boxes = np.ones(5)
    with pytest.raises(ValueError, match=r"box1 and box2 .* got cuda:0 and cuda:1"):
        opsc.diff_iou_rotated_2d(up(boxes), up(boxes, 1))
    for box, grad in [(up(boxes), up(np.ones(()), 1)), (boxes, up(np.ones(())))]:
        with pytest.raises(ValueError, match="box1 and grad_output must be on one device"):
            opsc.diff_iou_rotated_2d_backward(grad, box, box)


@every_operator
def test_staging_can_be_forbidden(case, monkeypatch):
    monkeypatch.setenv("OPSC_HOST_FALLBACK", "0")
    assert_matches(case.run(case.arrays), case.expected, np.float64)
    if is_native(case):
        assert_matches(run(case, case.arrays), case.expected, np.float64)
    else:
        with pytest.raises(RuntimeError, match="has no GPU kernel, and OPSC_HOST_FALLBACK=0"):
            run(case, case.arrays)
