"""The known conflicts among OpenMMLab's packages. It imports none, since they may be broken."""

import importlib.metadata
import importlib.util
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import opsc

Conflicts: TypeAlias = Iterator[tuple[str, str]]  # what is wrong, and the command that mends it
Versions: TypeAlias = dict[str, str]  # by distribution

_MMCVS = "mmcv", "mmcv-full", "mmcv-lite", "onedl-mmcv"
_CLIENTS = {
    "mmdet": "mmdet",
    "mmdet3d": "mmdet3d",
    "mmflow": "mmflow",
    "mmrotate": "mmrotate",
    "mmsegmentation": "mmseg",
    "mmyolo": "mmyolo",
}
_FORKS = "onedl-mmengine", "onedl-mmdetection", "onedl-mmrotate", "onedl-mmsegmentation"
_AROUND = "torch", "torchvision", "spconv", "setuptools", "yapf", "e2cnn", "nuscenes-devkit"
# Builds without an extension, in the order that they are recommended.
_BUILDS = {"2.1.0": "mmcv-lite==2.1.0", "2.0.1": "mmcv-lite==2.0.1", "1.7.2": "mmcv==1.7.2"}
# What else the clients put bounds on, with the releases to recommend, in order.
_RELEASES = {"mmdet": ("3.3.0", "3.2.0", "3.1.0", "3.0.0", "2.28.2"), "mmengine": ("0.10.7",)}
_NO_MEND = "use two environments"
_for_the_shell = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
_PIP = _for_the_shell([sys.executable, "-m", "pip"])


def _installed() -> Versions:
    found: Versions = {}
    for name in (*_MMCVS, "mmengine", *_CLIENTS, *_FORKS, *_AROUND):
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def _release(version: str) -> tuple[int, ...]:
    """Its first three numbers, so that a release candidate counts as its release."""
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return (*[int(number or 0) for number in numbers], 0, 0)[:3]


def _file(package: str, name: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    path = Path(spec.origin).parent / name if spec and spec.origin else None
    return path if path and path.is_file() else None


def _source(package: str, name: str = "__init__.py") -> str:
    path = _file(package, name)
    return path.read_text("utf-8") if path else ""


def _bounds(source: str, other: str) -> dict[str, tuple[int, ...]]:
    """The "min" and "max" that a package asserts on import, which users often edit."""
    found = re.findall(rf"(?im)^{other}_(min|max)\w* = ['\"](.*)['\"]", source)
    return {kind.lower(): _release(bound) for kind, bound in found}


def _accepts(package: str, other: str, version: str) -> bool:
    source = _source(package)
    bounds = _bounds(source, other)
    if not source and other == "mmcv":
        bounds = {"max": (2, 2, 0)}  # as for the last releases
    low, high = bounds.get("min", ()), bounds.get("max", (sys.maxsize,))
    takes_highest = re.search(rf"{other}_version <=", source) is not None
    return low <= _release(version) < high or (takes_highest and _release(version) == high)


def _edit(path: Path | None, pattern: str, replacement: str) -> str:
    code = (
        "import pathlib, re, sys; file = pathlib.Path(sys.argv[1]); "
        "file.write_text(re.sub(*sys.argv[2:], file.read_text('utf-8')), 'utf-8')"
    )
    return _for_the_shell([sys.executable, "-c", code, str(path), pattern, replacement])


def _of_mmcv(versions: Versions) -> Conflicts:
    present = [name for name in _MMCVS if name in versions]
    clients = {name: package for name, package in _CLIENTS.items() if name in versions}
    suited = [
        b for v, b in _BUILDS.items() if all(_accepts(p, "mmcv", v) for p in clients.values())
    ]
    removal = f"{_PIP} uninstall -y {' '.join(present)} && " * bool(present)
    mend = f"{removal}{_PIP} install {suited[0]}" if suited else _NO_MEND
    if suited[:1] == [_BUILDS["1.7.2"]]:
        # Its setup script needs pkg_resources, which newer setuptools and isolated builds lack.
        mend = f'{_PIP} install "setuptools<81" wheel && {mend} --no-build-isolation'
    if len(present) > 1:
        yield f"{' and '.join(present)} overwrite each other's files", mend
    elif clients and not present:
        yield f"{next(iter(clients))} needs mmcv", mend
    elif refusing := [
        n for n, p in clients.items() if not _accepts(p, "mmcv", versions[present[0]])
    ]:
        yield f"{present[0]} {versions[present[0]]} is refused by {', '.join(refusing)}", mend
    if present and "torch" not in versions:
        yield "mmcv.ops needs PyTorch", f"{_PIP} install torch"
    if present and _release(versions[present[0]]) < (2,) and "torchvision" not in versions:
        yield "mmcv 1 needs torchvision", f"{_PIP} install torchvision"


def _works_after_an_edit(versions: Versions, client: str, other: str, version: str) -> bool:
    """mmrotate works with the whole of its series of mmdet, though its upper bound is lower."""
    if (client, other) != ("mmrotate", "mmdet"):
        return False
    lowest = _bounds(_source(client), other).get("min", ())
    same_series = _release(version)[0] == 2 + _release(versions[client])[0]
    return same_series and _release(version) >= lowest


def _of_bounds(versions: Versions, other: str) -> Conflicts:
    def refusing(version: str) -> list[str]:
        clients = [name for name in _CLIENTS if name in versions]
        return [name for name in clients if not _accepts(_CLIENTS[name], other, version)]

    def is_usable(version: str) -> bool:
        return all(_works_after_an_edit(versions, n, other, version) for n in refusing(version))

    installed = versions[other]
    if not refusing(installed):
        return
    version = next(filter(is_usable, [installed, *_RELEASES[other]]), None)
    steps = [] if version in (None, installed) else [f"{_PIP} install {other}=={version}"]
    if version and refusing(version):
        bound = f'mmdet_maximum_version = "{_release(version)[0]}.99.0"'
        steps += [_edit(_file("mmrotate", "__init__.py"), "(?m)^mmdet_maximum_version = .*", bound)]
    problem = f"{other} {installed} is refused by {', '.join(refusing(installed))}"
    yield problem, " && ".join(steps) or _NO_MEND


def _of_mmrotate(versions: Versions) -> Conflicts:
    if "e2cnn" not in versions and _release(versions["mmrotate"]) < (1,):
        yield "mmrotate needs e2cnn", f"{_PIP} install e2cnn"
    package = _file("mmrotate", "__init__.py")
    for path in sorted(package.parent.glob("[a-z]*/**/*.py")) if package else []:
        if "from collections import Seq" in path.read_text("utf-8"):
            edit = _edit(path, "from collections import Seq", "from collections.abc import Seq")
            yield f"mmrotate's {path.name} predates Python 3.10", edit


def _of_others(versions: Versions) -> Conflicts:
    needs_resources = "pkg_resources" in _source("mmengine", "utils/package_utils.py")
    if (
        needs_resources
        and {*_CLIENTS} & {*versions}
        and not importlib.util.find_spec("pkg_resources")
    ):
        why = "mmengine needs pkg_resources for a config that inherits from another package"
        yield why, f'{_PIP} install "setuptools<81"'
    needs_verify = "verify=True" in _source("mmcv", "utils/config.py")
    if needs_verify and _release(versions.get("yapf", "0")) > (0, 40, 1):
        yield "mmcv cannot print a config with this yapf", f"{_PIP} install yapf==0.40.1"
    if "mmdet3d" in versions and "nuscenes-devkit" not in versions:
        yield "mmdet3d needs nuscenes-devkit", f"{_PIP} install nuscenes-devkit==1.2.0"


def examine() -> int:
    """Prints its findings, and returns the exit status."""
    opsc.show_config()
    versions = _installed()
    for name, version in versions.items():
        print(name, version)
    conflicts = [*_of_mmcv(versions), *_of_others(versions)]
    for other in _RELEASES:
        conflicts += _of_bounds(versions, other) if other in versions else []
    conflicts += _of_mmrotate(versions) if "mmrotate" in versions else []
    for problem, command in conflicts:
        print(f"\nConflict: {problem}. To mend it:\n    {command}")
    if not conflicts:
        print("\nNo known conflict.")
    return int(bool(conflicts))
