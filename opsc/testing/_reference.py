"""Gives a definition the arguments and the results of the public function that it stands for."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from opsc._core.checks import Array
from opsc._core.description import Float, Geometry, Index, Spec
from opsc._core.messages import shown
from opsc._core.registry import DESCRIPTIONS, Description
from opsc.testing import _references

# Their results are decisions, which the points' own precision makes.
IN_GIVEN_PRECISION = {
    "ball_query",
    "chamfer_distance",
    "furthest_point_sample",
    "knn",
    "stack_ball_query",
    "three_nn",
    "voxel_query",
    "voxelization",
}


def description_of(operator: object) -> Description:
    """Of an operator, or of its backward function."""
    name = getattr(operator, "__name__", "")
    entry = DESCRIPTIONS.get(name.removesuffix("_backward"))
    if entry is None or operator not in (entry.function, entry.backward):
        raise TypeError(f"operator must be one of opsc's, such as opsc.nms, got {shown(operator)}")
    return entry


def _converted(value: Any, spec: Spec, keeps_float32: bool) -> Array | None:
    if value is None:
        return None
    array = np.asarray(value)
    if spec.row and array.shape[-1:] == (0,):
        array = array.reshape(*array.shape, *spec.row)
    if isinstance(spec, (Float, Geometry)):
        narrow = keeps_float32 and array.dtype in (np.float16, np.float32)
        return array.astype(np.float32 if narrow else np.float64)
    return array.astype(np.int64) if isinstance(spec, Index) else array


def _in_float64(result: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return tuple(map(_in_float64, result))
    if result is None:
        return None
    array = np.array(result)
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def _forward(entry: Description, arguments: dict[str, Any]) -> Any:
    out = arguments.pop("out", None)
    result = _in_float64(getattr(_references, entry.name)(**arguments))
    if out is None:
        return result
    out[...] = result
    return out


def _backward(entry: Description, arguments: dict[str, Any]) -> Any:
    given, positions = arguments.pop("grad_output"), entry.operator.differentiable_outputs
    is_single = len(positions) == 1
    grads = (
        given if not is_single and isinstance(given, (tuple, list)) else [given] * len(positions)
    )
    grads = [np.asarray(0 if grad is None else grad, np.float64) for grad in grads]
    if any(grad.ndim == 0 for grad in grads):
        outputs = _forward(entry, dict(arguments))
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        grads = [np.broadcast_to(grad, outputs[i].shape) for grad, i in zip(grads, positions)]
    arrays = [arguments.pop(name) for name in entry.operator.inputs if name in arguments]
    definition = getattr(_references, f"{entry.name}_backward")
    results = _in_float64(definition(grads[0] if is_single else grads, *arrays, **arguments))
    count = len(entry.operator.differentiable_inputs)
    return results[:count] if count > 1 else results[0]


def reference(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Return a slow, plain definition of an operator, which never calls the extension.

    It takes the operator's arguments, which it does not check, and gives float64 results.
    `inspect.getsource` shows the definition.

    Parameters
    ----------
    operator : callable
        An opsc operator, or its ``NAME_backward``.

    Returns
    -------
    callable

    See Also
    --------
    opsc.testing.cases, opsc.testing.check

    Examples
    --------
    >>> opsc.testing.reference(opsc.bbox_overlaps)([[0, 0, 2, 2]], [[0, 0, 4, 2]])
    array([[0.5]])
    """
    entry, signature = description_of(operator), inspect.signature(operator)
    run = _forward if operator is entry.function else _backward

    @functools.wraps(getattr(_references, operator.__name__))
    def defined(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(signature.bind(*args, **kwargs).arguments)
        for name, spec in entry.operator.inputs.items():
            if name in arguments:
                keeps_float32 = entry.name in IN_GIVEN_PRECISION
                arguments[name] = _converted(arguments[name], spec, keeps_float32)
        with np.errstate(all="ignore"):
            return run(entry, arguments)

    vars(defined)["__signature__"] = signature
    return defined
