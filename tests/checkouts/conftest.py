import os
from pathlib import Path

import emulated_driver
import pytest
from cases import ROOT

ON_A_GPU = """
import emulated_driver
if emulated_driver.library():
    import pretend_cuda
import torch, opsc.compat
opsc.compat.install()
torch.backends.cudnn.allow_tf32 = False
"""


def path_with(folder):
    folders = [str(folder), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    return os.pathsep.join(filter(None, folders))


@pytest.fixture
def checkout():
    """The folder of a repository, at the commit that docs/testing.md names."""

    def find(name):
        folder = Path(os.environ.get("OPSC_TEST_CHECKOUTS", "")) / name
        if "OPSC_TEST_CHECKOUTS" not in os.environ or not folder.is_dir():
            pytest.skip(f"no {name} in OPSC_TEST_CHECKOUTS")
        return folder.resolve()

    return find


@pytest.fixture
def launch(python):
    """Runs a script through the launcher, with this folder on its path."""

    def run(folder, *arguments, **environment):
        command = "-m", "opsc", "run", "--cuda-as-cpu"
        return python(*command, *arguments, PYTHONPATH=path_with(folder), **environment)

    return run


@pytest.fixture
def launch_on_gpu(python):
    """Likewise for `-c CODE`, on a real GPU or a pretended one."""

    def run(folder, flag, code, *arguments, **environment):
        if not (emulated_driver.library() or pytest.importorskip("torch").cuda.is_available()):
            pytest.skip("needs a GPU, or the emulated driver")
        return python(
            flag, ON_A_GPU + code, *arguments, PYTHONPATH=path_with(folder), **environment
        )

    return run
