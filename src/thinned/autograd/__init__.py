"""Variables that remember how they are computed, and gradients from that record."""

from thinned.autograd import numpy_forms  # noqa: F401  (it fills the tables of `protocols`)
from thinned.autograd.context import no_grad
from thinned.autograd.functions import concatenate, maximum, minimum, operation, where
from thinned.autograd.gradients import grad
from thinned.autograd.noise import rand, randn
from thinned.autograd.parameter import Parameter, create_leaf
from thinned.autograd.variable import Variable

__all__ = [
    "Parameter",
    "Variable",
    "concatenate",
    "create_leaf",
    "grad",
    "maximum",
    "minimum",
    "no_grad",
    "operation",
    "rand",
    "randn",
    "where",
]
