"""What the suites know about an operator (a Record), and one call of it (a Case)."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import opsc
from opsc.testing import _references as references

ROOT = Path(__file__).parents[1]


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
    samples: Callable  # of a NumPy generator: yields chosen calls
    generate: Callable  # of a Draw: any valid call, with awkward values
    tail: Callable  # of a generator and n: a call whose vectorised axes have n elements
    errors: Sequence = ()  # (arguments to change in the first sample, the ValueError's pattern)
    gradients: Sequence[str] = ()  # the arguments that have one
    constant_in_mmcv: Sequence[str] = ()  # of those, the ones that have none in mmcv.ops
    tangents: Sequence[str] | Callable = ()  # those that have forward mode and second derivatives
    flat: Sequence[str] = ()  # float arguments whose slope is 0 almost everywhere
    dtype_from: Sequence[str] | None = None  # those that set the result's; by default, all
    lists: Sequence[dict] = ()  # arguments that may together be [], with the shape of an item
    emptied: Callable = list  # of the arrays: those to cut to no rows for an empty call
    open_ended: Sequence[str] = ()  # arguments that may have any further axes at their end
    distinct_rows: bool = False  # an array must not repeat a row
    any_rank: bool = False  # an array with one more axis is another valid input
    later_gradients: int = 0  # outputs with a gradient after the first, which these suites leave 0
    static_shapes: bool | Callable = True
    uses_scratch: bool | Callable = False
    backward_takes_inputs: bool = True
    reference_follows_dtype: bool = False
    sums_infinities: bool = False  # whether such a sum is infinite or NaN depends on its order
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
        return [Case(self, *sample) for sample in self.samples(np.random.default_rng(0))]


def as_tuple(result):
    return tuple(result) if isinstance(result, (tuple, list)) else (result,)


def float_output(result):
    return next(part for part in as_tuple(result) if part.dtype.kind == "f")


class Case:
    """`arrays` maps argument names to values; the floats among them are exact in float32."""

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

    def __repr__(self):
        shapes = ["x".join(map(str, array.shape)) for array in self.arrays.values()]
        options = [f"{key}={value}".replace(" ", "") for key, value in self.options.items()]
        return "-".join([self.name, shapes[0], *options])

    def has(self, flag):
        value = getattr(self.record, flag)
        return value(self.options) if callable(value) else value

    @property
    def mmcvs_options(self):
        """None if mmcv's function or module cannot make this call."""
        fixed = self.record.fixed_in_mmcv
        if any(self.options.get(key) != value for key, value in fixed.items()):
            return None
        return {key: value for key, value in self.options.items() if key not in fixed}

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
        with np.errstate(all="ignore"):
            return as_tuple(getattr(references, self.name)(**inputs, **self.options))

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
        backward = getattr(references, self.name + "_backward")
        arrays = inputs.values() if self.record.backward_takes_inputs else []
        with np.errstate(all="ignore"):
            gradients = backward(self.upstream(self.grad), *arrays, **self.options)
        return tuple(gradient for gradient in gradients if gradient is not None)

    @functools.cached_property
    def expected(self):
        return self.outputs + self.reference_gradients(self.arrays)

    def expected_in(self, dtype):
        if not self.record.reference_follows_dtype:
            return self.expected
        return self.reference(self.inputs(dtype)) + self.reference_gradients(self.inputs(dtype))


def assert_matches(actual, expected, dtype, tolerance=None, cancelling=0):
    """Floats must have `dtype` and be close, relative to their array's largest. All else is equal.

    `cancelling` is the size of terms that may cancel, whose rounding is then allowed for.
    """
    tolerance = tolerance or (1e-5 if dtype == np.float32 else 1e-8)
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert got.shape == wanted.shape
        if wanted.dtype.kind == "f":
            assert got.dtype == dtype
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            allowed = tolerance * size + 4 * cancelling * float(np.finfo(dtype).eps)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def assert_same_bits(actual, expected):
    """Zeros must have the same sign. NaNs need not."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        np.testing.assert_array_equal(got, wanted, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


def without_infinities(arrays):
    return [np.where(np.isinf(array), np.nan, array).astype(array.dtype) for array in arrays]
