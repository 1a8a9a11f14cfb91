"""``ingroup_inds_cuda``: numbers each group's members from 0."""

import numpy as np

from opsc._core.arrays import fill
from opsc._core.checks import Array, check_shape
from opsc.torch._buffers import on_tensors


@on_tensors("out_inds")
def forward(group_inds: Array, out_inds: Array) -> None:
    check_shape("group_inds", group_inds.shape, "N")
    order, ranks = group_inds.argsort(kind="stable"), np.empty(len(group_inds), np.int64)
    groups = group_inds[order]
    ranks[order] = np.arange(len(order)) - groups.searchsorted(groups)
    fill(out_inds=(out_inds, ranks))
