from .pooling import *  # noqa: F403
from .rotated import *  # noqa: F403
from .shapes import *  # noqa: F403
