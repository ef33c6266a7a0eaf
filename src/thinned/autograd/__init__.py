"""Variables that remember how they were computed, and gradients from that record."""

from thinned.autograd.context import no_grad
from thinned.autograd.parameter import Parameter, create_leaf
from thinned.autograd.variable import Variable, operation

__all__ = ["Parameter", "Variable", "create_leaf", "no_grad", "operation"]
