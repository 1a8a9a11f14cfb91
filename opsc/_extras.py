"""The error for an adapter whose framework is not installed."""

import importlib.util


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ModuleNotFoundError(
            f"opsc.{extra} needs {module}: install opsc with its '{extra}' extra, opsc[{extra}]",
            name=module,
        )
