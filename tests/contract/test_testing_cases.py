"""The shipped cases of every operator: opsc passes with room to spare, and no mutant does."""

import functools

import numpy as np
import pytest
from mutants import Pass
from records import DESCRIPTIONS

import opsc
from opsc.testing import _check, cases, check

# The axes that hold a fixed number of fields, in inputs by name, and in results by operator.
ROWS = """beziers box1 box2 boxes boxes1 boxes2 center_coords centers coords coors points polygons
    polygons1 polygons2 pred pts rois target"""
FIELDS = {name: [-1] for name in ROWS.split()}
FIELDS |= {"best_rbboxes": [-1], "sampling_locations": [-1], "spatial_shapes": [-1]}
FIELDS |= {"corners": [-2, -1], "vertices": [-2, -1], "flow": [-3]}
OWN_FIELDS = {
    "border_align": {0: [-1]},
    "boxes_to_corners": {0: [-2, -1]},
    "corners_to_boxes": {0: [-1]},
    "correlation_lookup": {"coords": [-3]},
    "deform_roi_pool": {"offset": [-3]},
    "dynamic_scatter": {1: [-1]},
    "min_area_polygons": {0: [-1]},
    "roiaware_pool3d_sparse": {0: [-1]},
    "sample_bilinear": {"coords": [-3]},
    "sigmoid_focal_loss": {"target": []},
    "softmax_focal_loss": {"target": []},
    "sort_vertices": {"mask": [-1], 0: [-1]},
    "sparse_neighbours": {0: [-1], 2: [-1]},
    "three_interpolate": {"indices": [-1], "weight": [-1]},
    "three_nn": {0: [-1], 1: [-1]},
    "voxelization": {1: [-1]},
}
# These mutants have the operator's own definition.
HARMLESS = {
    ("contour_expand", "kernel_mask", "ragged", (-3,)),  # the last mask is the seeds'
    ("furthest_point_sample_with_dist", "distances", "exchanged", (-2, -1)),
}


class Subject:
    """An operator whose reference runs once on each case."""

    def __init__(self, entry):
        self.entry, self.cases, self.known = entry, cases(entry.function), {}
        names = [case.name for case in self.cases]
        self.sized = self.cases[names.index("distinct sizes") :]
        self.passes = {case: self._passes(case) for case in self.cases}

    def check(self, case, forward, backward=None, reference=_check.reference):
        def remembered(function):
            def call(*args, **kwargs):
                if (function, case) not in self.known:
                    self.known[function, case] = reference(function)(*args, **kwargs)
                return self.known[function, case]

            return call

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_check, "reference", remembered)
            check(forward, self.entry.function, backward=backward, cases=[case])

    def _passes(self, case):
        found = []

        def record(function, *args, **kwargs):
            found.append(Pass(function, *args, **kwargs))
            return found[-1].right

        functions = filter(None, [self.entry.function, self.entry.backward])
        self.check(case, *[functools.partial(record, function) for function in functions])
        return found

    def fields(self, key, is_backward=False):
        operator = self.entry.operator
        if key == "grad_output":
            key = operator.differentiable_outputs[0]
        elif is_backward and isinstance(key, int):
            key = list(operator.inputs)[operator.differentiable_inputs[key]]
        return (FIELDS | OWN_FIELDS.get(self.entry.name, {})).get(key, [])

    def catches(self, mutant, case, is_backward):
        right, *_, own = 2 * self.passes[case][: 1 + is_backward]
        functions = [lambda *_, **__: right.right] * is_backward
        try:
            self.check(case, *functions, lambda *_, **__: mutant.results(own))
        except AssertionError:
            return True
        return False

    def survivors(self, is_backward):
        calls = {c: p[is_backward] for c, p in reversed(self.passes.items()) if p[is_backward:]}
        operator = self.entry.bind([], self.passes[self.sized[0]][0].arguments)[0]
        is_alone = len(operator.differentiable_inputs) == 1
        mutants = {mutant[:4]: mutant for mutant in calls[self.sized[0]].mutants()}
        for call in calls.values():  # an optional array, or another result
            keys = {key for key, *_ in mutants}
            mutants |= {m[:4]: m for m in call.mutants() if m.array not in keys}
        for mutant in mutants.values():
            key, _, kind, axes, _ = mutant
            if is_backward and (key == "bias" or (is_alone and operator.is_linear_in(key))):
                continue  # no gradient depends on it
            is_cut = kind.startswith(("cut", "ragged"))
            may_be_short = is_cut and axes[0] in self.fields(key, is_backward)
            if may_be_short and not any(map(mutant.shows_in, calls.values())):
                continue
            shown = (case for case, call in calls.items() if mutant.shows_in(call))
            if not any(self.catches(mutant, case, is_backward) for case in shown):
                yield self.entry.name, key, kind, axes


def assert_sizes_are_distinct(subject):
    for key, array in subject.passes[subject.sized[0]][0].arrays.items():
        sizes = np.delete(array.shape, subject.fields(key)).tolist()
        is_square = key == "distances" or (subject.entry.name, key) == ("correlation_lookup", 0)
        assert len(set(sizes)) == len(sizes) - is_square, key


def assert_items_are_many(subject):
    for key in {*ROWS.split()} & {*subject.entry.operator.inputs}:
        if subject.fields(key) == [-1]:
            assert max(p[0].arrays[key].shape[-2] for p in subject.passes.values()) > 256, key


def assert_rounding_decides_nothing(subject):
    """Whole numbers are exact in any kernel, and may be indices."""

    def shaken(function, random, *args, **kwargs):
        def shake(a):
            if getattr(a, "dtype", None) != np.float64:
                return a
            return np.where(a % 1, a * (1 + random.uniform(-3e-7, 3e-7, a.shape)), a)

        results = function(*map(shake, args), **kwargs)
        parts = results if isinstance(results, tuple) else [results]
        return tuple(np.float32(r) if getattr(r, "dtype", None) == np.float64 else r for r in parts)

    functions = list(filter(None, [subject.entry.function, subject.entry.backward]))
    for seed in range(3):
        random = np.random.default_rng(seed)
        for case in subject.sized:
            subject.check(case, *[functools.partial(shaken, f, random) for f in functions])


@pytest.mark.parametrize("entry", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_the_cases_have_teeth(entry):
    opsc.set_num_threads(1)
    subject = Subject(entry)
    survivors = {*subject.survivors(False)}
    assert survivors == {each for each in HARMLESS if each[0] == entry.name}
    if entry.backward:
        assert not [*subject.survivors(True)]
    assert_sizes_are_distinct(subject)
    assert_items_are_many(subject)
    assert_rounding_decides_nothing(subject)
