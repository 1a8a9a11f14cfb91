import pytest
import stand_ins


@pytest.fixture
def load(tmp_path, monkeypatch):
    with stand_ins.importer(tmp_path, monkeypatch) as load:
        yield load


@pytest.fixture
def device():
    """The GPU's suite takes some of these tests again."""
    return "cpu"
