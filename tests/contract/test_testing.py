"""opsc.testing: the operators pass its cases, and the slips that people make do not."""

import inspect
import itertools
import re
import types
from functools import partial

import clipping
import numpy as np
import pytest
from cases import ROOT, as_tuple, assert_matches
from records import CASES, DESCRIPTIONS

import opsc
from opsc import _opsc
from opsc.testing import _references, cases, check, reference

every_operator = pytest.mark.parametrize("entry", DESCRIPTIONS.values(), ids=DESCRIPTIONS)


@every_operator
def test_each_operator_passes_its_cases(entry, dtype, isa):
    def converted(function):
        def call(*args, **kwargs):
            args = [a.astype(dtype) if getattr(a, "dtype", "") == "f8" else a for a in args]
            return function(*args, **kwargs)

        return call if function else None

    check(converted(entry.function), entry.function, backward=converted(entry.backward))


@every_operator
def test_cases_are_named_small_and_repeatable(entry):
    first, again = cases(entry.function), cases(entry.function)
    names = [case.name for case in first]
    assert len(set(names)) == len(names) >= 3 and "empty input" in names
    for one, other in zip(first, again):
        for a, b in zip(one.args, other.args):
            np.testing.assert_array_equal(a, b)
            assert np.size(a) < 20_000 and not (
                isinstance(a, np.ndarray) and np.shares_memory(a, b)
            )


@every_operator
def test_references_have_the_signatures_and_leave_the_extension_alone(entry, monkeypatch):
    for name, value in vars(_opsc).copy().items():
        if callable(value) and not name.startswith(("get_", "set_", "_")):
            monkeypatch.delattr(_opsc, name)
    for function in filter(None, [entry.function, entry.backward]):
        assert inspect.signature(reference(function)) == inspect.signature(function)
        assert "def " in inspect.getsource(reference(function))
    backward = entry.backward and reference(entry.backward)
    check(reference(entry.function), entry.function, backward=backward)


@pytest.mark.parametrize("case", [c for c in CASES if c in c.record.cases[:2]], ids=repr)
def test_references_take_what_the_operators_take(case):
    """Lists, every default by name, and a scalar gradient."""
    entry = DESCRIPTIONS[case.name]
    bound = entry.signature.bind(**case.arrays, **case.options)
    bound.apply_defaults()
    given = bound.arguments | {key: a.tolist() for key, a in case.arrays.items() if a.size}
    expected = as_tuple(entry.function(**case.arrays, **case.options))
    assert_matches(as_tuple(reference(entry.function)(**given)), expected, np.float64)
    if entry.backward and case.record.backward_takes_inputs:
        given.pop("out", None)
        ours, theirs = (
            as_tuple(f(2.0, **given)) for f in (reference(entry.backward), entry.backward)
        )
        assert [g is None for g in ours] == [g is None for g in theirs]
        pair = [[g for g in side if g is not None] for side in (ours, theirs)]
        assert_matches(*pair, np.float64, cancelling=1000)


@pytest.mark.parametrize("kind", ["iou", "iof", "area", "log", "square", "giou", "diou"])
def test_the_reference_for_boxes_equals_clipping_at_60_digits(kind):
    chosen = [*cases(opsc.diff_iou_rotated_2d), *cases(opsc.diff_iou_rotated_3d)]
    for case in chosen:
        pairs = [boxes.reshape(-1, boxes.shape[-1]) for boxes in case.args]
        found = _references.rotated_iou_loss(*pairs, kind, **case.kwargs)
        exact = [clipping.measure(*pair, kind, **case.kwargs) for pair in zip(*pairs)]
        np.testing.assert_allclose(found, exact, rtol=1e-13, atol=1e-15)
        gradients = _references.rotated_iou_loss_backward(
            np.ones(len(found)), *pairs, kind, **case.kwargs
        )
        for row, pair in zip(np.hstack(gradients), zip(*pairs)):
            sides = clipping.one_sided_slopes(*pair, kind, **case.kwargs)
            np.testing.assert_allclose(row, np.mean(sides, 1), atol=1e-12)


def my_nms(boxes, scores, iou_threshold, labels=None, offset=0, slip=None):
    order = np.argsort(scores)[::-1] if slip == "ties" else np.argsort(-scores, kind="stable")
    low, high, kept = boxes[:, :2], boxes[:, 2:] + offset, []
    areas, compare = (high - low).prod(1), np.greater_equal if slip == ">=" else np.greater
    for place, i in enumerate(order):
        rivals = order[:place] if slip == "the suppressed suppress" else np.array(kept, int)
        rivals = rivals if labels is None else rivals[labels[rivals] == labels[i]]
        sides = np.minimum(high[rivals], high[i]) - np.maximum(low[rivals], low[i])
        common = sides.clip(0).prod(1)
        if not compare(common / (areas[rivals] + areas[i] - common), iou_threshold).any():
            kept.append(i)
    return np.array(kept, np.int32)


def _tents(start, length, bins, ratio, size):
    """(bins, samples, pixels) along one axis."""
    count = ratio or max(int(np.ceil(length / bins)), 0)
    at = start + length / bins * (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count)
    weights = np.maximum(1 - abs(at.clip(0, size - 1)[..., None] - np.arange(size)), 0)
    return (weights * ((at >= -1) & (at <= size))[..., None]).sum(1) / max(count, 1)


def _roi_weights(shape, rois, size, spatial_scale=1, sampling_ratio=0, aligned=True, slip=None):
    for roi in rois:
        corners = roi[1:] * spatial_scale - 0.5 * (aligned and slip != "half a pixel")
        start, end = (corners if slip == "x for y" else corners[[1, 0, 3, 2]]).reshape(2, 2)
        sides = end - start if aligned else np.maximum(end - start, 1)
        axes = zip(start, sides, np.broadcast_to(size, 2), [sampling_ratio] * 2, shape[2:])
        yield int(roi[0]), *itertools.starmap(_tents, axes)


def my_roi_align(image, rois, size, **options):
    pooled = [y @ image[n] @ x.T for n, y, x in _roi_weights(image.shape, rois, size, **options)]
    return np.reshape(pooled, (len(rois), image.shape[1], *np.broadcast_to(size, 2)))


def my_roi_align_backward(grad, image, rois, size, **options):
    result = np.zeros(image.shape)
    for own, (n, y, x) in zip(grad, _roi_weights(image.shape, rois, size, **options)):
        result[n] += y.T @ own @ x
    return result * (1.01 if options["slip"] == "1% off" else 1)


def my_psa_mask(input, psa_type, mask_size, slip=None):
    batch, _, height, width = input.shape
    top, left = [(size - (slip != "the centre of an even mask")) // 2 for size in mask_size]
    output = np.zeros((batch, height, width, height, width))
    for y, x, a, b in np.ndindex(height, width, *mask_size):
        if 0 <= y + a - top < height and 0 <= x + b - left < width:
            output[:, y + a - top, x + b - left, y, x] = input[:, a * mask_size[1] + b, y, x]
    if psa_type == "distribute" and slip != "collect for distribute":
        output = output.transpose(0, 3, 4, 1, 2)
    return output.reshape(batch, height * width, height, width)


def my_gather(features, indices, slip=None):
    return np.take_along_axis(features, indices[:, None], 2)


def my_gather_backward(grad, features, indices, slip=None):
    result = np.zeros(features.shape)
    places = *np.indices(grad.shape)[:2], indices[:, None]
    if slip == "+=":
        result[places] += grad
    else:
        np.add.at(result, places, grad)
    return result


MINE = {
    opsc.nms: (my_nms, None),
    opsc.roi_align: (my_roi_align, my_roi_align_backward),
    opsc.psa_mask: (my_psa_mask, None),
    opsc.gather_points: (my_gather, my_gather_backward),
}


@pytest.mark.parametrize(
    ("operator", "slip", "message"),
    [
        (opsc.nms, ">=", "'IoU equal to the threshold': the result"),
        (opsc.nms, "ties", "'tied scores'"),
        (opsc.nms, "the suppressed suppress", "the result has shape"),
        (opsc.roi_align, "half a pixel", r"'usual': the result is \S+ at \[.*\], but should be"),
        (opsc.roi_align, "x for y", "the result is"),
        (opsc.roi_align, "1% off", "the gradient of input is"),
        (opsc.psa_mask, "collect for distribute", "'distribute'"),
        (opsc.psa_mask, "the centre of an even mask", "even and oblong"),
        (opsc.gather_points, "+=", "'repeated indices': the gradient of features"),
    ],
)
def test_a_slip_is_caught(operator, slip, message):
    def run(slip):
        forward, backward = (f and partial(f, slip=slip) for f in MINE[operator])
        chosen = [case for case in cases(operator) if "pool_mode" not in case.kwargs]
        check(forward, operator, backward=backward, cases=chosen)

    run(None)
    with pytest.raises(AssertionError, match=message):
        run(slip)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda distances, indices: 1 / 0, "raised ZeroDivisionError"),
        (lambda distances, indices: (distances * np.nan, indices), "distances is nan"),
        (lambda distances, indices: (distances[:1], indices), "distances has shape"),
        (lambda distances, indices: distances, "indices is missing"),
        (lambda distances, indices: None, "distances is missing"),
        (lambda distances, indices: (distances, indices, indices), "got 3 arrays"),
        (lambda distances, indices: (distances, indices + 0.5), "indices is"),
        (lambda distances, indices: (distances + 0j, indices), "real numbers"),
        (lambda distances, indices: (distances * (1 + 1e-6), indices), "distances is"),
        (lambda distances, indices: (np.float32(distances * 1.001), indices), "distances is"),
    ],
)
def test_a_result_of_the_wrong_kind_is_an_assertion_error(spoil, message):
    with pytest.raises(AssertionError, match=f"case 'usual'.*{message}"):
        check(lambda *args: spoil(*opsc.knn(*args)), opsc.knn)


def test_the_candidate_gets_copies_and_may_return_a_list():
    def destructive(points, queries, k):
        result = list(opsc.knn(points, queries, k))
        points[...] = np.nan
        return result

    case = types.SimpleNamespace(name="mine", args=(np.eye(3, dtype="f4"),) * 2, kwargs={"k": 2})
    check(destructive, opsc.knn, cases=[case, case])
    np.testing.assert_array_equal(case.args[0], np.eye(3))


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(ValueError, match="cases must not be empty"):
        check(opsc.nms, opsc.nms, cases=[])
    with pytest.raises(TypeError, match="has no gradient"):
        check(opsc.nms, opsc.nms, backward=opsc.nms)
    with pytest.raises(TypeError, match="backward="):
        check(opsc.psa_mask_backward, opsc.psa_mask_backward)
    with pytest.raises(TypeError, match="operator must be one of opsc's"):
        check(opsc.nms, my_nms)


def test_the_reference_fills_out_and_takes_an_empty_list():
    out = np.zeros((1, 1, 1, 1))
    assert reference(opsc.psa_mask)([[[[3]]]], 0, 1, out=out) is out and out.item() == 3
    assert reference(opsc.bbox_overlaps)([], [[0, 0, 1, 1]]).shape == (0, 1)


@pytest.mark.native
def test_the_documented_pytest_file_passes(python, tmp_path):
    page = (ROOT / "docs/checking.md").read_text()
    (tmp_path / "test_grouping.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[1])
    assert "3 passed" in python("-m", "pytest", "-q", "test_grouping.py")
