"""RoI-aware pooling with mmcv's two tables: each voxel's points, and each channel's winner."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from opsc import _opsc
from opsc._core.arrays import empty, fill
from opsc._core.call import Call
from opsc._core.checks import Array, Shape, check_indices, check_writable, common_device, for_kernel
from opsc._core.description import float_dtype
from opsc._core.device import device_of, to_host
from opsc._ops.points.hits import Hits, Saved
from opsc._ops.points.roiaware import RoiawarePool3d
from opsc._ops.points.roiaware_gpu import PoolingOnGpu


def _fill_on_cpu(
    op: RoiawarePool3d, call: Call, argmax: Array, table: Array, output: Array
) -> None:
    pooled = call.forward()
    winners, filled = np.full(pooled.shape, -1, np.int32), []
    for boxes, hits in op.batches(call.inputs[0], call.inputs[1], Saved.of(call.saved or ())):
        roi, *voxel = np.unravel_index(hits.cells, (max(len(pooled), 1), *op.grid))
        voxels = (boxes.start + roi, *voxel)
        winners[voxels] = hits.argmax(call.inputs[2])
        counts = np.diff(hits.starts)
        rows = np.zeros((len(counts), 1 + counts.max(initial=0)), np.int32)
        rows[:, 0] = counts
        rows[:, 1:][np.arange(rows.shape[1] - 1) < counts[:, None]] = hits.points
        filled.append((voxels, rows))

    fill(argmax=(argmax, winners), pooled_features=(output, pooled))
    table[...] = 0
    for voxels, rows in filled:
        table[..., : rows.shape[1]][voxels] = rows


def _fill_on_gpu(
    op: RoiawarePool3d, call: Call, argmax: Array, table: Array, output: Array
) -> None:
    """A mean's tables have the maximum's winners too, and so take a pass of their own."""
    maximum = PoolingOnGpu(replace(op, average=False))
    listing = Call(maximum.pooling, *call.inputs)
    lists = table if table.flags.c_contiguous else empty(table, table.shape)
    pooled, tables = maximum.forward(listing, *listing.inputs, lists=lists)
    winners = maximum.winners_in(tables, len(call.inputs[1]), pooled.shape)
    pooled = call.outputs()[0] if op.average else pooled.astype(call.plan.dtypes[0], copy=False)
    fill(argmax=(argmax, winners), pooled_features=(output, pooled))
    if lists is not table:
        table[...] = lists


def pool_into(op: RoiawarePool3d, call: Call, argmax: Array, table: Array, output: Array) -> None:
    """The table is by far the largest array, so it is written in place."""
    shape, int32 = cast(Shape, call.plan.shapes[0]), np.dtype(np.int32)
    buffers = {
        "pts_idx_of_voxels": (table, (*shape[:4], 1 + op.cap), int32),
        "argmax": (argmax, shape, int32),
        "pooled_features": (output, shape, call.plan.dtypes[0]),
    }
    table, argmax, output = [check_writable(name, *wanted) for name, wanted in buffers.items()]
    common_device({"the inputs": call.inputs[0], **dict(zip(buffers, (table, argmax, output)))})
    (_fill_on_gpu if call.is_native else _fill_on_cpu)(op, call, argmax, table, output)


def _listed_hits(
    table: Array, winners: Array, average: bool, points: int
) -> tuple[Hits, Array | None]:
    """The voxels that have a gradient, and for a maximum their winners."""
    if average:
        check_indices("pts_idx_of_voxels", table[..., 0], 0, table.shape[4] - 1, "counts")
        occupied, chosen = table[..., 0] > 0, None
        rows = table[occupied]
        rows, used = rows[:, 1:], np.arange(table.shape[4] - 1) < rows[:, :1]
        check_indices("pts_idx_of_voxels", rows[used], 0, points - 1)
    else:
        check_indices("argmax", winners, -1, points - 1)
        occupied = winners.max(axis=4, initial=-1) >= 0
        chosen = winners[occupied]
        rows = np.sort(chosen, axis=1)
        used = np.diff(rows, axis=1, prepend=-1) > 0  # each winner once
    return Hits.from_rows(np.flatnonzero(occupied), rows, used), chosen


def listed_gradient(table: Array, winners: Array, grad: Array, average: bool, points: int) -> Array:
    """That of the features, from the tables alone."""
    dtype, voxels = float_dtype(grad.dtype), (len(grad), math.prod(grad.shape[1:4]))
    by_roi = for_kernel(grad, np.promote_types(dtype, np.float32)).reshape(*voxels, grad.shape[4])
    if device_of(by_roi) is None:
        hits, chosen = _listed_hits(table, winners, average, points)
        return hits.gradient(by_roi, points, chosen).astype(dtype, copy=False)
    gradient = empty(by_roi, (points, grad.shape[4]))
    tables = table.reshape(*voxels, table.shape[4]), winners.reshape(by_roi.shape)
    try:
        _opsc.gpu_listed_gradient(*tables, by_roi, average, gradient)
    except ValueError:
        _listed_hits(to_host(table), to_host(winners), average, points)
        name = "pts_idx_of_voxels" if average else "argmax"
        raise ValueError(
            f"{name} must give a point one place in each RoI, as pooling does"
        ) from None
    return gradient.astype(dtype, copy=False)
