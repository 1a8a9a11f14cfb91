"""Slow, obvious float64 definitions of the operators. They use nothing else of opsc.

`NAME` takes the operator's arguments. `NAME_backward` takes the output's gradient first, and
returns a list with the gradient of each differentiable argument.
"""

from .attention import *  # noqa: F403
from .boxes import *  # noqa: F403
from .convolution import *  # noqa: F403
from .losses import *  # noqa: F403
from .matching import *  # noqa: F403
from .neighbours import *  # noqa: F403
from .points import *  # noqa: F403
from .polygons import *  # noqa: F403
from .regions import *  # noqa: F403
from .sparse import *  # noqa: F403
from .upright import *  # noqa: F403
