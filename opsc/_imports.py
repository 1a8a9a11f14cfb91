"""Steps taken on import: of our public modules, and of other packages'.

The launcher runs this file as Python starts, so it imports nothing of opsc.
"""

import importlib.util
import itertools
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple


def _matches(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


class _Watcher:
    """Finds a module as usual, and passes it on once it has run."""

    is_opscs = True

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action, self.searching = name, action, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not _matches(self.name, name) or self.searching:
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
    """A name that ends in ``*`` stands for every one that starts so."""
    if name not in sys.modules:
        sys.meta_path.insert(0, _Watcher(name, action))
    for loaded, module in list(sys.modules.items()):
        if _matches(name, loaded) and module is not None:
            action(module)


class _Provider:
    """Loads one of our files under another package's module name."""

    is_opscs = True  # the launcher's copy of this class is another class

    def __init__(self, name: str, file: str, yields: Callable[[], bool]) -> None:
        self.name, self.file, self.yields = name, file, yields

    def _is_installed(self, path: Any) -> bool:
        """A bare folder of that name, such as a source tree, does not count."""
        finders = [finder for finder in sys.meta_path if not hasattr(finder, "is_opscs")]
        # A finder may have only the older `find_module`, as that of six 1.15 does.
        searches = [finder.find_spec for finder in finders if hasattr(finder, "find_spec")]
        specs = (search(self.name, path, None) for search in searches)
        return any(spec is not None and spec.origin is not None for spec in specs)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self.name or (self._is_installed(path) and self.yields()):
            return None
        return importlib.util.spec_from_file_location(name, self.file)


def provide(name: str, file: str, yields: Callable[[], bool]) -> None:
    """Makes `file` importable as `name`. An installed module of that name wins if it `yields`."""
    sys.meta_path.insert(0, _Provider(name, file, yields))


class Change(NamedTuple):
    owner: Any  # a module, or a class, whose subclasses and instances then follow
    attribute: str
    value: Any


def make_changes(changes: Iterable[Change]) -> None:
    """A module's function is also replaced wherever it has been imported under its own name."""
    # Any ordinary attribute access, even isinstance's, could make a lazy module load itself.
    modules = [
        module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)
    ]
    namespaces = [object.__getattribute__(module, "__dict__") for module in modules]
    for owner, attribute, value in changes:
        old = vars(owner).get(attribute)
        setattr(owner, attribute, value)
        if isinstance(owner, ModuleType) and callable(old):
            for namespace, name in itertools.product(namespaces, [attribute, f"_{attribute}"]):
                if namespace.get(name) is old:
                    namespace[name] = value


def publish(namespace: dict[str, Any], callables: dict[str, Any]) -> list[str]:
    """Defines these in a public module, and returns their names.

    Pickles refer to a function or class by its module, and only the public one is sure to stay.
    """
    for name, value in callables.items():
        value.__module__ = namespace["__name__"]
        namespace[name] = value
    return sorted(callables)
