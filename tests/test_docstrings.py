"""Every public name has a numpydoc docstring that passes validation, and an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
from numpydoc.validate import validate

import thinned
from thinned import autograd, nn, optim, prng, report, studies

# What the package's docstring says that examples assume.
IMPORTS = {"np": np, "thinned": thinned, "autograd": autograd, "nn": nn, "optim": optim, "prng": prng}
NEEDS_TORCH = {"thinned.from_torch"}  # tests/interop runs its example

# An extended summary, a "See Also" section and examples are optional. All other checks are on.
OPTIONAL = {"ES01", "SA01", "EX01"}

# These members have no underscore because other modules of the package use them. Users do not.
INTERNAL = {
    "Activation": "function",
    "Arm": "figures",
    "ConcreteDropout": "formula",
    "GaussianDropout": "formula",
    "History": "add_validation",
    "Loss": "check disagreement is_pure kernel measure setting targets unreduced",
    "Model": "note_file",
    "ModelState": "adopt_new_layers turns",
    "Module": "check_state is_pure leaves live_state prefixed_modules tensors",
    "Optimizer": """arrangement begin_update clips is_finite keep_signs leaves refresh rule_for state
        take_over update""",
    "PCG32": "catch_up",
    "Parameter": """absorb absorb_into_state add_rows after_update as_array before_update catch_up
        clear_padding copy_of_matrix gradient_matrix has_gradient is_finite is_lent keep_gradient overwrite
        present_matrix release settle spare_gradient storing_rule use_panels write""",
    "Sequential": "flat",
    "Traced": "add_gradient compute descend node_in receive source values",
    "UnitNoise": "dropped noise setting",
    "Variable": "owning",
}


def exports(*modules):
    """Map the dotted name of each class and function that the modules export to its value."""
    found = {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__
    }
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def is_public_member(cls, name):
    """Tell whether it is a method or a property that this package defines for users."""
    member = inspect.getattr_static(cls, name)
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if name.startswith("_") or not inspect.isfunction(function):
        return False
    if not function.__module__.startswith("thinned.") or function.__module__.startswith("thinned.kernels."):
        return False
    return not any(name in INTERNAL.get(base.__name__, "").split() for base in cls.__mro__)


def members(classes):
    """Map a dotted name to each public member. One that several classes inherit is listed once."""
    found = {}
    for path, cls in classes.items():
        for name in dir(cls):
            if is_public_member(cls, name):
                found.setdefault(inspect.getattr_static(cls, name), f"{path}.{name}")
    return {path: member for member, path in found.items()}


WITH_EXAMPLES = exports(thinned, autograd, nn, optim, prng)
EXPORTS = WITH_EXAMPLES | exports(nn.functional, report, studies)
CLASSES = {name: value for name, value in EXPORTS.items() if inspect.isclass(value)}
PUBLIC = EXPORTS | members(CLASSES) | {"thinned.nn.Loss.__call__": nn.Loss.__call__}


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
