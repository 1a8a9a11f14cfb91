"""The calls on which an operator is checked."""

import zlib
from collections.abc import Callable
from typing import Any

from opsc.testing._cases import edges, sizes
from opsc.testing._cases.case import Case, Draw
from opsc.testing._reference import description_of


def cases(operator: Callable[..., Any]) -> list[Case]:
    """Return calls of an operator, which include what usually breaks an implementation.

    Small ones with ties, borders and empty input come first. Then come "distinct sizes", and those
    that are named for their long axes, such as "67 channels".

    They are the same in every process, and each call of this function makes new arrays. Floats are
    float64 that float32 holds exactly, so either dtype may be checked on them.

    Parameters
    ----------
    operator : callable
        An opsc operator.

    Returns
    -------
    list
        Each case has a `name`, and the `args` and `kwargs` to call the operator with. `kinked` says
        whether it lies where the operator has no one slope, and `tied` whether a gradient depends
        on the order of ties.

    See Also
    --------
    opsc.testing.check, opsc.testing.reference

    Examples
    --------
    >>> case = opsc.testing.cases(opsc.nms)[1]
    >>> case.name, opsc.nms(*case.args, **case.kwargs).tolist()
    ('IoU equal to the threshold', [0, 1, 2])
    """
    name = description_of(operator).name
    seed = zlib.crc32(name.encode())
    return [case for kind in (edges, sizes) for case in kind.GENERATORS[name](Draw(seed))]
