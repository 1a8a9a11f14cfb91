"""The manual's page on GPUs: its examples, its list of kernels, and the benchmark that it names."""

import importlib
import re

import pytest
from cases import ROOT
from on_gpu import NATIVE

PAGE = (ROOT / "docs/gpu.md").read_text("utf-8")


def require_torch_on_cuda():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("PyTorch sees no GPU")


@pytest.mark.parametrize("block", re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), ids=len)
def test_examples(block, capsys):
    if "torch" in block:
        require_torch_on_cuda()
    exec(block, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"(?m)^print\(.*\)  # (.*)", block)


def test_the_list_of_kernels():
    assert set(re.findall(r"\w+", " ".join(re.findall(r"(.*)\*\*Kernels\*\*", PAGE)))) == set(
        NATIVE
    )


def test_the_benchmark_runs_its_tiny_rows(monkeypatch, capsys):
    require_torch_on_cuda()
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark = importlib.import_module("gpu")
    for name, value in {"CALLS": 1, "ROUNDS": 1, "COPIED_BYTES": 1024, "SQUARE_SIDE": 8}.items():
        monkeypatch.setattr(benchmark, name, value)
    benchmark.main(["tiny"], benchmark.Lidar(None))
    printed = capsys.readouterr().out
    assert len(re.findall(r"(?m)^\| \w+.* \| [\d,.]+ \| [\d,.]+ \|", printed)) == 27
    assert "differs" not in printed
