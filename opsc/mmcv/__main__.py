"""usage: python -m opsc.mmcv SCRIPT [ARGUMENTS]
       python -m opsc.mmcv -m MODULE [ARGUMENTS]
       python -m opsc.mmcv -c CODE [ARGUMENTS]
       python -m opsc.mmcv COMMAND [ARGUMENTS]

Runs unmodified OpenMMLab code on opsc. In this and in every Python process that it starts,
opsc.mmcv.install() is called as soon as mmcv is imported.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from opsc import _extras


def _pythons_options(arguments: list[str]) -> list[str]:
    """All before our own -m, which may be joined to its neighbours, as in -Omopsc.mmcv."""
    *options, last = sys.orig_argv[1 : -len(arguments)]
    flags = last.removesuffix(__package__ or "") or options.pop()
    return options if flags == "-m" else [*options, flags.removesuffix("m")]


def _command(arguments: list[str]) -> list[str]:
    first = Path(arguments[0])
    if not (arguments[0].startswith("-") or first.is_file() or (first / "__main__.py").is_file()):
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        if program := shutil.which(first, path=folders):
            return [str(program), *arguments[1:]]
    return [sys.executable, *_pythons_options(arguments), *arguments]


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
    command = _command(arguments)
    os.execv(command[0], command)


if __name__ == "__main__":
    _main(sys.argv[1:])
