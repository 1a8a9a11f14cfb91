"""Containers, and layers on a sparse tensor's features."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from .core import SparseConvTensor


class SparseModule(nn.Module):
    """The base of layers that take a whole `SparseConvTensor` in a `SparseSequential`."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


class _OnFeatures(nn.Module):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    pass


class SparseReLU(_OnFeatures, nn.ReLU):
    pass


class SparseIdentity(_OnFeatures, nn.Identity):
    pass


def is_spconv_module(module: object) -> bool:
    return isinstance(module, SparseModule | _OnFeatures)


class SparseSequential(SparseModule):
    """Other layers get the features, if there are any. The input is left as it is."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in [*(args[0].items() if is_named else enumerate(args)), *kwargs.items()]:
            self.add(module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"name {name!r} is taken")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        module: Any
        for module in self._modules.values():
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):
                input = input.replace_feature(module(input.features))
        return input


class ToDense(SparseModule):
    def forward(self, input: SparseConvTensor) -> torch.Tensor:
        return input.dense()
