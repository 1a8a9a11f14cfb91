"""The docstrings of derived functions, made from the NumPy function's own."""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from opsc._core.description import Operator


def _sections(function: Callable[..., Any], dropped: Sequence[str]) -> dict[str, str]:
    """The text under each heading, less the `dropped` parameters. The summary is under ""."""
    text = inspect.cleandoc(function.__doc__ or "")
    text = re.sub(rf"(?m)^({'|'.join(dropped)}) : .*\n( .*\n)*", "", text)
    summary, *parts = re.split(r"\n\n(\w+)\n-+\n", text)
    return {"": summary, **dict(zip(parts[::2], parts[1::2]))}


def _joined(summary: str, sections: dict[str, str]) -> str:
    titled = [f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items()]
    return "\n\n".join([summary, *titled]) + "\n"


def of_backward(
    function: Callable[..., Any], operator: type[Operator], dropped: Sequence[str]
) -> str:
    name, own = function.__name__, _sections(function, dropped)
    inputs = [key for key, spec in operator.inputs.items() if spec.grad and spec.listed]
    outputs = [f"`{key}`" for key, spec in operator.outputs.items() if spec.grad]
    by = " and ".join(f"`{key}`" for key in inputs) if len(inputs) < 3 else "its float arrays"
    summary = f"Return the gradient of `{name}` by {by}."
    if operator.saved:
        summary += "\n\nThis repeats part of the forward pass, which `vjp` avoids."
    if len(outputs) > 1:
        grad = f"tuple\n    The gradients of {' and '.join(outputs)}. None stands for 0."
    else:
        grad = f"array_like\n    The gradient of {outputs[0]}, of the same shape."
        grad += "" if hasattr(operator, "stand_ins") else " A scalar is broadcast."
    returns = [f"grad_{key} : ndarray\n    Shaped as `{name}`'s `{key}`." for key in inputs]
    sections = {
        "Parameters": f"grad_output : {grad}\n{own.get('Parameters', '')}",
        "Returns": "\n".join(returns),
        "Examples": own.get("Examples", ""),
    }
    return _joined(summary, sections)


def of_adapter(function: Callable[..., Any], module: str) -> str:
    sections = _sections(function, ["out"])
    origin = f"`opsc.{function.__name__}` for {module.rpartition('.')[2]}."
    return _joined(f"{origin}\n\n{sections.pop('')}", sections)
