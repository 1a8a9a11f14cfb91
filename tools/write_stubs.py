"""Writes opsc/_stubs, through which editors and type checkers see the derived functions.

Run it after changing a public signature. It also writes the index by which `opsc` loads a function,
and adds new signatures and schemas to the lists that the tests pin. With --check, it changes
nothing, and fails if anything is out of date.
"""

import argparse
import ast
import importlib
import inspect
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import opsc.autograd
import opsc.compat
import opsc.jax
import opsc.mmcv
import opsc.torch
from opsc._core.registry import DESCRIPTIONS, all_descriptions

ROOT = Path(__file__).parents[1]
HEADER = "# Written by tools/write_stubs.py. Do not edit.\n"
# Each adapter's array types: for arguments, and for results.
ARRAY_TYPES = {
    "jax": ("ArrayLike", "jax.Array", "import jax"),
    "torch": ("Tensor", "Tensor", "from torch import Tensor"),
}


def imports_of(function: Callable[..., Any]) -> Iterator[str]:
    """All that the function's annotations may name. ruff drops what is not used."""
    module = function.__globals__["__name__"]
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ImportFrom) and node.module != "__future__":
            yield ast.unparse(node)
        elif isinstance(node, ast.AnnAssign):
            yield f"from {module} import {ast.unparse(node.target)}"


def exported(function: Callable[..., Any]) -> str:
    name = function.__name__
    return f"from {function.__globals__['__name__']} import {name} as {name}"


def summary(function: Callable[..., Any]) -> str:
    return f'"""{(function.__doc__ or "").splitlines()[0]}"""'


def adapted(function: Callable[..., Any], takes: str, returns: str) -> Iterator[str]:
    """The function's definition, or its overloads, with other array types and without `out`."""
    source = inspect.getsource(sys.modules[function.__globals__["__name__"]])
    definitions = [
        node
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef) and node.name == function.__name__
    ]
    overloads = definitions[:-1]
    for node in overloads or definitions:
        if node.args.kwonlyargs and node.args.kwonlyargs[-1].arg == "out":
            del node.args.kwonlyargs[-1], node.args.kw_defaults[-1]
        assert node.returns
        arguments = ast.unparse(node.args).replace("ArrayLike", takes)
        result = ast.unparse(node.returns).replace("Array", returns)
        decorator = "@overload\n" if overloads else ""
        yield f"{decorator}def {node.name}({arguments}) -> {result}:\n    {summary(function)}"


def numpy_stub() -> Iterator[str]:
    for entry in all_descriptions():
        yield from imports_of(entry.function)
        yield exported(entry.function)
    for entry in all_descriptions():
        if entry.backward:
            signature = inspect.signature(entry.backward)
            unquoted = signature.replace(
                parameters=[
                    p.replace(annotation=Code(p.annotation)) for p in signature.parameters.values()
                ],
                return_annotation=Code(signature.return_annotation),
            )
            yield f"def {entry.backward.__name__}{unquoted}:\n    {summary(entry.backward)}"


class Code(str):
    def __repr__(self) -> str:
        return str(self)


def adapter_stub(framework: str) -> Iterator[str]:
    module, (takes, returns, own_import) = getattr(opsc, framework), ARRAY_TYPES[framework]
    functions = [f for name in module.__all__ if inspect.isfunction(f := getattr(module, name))]
    derived = [DESCRIPTIONS[f.__name__].function for f in functions if hasattr(f, "__signature__")]
    yield '# mypy: disable-error-code="overload-overlap"'
    yield own_import
    yield from (exported(f) for f in functions if not hasattr(f, "__signature__"))
    for function in derived:
        yield from imports_of(function)
    for function in derived:
        yield from adapted(function, takes, returns)


def tidied(text: str, path: Path) -> str:
    for command in (["check", "--fix-only", "--extend-select=F811", "--unsafe-fixes"], ["format"]):
        ruff = ["ruff", *command, "--quiet", "--stdin-filename", str(path)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


def public_signatures() -> Iterator[str]:
    adapters = opsc.autograd, opsc.jax, opsc.torch, opsc.mmcv, opsc.compat
    for module in (opsc, opsc.ext, opsc.testing, *adapters):
        for name in sorted(set(module.__all__) - {"ext"}):
            parameters = inspect.signature(getattr(module, name)).parameters.values()
            bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
            yield f"{module.__name__}.{name}{bare}"


def library_schemas() -> Iterator[str]:
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if name.startswith("opsc::"):
            yield str(getattr(torch.ops.opsc, name.removeprefix("opsc::")).default._schema)


def index() -> str:
    modules = {
        function.__name__: entry.function.__globals__["__name__"]
        for entry in all_descriptions()
        for function in (entry.function, entry.backward)
        if function
    }
    return f'{HEADER}"""The module that defines each public function."""\n\nMODULES = {modules}\n'


def files() -> Iterator[tuple[Path, str]]:
    path = ROOT / "opsc/_ops/index.py"
    yield path, tidied(index(), path)
    for module in (opsc._ops.index, opsc):
        importlib.reload(module)
    # autograd's functions take and give NumPy's arrays, and differ only in refusing `out`.
    stubs = {"numpy": numpy_stub(), "autograd": (exported(e.function) for e in all_descriptions())}
    stubs |= {name: adapter_stub(name) for name in ARRAY_TYPES}
    for name, lines in stubs.items():
        path = ROOT / f"opsc/_stubs/{name}.pyi"
        yield path, tidied(HEADER + "\n".join(lines) + "\n", path)
    pinned = {"public_api.txt": public_signatures(), "stored/schemas.txt": library_schemas()}
    for name, lines in pinned.items():
        path = ROOT / "tests" / name
        yield path, "\n".join(dict.fromkeys([*path.read_text("utf-8").splitlines(), *lines])) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for path, text in files():
        if not check:
            path.write_text(text, "utf-8", newline="\n")
        elif path.read_text("utf-8") != text:
            sys.exit(f"{path} is out of date: run python tools/write_stubs.py")


if __name__ == "__main__":
    main()
