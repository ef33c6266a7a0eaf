"""Render a template as one self-contained HTML file."""

import os
from collections.abc import Callable, Mapping

import jinja2

from thinned import atomic
from thinned.report import figures


def render(template: str, filters: Mapping[str, Callable[..., str]] | None = None, **values: object) -> str:
    """Fill a template, which extends `base.html` and may import from `parts.html`.

    All values are escaped. The filter `address` turns a figure into the source of an image.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thinned.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": "{:,}".format, "address": figures.address, **(filters or {})}
    return environment.get_template(template).render(values)


def write(path: str | os.PathLike[str], page: str) -> None:
    """Write the page. A failure keeps the old file."""
    atomic.write(path, page.encode(errors="replace"))
