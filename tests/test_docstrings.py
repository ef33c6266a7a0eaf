"""Every public name has a numpydoc docstring that passes validation, and an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
from docs.site.public_names import CLASSES, EXPORTS, exports, is_public_member
from numpydoc.validate import validate

import thinned
from thinned import autograd, nn, optim, prng

# What the package's docstring says that examples assume.
IMPORTS = {"np": np, "thinned": thinned, "autograd": autograd, "nn": nn, "optim": optim, "prng": prng}
NEEDS_TORCH = {"thinned.from_torch"}  # tests/interop runs its example

# An extended summary, a "See Also" section and examples are optional. All other checks are on.
OPTIONAL = {"ES01", "SA01", "EX01"}


def members(classes):
    """Map a dotted name to each public member. One that several classes inherit is listed once."""
    found = {}
    for path, cls in classes.items():
        for name in dir(cls):
            if is_public_member(cls, name):
                found.setdefault(inspect.getattr_static(cls, name), f"{path}.{name}")
    return {path: member for member, path in found.items()}


WITH_EXAMPLES = exports(thinned, autograd, nn, optim, prng)
PUBLIC = EXPORTS | members(CLASSES)


def inherits_its_docstring(name):
    """Tell whether it overrides a member without a docstring of its own, as a layer's `forward` does."""
    owner, _, member = name.rpartition(".")
    if owner not in CLASSES or PUBLIC[name].__doc__:
        return False
    return any(vars(base)[member].__doc__ for base in CLASSES[owner].__mro__ if member in vars(base))


@pytest.mark.parametrize("name", [name for name in sorted(PUBLIC) if not inherits_its_docstring(name)])
def test_a_docstring_passes_numpydoc_validation(name):
    errors = [f"{code}: {message}" for code, message in validate(name)["errors"] if code not in OPTIONAL]
    assert not errors, "\n".join(errors)
    # numpydoc accepts "a, b : int", but each parameter gets an entry of its own here.
    assert not re.findall(r"^\w+, [\w, ]+ : ", inspect.getdoc(PUBLIC[name]), re.MULTILINE)


@pytest.mark.parametrize("name", sorted(WITH_EXAMPLES.keys() - NEEDS_TORCH))
def test_a_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    text = WITH_EXAMPLES[name].__doc__
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(text, dict(IMPORTS), name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(example)
    assert results.attempted
    assert not results.failed
