"""Every relative link and image of the Markdown pages leads to a file, and every anchor to a heading."""

import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from docs.site.sidebar import SIDEBAR
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# The plugin gives headings the anchors that GitHub and the site give them.
MARKDOWN = MarkdownIt().enable("table").use(anchors_plugin, max_level=6)


@functools.cache
def html(page):
    return MARKDOWN.render(page.read_text(encoding="utf-8"))


def links(page):
    return re.findall(r'<\w[^>]*? (?:href|src)="([^"]*)"', html(page))


def anchors(page):
    """Only headings count, because Sphinx cannot link to an anchor that is written in HTML."""
    return re.findall(r'<h\d id="([^"]*)"', html(page))


def broken_links(page):
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_no_broken_link(page):
    assert broken_links(page) == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / urlsplit(link).path for link in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= linked


def test_the_sidebar_lists_every_page():
    listed = {(ROOT / "docs" / f"{page}.md").resolve() for pages in SIDEBAR.values() for page in pages}
    assert listed == {page.resolve() for page in [ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]}


def test_missing_files_images_and_anchors_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `fit` command\n\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n\n[a](other.md#the-fit-command) [b](#top) [c](https://example.org) `[d](code.md)`\n"
        '[e](gone.md) [f](other.md#comment) [g](#bottom) <img width="9" src="gone.svg">\n'
    )
    assert broken_links(page) == ["gone.md", "other.md#comment", "#bottom", "gone.svg"]
