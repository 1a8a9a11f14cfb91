"""spconv's layers."""

from torch.nn import Identity as Identity

from ..core import ConvAlgo as ConvAlgo
from . import utils as utils
from .conv import *  # noqa: F403
from .core import SparseConvTensor as SparseConvTensor
from .modules import *  # noqa: F403
from .pool import *  # noqa: F403
from .tables import *  # noqa: F403
