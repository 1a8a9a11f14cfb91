"""These run on real cards, or on the emulated driver with stand-ins for the frameworks."""

import importlib
import importlib.util
from pathlib import Path

import emulated_driver
import pytest


def pytest_configure():
    if emulated_driver.library():
        importlib.import_module("pretend_cupy")
        if importlib.util.find_spec("torch"):
            importlib.import_module("pretend_cuda")


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.gpu)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def driver():
    """For what only the emulator can see or provoke."""
    if not emulated_driver.library():
        pytest.skip("needs the emulated driver")
    return emulated_driver


@pytest.fixture
def device():
    """For the adapters' tests that are taken again here."""
    return "cuda"
