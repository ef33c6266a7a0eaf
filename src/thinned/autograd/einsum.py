"""`np.einsum` of one or two Variables, as sums, transposes and one matrix product.

No array is larger than an operand or the result. An axis is known by its label, which is a letter, or a
negative number for an axis under the ellipsis.
"""

import math
from typing import NamedTuple

import numpy as np

from thinned.autograd.variable import Operand, Variable, as_variable

Labels = list[str | int]


class _Term(NamedTuple):
    x: Variable
    labels: Labels

    def summed_to(self, kept: Labels) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        return _Term(self.x.sum(axes), [label for label in self.labels if label in kept]) if axes else self

    def ordered(self, labels: Labels) -> Variable:
        return self.x.transpose([self.labels.index(label) for label in labels])


def _labels(text: str, ndim: int) -> Labels:
    before, ellipsis, after = text.partition("...")
    unnamed = ndim - len(before) - len(after) if ellipsis else 0
    return [*before, *range(-unnamed, 0), *after]


def _diagonal(term: _Term) -> _Term:
    """Return the same term with each label only once."""
    sizes = dict(zip(term.labels, term.x.shape, strict=True))
    if len(sizes) == len(term.labels):
        return term
    grids = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    return _Term(term.x[tuple(grids[label] for label in term.labels)], list(sizes))


def _product(a: _Term, b: _Term, output: Labels) -> _Term:
    sizes_a = dict(zip(a.labels, a.x.shape, strict=True))
    sizes_b = dict(zip(b.labels, b.x.shape, strict=True))
    # An axis that is broadcast has length 1, so summing only removes it.
    shared = [label for label in a.labels if sizes_a[label] == sizes_b.get(label)]
    rows = [k for k in output if k in sizes_a and k not in shared and sizes_b.get(k, 1) == 1]
    columns = [k for k in output if k in sizes_b and k not in shared and k not in rows]
    batch = [label for label in output if label in shared]
    inner = [label for label in shared if label not in output]
    stack = [sizes_a[label] for label in batch]
    heights = [sizes_a[label] for label in rows]
    widths = [sizes_b[label] for label in columns]
    depth = math.prod(sizes_a[label] for label in inner)
    left = a.summed_to(shared + rows).ordered(batch + rows + inner)
    right = b.summed_to(shared + columns).ordered(batch + inner + columns)
    left = left.reshape(*stack, math.prod(heights), depth)
    right = right.reshape(*stack, depth, math.prod(widths))
    result = left @ right if inner else left * right
    return _Term(result.reshape(*stack, *heights, *widths), batch + rows + columns)


def einsum(subscripts: str, *operands: Operand, optimize: object = False) -> Variable:
    if not isinstance(subscripts, str) or len(operands) > 2:
        return NotImplemented  # type: ignore[no-any-return]
    variables = [as_variable(x) for x in operands]
    # NumPy checks the subscripts on one element of each operand.
    ndim = np.ndim(np.einsum(subscripts, *(np.zeros((1,) * x.ndim) for x in variables)))
    inputs, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    output = _labels(result, ndim)
    terms = [_Term(x, _labels(text, x.ndim)) for x, text in zip(variables, inputs.split(","), strict=True)]
    longest: dict[str | int, int] = {}
    for x, labels in terms:
        own: dict[str | int, int] = {}
        for label, n in zip(labels, x.shape, strict=True):
            if own.setdefault(label, n) != n or (n != 1 and longest.setdefault(label, n) != n):
                shapes = [each.shape for each in variables]
                raise ValueError(f"The shapes {shapes} do not agree with the subscripts {subscripts!r}.")
    first, *others = map(_diagonal, terms)
    whole = _product(first, others[0], output) if others else first.summed_to(output)
    return whole.ordered(output)
