"""The error for an adapter whose framework is not installed."""

import importlib.util


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        also = ", and mmcv-lite or another build of mmcv" * (module == "mmcv")
        advice = f"install opsc with its '{extra}' extra, opsc[{extra}]{also}"
        raise ModuleNotFoundError(f"opsc.{extra} needs {module}: {advice}", name=module)
