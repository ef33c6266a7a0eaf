"""Every Python example in the README and the docs runs. The blocks of one page share a namespace."""

import re
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs" / "tutorial-table.md"  # it needs a file, and has a test of its own
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {TUTORIAL})]
BLOCK = re.compile(r"^ *```python\b[^\n]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def examples(page):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    return ["\n" * text.count("\n", 0, m.start(1)) + textwrap.dedent(m[1]) for m in BLOCK.finditer(text)]


def test_the_readme_has_an_example():
    assert examples(ROOT / "README.md")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    # A real module, so that a class defined in an example can be pickled.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.chdir(tmp_path)
    for source in examples(page):
        exec(compile(source, str(page), "exec"), vars(module))
