"""Random inputs."""

import numpy as np
from hypothesis import strategies as st
from layouts import LAYOUTS

import opsc
from opsc import _runtime

DENORMAL = 2.0**-140
AWKWARD = [np.nan, np.inf, -np.inf, DENORMAL, 0.0, -0.0]
AWKWARD_FIELDS = [*AWKWARD, -1.5, 2.0**60]  # negative sizes, huge angles


def random_boxes(random, shape, fields=5, spread=3.0):
    axes = fields // 2
    shape = np.atleast_1d(shape).astype(int).tolist()
    centres = random.uniform(-spread, spread, (*shape, axes))
    if axes == 3:
        centres[..., 2] = random.uniform(-1, 1, shape)
    sides = random.uniform(1, 6, (*shape, axes))
    return np.concatenate([centres, sides, random.uniform(-4, 4, (*shape, 1))], -1)


def random_vertices(random, batch, count):
    vertices = random.standard_normal((batch, count, 24, 2))
    vertices[:, ::2, 5] = vertices[:, ::2, 1]
    mask = random.random((batch, count, 24)) < random.random((batch, count, 1)) ** 2 * 1.3
    return {"vertices": vertices, "mask": mask, "num_valid": mask.sum(2).astype(np.int32)}


class Draw:
    """Hypothesis chooses the structure, and a seed fills in the bulk."""

    def __init__(self, data):
        self.data = data
        self.random = np.random.default_rng(self.int(0, 1000))

    def int(self, low, high):
        return self.data.draw(st.integers(low, high))

    def ints(self, low, high, count=2):
        return tuple(self.int(low, high) for _ in range(count))

    def one_of(self, *values):
        return self.data.draw(st.sampled_from(values))

    def size(self, high):
        """Now and then 0."""
        return 0 if self.random.random() < 0.04 else self.int(1, high)

    def spoiled(self, array, values=AWKWARD):
        for _ in range(self.int(0, 3) if array.size else 0):
            array.flat[self.random.integers(array.size)] = self.one_of(*values)
        return array

    def normal(self, *shape, scale=1, values=AWKWARD):
        return self.spoiled(scale * self.random.standard_normal(shape), values)

    def boxes(self, shape, fields, values=AWKWARD_FIELDS):
        return self.spoiled(random_boxes(self.random, shape, fields), values)

    def points(self, *shape):
        return self.normal(*shape, 3, scale=2)

    def machine(self):
        """Chooses the instruction set and the threads, and returns a dtype and a layout."""
        _runtime.select_isa(self.one_of(*_runtime.INSTRUCTION_SETS))
        opsc.set_num_threads(self.int(1, 5))
        return self.one_of(np.float32, np.float64), self.one_of(np.asarray, *LAYOUTS.values())


def every_kernel():
    """Chooses each instruction set in turn, and yields each dtype for it."""
    for isa in _runtime.INSTRUCTION_SETS:
        _runtime.select_isa(isa)
        yield from (np.float32, np.float64)
