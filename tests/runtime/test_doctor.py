"""`python -m opsc doctor`, on made-up installations."""

import subprocess
import sys

import pytest

from opsc import _doctor

LIMITS = "mmcv_minimum_version = '{}'\nmmcv_maximum_version = '{}'\n"
MMDET = "3.3.0", {"mmdet/__init__.py": LIMITS.format("2.0.0rc4", "2.2.0")}
OLD_MMDET = "2.28.2", {"mmdet/__init__.py": LIMITS.format("1.3.17", "1.8.0")}
MMYOLO = "0.6.0", {"mmyolo/__init__.py": LIMITS.format("2.0.0rc4", "2.1.0")}
MMENGINE = (
    "0.10.7",
    {"mmengine/__init__.py": "", "mmengine/utils/package_utils.py": "pkg_resources"},
)
MMROTATE = {
    "mmrotate/__init__.py": LIMITS.format("2.0.0rc2", "2.1.0")
    + "mmdet_maximum_version = '3.1.0'\n# mmcv_version <= it\n",
    "mmrotate/models/detectors/refine.py": "from collections import Sequence\n",
}
ON_MMDET = "mmdet_minimum_version = '{}'\nmmdet_maximum_version = '{}'\n"
WORKING = {"torch": "2.10.0", "mmcv-lite": "2.1.0", "mmdet": MMDET}


@pytest.fixture
def examine(tmp_path, monkeypatch, capsys):
    def run(distributions):
        for name, entry in distributions.items():
            version, files = (entry, {}) if isinstance(entry, str) else entry
            metadata = f"{name.replace('-', '_')}-{version}.dist-info/METADATA"
            for path, text in {metadata: f"Name: {name}\nVersion: {version}", **files}.items():
                (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / path).write_text(text)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path), *[p for p in sys.path if "site-" not in p]])
            for name in ("mmcv", "mmengine", "pkg_resources", *_doctor._CLIENTS.values()):
                patch.delitem(sys.modules, name, raising=False)
            status = _doctor.examine()
        printed = capsys.readouterr().out
        commands = [line.strip() for line in printed.splitlines() if line.startswith("    ")]
        assert status == bool(commands) and printed.startswith("opsc ")
        return printed, commands

    return run


def test_a_working_set(examine):
    printed, commands = examine(WORKING)
    assert not commands and "mmcv-lite 2.1.0\nmmdet 3.3.0\n" in printed


@pytest.mark.parametrize(
    ("changes", "mend"),
    [
        ({"mmcv-lite": "2.2.0"}, "install mmcv-lite==2.1.0"),
        ({"mmcv-lite": "2.2.0", "mmdet": "3.3.0"}, "install mmcv-lite==2.1.0"),
        ({"mmyolo": MMYOLO}, "install mmcv-lite==2.0.1"),
        ({"mmdet": OLD_MMDET}, "install mmcv==1.7.2"),
        ({"mmdet": OLD_MMDET}, 'install "setuptools<81" wheel && '),
        ({"mmdet": OLD_MMDET, "mmyolo": MMYOLO}, "two environments"),
        ({"mmcv": "2.1.0"}, "uninstall -y mmcv mmcv-lite"),
        ({"mmcv-lite": None}, "install mmcv-lite==2.1.0"),
        ({"mmcv-lite": None, "mmcv": "1.7.2", "mmdet": OLD_MMDET}, "install torchvision"),
        ({"torch": None}, "install torch"),
        ({"mmengine": MMENGINE}, "setuptools<81"),
        ({"mmdet3d": "1.4.0"}, "nuscenes-devkit==1.2.0"),
    ],
)
def test_each_conflict_has_its_command(examine, changes, mend):
    (command,) = examine({name: entry for name, entry in (WORKING | changes).items() if entry})[1]
    assert mend in command


@pytest.mark.parametrize(
    ("client", "bounds", "mmdet", "release", "is_edited"),
    [
        ("mmrotate", ("3.1.0", "3.4.0"), "3.0.0", "3.3.0", False),
        ("mmrotate", ("3.1.0", "3.2.0"), "3.0.0", "3.3.0", True),
        ("mmrotate", ("3.0.0rc6", "3.1.0"), "2.28.2", "3.3.0", True),
        ("mmdet3d", ("3.0.0rc5", "3.3.0"), "3.3.0", "3.2.0", False),
        ("mmdet3d", ("3.0.0rc5", "3.4.0"), "2.28.2", "3.3.0", False),
        ("mmyolo", ("3.0.0", "3.1.0"), "3.3.0", "3.0.0", False),
    ],
)
def test_each_clients_bounds_on_mmdet(examine, client, bounds, mmdet, release, is_edited):
    files = {f"{client}/__init__.py": ON_MMDET.format(*bounds)}
    changes = {"mmdet": mmdet, client: ("1.0.0", files), "nuscenes-devkit": "1.2.0"}
    printed, (command,) = examine(WORKING | changes)
    assert f"mmdet {mmdet} is refused by {client}" in printed
    assert f"install mmdet=={release}" in command and ("maximum_version" in command) == is_edited


def test_a_bound_on_mmengine(examine):
    mmdet = "3.3.0", {"mmdet/__init__.py": "mmengine_minimum_version = '0.7.1'"}
    (command,) = examine(WORKING | {"mmdet": mmdet, "mmengine": "0.6.0"})[1]
    assert command.endswith("install mmengine==0.10.7")


@pytest.mark.native
def test_its_edits_mend_mmrotate(examine):
    commands = examine(WORKING | {"mmrotate": ("1.0.0rc1", MMROTATE)})[1]
    assert len(commands) == 2
    for command in commands:
        subprocess.run(command, shell=True, check=True)
    assert not examine({})[1]


@pytest.mark.native
def test_the_command_line(python, tmp_path):
    assert python("-m", "opsc", fails=True).startswith("usage: python -m opsc")
    for name in ("mmcv", "mmcv_full"):
        (tmp_path / f"{name}-1.7.2.dist-info").mkdir()
        (tmp_path / f"{name}-1.7.2.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.7.2")
    assert not python("-m", "opsc", "doctor", fails=True)  # which returns what went to stderr
