"""Every public name is in the reference, and it and its methods have docstrings."""

import inspect
from pathlib import Path

import pytest

import thinned

REFERENCE = (Path(__file__).parent.parent / "docs" / "reference.md").read_text(encoding="utf-8")
PACKAGES = [thinned, thinned.nn, thinned.optim, thinned.autograd, thinned.prng]
NAMES = [(package, name) for package in PACKAGES for name in package.__all__]


@pytest.mark.parametrize(("package", "name"), NAMES, ids=[name for _, name in NAMES])
def test_a_public_name_is_documented(package, name):
    value = getattr(package, name)
    assert f"`{name}`" in REFERENCE or f"## thinned.{name}\n" in REFERENCE
    assert value.__doc__
    for attribute in vars(value) if inspect.isclass(value) else ():
        if f"`{attribute}`" in REFERENCE:
            assert inspect.getdoc(getattr(value, attribute)), attribute
