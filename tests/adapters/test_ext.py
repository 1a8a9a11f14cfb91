import numpy as np
import pytest
from cases import Case, assert_matches, without_infinities
from draw import Draw, random_boxes, random_vertices
from hypothesis import given
from hypothesis import strategies as st
from layouts import channels_last, sliced
from records import RECORDS, case_of

from opsc import ext
from opsc.testing import _references as references

any_strides = pytest.mark.parametrize("layout", [np.asarray, channels_last, sliced])


@any_strides
@pytest.mark.parametrize("psa_type", [0, 1])
@pytest.mark.parametrize("centre", [(1, 2), (0, 0), (2, 7), (-1, -3)])
def test_psamask_honours_the_centre(psa_type, centre, layout, dtype, random):
    input, grad = (random.standard_normal((2, c, 3, 9)).astype(dtype) for c in (15, 27))
    output, grad_input = (layout(np.full_like(a, np.nan)) for a in (grad, input))
    ext.psamask_forward(input, output, psa_type, 2, 3, 9, 3, 5, *centre)
    ext.psamask_backward(
        grad, grad_input, psa_type=psa_type, num_=2, h_feature=3, w_feature=9, h_mask=3, w_mask=5,
        half_h_mask=centre[0], half_w_mask=centre[1],
    )  # fmt: skip
    np.testing.assert_array_equal(output, references.psa_mask(input, psa_type, (3, 5), centre))
    expected = references.psa_mask_backward(grad, psa_type, (3, 5), centre)[0]
    np.testing.assert_array_equal(grad_input, expected)


@any_strides
def test_correlation(layout, dtype, random):
    inputs = random.standard_normal((2, 2, 3, 9, 12)).astype(dtype)
    options = {
        "kernel_size": (1, 2), "patch_size": (3, 4), "padding": (0, 1), "dilation": (1, 3),
        "dilation_patch": (2, 1), "stride": (1, 2),
    }  # fmt: skip
    twelve = [value for pair in options.values() for value in pair]
    expected = references.correlation(*inputs, **options)
    output, *grads = (layout(np.full(a.shape, np.nan, dtype)) for a in (expected, *inputs))
    ext.correlation_forward(*inputs, output, *twelve)
    ext.correlation_backward(output, *inputs, *grads, *twelve)
    wanted = references.correlation_backward(expected, *inputs, **options)
    assert_matches([output, *grads], [expected, *wanted], dtype)


def pooling_arguments(random, dtype=np.float64, layout=np.asarray):
    return {
        "rois": random_boxes(random, 4, 7),
        "pts": random.normal(0, 2, (300, 3)),
        "pts_feature": random.standard_normal((300, 5)).astype(dtype),
        "argmax": layout(np.full((4, 2, 3, 4, 5), 7, np.int32)),
        "pts_idx_of_voxels": layout(np.full((4, 2, 3, 4, 4), 7, np.int32)),
        "pooled_features": layout(np.full((4, 2, 3, 4, 5), 7, dtype)),
    }


@any_strides
@pytest.mark.parametrize("method", [0, 1])
def test_pooling_and_its_tables(method, layout, dtype, random):
    arguments = pooling_arguments(random, dtype, layout)
    ext.roiaware_pool3d_forward(**arguments, pool_method=method)
    *inputs, argmax, table, pooled = arguments.values()
    members = references.voxel_members(*inputs[:2], (2, 3, 4), 4)
    for voxel in np.ndindex(table.shape[:4]):
        points = np.array(members.get(voxel, []), int)
        assert table[voxel].tolist() == [len(points), *points, 0, 0, 0][:4]
        winners = points[inputs[2][points].argmax(0)] if len(points) else -1
        np.testing.assert_array_equal(argmax[voxel], winners)

    grad, grad_in = random.standard_normal(pooled.shape).astype(dtype), layout(inputs[2].copy())
    ext.roiaware_pool3d_backward(table, argmax, grad, grad_in, method)
    options = {"out_size": (2, 3, 4), "max_pts_per_voxel": 4, "mode": method}
    expected = references.roiaware_pool3d_backward(grad, *inputs, **options)
    assert_matches(
        [pooled, grad_in], [references.roiaware_pool3d(*inputs, **options), *expected], dtype
    )


@pytest.mark.parametrize("name", ["argmax", "pts_idx_of_voxels", "pooled_features"])
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda a: a[1:], ValueError),
        (lambda a: np.broadcast_to(a, a.shape), ValueError),
        (lambda a: a.astype(np.int16), TypeError),
        (lambda a: a.tolist(), TypeError),
    ],
    ids=["short", "read-only", "dtype", "list"],
)
def test_one_bad_buffer_leaves_all_unchanged(name, spoil, error, random):
    arguments = pooling_arguments(random)
    with pytest.raises(error, match=name):
        ext.roiaware_pool3d_forward(**{**arguments, name: spoil(arguments[name])}, pool_method=0)
    assert all(np.all(buffer == 7) for buffer in list(arguments.values())[3:])


@pytest.mark.parametrize(
    ("row", "winner", "method"),
    [
        ([3, 0, 0], 0, 1),
        ([-1, 0, 0], 0, 1),
        ([1, 2, 0], 0, 1),
        ([2, 0, -1], 0, 1),
        ([1, 0, 0], 2, 0),
        ([1, 0, 0], -2, 0),
    ],
)
def test_stored_indices_are_checked(row, winner, method):
    table, argmax = (np.int32(values).reshape(1, 1, 1, 1, -1) for values in (row, [winner]))
    grad_in = np.full((2, 1), 7.0)
    with pytest.raises(ValueError, match="pts_idx_of_voxels" if method else "argmax"):
        ext.roiaware_pool3d_backward(table, argmax, np.ones(argmax.shape), grad_in, method)
    assert np.all(grad_in == 7)


def test_sizes_are_checked_against_the_buffers():
    input, output = np.ones((1, 9, 2, 2)), np.ones((1, 4, 2, 2))
    with pytest.raises(ValueError, match="num_"):
        ext.psamask_forward(input, output, 0, 2, 2, 2, 3, 3, 1, 1)
    with pytest.raises(ValueError, match="output must have shape"):
        ext.correlation_forward(input, input, output, *[1] * 12)


def test_sort_vertices_takes_only_mmcvs_dtypes(random):
    arrays = random_vertices(random, 1, 5)
    arrays["vertices"] = arrays["vertices"].astype(np.float32)
    result = ext.diff_iou_rotated_sort_vertices_forward(**arrays)
    np.testing.assert_array_equal(result, references.sort_vertices(**arrays), strict=True)
    for name, array in arrays.items():
        with pytest.raises(TypeError, match=name):
            ext.diff_iou_rotated_sort_vertices_forward(**{**arrays, name: array.astype(float)})


def drawn(name, draw):
    return Case(RECORDS[name], *RECORDS[name].generate(draw))


def _ext_calls(draw, dtype):
    """Valid calls, as (function, arguments, the outputs' positions, their expected values)."""
    case = drawn("psa_mask", draw)
    input, options, centre = case.inputs(dtype)["input"], case.options, draw.ints(-3, 9)
    expected = references.psa_mask(input, **options, centre=centre)
    sizes = [options["psa_type"], len(input), *input.shape[2:], *options["mask_size"], *centre]
    yield ext.psamask_forward, [input, np.ones_like(expected, dtype), *sizes], [1], [expected]
    grads = references.psa_mask_backward(expected, **options, centre=centre)
    yield ext.psamask_backward, [expected.astype(dtype), np.ones_like(input), *sizes], [1], grads

    case = drawn("correlation", draw)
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

    inputs, method = drawn("roiaware_pool3d", draw).arrays, draw.int(0, 1)
    case = case_of("roiaware_pool3d", inputs, out_size=2, max_pts_per_voxel=3, mode=method)
    pooled, grad_in = (np.ones_like(e, dtype) for e in case.expected)
    argmax, table = np.ones(pooled.shape, np.int32), np.ones((*pooled.shape[:4], 3), np.int32)
    arguments = [*case.inputs(dtype).values(), argmax, table, pooled, method]
    yield ext.roiaware_pool3d_forward, arguments, [5], case.expected[:1]
    arguments = [table, argmax, case.grad.astype(dtype), grad_in, method]
    yield ext.roiaware_pool3d_backward, arguments, [3], case.expected[1:]


@given(st.data())
def test_any_call(data):
    draw = Draw(data)
    dtype, _ = draw.machine()
    for function, arguments, outputs, expected in _ext_calls(draw, dtype):
        function(*arguments)
        actual = [arguments[position] for position in outputs]
        assert_matches(
            without_infinities(actual), without_infinities(expected), dtype, cancelling=1
        )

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
