"""The public names, what importing them loads, and the examples in the docs."""

import doctest
import importlib
import inspect
import pkgutil
import re
import shutil
import sys

import numpy as np
import pytest
from cases import ROOT

import opsc
from opsc._core.registry import all_descriptions

NEEDS = {
    "opsc": [],
    "opsc.ext": [],
    "opsc.testing": [],
    "opsc.autograd": ["autograd"],
    "opsc.jax": ["jax"],
    "opsc.torch": ["torch"],
    "opsc.compat": ["torch"],
    "opsc.mmcv": ["mmcv", "torch"],
}
every_module = pytest.mark.parametrize("module", NEEDS, indirect=True)


@pytest.fixture
def module(request):
    for framework in NEEDS[request.param]:
        pytest.importorskip(framework)
    return importlib.import_module(request.param)


def public_callables(module):
    return {
        name: value
        for name, value in inspect.getmembers(module)
        if callable(value) and name[0] != "_"
    }


def parameters_of(signature):
    return list(inspect.signature(eval(f"lambda {signature[1:-1]}: 0")).parameters.values())


@every_module
def test_public_signatures_are_pinned(module):
    """public_api.txt has every signature that was ever released. Lines are only ever added.

    A default may change only if the changelog names its function and its argument.
    """
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").splitlines()
    pinned = {}
    for line in (ROOT / "tests/public_api.txt").read_text("utf-8").splitlines():
        path, bracket, rest = line.partition("(")
        if path.rpartition(".")[0] == module.__name__:
            pinned.setdefault(path.rpartition(".")[2], []).append(parameters_of(bracket + rest))
    callables = public_callables(module)
    assert set(callables) == set(pinned) == set(module.__all__) - {"ext"}
    for name, value in callables.items():
        now = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
        assert now in pinned[name], f"add the new signature of {name}"
        steps = " ".join(
            line for line in changelog if f"`{name.removesuffix('_backward')}`" in line
        )
        changed = {p.name: p.default for p in now if f"{p.name}=" in steps}
        for old in pinned[name]:
            before = [p.replace(default=changed.get(p.name, p.default)) for p in old]
            positional = [p for p in before if p.kind <= p.POSITIONAL_OR_KEYWORD]
            assert now[: len(positional)] == positional and all(p in now for p in before), name
            assert all(p.default is not p.empty for p in now if p not in before), name


def section(item, title):
    return "".join(re.findall(rf"(?s)\n{title}\n-+\n(.*?)(?:\n\n|$)", inspect.getdoc(item)))


@every_module
def test_every_argument_has_a_sentence(module):
    for name, value in public_callables(module).items():
        entries = re.findall(r"(?m)^(\S.*?)(?: : .*)?\n    +\S", section(value, "Parameters"))
        described = {key.lstrip("*") for entry in entries for key in entry.split(", ")}
        assert described == set(inspect.signature(value).parameters), name


@every_module
def test_every_name_has_a_see_also(module):
    for name, value in public_callables(module).items():
        others = re.findall(r"[\w.]+", section(value, "See Also"))
        assert others and all(callable(pkgutil.resolve_name(other)) for other in others), name


class AnyDefaultInteger(doctest.OutputChecker):
    """NumPy 1 on Windows prints int64's name, and not int32's."""

    def check_output(self, *given):
        *texts, flags = given
        if np.dtype(int) == np.int32:
            texts = [re.sub(r",\s+dtype=int(32|64)", "", text) for text in texts]
        return super().check_output(*texts, flags)


@every_module
def test_docstring_examples(module):
    names = {"np": np, "opsc": opsc, "torch": sys.modules.get("torch")}
    for item in [module, *public_callables(module).values()]:
        test = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, None)
        assert not doctest.DocTestRunner(AnyDefaultInteger()).run(test).failed, item.__name__
        assert item is module or any(f"{item.__name__}(" in e.source for e in test.examples)


@pytest.mark.native
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_python_in_the_docs_runs(page, python):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if page.name == "gpu.md":  # the GPU's tests run these
            continue
        for adapter in re.findall(r"import (opsc\.\w+)", block):
            for framework in NEEDS[adapter]:
                pytest.importorskip(framework)
        for package in re.findall(r"(?m)^(?:import|from) (torch|scipy)\b", block):
            pytest.importorskip(package)
        printed = python("-c", block).splitlines()
        shown = re.findall(r"(?m)^print\(.*\)  # (.*)", block)
        assert printed[: len(shown)] == shown


def test_the_index_lists_every_operator():
    by_task = (ROOT / "docs/operators/README.md").read_text("utf-8").partition("\n## ")[0]
    operators = {entry.name for entry in all_descriptions()}
    assert set(re.findall(r"`(\w+)`", by_task)) == operators
    assert f"the {len(operators)} operators" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.native
def test_import_loads_numpy_alone(python):
    script = """
import sys, numpy
before = set(sys.modules)
import opsc
loaded = {name.split(".")[0] for name in set(sys.modules) - before}
print(loaded - sys.stdlib_module_names - {"numpy"})
"""
    assert python("-c", script) == "{'opsc'}\n"


@pytest.mark.native
def test_an_operator_is_loaded_when_it_is_named(python):
    script = """
import pickle, sys, opsc
print(set(opsc.__all__) <= set(dir(opsc)), hasattr(opsc, "nsm"), "opsc._core.call" in sys.modules)
backward = pickle.loads(b"copsc\\ncorrelation_backward\\n.")
print(backward is opsc.correlation_backward, opsc.correlation.__module__, opsc.ext.__name__)
print("opsc._ops.sparse" in sys.modules or "opsc.testing" in sys.modules)
"""
    assert python("-c", script) == "True False False\nTrue opsc opsc.ext\nFalse\n"


@pytest.mark.native
@pytest.mark.parametrize("extra", ["autograd", "jax", "torch", "mmcv"])
def test_a_missing_framework_names_the_extra(extra, python):
    script = f"import sys; sys.modules['{extra}'] = None; import opsc.{extra}; opsc.mmcv.install()"
    assert f"opsc[{extra}]" in python("-c", script, fails=True)


@pytest.mark.native
def test_unbuilt_source_says_what_to_do(python, tmp_path):
    shutil.copytree(
        ROOT / "opsc", tmp_path / "opsc", ignore=shutil.ignore_patterns("*.so", "*.pyd")
    )
    assert "start Python in another folder" in python("-S", "-c", "import opsc", fails=True)


@pytest.mark.parametrize("module", ["opsc.torch"], indirect=True)
def test_the_pages_for_pytorch_speak_of_tensors(module):
    for name, value in public_callables(module).items():
        assert not re.search(r"array_like|ndarray|\bnp\.", value.__doc__), name
        assert f"opsc.torch.{name}(" in section(value, "Examples"), name
