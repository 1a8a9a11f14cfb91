import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from cases import ROOT

import opsc
import opsc.mmcv
from opsc import _opsc, _runtime

hypothesis.settings.register_profile(
    "opsc",
    derandomize=True,
    report_multiple_bugs=False,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("OPSC_TEST_EXAMPLES", "60")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("opsc")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any test that would be skipped")


def pytest_ignore_collect(collection_path, config):
    """The GPU's tests run alone, as the stand-ins for a card must come before PyTorch."""
    folder, is_wanted = ROOT / "tests/gpu", config.option.markexpr.split()[:1] == ["gpu"]
    if collection_path in folder.parents:
        return None
    return collection_path.is_relative_to(folder) != is_wanted or None


def pytest_configure():
    # mmcv imports yapf, whose first import on a machine writes a cache. Parallel workers would read
    # it half written, so it is written here, before they start.
    with contextlib.suppress(ImportError):
        import yapf  # noqa: F401


def _fail_if_skipped(report, config):
    if (
        report.skipped
        and config.getoption("--no-skips")
        and not re.search("no data|older PyTorch|older mmcv", str(report.longrepr))
    ):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(autouse=True)
def _provoke_faults():
    """Small inputs would otherwise never reach a second thread, and fresh scratch be zeros."""
    _opsc.set_scratch_junk(True)
    threads, isa, grain = opsc.get_num_threads(), _opsc.get_isa(), _opsc.set_grain(1)
    yield
    opsc.set_num_threads(threads)
    _opsc.set_isa(isa)
    _opsc.set_grain(grain)
    _opsc.set_scratch_limit(sys.maxsize)


@pytest.fixture(params=_runtime.INSTRUCTION_SETS)
def isa(request):
    _runtime.select_isa(request.param)


@pytest.fixture(params=[np.float32, np.float64], ids=["f32", "f64"])
def dtype(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def data():
    """Other people's files, which are not part of the project. See docs/testing.md."""
    folder = Path(os.environ.get("OPSC_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data in {folder}; set OPSC_TEST_DATA")
    return folder


@pytest.fixture
def torch():
    """PyTorch, seeded, for OpenMMLab code that is about to run on opsc."""
    opsc.mmcv.install()
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def python(tmp_path):
    """Runs Python with these arguments in an empty folder, and returns what it prints."""

    def run(*arguments, fails=False, **environment):
        inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**inherited, **environment},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert (result.returncode != 0) == fails, result.stdout[-2000:] + result.stderr
        return result.stderr if fails else result.stdout

    return run


@pytest.fixture
def torchscript():
    if not hasattr(pytest.importorskip("torch").jit, "save"):
        pytest.skip("this PyTorch has no TorchScript")
