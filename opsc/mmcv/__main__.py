"""`python -m opsc.mmcv`."""

import sys

from opsc import _extras, _launcher

_USAGE = """\
usage: python -m opsc.mmcv [--gpu] SCRIPT | -m MODULE | -c CODE | COMMAND [ARGUMENTS]

Runs unmodified OpenMMLab code on opsc. In this and in every Python process that it starts,
opsc.mmcv.install() is called as soon as mmcv is imported.
--gpu takes the calls on CUDA tensors even from a full mmcv that has kernels for them.
"""

if __name__ == "__main__":
    if sys.argv[1:2] not in ([], ["-h"], ["--help"]):
        _extras.require("mmcv", "mmcv")
    _launcher.launch("opsc.mmcv", _USAGE, sys.argv[1:])
