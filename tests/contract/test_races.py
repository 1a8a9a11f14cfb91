"""Another thread writes to the inputs during a call, which gives some result or a ValueError.

A fault here is a crash, a result that mixes two reads of one value, or a report from
AddressSanitizer, under which CI runs this too.
"""

import contextlib
import itertools
import sys
import threading
import time

import numpy as np
import pytest
from records import RECORDS

import opsc
from opsc import _opsc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def race(call, writes, seconds):
    """The writer sleeps between its writes: one that spins would rarely hit a kernel's window."""
    stop = threading.Event()

    def keep_writing():
        for array, place, value in itertools.cycle(writes):
            if stop.is_set():
                return
            array[place] = value
            time.sleep(1e-5)

    writer, interval = threading.Thread(target=keep_writing), sys.getswitchinterval()
    opsc.set_num_threads(1)
    sys.setswitchinterval(1e-4)
    writer.start()
    try:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            with contextlib.suppress(ValueError):
                call()
    finally:
        stop.set()
        writer.join()
        sys.setswitchinterval(interval)


def submanifold_kernel(coords):
    """Without Python's checks, far more of the time is inside the kernel."""
    table = np.empty((3, len(coords)), np.int32)
    axes = [500_000, 500_000, 1, 1, 0, 1, 500_000, 500_000, 3, 1, 1, 1]
    _opsc.submanifold_table(coords, *axes, table)
    return table


@pytest.mark.parametrize(
    "build",
    [
        lambda coords: opsc.submanifold_neighbours(coords, (500_000, 500_000), (1, 3)),
        lambda coords: opsc.sparse_neighbours(coords, (500_000, 500_000), (1, 3)),
        submanifold_kernel,
    ],
    ids=["submanifold_neighbours", "sparse_neighbours", "kernel"],
)
def test_a_batch_index_is_read_once(build):
    """One of its values is refused, as too large for a key. So any result is the other's."""
    coords = np.zeros((20_000, 3), np.int32)  # with few sites, two reads come too close for a write
    coords[:, 2] = np.arange(len(coords))
    expected, writes = build(coords), [(coords, (0, 0), 2**25), (coords, (0, 0), 0)]
    race(lambda: np.testing.assert_equal(build(coords), expected), writes, 0.4)


@pytest.mark.parametrize(
    "search",
    [
        lambda cloud, queries: opsc.knn(cloud, queries, 3),
        lambda cloud, queries: opsc.ball_query(cloud, queries, 0.1, 4),
        lambda cloud, queries: opsc.furthest_point_sample(cloud, 4),
        opsc.chamfer_distance,
    ],
    ids=["knn", "ball_query", "furthest_point_sample", "chamfer_distance"],
)
def test_points_turn_nan_beside_an_outlier(search, random):
    cloud = random.random((4000, 3), np.float32)
    cloud[0] = 1e6
    others, queries = np.s_[1:, 0], cloud[:4].copy()
    writes = [(cloud, others, np.nan), (cloud, others, cloud[others].copy())]
    race(lambda: search(cloud, queries), writes, 0.4)


@pytest.mark.parametrize("record", RECORDS.values(), ids=repr)
def test_any_input_changes(record, random):
    case = max(record.cases, key=lambda case: sum(a.size for a in case.arrays.values()))
    inputs, writes = case.inputs(np.float32), []
    for array in inputs.values():
        awkward = {"f": [np.nan, 1e30, -np.inf], "i": [2**25, -7, 1]}.get(array.dtype.kind, [0, 1])
        for value in awkward:
            chosen = random.random(array.shape) < 0.3
            writes += [(array, chosen, value), (array, ..., array.copy())]

    def both_ways():
        if not case.differentiable:
            return case.function(**inputs, **case.options)
        return opsc.vjp(case.function, **inputs, **case.options)[1](case.upstream(1.0))

    race(both_ways, writes, 0.05)
