"""The reference: one page for each name in a public module's `__all__`, and a summary of each module."""

import importlib
import inspect
import re

from docs.site.public_names import CLASSES, EXPORTS, exports, is_public_member

MARKER = re.compile(r"^<!-- names: ([\w.]+) -->$", re.MULTILINE)


def with_summaries(text):
    """Replace each `<!-- names: module -->` by a table of the module's names that links to their pages."""
    return MARKER.sub(lambda match: summary(match[1]), text)


def summary(module):
    names = sorted(exports(importlib.import_module(module)), key=str.lower)
    rows = [f"   ~{name}" for name in names]
    options = ["   :toctree: api", "   :signatures: none"]
    return "\n".join(["```{eval-rst}", ".. autosummary::", *options, "", *rows, "```"])


def write_pages(folder):
    folder.mkdir(exist_ok=True)
    for name, value in EXPORTS.items():
        title = name.removeprefix("thinned.")
        body = class_body(name, value) if inspect.isclass(value) else [f".. autofunction:: {name}"]
        lines = [title, "=" * len(title), "", *body, ""]
        (folder / f"{name}.rst").write_text("\n".join(lines), encoding="utf-8")


def class_body(name, cls):
    """Document a class with its members, but link to a public base for those that it inherits from one."""
    bases = {path: base for path, base in CLASSES.items() if base in cls.__mro__[1:]}
    first_name = next(path for path, other in CLASSES.items() if other is cls)
    if name != first_name:
        return [f".. py:class:: {name}", "", f"   This is another name for :class:`{first_name}`."]
    lines = [f".. autoclass:: {name}", ""]
    if bases:
        links = ", ".join(f":class:`{path}`" for path in bases)
        lines += [f"   It inherits the methods and properties of {links}.", ""]
    for member in dir(cls):
        if not is_public_member(cls, member):
            continue
        value = inspect.getattr_static(cls, member)
        if any(inspect.getattr_static(base, member, None) is value for base in bases.values()):
            continue
        directive = "autoproperty" if isinstance(value, property) else "automethod"
        lines += [f"   .. {directive}:: {member}", ""]
    return lines
