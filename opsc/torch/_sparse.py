"""What the sparse layers do. These take mmcv's layers and tensors as well as opsc's."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsc._ops.sparse.layers import ConvOnOwnTable, SparseConv
from opsc._ops.sparse.sites import parse_grid
from opsc._ops.sparse.tables import SparseNeighbours
from opsc.torch._apply import apply
from opsc.torch._functions.derived import DERIVED
from opsc.torch._versions import is_compiling


class Neighbours(NamedTuple):
    """What layers with one `indice_key` share."""

    geometry: list[Any]
    table: Tensor
    source: tuple[Tensor, Any]  # the sites and the grid
    target: tuple[Tensor, Any]


def geometry_of(layer: Any) -> list[Any]:
    if layer.subm:
        return [list(layer.kernel_size), list(layer.dilation)]
    sizes = [layer.kernel_size, layer.stride, layer.padding, layer.dilation]
    return [
        *map(list, sizes),
        getattr(layer, "transposed", False),
        getattr(layer, "output_padding", 0),
    ]


def find_neighbours(layer: Any, sites: Tensor, grid: Any) -> Neighbours:
    geometry, source = geometry_of(layer), (sites, grid)
    if len(parse_grid(grid)) != layer.ndim:
        raise ValueError(f"input must have {layer.ndim} spatial axes, got {grid}")
    if layer.subm:
        return Neighbours(
            geometry, DERIVED["submanifold_neighbours"](*source, *geometry), source, source
        )
    kernel, stride, padding, dilation, transposed, extra = geometry
    extra = extra if transposed else 0
    op = SparseNeighbours.parse(grid, kernel, stride, padding, dilation, transposed, extra)
    sites, table, _ = apply(op, [sites])  # to read the grid from a GPU would take a wait
    return Neighbours(geometry, table, source, (sites, list(op.output_shape)))


def convolved(features: Tensor, table: Tensor, inputs: int, weights: Tensor, bias: Any) -> Tensor:
    """On a table that opsc has found for so many input sites."""
    fits = not is_compiling() and features.is_cuda and len(features) == inputs
    return apply(ConvOnOwnTable() if fits else SparseConv(), [features, table, weights, bias])


def _shared(layer: Any, input: Any, strict: bool) -> Neighbours:
    key = layer.indice_key
    known: Neighbours | None = input.find_indice_pair(key)
    if layer.inverse:
        if known is None or len(known.table) != layer.weight.shape[:-2].numel():
            raise ValueError(f"indice_key {key!r} must name an earlier layer with as many taps")
        table = DERIVED["inverse_neighbours"](known.table, len(known.source[0]))
        known = Neighbours(geometry_of(layer), table, known.target, known.source)
    elif known is None:
        known = find_neighbours(layer, input.indices, input.spatial_shape)
        if key is not None:
            input.indice_dict[key] = known
    if strict and known.geometry != geometry_of(layer):
        raise ValueError(f"indice_key {key!r} is taken by a layer with another kernel")
    sites = known.source[0]
    if strict and sites is not input.indices and not torch.equal(sites, input.indices):
        raise ValueError(f"indice_key {key!r} is taken by a layer on other sites")
    return known


def _following(input: Any, features: Tensor, sites: Tensor, grid: Any) -> Any:
    output = type(input)(features, sites, grid, input.batch_size)
    output.indice_dict, output.grid = input.indice_dict, input.grid
    return output


def with_features(input: Any, features: Tensor) -> Any:
    output = copy.copy(input)
    output.features = features
    return output


def _is_pointwise(layer: Any, input: Any) -> bool:
    """Such a layer keeps the order of the sites, and leaves its key to the larger kernels."""
    if set(layer.kernel_size) != {1}:
        return False
    if layer.inverse:
        known = input.find_indice_pair(layer.indice_key)
        return known is None or len(known.table) != 1
    return layer.subm or (set(layer.stride), {*layer.padding, *layer.output_padding}) == ({1}, {0})


def check_rows(input: Any) -> None:
    if len(input.features) != len(input.indices):
        raise ValueError(
            f"features must have a row for each of {len(input.indices)} sites, "
            f"got {len(input.features)}"
        )


def convolve(layer: Any, input: Any, strict: bool = True) -> Any:
    """Unless `strict`, a key's table serves any kernel, through that kernel's first taps."""
    check_rows(input)
    weights = layer.weight.flatten(0, -3)
    if _is_pointwise(layer, input):
        features = torch.nn.functional.linear(input.features, weights[0].T, layer.bias)
        return _following(input, features, input.indices, input.spatial_shape)
    known = _shared(layer, input, strict)
    inputs = known.source[0].shape[0]
    features = convolved(
        input.features, known.table, inputs, weights[: len(known.table)], layer.bias
    )
    sites, grid = known.target
    return _following(input, features, sites, input.spatial_shape if layer.subm else grid)


def max_pool(layer: Any, input: Any) -> Any:
    check_rows(input)
    found = find_neighbours(layer, input.indices, input.spatial_shape)
    pooled = DERIVED["sparse_max_pool"](input.features, found.table, initial=0)
    return _following(input, pooled, *found.target)


def dense_of(
    features: Tensor, sites: Tensor, grid: Any, batch: int, channels_first: bool
) -> Tensor:
    output = DERIVED["sparse_to_dense"](features, sites, grid, batch)
    return output if channels_first else output.movedim(1, -1).contiguous()


@torch.no_grad()
def _folded(convolution: Any, norm: Any) -> Any:
    result = copy.deepcopy(convolution)
    scale = (norm.weight if norm.affine else 1) / torch.sqrt(norm.running_var + norm.eps)
    shift = (0 if result.bias is None else result.bias) - norm.running_mean
    result.weight *= scale
    result.bias = torch.nn.Parameter(shift * scale + (norm.bias if norm.affine else 0))
    return result


def fused(modules: Iterable[Any], convolution_type: type) -> list[Any]:
    """With each BatchNorm1d that follows a convolution folded into it."""
    result: list[Any] = []
    for module in modules:
        foldable = isinstance(module, torch.nn.BatchNorm1d) and module.track_running_stats
        if foldable and result and isinstance(result[-1], convolution_type):
            result[-1] = _folded(result[-1], module)
        else:
            result.append(module)
    return result
