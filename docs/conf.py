"""Sphinx's settings. It also writes docs/api/, with a page for each public name."""

import importlib
import inspect
import re
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes

import opsc

project, release = "opsc", opsc.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "myst_parser"]
html_theme, html_title = "furo", f"opsc {release}"
html_show_copyright = html_copy_source = smartquotes = False
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints, autodoc_inherit_docstrings = "none", False
autosummary_generate = numpydoc_show_class_members = False

DOCS = Path(__file__).parent
MODULES = "opsc opsc.testing opsc.torch opsc.jax opsc.autograd opsc.mmcv opsc.compat opsc.ext"
METHODS = "forward", "dense", "fused", "knn", "within"


def other_names() -> dict[str, list[str]]:
    """From the table "By other names", for the alphabetical index."""
    page = (DOCS / "operators/README.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `(\w+)` \| (.*?) \|(.*)\|$", page.split("## By other names")[1])
    return {
        f"opsc.{name}": [*words.split(", "), *re.findall(r"`(\w+)`", elsewhere)]
        for name, words, elsewhere in rows
    }


def page_of(path: str, item: Any, words: list[str]) -> str:
    lines = [":orphan:", "", path, "=" * len(path), ""]
    lines += [f".. index:: single: {word}; {path}" for word in words]
    lines += ["", f".. auto{'class' if inspect.isclass(item) else 'function'}:: {path}", ""]
    for name in METHODS if inspect.isclass(item) else []:
        if getattr(item, name, print).__module__.startswith("opsc"):
            lines += [f"   .. automethod:: {name}"]
    return "\n".join([*lines, "", f"Also known as: {', '.join(words)}." * bool(words), ""])


def write_api() -> None:
    folder, words = DOCS / "api", other_names()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for module in map(importlib.import_module, MODULES.split()):
        title = module.__name__
        items = {n: item for n in module.__all__ if callable(item := getattr(module, n))}
        lines = [title, "=" * len(title), "", f".. automodule:: {title}", ""]
        lines += ["Examples take ``np``, ``opsc`` and any ``torch`` as imported.", ""]
        lines += [".. autosummary::", "   :signatures: none", "", *[f"   {n}" for n in items]]
        (folder / f"{title}.rst").write_text("\n".join(lines) + "\n", "utf-8")
        for name, item in items.items():
            path = f"{title}.{name}"
            # CARAFE and carafe would be one file on Windows and macOS.
            file = folder / f"{path}{'-class' * inspect.isclass(item)}.rst"
            file.write_text(page_of(path, item, words.get(path, [])), "utf-8")


def link_functions(app: Any, tree: Any) -> None:
    """On the operators' pages, code that starts with a function's name leads to its page."""
    for code in [*tree.findall(nodes.literal)] if app.env.docname.startswith("operators/") else []:
        name, is_link = code.astext().partition("(")[0], isinstance(code.parent, nodes.inline)
        is_foreign = code.parent.astext().endswith(f"'s {code.astext()}")
        if name in opsc.__all__ and not (
            is_link or is_foreign or isinstance(code.parent, nodes.title)
        ):
            link = addnodes.pending_xref(refdomain="py", reftype="func", reftarget=f"opsc.{name}")
            code.replace_self(link)
            link += code


def setup(app: Any) -> None:
    write_api()
    app.connect("doctree-read", link_functions)
