"""Starts Python again, with `_startup/sitecustomize.py` in it and in every process it starts."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import zipfile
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


def _is_program(file: Path) -> bool:
    """Python's own scripts run in this Python, whichever one their first line names."""
    suffix = file.suffix.lower()
    if suffix.startswith(".py") or not os.access(file, os.R_OK) or zipfile.is_zipfile(file):
        return suffix == ".exe"  # pip's commands on Windows end in an archive
    with file.open("rb") as stream:
        line = stream.readline(256)
    if line.startswith(b"#!"):
        return b"python" not in line
    return suffix in (".bash", ".bat", ".cmd", ".exe", ".sh") or b"\0" in line


def _command(package: str, arguments: list[str]) -> list[str]:
    first = Path(arguments[0])
    if os.path.isfile(first) and _is_program(first):
        return [str(first.absolute()), *arguments[1:]]
    if not (arguments[0].startswith("-") or first.is_file() or (first / "__main__.py").is_file()):
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        if program := shutil.which(arguments[0], path=folders):
            return [program, *arguments[1:]]
    return [sys.executable, *_pythons_options(package), *arguments]


def _become(command: list[str]) -> NoReturn:
    if sys.platform != "win32":
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execv(command[0], command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        os.execv("/bin/sh", ["sh", *command])  # a script without a #! line, as shells take it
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
    command = _command(package, arguments)
    try:
        _become(command)
    except OSError as error:
        sys.exit(f"{package} cannot run {command[0]}: {error.strerror}")
