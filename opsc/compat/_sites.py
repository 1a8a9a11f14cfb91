"""Sparse layers on sites that spconv accepts and opsc's tables refuse: repeated, or off the grid.

Such sites are first made distinct, and moved onto a larger grid.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from opsc.torch._functions.derived import DERIVED
from opsc.torch._sparse import Neighbours, find_neighbours, geometry_of


class Pairs(NamedTuple):
    """What a layer leaves under its key."""

    neighbours: Neighbours  # its table is of the distinct sites
    places: Tensor | None = None  # each input row's distinct site, unless the rows are those


def _is_on_grid(sites: Tensor, grid: Any) -> Tensor:
    return ((sites[:, 1:] >= 0) & (sites[:, 1:] < sites.new_tensor(grid))).all(1)


def _moved(sites: Tensor, by: Tensor) -> Tensor:
    return torch.cat([sites[:, :1], sites[:, 1:] + by], 1).int()


def _within(found: Neighbours, grid: list[int]) -> Neighbours:
    kept = _is_on_grid(found.target[0], grid)
    return found._replace(table=found.table[:, kept], target=(found.target[0][kept], grid))


def _find(layer: Any, sites: Tensor, grid: list[int]) -> Neighbours:
    """spconv leaves the dilation out of a transposed layer's size, and drops what lies beyond."""
    found = find_neighbours(layer, sites, grid)
    if not layer.transposed or set(layer.dilation) == {1}:
        return found
    axes = zip(found.target[1], layer.kernel_size, layer.dilation)
    return _within(found, [size - (step - 1) * (kernel - 1) for size, kernel, step in axes])


def _of_any_sites(layer: Any, sites: Tensor, grid: list[int]) -> Pairs:
    grid_out = _find(layer, sites[:0], grid).target[1]
    distinct, places = sites.unique(dim=0, return_inverse=True)
    # Outputs move by whole steps if a strided layer's inputs move by whole strides.
    stride, sizes = (torch.tensor(axes, device=sites.device) for axes in (layer.stride, grid))
    beyond = (-distinct[:, 1:].amin(0)).clamp(min=0)
    if layer.transposed:
        shift, shift_out = beyond, beyond * stride
    else:
        shift, shift_out = beyond * stride, beyond
    larger = torch.maximum(distinct[:, 1:].amax(0) + 1, sizes) + shift
    found = find_neighbours(layer, _moved(distinct, shift), larger.tolist())
    targets = sites if layer.subm else _moved(found.target[0], -shift_out)
    found = found._replace(source=(sites, grid), target=(targets, grid_out))
    return Pairs(found if layer.subm else _within(found, grid_out), places)


def pairs_of(layer: Any, input: Any) -> Pairs:
    """Reuses those of the layer's key, or finds them."""
    known: Pairs | None = input.find_indice_pair(layer.indice_key)
    if known is None:
        try:
            return Pairs(_find(layer, input.indices, input.spatial_shape))
        except ValueError:
            if not len(input.indices):
                raise
        return _of_any_sites(layer, input.indices, input.spatial_shape)
    sites, grid = known.neighbours.source
    if not layer.subm or known.neighbours.geometry != geometry_of(layer):
        raise ValueError(f"indice_key {layer.indice_key!r} is taken by a layer with another kernel")
    if (len(sites), grid) != (len(input.indices), input.spatial_shape):
        raise ValueError(f"indice_key {layer.indice_key!r} is taken by a layer on other sites")
    return known


def merged(features: Tensor, pairs: Pairs, reduction: str) -> Tensor:
    if pairs.places is None:
        return features
    return DERIVED["dynamic_scatter"](features, pairs.places[:, None], reduction)[0]


def submanifold(features: Tensor, pairs: Pairs, weights: Tensor) -> Tensor:
    """For irregular sites. spconv looks up half the taps, and mirrors each pair that it finds.

    A lookup finds only the first row of a site, and none off the grid. So the earlier taps bring
    all rows to those first ones, and the later taps bring the first ones to all rows.
    """
    assert pairs.places is not None
    table, centre = pairs.neighbours.table, len(weights) // 2
    rows = torch.arange(len(features), device=features.device)
    firsts = rows.new_zeros(table.shape[1]).scatter_reduce(
        0, pairs.places, rows, "amin", include_self=False
    )
    is_found = ((firsts[pairs.places] == rows) & _is_on_grid(*pairs.neighbours.source))[:, None]
    earlier = DERIVED["sparse_conv"](
        merged(features, pairs, "sum"), table[:centre], weights[:centre]
    )
    later = DERIVED["sparse_conv"](
        (features * is_found)[firsts], table[centre + 1 :], weights[centre + 1 :]
    )
    return features @ weights[centre] + earlier[pairs.places] * is_found + later[pairs.places]
