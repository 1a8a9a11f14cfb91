"""The operators, in a package for each family. A module registers its own as it is imported."""

import importlib
import pkgutil


def import_all() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
