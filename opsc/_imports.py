"""Steps taken on import: of our public modules, and of other packages'."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """Finds one module as usual, and passes it on once it has run."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action, self.searching = name, action, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    self.action(module)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def when_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


def publish(namespace: dict[str, Any], callables: dict[str, Any]) -> list[str]:
    """Defines these in a public module, and returns their names.

    Pickles refer to a function or class by its module, and only the public one is sure to stay.
    """
    for name, value in callables.items():
        value.__module__ = namespace["__name__"]
        namespace[name] = value
    return sorted(callables)
