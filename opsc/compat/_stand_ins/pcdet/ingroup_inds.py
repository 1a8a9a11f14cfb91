"""``ingroup_inds_cuda``: numbers each group's members from 0."""

import torch
from torch import Tensor

from opsc._core.checks import check_shape
from opsc.torch._buffers import entry_point, fill_tensors


@entry_point
def forward(group_inds: Tensor, out_inds: Tensor) -> None:
    check_shape("group_inds", group_inds.shape, "N")
    groups, order = group_inds.sort(stable=True)
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(groups, groups)
    fill_tensors(out_inds=(out_inds, ranks.scatter(0, order, ranks)))
