"""Puts the thread pool under ``threadpoolctl.threadpool_limits``, without importing it."""

from typing import Any

from opsc import __version__, _opsc
from opsc._imports import when_imported


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before 3.2, it knew only BLAS and OpenMP
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "opsc"
        filename_prefixes = ("_opsc.",)

        def get_num_threads(self) -> int:
            return _opsc.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            _opsc.set_num_threads(max(int(num_threads), 1))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


def register_when_imported() -> None:
    when_imported("threadpoolctl", _register)
