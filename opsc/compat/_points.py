"""What several of the stand-ins for points share."""

import numpy as np

from opsc._core.call import Call
from opsc._core.checks import Array, check_shape
from opsc._ops.neighbours.grouping import ThreeInterpolate
from opsc._ops.neighbours.nearest import ThreeNn, nearest

# OpenPCDet's 1e-5, rounded so that a float32 size gets it added and taken away exactly.
GPU_MARGIN = round(1e-5 * 2**30) / 2**30


def squared_three_nn(unknown: Array, known: Array) -> tuple[Array, Array]:
    """Squaring `three_nn`'s distances would round them twice."""
    targets, sources = Call(ThreeNn(), unknown, known).inputs
    return nearest(sources, targets, 3)


def interpolation_gradient(grad: Array, features: Array, indices: Array, weight: Array) -> Array:
    """By the features alone, of which only the shape and the dtype are read."""
    call = Call(ThreeInterpolate(), features, indices, weight)
    return call.backward(grad, [True, False, False])[0]


def with_margin(boxes: Array, margin: float) -> Array:
    """On each side in x and y, and none in z."""
    check_shape("boxes", boxes.shape, ..., 7)
    return boxes + np.array([0, 0, 0, 2 * margin, 2 * margin, 0, 0])
