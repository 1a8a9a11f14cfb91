"""Threads, processes and settings."""

import concurrent.futures
import importlib
import math
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from cases import assert_same_bits
from records import ONE_EACH

import opsc
from opsc import _cpus, _opsc

pytestmark = pytest.mark.native
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
START_POOL = """
import numpy as np, opsc
opsc.set_num_threads(4)
image = np.ones((1, 32, 64, 64), np.float32)
work = lambda: opsc.correlation(image, image, max_displacement=4)
work()
"""


def run_all():
    return [part for case in ONE_EACH for part in case.run(case.arrays)]


def test_many_threads_call_while_one_changes_the_thread_count():
    expected = run_all()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(run_all) for _ in range(40)]
        count = 0
        while concurrent.futures.wait(calls, timeout=0.001).not_done:
            count += 1
            opsc.set_num_threads(1 + count % 6)
    for call in calls:
        assert_same_bits(call.result(), expected)


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("during_a_call", [False, True])
def test_a_forked_child_gets_its_own_pool(during_a_call):
    opsc.set_num_threads(3)
    expected, stop = run_all(), threading.Event()

    def keep_busy():
        while during_a_call and not stop.is_set():
            run_all()

    background = threading.Thread(target=keep_busy)
    background.start()
    try:
        for _ in range(15):
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(60)
                    assert_same_bits(run_all(), expected)
                    os._exit(0 if len(os.listdir("/proc/self/task")) == 3 else 2)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        background.join()


@linux_only
def test_idle_workers_sleep():
    opsc.set_num_threads(4)
    run_all()
    for _ in range(20):  # another library's thread may be awake for a moment
        time.sleep(0.2)
        others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
        stats = [Path(f"/proc/self/task/{thread}/stat").read_text() for thread in others]
        states = [stat.rpartition(") ")[2][0] for stat in stats]
        if set(states) == {"S"}:
            break
    assert len(states) >= 3 and set(states) == {"S"}


def test_a_small_stack_is_enough():
    """Windows gives a thread 1 MB, and macOS half of that."""
    opsc.set_num_threads(1)
    previous = threading.stack_size(256 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            assert_same_bits(pool.submit(run_all).result(), run_all())
    finally:
        threading.stack_size(previous)


def test_a_threads_cap_is_its_own():
    previous = _opsc.set_thread_cap(3)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(_opsc.set_thread_cap, 2).result() == 1024
    assert _opsc.set_thread_cap(previous) == 3


def test_spawned_workers_compute_the_same(python, tmp_path):
    script = """
import functools, multiprocessing
if __name__ == "__main__":
    call = functools.partial(opsc.correlation, max_displacement=4)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(np.array_equal(pool.apply(call, [image, image]), work()))
"""
    (tmp_path / "script.py").write_text(START_POOL + script)
    assert python("script.py") == "True\n"


def test_the_instruction_sets_are_those_that_numpy_finds():
    umath = "numpy.core" if np.__version__ < "2" else "numpy._core"
    has = importlib.import_module(f"{umath}._multiarray_umath").__cpu_features__
    needs = {
        "baseline": [],
        "avx2": ["AVX2", "FMA3"],
        "avx512": [f"AVX512{part}" for part in ("F", "DQ", "BW", "VL")],
    }
    expected = [name for name, features in needs.items() if all(map(has.get, features))]
    assert list(opsc._runtime.INSTRUCTION_SETS) == expected


def test_the_gil_is_released(python):
    # With this interval, the main thread runs again only if the kernel lets go of the GIL.
    script = """
import sys, threading
sys.setswitchinterval(1000)
seen = []
def compute():
    for _ in range(5000):
        if seen: return print("released")
        opsc._opsc.correlation_forward(image, image, output, *[1, 1, 0, 1, 1, 0] * 2, 1.0)
output = work()
threading.Thread(target=compute).start()
seen.append(True)
"""
    assert python("-c", START_POOL + script) == "released\n"


def test_the_interpreter_exits_during_a_call(python):
    script = """
import threading, time
def forever():
    while True: work()
threading.Thread(target=forever, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert python("-c", START_POOL + script) == "done\n"


@pytest.mark.parametrize("imports", ["opsc, threadpoolctl", "threadpoolctl, opsc"])
def test_threadpoolctl_governs_the_pool(imports, python):
    script = f"""
import {imports}
opsc.set_num_threads(5)
with threadpoolctl.threadpool_limits(2):
    print(opsc.get_num_threads())
apis = [pool["user_api"] for pool in threadpoolctl.threadpool_info()]
print(opsc.get_num_threads(), "opsc" in apis)
"""
    assert python("-c", script) == "2\n5 True\n"


@pytest.mark.parametrize(
    ("environment", "threads"),
    [
        ({}, 1),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "many"}, 1),
        ({"OMP_NUM_THREADS": "3", "OPSC_NUM_THREADS": "5"}, 5),
        ({"PYTHON_CPU_COUNT": "7"}, 7),
        ({"PYTHON_CPU_COUNT": "default"}, 1),
        ({"PYTHON_CPU_COUNT": "7", "OMP_NUM_THREADS": "3"}, 3),
    ],
)
@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no affinity")
def test_default_thread_count(environment, threads, python):
    script = """
import ctypes, os
if os.name == "nt":
    assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1))
else:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import opsc
print(opsc.get_num_threads())
"""
    assert python("-c", script, **environment) == f"{threads}\n"


V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "35 25 0:31 {} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct"
V1_FILES = {"cpu,cpuacct/cpu.cfs_quota_us": "250000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/", V2, {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", V2, {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", V2, {"a/cpu.max": "400000 100000", "a/b/cpu.max": "25000 50000"}, 0.5),
        ("0::/a", V2, {"other/cpu.max": "100000 100000", "a/cpu.max": "junk"}, math.inf),
        ("4:cpu,cpuacct:/docker/1\n3:cpuset:/", V1.format("/docker/1"), V1_FILES, 2.5),
        ("4:cpu,cpuacct:/docker/1\n0::/", f"{V2}\n{V1.format('/')}", V1_FILES, 2.5),
        (
            "4:cpu,cpuacct:/",
            V1.format("/"),
            V1_FILES | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"},
            math.inf,
        ),
        ("", "", {}, math.inf),
    ],
)
def test_a_containers_quota(groups, mounts, files, expected, tmp_path):
    tree = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    for name, text in (tree | {f"sys/fs/cgroup/{k}": f"{v}\n" for k, v in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cpus.quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "threads"), [(0.2, 1), (2.5, 3), (99, 8), (math.inf, 8)])
def test_a_quota_is_rounded_up(quota, threads, monkeypatch):
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    monkeypatch.setattr(_cpus, "_count_by_affinity", lambda: 8)
    monkeypatch.setattr(_cpus, "quota", lambda: quota)
    assert _cpus.count_allowed() == threads


def test_choosing_the_instruction_set(python):
    names = list(opsc._runtime.INSTRUCTION_SETS)
    for asked in [*names, ""]:
        shown = python("-c", "import opsc; opsc.show_config()", OPSC_ISA=asked)
        assert f"instruction set: {asked or names[-1]} " in shown


@pytest.mark.parametrize("name", ["OPSC_ISA", "OPSC_NUM_THREADS"])
def test_a_bad_setting_is_named(name, python):
    assert f"ValueError: {name} must be" in python("-c", "import opsc", fails=True, **{name: "0x"})


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None])
def test_bad_thread_counts(count):
    with pytest.raises(ValueError, match="n must be"):
        opsc.set_num_threads(count)


def _large_result(value):
    return opsc.tin_shift(np.full((1, 4, 1, 2**16), value, np.float32), [[0]])


def test_a_large_result_is_an_ordinary_array_whose_memory_is_used_again():
    first, second = _large_result(1), _large_result(2)
    address = first.ctypes.data
    assert first.flags.owndata and np.all(first == 1) and np.all(second == 2)
    del first
    later = [_large_result(3) for _ in range(16)]  # one for each block that can be kept
    assert address in [array.ctypes.data for array in later]
    second.resize(2**19, refcheck=False)
    assert np.all(second[: 2**18] == 2) and not second[2**18 :].any()
    second.resize(3, refcheck=False)
    assert second.tolist() == [2, 2, 2]


def test_a_result_of_zeros_is_cleared_when_its_memory_is_used_again():
    _large_result(1)
    dense = opsc.sparse_to_dense(np.ones((1, 1), np.float32), [[0, 5]], [2**18])
    assert dense.sum() == 1
