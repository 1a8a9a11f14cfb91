"""spconv's choice of kernels, which has no effect on values."""

import enum


class ConvAlgo(enum.Enum):
    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
