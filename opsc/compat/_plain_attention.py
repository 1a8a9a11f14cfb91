"""Replaces deformable attention that other packages have written in plain PyTorch.

A function is known by its parameters and its body. Its comments, annotations and layout may change,
but after any other change it may compute something else, and is left alone.
"""

import ast
import functools
import hashlib
import inspect
import logging
import textwrap
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

import opsc.torch
from opsc._imports import Change, make_changes
from opsc.torch._tensors import can_read_directly
from opsc.torch._versions import is_compiling_to_run


def _suits(value: Any, *points: Any) -> bool:
    """A graph that is to be stored keeps standard operators, which run anywhere."""
    tensors = [value, *points]
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        return False
    if is_compiling_to_run():
        return value.is_cpu or value.is_cuda
    if not can_read_directly(tensors):
        return False
    return value.is_cpu or (value.is_cuda and not torch.cuda.is_current_stream_capturing())


def _attend(
    value: Any, shapes: Any, locations: Any, weights: Any, counts: Any = None
) -> Tensor | None:
    """None for a call that the original must serve."""
    if not _suits(value, locations, weights):
        return None
    shapes = shapes.to(value.device) if isinstance(shapes, Tensor) else [*map(tuple, shapes)]
    # The originals take weights of any shape that has the right order of elements.
    weights = weights.reshape(locations.shape[:-1])
    attend = opsc.torch.multi_scale_deformable_attn
    return attend(value, shapes, None, locations, weights, points_per_level=counts)


def _function(
    value: Any, value_spatial_shapes: Any, sampling_locations: Any, attention_weights: Any
) -> Tensor | None:
    return _attend(value, value_spatial_shapes, sampling_locations, attention_weights)


def _method(
    self: object,
    value: Any,
    value_spatial_shapes: object,
    value_spatial_shapes_list: Any,
    level_start_index: object,
    sampling_locations: Any,
    attention_weights: Any,
    im2col_step: object,
) -> Tensor | None:
    return _attend(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def _uneven(
    value: Any,
    value_spatial_shapes: Any,
    sampling_locations: Any,
    attention_weights: Any,
    num_points_list: Any,
    method: str = "default",
) -> Tensor | None:
    if method != "default":
        return None
    points = sampling_locations, attention_weights
    return _attend(value, value_spatial_shapes, *points, tuple(num_points_list))


# By fingerprint, with the versions of transformers in which each was seen.
_KNOWN: dict[str, Callable[..., Tensor | None]] = {
    "21036701e8f30757": _function,  # 4.44, and DETA's up to 4.57
    "152c97fb729ba3cd": _function,  # 4.49 to 5.27
    "5212822faf565cbe": _method,  # 4.51 to 5.27
    "c3d065a2e494153f": _uneven,  # 4.49 to 5.0
    "b5f54eb995a7d89c": _uneven,  # 5.10 to 5.27
    "291b450e232213d2": _function,  # GroundingDINO's own
}


def _spelled(node: object) -> str:
    """Unlike ``ast.dump``, the same in every Python."""
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [(k, v) for k, v in ast.iter_fields(node) if k != "annotation" and v not in (None, [])]
    return f"{type(node).__name__}({','.join(f'{k}={_spelled(v)}' for k, v in fields)})"


def fingerprint(function: FunctionType) -> str | None:
    try:  # of the code that runs, and not of a function that it wraps
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
        body = definition.body[ast.get_docstring(definition) is not None :]
    except (OSError, SyntaxError, TypeError):
        return None
    return hashlib.sha256(_spelled([definition.args, body]).encode()).hexdigest()[:16]


def _preferring(ours: Callable[..., Tensor | None], theirs: FunctionType) -> Callable[..., Tensor]:
    @functools.wraps(theirs)
    def attend(*args: Any, **kwargs: Any) -> Tensor:
        output = ours(*args, **kwargs)
        return theirs(*args, **kwargs) if output is None else output

    return attend


def replace(module: ModuleType, name: str) -> None:
    """`name` is a function's, or that of a class whose ``forward`` it is."""
    found = vars(module)[name]
    owner, attribute = (found, "forward") if isinstance(found, type) else (module, name)
    theirs = vars(owner).get(attribute)
    if not isinstance(theirs, FunctionType) or theirs.__globals__ is not vars(module):
        return  # another module's, or ours already
    if ours := _KNOWN.get(fingerprint(theirs) or ""):
        make_changes([Change(owner, attribute, _preferring(ours, theirs))])
    else:
        message = "opsc does not know this version of %s.%s, which keeps its own code"
        logging.getLogger("opsc").warning(message, module.__name__, name)
