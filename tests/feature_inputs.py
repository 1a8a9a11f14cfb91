"""Inputs that the GPU's tests of features and of large calls share."""

import numpy as np


def attention(random, images, queries, heads, channels, sizes, points, starts=None, spare=0):
    sizes = np.reshape(sizes, (-1, 2))
    each = images, queries, heads, *([sum(points)] if np.ndim(points) else [len(sizes), points])
    value = random.standard_normal((images, sizes.prod(1).sum() + spare, heads, channels))
    starts = starts and np.array(starts)
    return [
        value,
        sizes,
        starts,
        random.uniform(-0.2, 1.2, (*each, 2)),
        random.standard_normal(each),
    ]


def in_dtype(arrays, dtype):
    return [a.astype(dtype) if a is not None and a.dtype.kind == "f" else a for a in arrays]


PYRAMID = [(20, 30), (10, 15), (5, 8)]
