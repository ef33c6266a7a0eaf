"""How far two outputs for the same rows lie apart, which `compile(consistency=)` penalises.

Each function takes two (rows, k) outputs and gives (rows, k) terms, whose mean in a row is its disagreement.
"""

import numpy as np

from thinned.autograd.functions import where
from thinned.autograd.variable import Variable
from thinned.nn.functional import sigmoid, softmax


def squared_difference(a: Variable, b: Variable, outputs_per_target: int = 1) -> Variable:
    """Compare the predictions, which are the first columns, and not the variances or sizes after them."""
    difference = a - b
    if outputs_per_target == 1:
        return difference * difference
    # Slices of a batch of unknown length cannot be replayed, so factors choose the columns.
    factors = np.zeros(a.dims[1])
    factors[: a.dims[1] // outputs_per_target] = outputs_per_target
    return difference * difference * factors


def softmax_divergence(a: Variable, b: Variable) -> Variable:
    """Half the sum of KL(p, q) and KL(q, p), where p and q are the softmax of the logits a and b.

    That is half the sum of (p - q) * (log(p) - log(q)). A row of p - q sums to 0, so the logits can stand
    for the logarithms.
    """
    p = softmax(a)
    q = softmax(b)
    # A class that is masked by a logit of minus infinity adds nothing.
    log_ratio = where(a == b, 0.0, a - b)
    classes = a.dims[1]
    return (p - q) * log_ratio * (classes / 2)


def sigmoid_divergence(a: Variable, b: Variable) -> Variable:
    """Return the symmetric KL divergence of each column, as a choice between two classes."""
    return (sigmoid(a) - sigmoid(b)) * (a - b) * 0.5
