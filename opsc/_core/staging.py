"""Work that has no GPU kernel: its arrays go to the host, and its results come back."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from opsc._core.checks import common_device
from opsc._core.cupy_device import as_device_array
from opsc._core.device import Device, as_given, to_device

Function = TypeVar("Function", bound=Callable[..., Any])


def require_staging(name: str) -> None:
    if os.environ.get("OPSC_HOST_FALLBACK", "").strip() == "0":
        raise RuntimeError(
            f"{name} has no GPU kernel, and OPSC_HOST_FALLBACK=0 forbids running it on the host"
        )


def uploaded(result: Any, device: Device) -> Any:
    """With each array in it as the framework's own."""
    if isinstance(result, tuple | list):
        return type(result)(uploaded(part, device) for part in result)
    return as_given(to_device(result, device)) if isinstance(result, np.ndarray) else result


def staged(*fills: str) -> Callable[[Function], Function]:
    """Lets a function of NumPy arrays take those of a GPU. `fills` names the ones it writes to.

    Those may also be on the host, as OpenPCDet's list of kept boxes is.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            if all(as_device_array(a) is None for a in (*args, *kwargs.values())):
                return function(*args, **kwargs)
            given = signature.bind(*args, **kwargs).arguments
            on_gpu = {k: a for k, v in given.items() if (a := as_device_array(v)) is not None}
            device: Any = common_device({k: v for k, v in given.items() if k not in fills} | on_gpu)
            require_staging(function.__name__)
            copies = {name: array.to_host() for name, array in on_gpu.items()}
            result = function(**given | copies)
            for name in on_gpu.keys() & fills:
                on_gpu[name][...] = to_device(copies[name], device)
            return uploaded(result, device)

        return cast(Function, run)

    return decorate
