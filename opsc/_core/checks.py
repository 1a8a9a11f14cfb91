"""Checks of arrays, shapes and options. Every error names the argument.

torch.compile traces the checks of options, and cannot follow ``isinstance(x, A | B)``.
"""

import contextlib
import math
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, SupportsFloat, TypeAlias, TypeVar

import numpy as np

from opsc import _opsc
from opsc._core.cupy_device import as_device_array
from opsc._core.device import BFLOAT16, Device, DeviceArray, device_of, to_host
from opsc._core.messages import bounded, clipped, shown

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Dtype: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Int: TypeAlias = int | np.integer[Any]
Ints: TypeAlias = Int | Sequence[Int] | Array
Real: TypeAlias = SupportsFloat
ZOrigin: TypeAlias = Literal["bottom", "center"]
T = TypeVar("T")

OPTION_LIMIT = _opsc.OPTION_LIMIT
COUNT_LIMIT = 2**31 - 1
_INT32 = np.dtype(np.int32)
_LARGEST_FLOAT = sys.float_info.max
_SYNONYMS: dict[object, str] = {"avg": "mean", "mean": "avg"}
_ADAPTERS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "autograd": "autograd"}


def _refuse_framework_value(name: str, value: object, error: Exception | None = None) -> None:
    """For a value that NumPy could not convert: says why, if it belongs to a framework."""
    for item in value if isinstance(value, (list, tuple)) else []:
        _refuse_framework_value(name, item, error)
    for base in type(value).__mro__:
        if not (adapter := _ADAPTERS.get(base.__module__.partition(".")[0])):
            continue
        if str(getattr(value, "dtype", "")).endswith("bfloat16"):
            cause = "NumPy has no bfloat16, so convert it to float32"
            cause += ", or use opsc.torch" * (adapter == "torch")
        elif adapter == "torch" and isinstance(error, TypeError):  # its device or its layout
            cause = "use opsc.torch" if getattr(value, "is_cuda", False) else clipped(error)
        else:
            cause = f"for values that {adapter} traces, pass one array to a function of "
            cause += f"opsc.{adapter}"
        kind = type(value).__name__
        raise TypeError(f"{name} holds a {kind} that NumPy cannot read: {cause}") from None


def as_array(name: str, value: object) -> Array:
    """Returns `value` as an array of booleans, integers or floats of up to 64 bits."""
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array")
    else:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            _refuse_framework_value(name, value, error)
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} is not an array: {clipped(error)}") from None
    if array.dtype.kind in "OV":  # as which NumPy takes traced values and bfloat16
        _refuse_framework_value(name, value)
    check_real(name, array.dtype)
    return array


def check_real(name: str, dtype: Dtype) -> None:
    # A long double may have only 8 bytes.
    if (dtype.kind not in "fiub" or dtype.char == "g") and dtype is not BFLOAT16:
        got = "long double" if dtype.char == "g" else clipped(dtype)
        raise TypeError(f"{name} must hold real numbers of up to 64 bits, got {got}")


def as_operand(name: str, value: object) -> Any:
    """As `as_array`, but an array on a GPU stays there, as a DeviceArray."""
    array = None if type(value) is np.ndarray else as_device_array(value)
    if array is None:
        return as_array(name, value)
    check_real(name, array.dtype)
    return array


def common_device(values: Mapping[str, object]) -> Device | None:
    """The GPU that these arguments are on, if any. Numbers and lists may go with either kind."""
    first, common = "", None
    for name, value in values.items():
        device = device_of(as_device_array(value))
        if device is None and not isinstance(value, np.ndarray):
            continue
        if first and device is not common:
            raise ValueError(
                f"{first} and {name} must be on one device, "
                f"got {common or 'the CPU'} and {device or 'the CPU'}"
            )
        first, common = first or name, device
    return common


def for_kernel(array: Array, dtype: np.dtype[Any]) -> Array:
    """Kernels take any strides, so only the dtype, byte order or alignment forces a copy."""
    return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)


def check_shape(name: str, shape: Shape, *pattern: int | str | EllipsisType) -> None:
    """In the pattern, a string matches any size and a first ``...`` any leading axes."""
    open_ended = bool(pattern) and pattern[0] is ...
    fixed = pattern[open_ended:]
    extra = len(shape) - len(fixed)
    if (extra == 0 or (extra > 0 and open_ended)) and all(
        isinstance(wanted, str) or size == wanted for size, wanted in zip(shape[extra:], fixed)
    ):
        return
    text = ", ".join("..." if part is ... else str(part) for part in pattern)
    comma = "," if len(pattern) == 1 else ""
    raise ValueError(f"{name} must have shape ({text}{comma}), got {tuple(shape)}")


def check_points(name: str, shape: Shape, *leading: int | str | EllipsisType) -> None:
    """Rows that start with x, y and z. A LiDAR frame has more columns."""
    check_shape(name, shape, *leading, "3 or more")
    if shape[-1] < 3:
        check_shape(name, shape, *leading, 3)


def check_indices(name: str, values: Array, low: int, high: int, what: str = "indices") -> None:
    if not values.size:
        return
    if high < low:
        raise ValueError(f"{name} must be empty, as there is nothing for its {what} to name")
    for extreme in (int(values.min()), int(values.max())):
        if not low <= extreme <= high:
            raise ValueError(f"{name} must hold {bounded(what, low, high)}, got {extreme}")


def narrowed(name: str, values: Any, low: int, high: int, what: str = "indices") -> Any:
    """As int32, once they are known to fit. On a GPU that takes a kernel, and a wait."""
    if type(values) is DeviceArray and values.dtype != np.uint64 and values.size:
        narrow = values.device.empty(values.shape, _INT32)
        wide = values.astype(np.int64, copy=False).reshape(-1)
        with contextlib.suppress(ValueError):  # for which the host finds the reason
            _opsc.gpu_narrow_integers(wide, low, high, narrow.reshape(-1))
            return narrow
    check_indices(name, to_host(values), low, high, what)
    return for_kernel(values, _INT32)


@contextlib.contextmanager
def checked_by_kernel(
    name: str, values: Array, low: int, high: int, what: str = "indices"
) -> Iterator[Array]:
    """Gives large integers as int32, for a kernel that checks them as it reads them.

    Only after a refusal is its reason sought.
    """
    if values.dtype.kind not in "iu" and values.size:
        raise TypeError(f"{name} must hold integers, got {values.dtype}")
    if values.dtype != np.int32 or high < 0:  # a cast could wrap, and no kernel runs for no rows
        values = narrowed(name, values, low, high, what)
    try:
        yield for_kernel(values, _INT32)
    except ValueError:
        check_indices(name, to_host(values), low, high, what)
        raise


def broadcast_axes(names: str, first: Shape, second: Shape) -> Shape:
    """As ``np.broadcast_shapes``, but also for the symbolic sizes of a tracing compiler."""
    rank = max(len(first), len(second))
    sizes = list(zip(*[(1,) * (rank - len(shape)) + tuple(shape) for shape in (first, second)]))
    if not all(a == b or a == 1 or b == 1 for a, b in sizes):
        raise ValueError(f"the leading axes of {names} must broadcast, got {first} and {second}")
    return tuple(b if a == 1 else a for a, b in sizes)


def check_writable(name: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Returns it as an operand."""
    if (on_gpu := as_device_array(value)) is not None:
        value = on_gpu
    if not isinstance(value, (np.ndarray, DeviceArray)) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must be a NumPy array or CuPy's, got {type(value).__name__}")
    if value.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, got {value.dtype}")
    check_shape(name, value.shape, *shape)
    if not value.flags.writeable:
        raise ValueError(f"{name} must be writable")
    return value


def _whole(value: Any) -> int | None:
    if type(value) is int:
        return value
    if isinstance(value, (bool, np.bool_)):
        return None
    try:
        return operator.index(value)
    except TypeError:
        return None


def integer(name: str, value: object, low: int, high: int = OPTION_LIMIT) -> int:
    number = _whole(value)
    if number is None or not low <= number <= high:
        raise ValueError(f"{name} must be {bounded('an integer', low, high)}, got {shown(value)}")
    return number


def _plain(value: Any) -> Any:
    """An array or tensor as Python numbers."""
    # A compiler's symbols cannot be asked, and an array's class has the method but no values.
    known = isinstance(value, (int, float, tuple, list, type))
    return value if known or not hasattr(value, "tolist") else value.tolist()


def _per_axis(name: str, value: object, count: int) -> Sequence[object]:
    value = _plain(value)
    values = value if isinstance(value, (tuple, list)) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must have {count} values, got {shown(value)}")
    return values


def integers(name: str, value: object, count: int, low: int, high: int = OPTION_LIMIT) -> Shape:
    """One integer for each of `count` axes, given singly or as a sequence."""
    if type(value) is int and low <= value <= high:
        return (value,) * count
    return tuple([integer(name, item, low, high) for item in _per_axis(name, value, count)])


def some_integers(name: str, value: object, most: int, low: int) -> Shape:
    """A sequence of integers, whose length is the caller's to choose."""
    values = _plain(value)
    if not isinstance(values, (tuple, list)) or not 1 <= len(values) <= most:
        raise ValueError(f"{name} must have 1 to {most} sizes, got {shown(value)}")
    return integers(name, values, len(values), low)


def number(name: str, value: Any, low: float = -math.inf, finite: bool = True) -> float:
    given = _plain(value)
    if not isinstance(value, list) and isinstance(given, list) and len(given) == 1:
        given = given[0]  # PyTorch takes a tensor of one element as a number
    if not (
        isinstance(given, (int, float))
        and low <= given
        and (abs(given) <= _LARGEST_FLOAT or (abs(given) == math.inf and not finite))
    ):
        bound = "" if low == -math.inf else f" of at least {low}"
        raise ValueError(f"{name} must be a{' finite' * finite} number{bound}, got {shown(value)}")
    return float(given)


def numbers_per_axis(name: str, value: object, count: int) -> tuple[float, ...]:
    return tuple([number(name, item) for item in _per_axis(name, value, count)])


def flag(name: str, value: object) -> bool:
    if not isinstance(_plain(value), int) or _plain(value) not in (0, 1):
        raise ValueError(f"{name} must be True or False, got {shown(value)}")
    return bool(value)


def choice(name: str, value: object, choices: Mapping[Any, T]) -> T:
    """Looks `value` up among strings and integers. "avg" and "mean" stand for each other."""
    key = value if isinstance(value, str) else _whole(value)
    if key not in choices:
        key = _SYNONYMS.get(key)
    if key not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, got {shown(value)}"
        )
    return choices[key]


def is_z_at_centre(z_origin: object) -> bool:
    return choice("z_origin", z_origin, {"bottom": False, "center": True})
