"""The generated reference lists every public name, and gives each a page."""

from pathlib import Path

from docs.site import reference
from docs.site.public_names import EXPORTS

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"


def test_every_public_name_is_listed_and_has_a_page(tmp_path):
    text = reference.with_summaries(PAGE.read_text(encoding="utf-8"))
    assert [name for name in EXPORTS if f"~{name}\n" not in text] == []
    reference.write_pages(tmp_path)
    assert {page.stem for page in tmp_path.iterdir()} == set(EXPORTS)


def test_a_class_shows_the_public_methods_of_its_internal_bases_and_links_to_its_public_ones(tmp_path):
    reference.write_pages(tmp_path)
    assert "automethod:: fit\n" in (tmp_path / "thinned.DropoutRegressor.rst").read_text()
    assert "note_file" not in (tmp_path / "thinned.Model.rst").read_text()
    linear = (tmp_path / "thinned.nn.Linear.rst").read_text()
    assert ":class:`thinned.nn.Module`" in linear
    assert "state_dict" not in linear
