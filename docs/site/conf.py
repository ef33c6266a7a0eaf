"""Sphinx's configuration for `make docs`.

The source folder is the repository's root, so that a relative link means the same in the site as in the
repository. The README is the home page.
"""

import sys
from pathlib import Path

import thinned

sys.path.insert(0, str(Path(__file__).parents[2]))

from docs.site import reference
from docs.site.sidebar import SIDEBAR

project = "thinned"
release = thinned.__version__
copyright = "The thinned authors"

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 6
# Readers copy "relu" and --target, so quotes and dashes stay as they were typed.
smartquotes = False

# Docstrings mark code with single backticks, and give the types in their Parameters sections.
default_role = "literal"
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"thinned {release}"
html_extra_path = ["root"]
html_copy_source = False


def toctree(caption, pages):
    return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```", ""])


def add_navigation(app, name, source):
    """Add Sphinx's directives as a page is read, so that the files stay plain Markdown."""
    if name == root_doc:
        for caption, pages in SIDEBAR.items():
            source[0] += toctree(caption, [f"docs/{page}" for page in pages])
    if name == "docs/reference":
        source[0] = reference.with_summaries(source[0])


def setup(app):
    app.connect("builder-inited", lambda app: reference.write_pages(app.srcdir / "docs" / "api"))
    app.connect("source-read", add_navigation)
