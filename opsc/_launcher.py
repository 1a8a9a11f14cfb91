"""Starts Python again, with `_startup/sitecustomize.py` in it and in every process it starts."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from opsc import _extras


def exit_with_usage(usage: str, was_asked: bool) -> NoReturn:
    print(usage, end="", file=sys.stdout if was_asked else sys.stderr)
    sys.exit(0 if was_asked else 2)


def _pythons_options(package: str) -> list[str]:
    """All before our own -m, which may be joined to its neighbours, as in -Omopsc.mmcv."""
    *options, last = sys.orig_argv[1 : 1 - len(sys.argv)]
    flags = last.removesuffix(package) or options.pop()
    return options if flags == "-m" else [*options, flags.removesuffix("m")]


def _command(package: str, arguments: list[str]) -> list[str]:
    first = Path(arguments[0])
    if not (arguments[0].startswith("-") or first.is_file() or (first / "__main__.py").is_file()):
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        if program := shutil.which(arguments[0], path=folders):
            return [program, *arguments[1:]]
    return [sys.executable, *_pythons_options(package), *arguments]


def _become(command: list[str]) -> NoReturn:
    if sys.platform != "win32":
        os.execv(command[0], command)
    else:  # whose execv neither quotes, nor waits, nor passes the status on
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the child, which decides
        status = subprocess.call(command)
        sys.exit(status - 2**32 * (status >= 2**31))  # Python exits with a signed number


def launch(package: str, usage: str, arguments: list[str]) -> NoReturn:
    """For ``python -m PACKAGE``."""
    if arguments[:1] == ["--gpu"]:
        os.environ["_OPSC_MMCV_GPU"], arguments = "1", arguments[1:]
    if arguments[:1] in ([], ["-h"], ["--help"]):
        exit_with_usage(usage, bool(arguments))
    if sys.flags.ignore_environment:
        sys.exit(f"{package} works through PYTHONPATH, which Python's -E and -I ignore")
    _extras.require("torch", "torch")
    paths = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    _become(_command(package, arguments))
