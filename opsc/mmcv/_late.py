"""Modules that looked for ``mmcv.ops`` before `install`, and went on without it."""

import ast
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_IMPORTS = (ast.Import, ast.ImportFrom)
_LIBRARIES = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})
_OPS = re.compile(r"\bmmcv\.ops\b|\bfrom mmcv import [^#\n]*\bops\b")


def _statements_run(name: str, namespace: dict[str, Any]) -> list[ast.stmt]:
    """So far, by one of OpenMMLab's or the user's modules. Reading all others would take long."""
    file = namespace.get("__file__") or ""
    is_other = file.startswith(_LIBRARIES) and not name.startswith("mm")
    if is_other or not (file.endswith(".py") and Path(file).is_file()):
        return []
    source = Path(file).read_text("utf-8-sig", "replace")
    if not _OPS.search(source):
        return []
    running = [line for frame, line in traceback.walk_stack(None) if frame.f_locals is namespace]
    reached = min(running, default=sys.maxsize)
    return [s for s in ast.parse(source).body if (s.end_lineno or 0) < reached]


def _names(statements: Iterable[ast.AST], context: type) -> set[str]:
    nodes = [node for statement in statements for node in ast.walk(statement)]
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def _retried(attempt: ast.Try, later: list[ast.stmt], namespace: dict[str, Any]) -> bool:
    """Whether running its imports again is all that it takes."""
    imports = [statement for statement in attempt.body if isinstance(statement, _IMPORTS)]
    if not any(_OPS.search(ast.unparse(statement)) for statement in imports):
        return True
    try:
        exec(compile(ast.Module([*imports], []), namespace["__file__"], "exec"), namespace)
    except ImportError:  # it would have failed after `install` too
        return True
    imported = {alias.asname or alias.name for statement in imports for alias in statement.names}
    others = [s for s in (*attempt.body, *attempt.orelse) if s not in imports]
    used = _names([s for s in later if not isinstance(s, ast.FunctionDef | ast.ClassDef)], ast.Load)
    return (
        _names(attempt.handlers, ast.Store) <= imported
        and not used & imported
        and all(ast.unparse(statement).startswith("warnings.") for statement in others)
    )


def retry_imports(modules: Iterable[str]) -> None:
    for name in modules:
        module = sys.modules.get(name)
        if not issubclass(type(module), type(sys)):
            continue
        namespace = object.__getattribute__(module, "__dict__")  # which wakes no lazy module
        body = _statements_run(name, namespace)
        mended = [
            _retried(s, body[i + 1 :], namespace)
            for i, s in enumerate(body)
            if isinstance(s, ast.Try)
        ]
        if not all(mended):
            warnings.warn(
                f"{name} was imported before opsc.mmcv.install(), and found no mmcv.ops: call it "
                "first, or start Python with -m opsc.mmcv",
                stacklevel=4,
            )
