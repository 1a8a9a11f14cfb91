"""What the suites know about an operator (a Record), and one call of it (a Case)."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import opsc
import opsc.testing
from opsc.testing._compare import allowed_error, difference
from opsc.testing._reference import IN_GIVEN_PRECISION

ROOT = Path(__file__).parents[1]
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-8}  # the first is a tenth of `check`'s
# Cases where the gradient is one side's slope by definition, so finite differences cannot check it.
ONE_SIDED = "whole pixels", "no offsets", "maxima that start at 0"


def call(arrays, **options):
    """What a record's generators give: array arguments by name, and options."""
    return arrays, options


def derived(name):
    """For a function whose form in mmcv drops results. Those forms have tests of their own."""
    return lambda ops, *tensors, **options: ops._functions.DERIVED[name](*tensors, **options)


def unless(option, value, names, default):
    """A record's list of names, which is empty if the option has this value."""
    return lambda options: [] if options.get(option, default) == value else names


@dataclass
class Record:
    """Written from the docs, not from the operator's description. Its reference has its name.

    A flag may also be a function of a call's options.
    """

    name: str
    generate: Callable  # of a Draw: any valid call, with awkward values
    tail: Callable  # of a generator and n: a call whose vectorised axes have n elements
    # Of a generator: calls that reach what opsc.testing's cases do not, such as a kernel's tiles.
    samples: Callable = lambda random: []
    errors: Sequence = ()  # (arguments to change in the first case, the ValueError's pattern)
    gradients: Sequence[str] = ()  # the arguments that have one
    constant_in_mmcv: Sequence[str] = ()  # of those, the ones that have none in mmcv.ops
    tangents: Sequence[str] | Callable = ()  # those that have forward mode and second derivatives
    flat: Sequence[str] = ()  # float arguments whose slope is 0 almost everywhere
    dtype_from: Sequence[str] | None = None  # those that set the result's; by default, all
    lists: Sequence[dict] = ()  # arguments that may together be [], with the shape of an item
    emptied: Callable = list  # of the arrays: those to cut to no rows for an empty call
    open_ended: Sequence[str] = ()  # arguments that may have any further axes at their end
    distinct_rows: bool = False  # an array must not repeat a row, as sites or counts with a sum
    any_rank: bool = False  # an array with one more axis is another valid input
    later_gradients: int = 0  # outputs with a gradient after the first, which these suites leave 0
    static_shapes: bool | Callable = True
    uses_scratch: bool | Callable = False
    backward_takes_inputs: bool = True
    huge: Callable | None = None  # of a generator: (an output above 2^31, its nonzeros, expected)
    in_torch: Callable | None = None  # of opsc.torch, tensors and options: opsc's result
    fixed_in_mmcv: dict = field(default_factory=dict)  # options that mmcv's names always have
    module: Callable | None = None  # of opsc.torch and the options: the equivalent module
    # Of mmcv.ops or torchvision.ops, tensors and options: that library's result in opsc's form.
    # None if it has no CPU kernel for them.
    mmcv: Callable | None = None
    torchvision: Callable | None = None

    def __repr__(self):
        return self.name

    @functools.cached_property
    def cases(self):
        """Those of opsc.testing, and then its samples."""
        function = getattr(opsc, self.name)
        shipped = [Case.shipped(self, case) for case in opsc.testing.cases(function)]
        return shipped + [Case(self, *each) for each in self.samples(np.random.default_rng(0))]

    def case(self, label):
        return next(case for case in self.cases if case.label == label)


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def float_output(result):
    return next(part for part in as_tuple(result) if part.dtype.kind == "f")


class Case:
    """`arrays` maps argument names to values; the floats among them are exact in float32."""

    given, label, is_long, is_smooth, is_kinked = None, "", False, True, False
    float32_tolerance = 0  # if it needs more than usual

    def __init__(self, record, arrays, options):
        self.record, self.name, self.options = record, record.name, options
        self.function = getattr(opsc, self.name)
        self.arrays = {
            key: array.astype(np.float32).astype(np.float64) if array.dtype.kind == "f" else array
            for key, array in arrays.items()
        }
        self.differentiable = bool(record.gradients)
        self.positions = [i for i, key in enumerate(arrays) if key in record.gradients]
        self.takes_out = "out" in inspect.signature(self.function).parameters

    @classmethod
    def shipped(cls, record, given):
        signature = inspect.signature(getattr(opsc, record.name))
        named = signature.bind(*given.args, **given.kwargs).arguments
        arrays = {key: value for key, value in named.items() if isinstance(value, np.ndarray)}
        case = cls(record, arrays, {key: named[key] for key in named if key not in arrays})
        case.given, case.label, case.is_long = given, given.name, given.name[0].isdigit()
        case.is_smooth = not (given.kinked or given.tied or given.name in ONE_SIDED)
        case.is_kinked, case.float32_tolerance = given.kinked, (given.float32_tolerance or 0) / 10
        return case

    def __repr__(self):
        if self.label:
            return f"{self.name}-{self.label}"
        shapes = ["x".join(map(str, array.shape)) for array in self.arrays.values()]
        options = [f"{key}={value}".replace(" ", "") for key, value in self.options.items()]
        return "-".join([self.name, shapes[0], *options])

    def has(self, flag):
        value = getattr(self.record, flag)
        return value(self.options) if callable(value) else value

    @property
    def mmcvs_options(self):
        """With the defaults, which mmcv's classes lack. None if those cannot make this call."""
        fixed, parameters = self.record.fixed_in_mmcv, inspect.signature(self.function).parameters
        if any(self.options.get(key) != value for key, value in fixed.items()):
            return None
        defaults = {
            key: self.options.get(key, p.default)
            for key, p in parameters.items()
            if key in self.options
            or (p.default not in (None, p.empty) and p.kind != p.KEYWORD_ONLY)
        }
        return {key: value for key, value in defaults.items() if key not in fixed}

    def changed(self, change, names=None):
        arrays = {k: change(a) if k in (names or [k]) else a for k, a in self.arrays.items()}
        return Case(self.record, arrays, self.options)

    def inputs(self, dtype=np.float64):
        return {
            k: a.astype(dtype if a.dtype.kind == "f" else a.dtype) for k, a in self.arrays.items()
        }

    @staticmethod
    def moving(function, arrays, positions):
        """As a function of the arrays at these positions."""

        def moved(*given):
            replaced = dict(zip(positions, given))
            return function(*[replaced.get(i, array) for i, array in enumerate(arrays)])

        return moved

    def upstream(self, grad):
        later = self.record.later_gradients
        return (grad, *[None] * later) if later else grad

    def run(self, inputs, grad=None):
        """The outputs, followed by the gradients."""
        if not self.differentiable:
            return as_tuple(self.function(**inputs, **self.options))
        output, pullback = opsc.vjp(self.function, **inputs, **self.options)
        gradients = pullback(self.upstream(self.grad if grad is None else grad))
        return as_tuple(output) + tuple(g for g in gradients if g is not None)

    def reference(self, inputs):
        return as_tuple(opsc.testing.reference(self.function)(**inputs, **self.options))

    @functools.cached_property
    def outputs(self):
        return self.reference(self.arrays)

    @functools.cached_property
    def grad(self):
        shape = float_output(self.outputs).shape
        return np.random.default_rng(1).standard_normal(shape).astype(np.float16).astype(np.float64)

    def reference_gradients(self, inputs):
        if not self.differentiable:
            return ()
        backward = opsc.testing.reference(getattr(opsc, self.name + "_backward"))
        arrays = inputs if self.record.backward_takes_inputs else {}
        gradients = as_tuple(backward(self.upstream(self.grad), **arrays, **self.options))
        return tuple(gradient for gradient in gradients if gradient is not None)

    @functools.cached_property
    def expected(self):
        """At a kink no slope is the right one, so every way to call opsc must give the CPU's."""
        if self.is_kinked:
            return self.outputs + self.run(self.arrays)[len(self.outputs) :]
        return self.outputs + self.reference_gradients(self.arrays)

    @property
    def is_empty(self):
        return any(array.size == 0 for array in self.arrays.values())

    def assert_is_right(self, actual, dtype):
        """`actual` is as `run` gives it."""
        __tracebackhide__ = True
        is_loose = dtype == np.float32 and self.float32_tolerance > TOLERANCES[np.float32]
        assert_matches(actual, self.expected, dtype, self.float32_tolerance if is_loose else None)

    def expected_in(self, dtype):
        if dtype == np.float64 or self.name not in IN_GIVEN_PRECISION:
            return self.expected
        return self.reference(self.inputs(dtype)) + self.reference_gradients(self.inputs(dtype))


def assert_matches(actual, expected, dtype, tolerance=None, cancelling=0):
    """Floats must have `dtype`, and be close by `check`'s rule. All else is equal.

    `cancelling` is the size of terms that may cancel, whose rounding is then allowed for.
    """
    __tracebackhide__ = True
    tolerance = tolerance or TOLERANCES[np.float32 if dtype == np.float32 else np.float64]
    assert len(actual) == len(expected)
    for position, (got, wanted) in enumerate(zip(actual, expected)):
        assert got.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert got.dtype == dtype
            rounding = 4 * cancelling * float(np.finfo(dtype).eps)
            message = difference(got, wanted, allowed_error(wanted, tolerance) + rounding)
            assert not message, f"array {position} {message}"
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def assert_same_bits(actual, expected):
    """Zeros must have the same sign. NaNs need not."""
    assert len(actual) == len(expected)
    for got, wanted in zip(map(np.asarray, actual), map(np.asarray, expected)):
        if (got.shape, got.dtype, got.tobytes()) == (wanted.shape, wanted.dtype, wanted.tobytes()):
            continue  # NumPy's assertions take longer than most kernels
        np.testing.assert_array_equal(got, wanted, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


def without_infinities(arrays):
    return [np.where(np.isinf(array), np.nan, array).astype(array.dtype) for array in arrays]


def any_case(record, draw):
    """A record's random call. Now and then one more float, in any array, is not finite."""
    case = Case(record, *record.generate(draw))
    floats = [key for key, array in case.arrays.items() if array.dtype.kind == "f"]
    if floats and draw.one_of(False, True):
        values = [draw.one_of(np.nan, np.inf, -np.inf)]
        spoiled = case.changed(lambda a: draw.spoiled(a.copy(), values), [draw.one_of(*floats)])
        with contextlib.suppress(ValueError):  # a score or an image index
            spoiled.function(**spoiled.arrays, **spoiled.options)
            return spoiled
    return case


def assert_agrees(case, actual, dtype):
    """For a random call. Whether a sum of infinities is NaN depends on its order."""
    expected = case.expected_in(dtype)
    if any(np.isinf(array).any() for array in case.arrays.values()):
        actual, expected = without_infinities(actual), without_infinities(expected)
    assert_matches(actual, expected, dtype, cancelling=16)  # float32 sums of hundreds of terms
