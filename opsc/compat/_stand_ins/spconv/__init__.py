"""spconv 2, on opsc's kernels."""

from . import constants as constants
from .core import ConvAlgo as ConvAlgo

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]
