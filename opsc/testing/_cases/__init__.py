"""Small calls of each operator. A generator here has the name of the operator that it serves."""

import zlib
from collections.abc import Callable
from typing import Any

from opsc.testing._cases import boxes, clouds, images, regions
from opsc.testing._cases.case import Case, Draw
from opsc.testing._reference import description_of

_GENERATORS = {**vars(boxes), **vars(clouds), **vars(images), **vars(regions)}


def cases(operator: Callable[..., Any]) -> list[Case]:
    """Return small calls of an operator, which include what usually breaks an implementation.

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
        whether it lies where the operator has no one slope.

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
    return list(_GENERATORS[name](Draw(zlib.crc32(name.encode()))))
