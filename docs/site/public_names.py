"""The names that are public. The reference lists them, and the tests validate their docstrings."""

import inspect

import thinned
from thinned import autograd, nn, optim, prng, report, studies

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
    if cls is nn.Loss and name == "__call__":
        return True
    member = inspect.getattr_static(cls, name)
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if name.startswith("_") or not inspect.isfunction(function):
        return False
    if not function.__module__.startswith("thinned.") or function.__module__.startswith("thinned.kernels."):
        return False
    return not any(name in INTERNAL.get(base.__name__, "").split() for base in cls.__mro__)


EXPORTS = exports(thinned, autograd, nn, nn.functional, optim, prng, report, studies)
CLASSES = {name: value for name, value in EXPORTS.items() if inspect.isclass(value)}
