"""The rules that hold for every operator."""

import functools
import pickle

import numpy as np
import pytest
from cases import as_tuple, assert_matches, assert_same_bits
from draw import every_kernel
from layouts import LAYOUTS, unaligned
from records import CASES, DIFFERENTIABLE, ONE_EACH, RECORDS, SHORT

import opsc
from opsc._core.registry import DESCRIPTIONS

every_case = pytest.mark.parametrize("case", CASES, ids=repr)
every_short_case = pytest.mark.parametrize("case", SHORT, ids=repr)
every_operator = pytest.mark.parametrize("case", ONE_EACH, ids=repr)
with_gradients = pytest.mark.parametrize("case", DIFFERENTIABLE, ids=repr)
with_out = pytest.mark.parametrize(
    "case", [c for c in SHORT if c.takes_out and not c.is_empty], ids=repr
)


def test_every_operator_has_a_record_that_agrees_with_its_description():
    assert set(RECORDS) == set(DESCRIPTIONS)
    for case in CASES:
        op = DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0]
        assert [list(op.inputs)[i] for i in op.differentiable_inputs] == [*case.record.gradients]
        assert op.static_shapes == case.has("static_shapes")
        assert case.differentiable == hasattr(opsc, case.name + "_backward")


@every_case
def test_matches_reference_with_the_same_bits_on_any_threads(case):
    for dtype in every_kernel():
        inputs = case.inputs(dtype)
        opsc.set_num_threads(1)
        alone = case.run(inputs)
        case.assert_is_right(alone, dtype)
        for threads in (2, 3, 64):
            opsc.set_num_threads(threads)
            assert_same_bits(case.run(inputs), alone)
        assert_same_bits(list(inputs.values()), list(case.inputs(dtype).values()))


@pytest.mark.parametrize("case", [c for c in DIFFERENTIABLE if c.is_smooth], ids=repr)
def test_gradients_match_finite_differences(case):
    assert opsc.gradcheck(case.function, **case.arrays, **case.options)


@with_gradients
def test_function_and_backward_equal_vjp(case, dtype):
    inputs = case.inputs(dtype)
    backward = getattr(opsc, case.name + "_backward")
    arrays = inputs if case.record.backward_takes_inputs else {}
    outputs = as_tuple(case.function(**inputs, **case.options))
    gradients = as_tuple(backward(case.upstream(case.grad.astype(dtype)), **arrays, **case.options))
    assert_same_bits([*outputs, *[g for g in gradients if g is not None]], case.run(inputs))


@with_gradients
def test_pullback_has_an_entry_for_each_array_and_can_be_repeated(case):
    _, pullback = opsc.vjp(case.function, *case.arrays.values(), **case.options)
    first = pullback(case.upstream(case.grad))
    assert len(first) == len(DESCRIPTIONS[case.name].operator.inputs)
    for array, once, twice in zip(
        case.arrays.values(), first, pullback(case.upstream(2 * case.grad))
    ):
        if once is not None:
            assert once.shape == array.shape
            np.testing.assert_array_equal(2 * once, twice)
    with pytest.raises(ValueError, match="grad_output must have shape"):
        pullback(case.upstream(np.stack([case.grad, case.grad], -1)))


@with_gradients
def test_one_gradient_alone_has_the_same_bits(case, dtype):
    _, pullback = opsc.vjp(case.function, **case.inputs(dtype), **case.options)
    every = pullback(case.upstream(case.grad))
    for position, name in ((i, list(case.arrays)[i]) for i in case.positions):
        alone = pullback(case.upstream(case.grad), wrt=name)
        assert [i for i, gradient in enumerate(alone) if gradient is not None] == [position]
        assert_same_bits([alone[position]], [every[position]])


@with_gradients
def test_a_scalar_gradient_is_broadcast(case):
    _, pullback = opsc.vjp(functools.partial(case.function, **case.options), *case.arrays.values())
    scalar, whole = (
        pullback(case.upstream(2.0)),
        pullback(case.upstream(np.full(case.grad.shape, 2.0))),
    )
    assert_same_bits(*[[gradients[i] for i in case.positions] for gradients in (scalar, whole)])


@every_case
def test_layout_does_not_change_the_bits(case):
    for dtype in every_kernel():
        inputs = case.inputs(dtype)
        expected = case.run(inputs)
        for layout, change in LAYOUTS.items():
            grad = change(case.grad.astype(dtype)) if case.differentiable else None
            results = case.run({k: change(a) for k, a in inputs.items()}, grad)
            assert_same_bits(results, expected)
            assert all(result.flags.c_contiguous for result in results), layout


@every_operator
def test_lists_and_read_only_memory_maps(case, tmp_path):
    for key, array in case.arrays.items():
        np.save(tmp_path / key, array)
    mapped = {key: np.load(tmp_path / f"{key}.npy", mmap_mode="r") for key in case.arrays}
    for inputs in (mapped, {key: array.tolist() for key, array in case.arrays.items()}):
        results = case.run(inputs)
        assert {type(result) for result in results} == {np.ndarray}
        assert_same_bits(results, case.run(case.arrays))


@pytest.mark.parametrize("case", [c for c in ONE_EACH if not c.record.distinct_rows], ids=repr)
def test_broadcast_views(case):
    views = {key: np.broadcast_to(array[:1], array.shape) for key, array in case.arrays.items()}
    dense = case.changed(lambda array: np.repeat(array[:1], len(array), 0))
    assert_same_bits(dense.run(views), dense.run(dense.arrays))


@every_operator
def test_integers_count_as_float64(case):
    whole = case.changed(lambda array: np.ceil(array) + 0 if array.dtype.kind == "f" else array)
    assert_same_bits(whole.run(whole.inputs(np.int16)), whole.run(whole.arrays))


@every_operator
def test_float16_is_computed_in_float32_and_rounded_once(case):
    half = case.changed(
        lambda array: array.astype(np.float16) if array.dtype.kind == "f" else array
    )
    single = half.run(half.inputs(np.float32))
    expected = [part.astype(np.float16) if part.dtype.kind == "f" else part for part in single]
    assert_same_bits(half.run(half.inputs(np.float16)), expected)


@every_operator
def test_mixed_floats_promote_and_gradients_keep_their_dtype(case):
    for narrow in case.arrays:
        inputs = {**case.arrays, narrow: case.inputs(np.float32)[narrow]}
        results = case.run(inputs)
        valued = [inputs[key] for key in case.record.dtype_from or inputs]
        dtypes = [np.result_type(*valued) if o.dtype.kind == "f" else o.dtype for o in case.outputs]
        dtypes += [inputs[key].dtype for key in case.record.gradients if key in inputs]
        assert [result.dtype for result in results] == dtypes
        for result, expected in zip(results, case.expected):
            assert_matches([result], [expected], result.dtype, 1e-5)


@every_operator
@pytest.mark.parametrize(
    "refused", [complex, np.longdouble, object, str, "datetime64[s]", "masked"]
)
def test_refused_types(case, refused):
    for key, array in case.arrays.items():
        bad = np.ma.array(array) if refused == "masked" else np.zeros(array.shape, refused)
        with pytest.raises(TypeError, match=key):
            case.function(**{**case.arrays, key: bad}, **case.options)


@every_operator
def test_bad_shapes_name_the_argument(case):
    for key, array in case.arrays.items():
        extended = array[None] if key in case.record.open_ended else array[..., None]
        for bad in [array.flat[0], [[1.0], [1.0, 2.0]]] + [extended] * (not case.record.any_rank):
            with pytest.raises(ValueError, match=key):
                case.function(**{**case.arrays, key: bad}, **case.options)


@every_operator
@pytest.mark.parametrize(
    "bad", ["wrong", 2**2000, np.nan, [1] * 9, {}, 1j, np.ones((2, 2)), np.int32], ids=type
)
def test_bad_options_name_the_argument(case, bad):
    for key in DESCRIPTIONS[case.name].signature.parameters:
        if key not in DESCRIPTIONS[case.name].operator.inputs and key != "out":
            with pytest.raises(ValueError, match=key):
                case.function(**case.arrays, **{**case.options, key: bad})


@every_short_case
def test_options_may_be_lists_and_numpy_values(case):
    def as_numpy(value):
        return np.array(value)[()] if isinstance(value, int | float | tuple) else value

    expected = as_tuple(case.function(**case.arrays, **case.options))
    for change in (as_numpy, lambda value: list(value) if isinstance(value, tuple) else value):
        options = {key: change(value) for key, value in case.options.items()}
        assert_same_bits(as_tuple(case.function(**case.arrays, **options)), expected)


@every_short_case
def test_empty_input(case):
    empty = case.changed(lambda array: array[:0], case.record.emptied(case.arrays))
    for dtype in (np.float32, np.float64):
        assert_matches(empty.run(empty.inputs(dtype)), empty.expected, dtype)


@pytest.mark.parametrize(
    ("case", "names"),
    [(record.cases[0], names) for record in RECORDS.values() for names in record.lists],
    ids=repr,
)
def test_an_empty_list_is_no_rows(case, names):
    listed = case.function(**case.arrays | {name: [] for name in names}, **case.options)
    empty = case.arrays | {name: np.zeros((0, *item)) for name, item in names.items()}
    assert_matches(as_tuple(listed), case.reference(empty), np.float64)


@pytest.mark.parametrize(
    ("case", "changes", "pattern"),
    [(record.cases[0], *error) for record in RECORDS.values() for error in record.errors],
)
def test_refused_calls(case, changes, pattern):
    with pytest.raises(ValueError, match=pattern):
        case.function(**case.arrays | case.options | changes)


@with_out
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_out_is_overwritten_whole(case, dtype):
    expected = case.function(**case.inputs(dtype), **case.options)
    for out in (np.full_like(expected, np.nan), unaligned(np.full_like(expected, np.nan))):
        assert case.function(**case.inputs(dtype), **case.options, out=out) is out
        assert_same_bits([out], [expected])


@with_out
def test_bad_out_is_refused_and_untouched(case):
    shape = case.outputs[0].shape
    read_only = np.full(shape, 7.0)
    read_only.flags.writeable = False
    for out, error in [
        (np.full(shape, 7, np.float32), TypeError),
        (np.full(shape, 7.0).tolist(), TypeError),
        (np.full((*shape, 1), 7.0), ValueError),
        (np.full(shape, 7.0, order="F"), ValueError),
        (read_only, ValueError),
    ]:
        with pytest.raises(error, match="out must"):
            case.function(**case.arrays, **case.options, out=out)
        assert np.all(np.equal(out, 7))

    for key, array in case.arrays.items():
        memory = np.full(max(array.size, read_only.size), 7.0)
        inputs = {**case.arrays, key: memory[: array.size].reshape(array.shape)}
        with pytest.raises(ValueError, match=f"out must not overlap {key}"):
            case.function(**inputs, **case.options, out=memory[: read_only.size].reshape(shape))
        assert np.all(memory == 7)


@every_operator
def test_operators_pickle_by_their_public_name(case):
    stored = pickle.dumps(case.function)
    assert b"_ops" not in stored
    assert pickle.loads(stored) is case.function
