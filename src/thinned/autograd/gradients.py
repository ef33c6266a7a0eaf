"""`grad`: gradients as results, with no change to any `.grad`."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.backward import differentiate
from thinned.autograd.parameter import Parameter
from thinned.autograd.sparse import SparseRows
from thinned.autograd.traced import float_array
from thinned.autograd.variable import Variable
from thinned.kernels.matrix import Array, Matrix


class _Total:
    """The gradient of one leaf. That of a parameter lies as its values do, so that kernels can add to it."""

    def __init__(self, leaf: Variable) -> None:
        if isinstance(leaf, Parameter):
            self._matrix = Matrix.zeros(leaf.matrix.layout)
            self.values = leaf.as_array(self._matrix)
        else:
            self.values = np.zeros(leaf.shape, np.float32)

    def gradient_matrix(self) -> Matrix:
        return self._matrix

    def add_gradient(self, gradient: Array) -> None:
        self.values += gradient

    def add_rows(self, batch: SparseRows, dz: Array) -> None:
        np.add.at(self._matrix.values, batch.columns, batch.values[:, None] * dz[batch.owners])


def grad(
    output: Variable, inputs: Variable | Iterable[Variable], grad_outputs: ArrayLike | None = None
) -> tuple[Variable, ...]:
    """Compute the gradient of `output` with respect to each input, without changing any `.grad`.

    Parameters
    ----------
    output : Variable
        One number, unless `grad_outputs` is given.
    inputs : Variable or iterable of Variable
        Leaves or parameters with `requires_grad`.
    grad_outputs : array-like, default=None
        The gradient of the loss with respect to `output`, in its shape.

    Returns
    -------
    tuple of Variable
        One for each input, in its shape, and zeros if `output` does not depend on it. They are constants,
        so there are no second derivatives.

    Raises
    ------
    ValueError
        An input is not a leaf with `requires_grad`, `output` has no gradient, or its shape does not fit.

    Examples
    --------
    >>> x = autograd.create_leaf([1, 2], requires_grad=True)
    >>> autograd.grad((x * x).sum(), x)
    (Variable([2. 4.], requires_grad=False),)
    """
    leaves = [inputs] if isinstance(inputs, Variable) else list(inputs)
    for k, leaf in enumerate(leaves):
        if not isinstance(leaf, Variable) or not leaf.tracked:
            raise ValueError(f"Input {k} must be a Variable with requires_grad=True before it is used.")
        if leaf.origin is not None:
            raise ValueError(
                f"Input {k} is the result of an operation, and grad() takes only leaves. Compute the output "
                "from h = autograd.create_leaf(h.data, requires_grad=True)."
            )
    if not isinstance(output, Variable) or not output.tracked:
        raise ValueError("The output must be a Variable computed with gradients, outside no_grad().")
    if grad_outputs is None and output.size != 1:
        raise ValueError(f"grad() needs one number, not shape {output.shape}. Take .sum() or .mean() first.")
    seed = np.ones(output.shape, np.float32) if grad_outputs is None else float_array(grad_outputs)
    if seed.shape != output.shape:
        raise ValueError(f"grad_outputs must have the output's shape {output.shape}, not {seed.shape}.")
    output.compute()
    totals = {id(leaf): _Total(leaf) for leaf in leaves}
    if output.origin is not None:
        differentiate(output.origin, output.node, seed, receivers=totals)
    elif id(output) in totals:
        totals[id(output)].add_gradient(seed)
    return tuple(Variable(totals[id(leaf)].values.copy()) for leaf in leaves)
