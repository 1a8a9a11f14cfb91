import os
from pathlib import Path

import pytest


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
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        command = "-m", "opsc", "run", "--cuda-as-cpu"
        return python(*command, *arguments, PYTHONPATH=path, **environment)

    return run
