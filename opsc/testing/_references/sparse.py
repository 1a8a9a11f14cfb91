"""Sites are looked up in a dictionary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .types import Array, Arrays, Gradients, Ints, Shape


def submanifold_neighbours(
    coords: Array, spatial_shape: Shape, kernel_size: Ints = 3, dilation: Ints = 1
) -> Array:
    kernel = np.broadcast_to(kernel_size, len(spatial_shape))
    rows = {tuple(site): row for row, site in enumerate(coords.tolist())}
    steps = [[0, *(tap - kernel // 2) * dilation] for tap in np.ndindex(*kernel)]
    table = [[rows.get(tuple(site), -1) for site in (coords + step).tolist()] for step in steps]
    return np.array(table, np.int32)


def sparse_neighbours(
    coords: Array,
    spatial_shape: Shape,
    kernel_size: Ints = 3,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    transposed: bool = False,
    output_padding: Ints = 0,
) -> Arrays:
    n, k, s, p, d = np.broadcast_arrays(spatial_shape, kernel_size, stride, padding, dilation)
    span = d * (k - 1) + 1
    grid = (
        (n - 1) * s - 2 * p + span + output_padding if transposed else (n + 2 * p - span) // s + 1
    )
    reads: dict[Any, dict[int, Any]] = {}
    for number, tap in enumerate(np.ndindex(*k)):
        positions = coords[:, 1:]
        outputs = positions * s - p + tap * d if transposed else (positions + p - tap * d) / s
        for row in np.flatnonzero(((outputs % 1 == 0) & (outputs >= 0) & (outputs < grid)).all(1)):
            reads.setdefault((coords[row, 0], *outputs[row]), {})[number] = row
    sites = sorted(reads)
    table = [[reads[site].get(number, -1) for site in sites] for number in range(k.prod())]
    return (
        np.array(sites, np.int32).reshape(-1, 1 + len(n)),
        np.array(table, np.int32),
        grid.astype(np.int32),
    )


def inverse_neighbours(neighbours: Array, num_inputs: int) -> Array:
    inverse = np.full((len(neighbours), num_inputs), -1, np.int32)
    for tap, output in np.argwhere(neighbours >= 0):
        inverse[tap, neighbours[tap, output]] = output
    return inverse


def _taps(neighbours: Array) -> Iterator[Any]:
    for tap, row in enumerate(neighbours):
        yield tap, row[row >= 0], np.flatnonzero(row >= 0)


def sparse_conv(
    features: Array, neighbours: Array, weight: Array, bias: Array | None = None
) -> Array:
    weights = weight.reshape(len(neighbours), *weight.shape[-2:])
    output = np.zeros((neighbours.shape[1], weight.shape[-1]))
    for tap, inputs, outputs in _taps(neighbours):
        output[outputs] += features[inputs] @ weights[tap]
    return output if bias is None else output + bias


def sparse_conv_backward(
    grad: Array, features: Array, neighbours: Array, weight: Array, bias: Array | None = None
) -> Gradients:
    weights = weight.reshape(len(neighbours), *weight.shape[-2:])
    grad_features, grad_weights = np.zeros(features.shape), np.zeros(weights.shape)
    for tap, inputs, outputs in _taps(neighbours):
        grad_features[inputs] += grad[outputs] @ weights[tap].T
        grad_weights[tap] = features[inputs].T @ grad[outputs]
    return [
        grad_features,
        grad_weights.reshape(weight.shape),
        None if bias is None else grad.sum(0),
    ]


def sparse_max_pool(features: Array, neighbours: Array, initial: float | None = None) -> Array:
    output = np.full((neighbours.shape[1], features.shape[1]), float(initial or 0))
    for site, column in enumerate(neighbours.T):
        if (column >= 0).any():
            start = -np.inf if initial is None else initial
            output[site] = features[column[column >= 0]].max(0, initial=start)
    return output


def sparse_max_pool_backward(
    grad: Array, features: Array, neighbours: Array, initial: float | None = None
) -> Gradients:
    output, result = sparse_max_pool(features, neighbours, initial), np.zeros(features.shape)
    for site, column in enumerate(neighbours.T):
        members = column[column >= 0]
        for channel in range(features.shape[1] if len(members) else 0):
            values = features[members, channel]
            winners = [values.argmax()] if initial is None else values == output[site, channel]
            np.add.at(result[:, channel], members[winners], grad[site, channel])
    return [result]


def sparse_to_dense(
    features: Array, coords: Array, spatial_shape: Shape, batch_size: int = 1
) -> Array:
    output = np.zeros((batch_size, features.shape[1], *spatial_shape))
    for row, (batch, *position) in zip(features, coords):
        output[batch][(..., *position)] = row
    return output


def sparse_to_dense_backward(
    grad: Array, features: Array, coords: Array, **options: Any
) -> Gradients:
    rows = [grad[batch][(..., *position)] for batch, *position in coords]
    return [np.reshape(rows, features.shape)]
