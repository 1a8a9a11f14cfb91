import functools

import numpy as np
import pytest
from cases import ROOT, as_tuple, assert_matches, assert_same_bits, float_output
from draw import random_boxes
from records import CASES, ONE_EACH

jax = pytest.importorskip("jax")

import opsc.jax  # noqa: E402

STATIC = [case for case in ONE_EACH if case.has("static_shapes")]
every_operator = pytest.mark.parametrize("case", STATIC, ids=repr)


def narrowed(arrays):
    """Without x64, JAX has no int64."""
    return [
        a.astype(jax.dtypes.canonicalize_dtype(a.dtype)) if a.dtype.kind == "i" else a
        for a in arrays
    ]


def outputs_and_gradients(case, *arrays):
    def function(*given):
        return getattr(opsc.jax, case.name)(**dict(zip(case.arrays, given)), **case.options)

    outputs = as_tuple(function(*arrays))
    if not case.differentiable:
        return outputs
    moved = case.moving(lambda *a: float_output(function(*a)), arrays, case.positions)
    output, pullback = jax.vjp(moved, *[arrays[i] for i in case.positions])
    return outputs + pullback(case.grad.astype(output.dtype))


@every_operator
def test_jit_and_grad(case, dtype):
    with jax.enable_x64(dtype == np.float64):
        run = functools.partial(outputs_and_gradients, case)
        for results in (
            run(*case.inputs(dtype).values()),
            jax.jit(run)(*case.inputs(dtype).values()),
        ):
            assert_matches(
                [np.asarray(result) for result in results], narrowed(case.expected), dtype
            )


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.has("static_shapes") and c not in STATIC], ids=repr
)
def test_the_other_options(case):
    with jax.enable_x64(True):
        results = outputs_and_gradients(case, *case.arrays.values())
        assert_matches([np.asarray(result) for result in results], case.expected, np.float64)


@every_operator
def test_vmap_over_the_first_argument(case):
    first, *others = case.inputs(np.float32).values()
    batch = np.stack([first, first[::-1] * (1.5 if first.dtype.kind == "f" else 1)])
    results = jax.vmap(lambda x: outputs_and_gradients(case, x, *others))(batch)
    for i, item in enumerate(batch):
        expected = case.run(dict(zip(case.arrays, [item, *others])))
        assert_same_bits([np.asarray(result[i]) for result in results], narrowed(expected))


def test_bfloat16_and_integers():
    box = jax.numpy.array([0, 0, 2, 1, 0], jax.numpy.bfloat16)
    value, grad = jax.value_and_grad(opsc.jax.diff_iou_rotated_2d)(box, 2 * box)
    assert value == 0.25 and value.dtype == grad.dtype == jax.numpy.bfloat16
    assert opsc.jax.diff_iou_rotated_2d([0, 0, 2, 1, 0], [0, 0, 2, 2, 0]) == 0.5


def test_clear_errors():
    box = jax.numpy.ones(5)
    with pytest.raises(ValueError, match="box2 must have shape"):
        jax.jit(opsc.jax.diff_iou_rotated_2d)(box, box[:4])
    with pytest.raises(TypeError, match="box1"):
        opsc.jax.diff_iou_rotated_2d(box * 1j, box)
    with pytest.raises(ValueError, match="depends on the data"):
        opsc.jax.voxelization(np.ones((1, 3)), 1, (0, 0, 0, 2, 2, 2))


@pytest.mark.parametrize("second", [jax.hessian, lambda f: jax.jit(jax.jacrev(jax.jacrev(f)))])
def test_hessians_are_refused(second):
    box = jax.numpy.ones(5)
    with pytest.raises(NotImplementedError, match="second derivative"):
        second(lambda x: opsc.jax.diff_iou_rotated_2d(x, box))(1.1 * box)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_large_calls_stay_in_float64_under_enable_x64(transform, random):
    """JAX runs these on a thread of its own, which does not see the setting."""
    origin = np.array([5e5, 5e6, 0, 0, 0, 0, 0])
    points = random.uniform(-4, 4, (100_000, 3)) + origin[:3]
    first, second = random_boxes(random, (2, 100_000), 7) + origin
    iou, pullback = opsc.vjp(opsc.diff_iou_rotated_3d, first, second)

    def run(points, first, second):
        iou, pullback = jax.vjp(opsc.jax.diff_iou_rotated_3d, first, second)
        return opsc.jax.points_in_boxes_part(points, first[:20]), iou, *pullback(iou)

    with jax.enable_x64(True):
        results = [np.asarray(result) for result in transform(run)(points, first, second)]
    assert_same_bits(results, [opsc.points_in_boxes_part(points, first[:20]), iou, *pullback(iou)])


def test_a_training_step_searches_once(monkeypatch, random):
    searches, search = [], opsc._opsc.find_hits
    monkeypatch.setattr(opsc._opsc, "find_hits", lambda *a: (searches.append(1), search(*a))[1])
    box, points = [[0, 0, 0, 2, 2, 2, 0]], random.random((9, 3))
    step = jax.value_and_grad(lambda x: opsc.jax.roiaware_pool3d(box, points, x, 2).sum())
    assert jax.jit(step)(points)[1].sum() == 3 and len(searches) == 1


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_plain_functions_name_this_adapter(transform):
    for box in (lambda x: x * np.ones(5), lambda x: [x, 0, 1, 1, 0]):
        with pytest.raises(TypeError, match=r"boxes .* opsc\.jax"):
            transform(lambda x, box=box: opsc.boxes_to_corners(box(x)).sum())(1.0)


@pytest.mark.parametrize("index", [2**32 + 1, 1 - 2**32, np.uint64(2**32 + 1)])
def test_integers_never_wrap(index):
    features, boxes = np.ones((1, 1, 3)), np.array([[0, 0, 2, 2]] * 2)
    with jax.enable_x64(True):
        wide = jax.numpy.array([[index]])
    for indices in ([[index]], np.array([[index]]), wide):
        with pytest.raises(ValueError, match=f"indices must fit .* got {index}"):
            opsc.jax.gather_points(features, indices)
    labels = np.array([1, index], np.asarray(index).dtype)
    with pytest.raises(ValueError, match="labels must fit"):
        opsc.jax.nms_match(boxes, [2, 1], 0.5, labels)
    with jax.enable_x64(True):
        assert opsc.jax.nms_match(boxes, [2, 1], 0.5, labels).tolist() == [0, 1]
    assert opsc.jax.gather_points([[[index]]], [[0]]) == np.float32(index)


def test_shard_map(python):
    """In a process of its own, as the number of devices is fixed when JAX starts."""
    python(ROOT / "tests/jax_shards.py", XLA_FLAGS="--xla_force_host_platform_device_count=4")
