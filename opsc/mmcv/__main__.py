"""usage: python -m opsc.mmcv SCRIPT [ARGUMENTS]
       python -m opsc.mmcv -m MODULE [ARGUMENTS]
       python -m opsc.mmcv -c CODE [ARGUMENTS]

Runs unmodified OpenMMLab code on opsc. In this and in every Python process that it starts,
opsc.mmcv.install() is called as soon as mmcv is imported.
"""

import os
import sys
from pathlib import Path

from opsc import _extras


def _main(arguments: list[str]) -> None:
    if arguments[:1] in ([], ["-h"], ["--help"]):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    if sys.flags.ignore_environment:
        sys.exit("opsc.mmcv works through PYTHONPATH, which Python's -E and -I ignore")
    _extras.require("mmcv", "mmcv")
    _extras.require("torch", "mmcv")
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    before = sys.orig_argv[1 : -len(arguments)]  # Python's own options, then -m and this package
    options = before[: -2 if before[-1] == __package__ else -1]
    os.execv(sys.executable, [sys.executable, *options, *arguments])


if __name__ == "__main__":
    _main(sys.argv[1:])
