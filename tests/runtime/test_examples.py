import re
import runpy

import numpy as np
import pytest
from cases import ROOT

import opsc

pytestmark = pytest.mark.native


@pytest.fixture
def draw(python, tmp_path):
    """Runs an example that saves a picture, and returns what it prints."""
    pytest.importorskip("matplotlib")
    pytest.importorskip("skimage")

    def run(name, *arguments):
        printed = python(ROOT / f"examples/{name}.py", *arguments)
        assert (tmp_path / f"{name}.png").stat().st_size > 10_000
        return printed

    return run


def test_quickstart(python):
    printed = python(ROOT / "examples/quickstart.py")
    assert "(dy, dx): [ 1 -2]" in printed and "IoU: [0.707 0.125] exact: [0.707 0.125]" in printed


def test_the_manuals_pictures_can_be_drawn(python, tmp_path):
    pytest.importorskip("matplotlib")
    python(ROOT / "tools/draw_pictures.py", tmp_path)
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in ROOT.glob("docs/pictures/*")}


def test_stereo(draw):
    within = re.findall(r"([\d.]+)% within", draw("stereo"))
    full, before, after = map(float, within)
    assert min(full, before) > 75 and after > before


def test_lidar_on_a_made_up_scene(draw):
    assert "8 boxes hold 2,400 of 10,400 points" in draw("lidar")


def test_lidar_on_kitti(draw, data):
    printed = draw("lidar", data / "kitti/000134.bin", data / "kitti/000134_boxes_lidar.npy")
    assert "15 boxes hold 1,482 of 19,097 points" in printed


def test_point_network_learns_a_made_up_scene(draw, monkeypatch):
    pytest.importorskip("autograd")
    monkeypatch.setenv("STEPS", "40")
    assert float(re.search(r"held out.* IoU ([\d.]+)", draw("point_network"))[1]) > 0.9


def test_box_fitting(draw):
    (_, nearby), (start, disjoint) = re.findall(r"IoU ([\d.]+) to ([\d.]+)", draw("box_fitting"))
    assert float(start) == 0 and min(float(nearby), float(disjoint)) > 0.99


def test_dask_gives_the_bits_of_one_process(python, tmp_path):
    distributed = pytest.importorskip("distributed")
    script = ROOT / "examples/dask_scenes.py"
    expected = [*map(runpy.run_path(script)["best_overlaps"], range(12))]
    python(script, "--scenes=12", "--save=local.npy")
    with distributed.Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
        client.run(opsc.set_num_threads, 2)
        python(script, client.scheduler.address, "--scenes=12", "--save=given.npy")
        assert list(client.run(opsc.get_num_threads).values()) == [1, 1]
    for name in ("local.npy", "given.npy"):
        np.testing.assert_array_equal(np.load(tmp_path / name), expected, strict=True)
