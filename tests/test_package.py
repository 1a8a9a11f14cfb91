"""The public names, what importing them loads, and the examples in the docs."""

import doctest
import importlib
import inspect
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import opsc

NEEDS = {
    "opsc": [],
    "opsc.ext": [],
    "opsc.autograd": ["autograd"],
    "opsc.jax": ["jax"],
    "opsc.torch": ["torch"],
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
        for name, value in sorted(vars(module).items())
        if callable(value) and name[0] != "_"
    }


def signatures(module):
    for name, value in public_callables(module).items():
        parameters = inspect.signature(value).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        yield f"{module.__name__}.{name}{bare}"


@every_module
def test_public_signatures_are_pinned(module):
    """A release may add a line or an optional argument to this file, and change nothing else."""
    pinned = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    own = [line for line in pinned if line.partition("(")[0].rpartition(".")[0] == module.__name__]
    assert list(signatures(module)) == own
    assert set(public_callables(module)) == set(module.__all__) - {"ext"}


@every_module
def test_docstring_examples(module):
    documented = [module]
    if module.__name__ in ("opsc", "opsc.ext", "opsc.mmcv"):  # the others reuse opsc's docstrings
        documented = public_callables(module).values()
    for item in documented:
        names = {"np": np, "opsc": opsc}
        test = doctest.DocTestParser().get_doctest(item.__doc__, names, item.__name__, None, None)
        failed, attempted = doctest.DocTestRunner().run(test)
        assert attempted and not failed, item.__name__


@pytest.mark.native
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_python_in_the_docs_runs(page, python):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for adapter in re.findall(r"import (opsc\.\w+)", block):
            for framework in NEEDS[adapter]:
                pytest.importorskip(framework)
        python("-c", block)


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
@pytest.mark.parametrize("extra", ["autograd", "jax", "torch", "mmcv"])
def test_a_missing_framework_names_the_extra(extra, python):
    script = f"import sys; sys.modules['{extra}'] = None; import opsc.{extra}; opsc.mmcv.install()"
    assert f"opsc[{extra}]" in python("-c", script, fails=True)


@pytest.mark.native
def test_unbuilt_source_says_what_to_do(python, tmp_path):
    shutil.copytree(ROOT / "opsc", tmp_path / "opsc", ignore=shutil.ignore_patterns("*.so"))
    assert "start Python in another folder" in python("-S", "-c", "import opsc", fails=True)
