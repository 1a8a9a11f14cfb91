"""How many CPUs this process is allowed to keep busy."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def positive(text: str) -> int | None:
    """For a setting that others share, so that a value which we cannot use is no error."""
    text = text.strip()
    return int(text) if text.isdecimal() and len(text) < 10 and int(text) else None


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's CPU control group, and of all above it that are visible."""
    own: dict[str, PurePosixPath] = {}  # by controller, which is "" in version 2
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    for line in _read(root / "proc/self/mountinfo").splitlines():
        if " - cgroup" not in line:
            continue
        _, _, _, top, mount, *_, kind, _, options = line.split(" ")
        controller = "" if kind == "cgroup2" else "cpu"
        if controller in own and controller in ["", *options.split(",")]:
            # A container mounts its own group, and may still be told that group's whole path.
            inside = own[controller].is_relative_to(top)
            group = own[controller].relative_to(top) if inside else PurePosixPath()
            yield from (root / mount.lstrip("/") / part for part in [group, *group.parents])


def quota(root: Path = Path("/")) -> float:
    """The tightest limit on CPU time among Linux's control groups, in CPUs."""
    least = math.inf
    for group in _control_groups(root):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        words = " ".join(_read(group / name) for name in names).split()
        if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
            least = min(least, int(words[0]) / int(words[1]))
    return least


def _count_by_affinity() -> int | None:
    if sys.platform == "win32":
        import ctypes  # which other systems' Pythons may lack

        own, whole, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.GetProcessAffinityMask(
            this_process, *map(ctypes.byref, (own, whole))
        )
        if own.value != whole.value:  # equal masks say nothing, as they hold only 64 CPUs
            return own.value.bit_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def count_allowed() -> int:
    # Python reads these two from 3.13 on, and lets them override all that it detects.
    told = str(sys._xoptions.get("cpu_count", os.environ.get("PYTHON_CPU_COUNT", "")))
    if count := positive(told):
        return count
    return math.ceil(min(_count_by_affinity() or 1, quota()))
