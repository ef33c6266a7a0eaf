"""Every public name has a docstring that names its arguments, with an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import thinned
from thinned import autograd, nn, optim, prng

# What the package's docstring says that examples assume.
IMPORTS = {"np": np, "thinned": thinned, "autograd": autograd, "nn": nn, "optim": optim, "prng": prng}
PUBLIC = {
    name: getattr(package, name)
    for package in (thinned, autograd, nn, optim, prng)
    for name in package.__all__
    if not inspect.ismodule(getattr(package, name))
}
NEEDS_TORCH = {"from_torch"}  # tests/interop runs its example
METHODS = {
    f"Model.{name}": getattr(thinned.Model, name)
    for name in ("compile", "train", "evaluate", "predict", "sample", "sample_moments", "save")
}


def arguments(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function):
        return set()
    return set(inspect.signature(function).parameters) - {"self"}


@pytest.mark.parametrize("name", sorted(PUBLIC | METHODS))
def test_a_docstring_names_every_argument(name):
    value = (PUBLIC | METHODS)[name]
    assert value.__doc__
    prose = value.__doc__.partition("Example:")[0]
    assert arguments(value) - set(re.findall(r"\w+", prose)) == set()


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - NEEDS_TORCH))
def test_a_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    text = PUBLIC[name].__doc__
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, dict(IMPORTS), name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted
    assert not results.failed
