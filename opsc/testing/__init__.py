"""Check your own implementation of an operator, with pytest or without.

Examples
--------
>>> import opsc.testing
>>> def my_gather(features, indices):
...     return np.take_along_axis(features, indices[:, None, :], 2)
>>> opsc.testing.check(my_gather, opsc.gather_points)
"""

from opsc._imports import publish as _publish
from opsc.testing._cases import cases as cases
from opsc.testing._check import check as check
from opsc.testing._reference import reference as reference

__all__ = ["cases", "check", "reference"]
_publish(globals(), {name: globals()[name] for name in __all__})
