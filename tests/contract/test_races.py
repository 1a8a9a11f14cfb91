"""Another thread writes to the inputs during a call, which gives some result or a ValueError.

A fault here is a crash, or a report from AddressSanitizer, under which CI runs this too.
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


@pytest.mark.parametrize("function", [opsc.submanifold_neighbours, opsc.sparse_neighbours])
def test_a_batch_index_changes(function, random):
    coords = np.zeros((1000, 3), np.int32)
    coords[:, 1:] = random.integers(0, 500_000, (1000, 2))
    writes = [(coords, (0, 0), 2**25), (coords, (0, 0), 0)]
    race(lambda: function(coords, (500_000, 500_000), (1, 3)), writes, 0.4)


def test_the_kernel_itself_reads_its_sites_once(random):
    coords, table = np.zeros((1000, 3), np.int32), np.empty((3, 1000), np.int32)
    coords[:, 1:] = random.integers(0, 500_000, (1000, 2))
    axes = [500_000, 500_000, 1, 1, 0, 1, 500_000, 500_000, 3, 1, 1, 1]
    writes = [(coords, (0, 0), 2**25), (coords, (0, 0), 0)]
    race(lambda: _opsc.submanifold_table(coords, *axes, table), writes, 0.4)


@pytest.mark.parametrize(
    "search",
    [
        lambda cloud: opsc.knn(cloud, cloud[:4], 3),
        lambda cloud: opsc.ball_query(cloud, cloud[:4], 0.1, 4),
        lambda cloud: opsc.furthest_point_sample(cloud, 4),
        lambda cloud: opsc.chamfer_distance(cloud, cloud[:4]),
    ],
    ids=["knn", "ball_query", "furthest_point_sample", "chamfer_distance"],
)
def test_points_turn_nan_beside_an_outlier(search, random):
    cloud = random.random((4000, 3), np.float32)
    cloud[0] = 1e6
    others = np.s_[1:, 0]
    race(
        lambda: search(cloud), [(cloud, others, np.nan), (cloud, others, cloud[others].copy())], 0.4
    )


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
