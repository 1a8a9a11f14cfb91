"""Completes docstrings from the shared texts, and derives those of the derived functions."""

import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opsc._core.description import Operator
from opsc._core.shared_texts import ARGUMENTS, RELATED

Entry: TypeAlias = tuple[str, str]  # an argument's type and its text; either may be empty
_ORDER = "Parameters", "Returns", "Raises", "See Also", "Notes", "Examples"


def _sections(item: Any) -> dict[str, str]:
    """The text under each heading. The summary is under ""."""
    summary, *parts = re.split(r"\n\n(\w[\w ]*)\n-+\n", inspect.cleandoc(item.__doc__ or ""))
    return {"": summary, **dict(zip(parts[::2], parts[1::2]))}


def _joined(sections: Mapping[str, str]) -> str:
    if sys.flags.optimize > 1:  # Python has dropped the docstrings that these complete
        return ""
    titles = [title for title in _ORDER if sections.get(title)]
    titled = [f"{title}\n{'-' * len(title)}\n{sections[title]}" for title in titles]
    return "\n\n".join([sections[""], *titled]) + "\n"


def _entries(item: Any) -> dict[str, Entry]:
    found = re.findall(
        r"(?m)^(\S.*?)(?: : (.*))?$((?:\n .*)*)", _sections(item).get("Parameters", "")
    )
    return {
        name: (kind, textwrap.dedent(text).strip())
        for names, kind, text in found
        for name in names.split(", ")
    }


def _listed(entries: Mapping[str, Entry]) -> str:
    """Neighbours with one type and text share an entry."""
    lines = []
    for (kind, text), names in itertools.groupby(entries, entries.__getitem__):
        lines += [", ".join(names) + f" : {kind}" * bool(kind), textwrap.indent(text, "    ")]
    return "\n".join(lines)


def _see_also(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(dict.fromkeys(names)), 96)


def of_function(function: Callable[..., Any], has_backward: bool) -> str:
    """Its own, with the shared sentences and a See Also."""
    name = function.__name__
    entries = {
        key: (kind, text or ARGUMENTS.get(key, ""))
        for key, (kind, text) in _entries(function).items()
    }
    groups = [line.split() for line in RELATED.splitlines() if name in line.split()]
    related = [f"{name}_backward"] * has_backward + [n for g in groups for n in g if n != name]
    see_also = _see_also(f"opsc.{other}" for other in related)
    return _joined(_sections(function) | {"Parameters": _listed(entries), "See Also": see_also})


def of_wrapper(item: Any, functions: Mapping[str, Any], renamed: Mapping[str, str]) -> str:
    """For a function or class on tensors, whose summary names those of `functions` that it calls.

    An argument that it does not describe has their text, if need be under its `renamed` name.
    """
    sections, own = _sections(item), _entries(item)
    called = [name for name in re.findall(r"`opsc\.(\w+)`", sections[""]) if name in functions]
    known = {key: ("", text) for key, text in ARGUMENTS.items()}
    for source in [*[functions[name] for name in reversed(called)], *_lineage(item)]:
        known |= _entries(source)
    entries = {}
    for parameter in inspect.signature(item).parameters.values():
        key = str(parameter).partition(":")[0].partition("=")[0]  # with its stars
        kind, text = known.get(key if key in own else renamed.get(key, key), ("", ""))
        entries[key] = kind.replace("array_like", "Tensor"), text
    see_also = sections.get("See Also") or _see_also(f"opsc.{name}" for name in called)
    return _joined(sections | {"Parameters": _listed(entries), "See Also": see_also})


def _lineage(item: Any) -> list[Any]:
    """Itself, after the private classes that give it their arguments."""
    bases = getattr(item, "__mro__", ())
    return [*[base for base in reversed(bases) if base.__name__.startswith("_")], item]


def of_backward(
    function: Callable[..., Any], operator: type[Operator], dropped: Sequence[str]
) -> str:
    name, own = function.__name__, _sections(function)
    inputs = [key for key, spec in operator.inputs.items() if spec.grad]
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
    kept = {key: entry for key, entry in _entries(function).items() if key not in dropped}
    return _joined(
        {
            "": summary,
            "Parameters": f"grad_output : {grad}\n{_listed(kept)}",
            "Returns": "\n".join(returns),
            "See Also": f"opsc.{name}, opsc.vjp",
            "Examples": own.get("Examples", ""),
        }
    )


def of_adapter(function: Callable[..., Any], module: str) -> str:
    name, own = function.__name__, _sections(function)
    kept = {key: entry for key, entry in _entries(function).items() if key != "out"}
    changed = {
        "": f"`opsc.{name}` for {module.rpartition('.')[2]}.\n\n{own['']}",
        "Parameters": _listed(kept),
        "See Also": f"opsc.{name}",
        "Examples": f"The same call on NumPy's arrays:\n\n{own.get('Examples', '')}",
    }
    return _joined(own | changed)


def for_tensors(function: Callable[..., Any], example: str) -> str:
    """What `of_adapter` gave it, with PyTorch's type and this example."""
    sections = _sections(function)
    typed = {key: re.sub("array_like|ndarray", "Tensor", text) for key, text in sections.items()}
    return _joined(typed | {"Examples": example})
