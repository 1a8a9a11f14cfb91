"""Layers that split into several sparse tensors, or join them."""

from typing import Any

import torch
from torch import nn

from .core import SparseConvTensor, check_same_sites
from .modules import SparseModule


class AddTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        widths = [part.features.shape[1] for part in input]
        if len(set(widths)) > 1:
            raise ValueError(f"input must have one number of channels, got {widths}")
        return sum(input[1:], input[0])


class JoinTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        for part in input[1:]:
            check_same_sites(input[0], part)
        return input[0].replace_feature(torch.cat([part.features for part in input], 1))


class ConcatTable(SparseModule):
    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]
