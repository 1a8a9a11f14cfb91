"""Modules that looked for ``mmcv.ops`` before `install`, and went on without it."""

import ast
import sys
import sysconfig
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_IMPORTS = (ast.Import, ast.ImportFrom)
_LIBRARIES = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


def _source(name: str, namespace: dict[str, Any]) -> str:
    """Of one of OpenMMLab's or the user's modules that has run to its end. Others take too long."""
    file, spec = namespace.get("__file__") or "", namespace.get("__spec__")
    is_running = name.endswith("main__") or getattr(spec, "_initializing", False)
    is_other = file.startswith(_LIBRARIES) and not name.startswith("mm")
    if is_running or is_other or not (file.endswith(".py") and Path(file).is_file()):
        return ""
    source = Path(file).read_text("utf-8", "replace")
    return source if "mmcv.ops" in source else ""


def _retried(attempt: ast.Try, namespace: dict[str, Any]) -> bool:
    """Whether running its imports again is all that it takes."""
    imports = [statement for statement in attempt.body if isinstance(statement, _IMPORTS)]
    if not any("mmcv.ops" in ast.unparse(statement) for statement in imports):
        return True
    try:
        exec(compile(ast.Module([*imports], []), namespace["__file__"], "exec"), namespace)
    except ImportError:  # it would have failed after `install` too
        return True
    imported = {alias.asname or alias.name for statement in imports for alias in statement.names}
    fallbacks = [node for handler in attempt.handlers for node in ast.walk(handler)]
    assigned = {n.id for n in fallbacks if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    others = [s for s in (*attempt.body, *attempt.orelse) if s not in imports]
    return assigned <= imported and all(ast.unparse(s).startswith("warnings.") for s in others)


def retry_imports(modules: Iterable[str]) -> None:
    for name in modules:
        module = sys.modules.get(name)
        if not issubclass(type(module), type(sys)):
            continue
        namespace = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
        attempts = [s for s in ast.parse(_source(name, namespace)).body if isinstance(s, ast.Try)]
        if not all([_retried(attempt, namespace) for attempt in attempts]):  # noqa: C419
            warnings.warn(
                f"{name} was imported before opsc.mmcv.install(), and found no mmcv.ops: call it "
                "first, or start Python with -m opsc.mmcv",
                stacklevel=4,
            )
