"""Sub-networks: dropped units or rows are taken out, so that what follows never sees them."""

import numpy as np

from thinned.autograd.context import Step, context, launch
from thinned.autograd.variable import Gradient, Kept, Partial, Variable, as_rows
from thinned.kernels import subsets
from thinned.kernels.host import LANES
from thinned.kernels.matrix import UNUSED, Count, Matrix, Size, as_count, round_up


def kept_by(mask: Matrix, candidates: Size) -> Kept:
    """The places where a row of ones and zeros, or a single one of them, is not zero."""
    with launch() as step:
        index = step.unpadded(subsets.INDEX_ROWS, round_up(int(candidates), LANES), np.int32)
        count = Count(int(candidates))
        step.add(subsets.list_kept, mask, as_count(candidates), index, count)
    return Kept(index, count if context.recording else count.memory.item(), candidates)


def indices(rows: Kept | None, columns: Kept | None) -> tuple[Matrix, Matrix]:
    return rows.index if rows else UNUSED, columns.index if columns else UNUSED


def _cycles(part: Matrix, columns: Kept | None) -> float:
    return int(part.width) * (1 if columns else 0.25)


def taken(whole: Matrix, rows: Kept | None, columns: Kept | None) -> Matrix:
    with launch() as step:
        part = step.matrix(rows.count if rows else whole.rows, columns.count if columns else whole.width)
        arguments = whole, *indices(rows, columns), part, part.memory.shape[1]
        step.add_split(subsets.take, *arguments, items=part.rows, cycles=_cycles(part, columns))
    return part


def put(step: Step, part: Matrix, rows: Kept | None, columns: Kept | None, whole: Matrix) -> None:
    arguments = part, *indices(rows, columns), whole
    step.add_split(subsets.put, *arguments, items=part.rows, cycles=_cycles(part, columns))


def _spread(part: Matrix, rows: Kept | None, columns: Kept | None) -> Matrix:
    with launch() as step:
        whole = step.matrix(
            rows.candidates if rows else part.rows, columns.candidates if columns else part.width
        )
        step.add_split(subsets.clear, whole, items=whole.rows, cycles=_cycles(whole, None))
        put(step, part, rows, columns, whole)
    return whole


def take(x: Variable, rows: Kept | None = None, columns: Kept | None = None) -> Variable:
    """The kept rows and columns of x's matrix."""
    x, whole = x.on_kernels()
    result = Variable.of(taken(whole, rows, columns))
    result.units = columns
    return result.computed_from([x], lambda g: [_spread(as_rows(g), rows, columns)])


def spread(x: Variable, rows: Kept | None = None, columns: Kept | None = None) -> Variable:
    """The reverse of `take`, with zeros for what was not kept."""
    x, part = x.on_kernels()
    return Variable.of(_spread(part, rows, columns)).computed_from(
        [x], lambda g: [taken(as_rows(g), rows, columns)]
    )


def take_parameter(leaf: Variable, rows: Kept | None, columns: Kept | None) -> Variable:
    """The kept part of a parameter's matrix. The optimiser will leave the rest, and its state, alone."""
    if not rows and not columns:
        return leaf

    def backward(gradient: Gradient) -> list[Gradient]:
        part = as_rows(gradient)
        return [Partial(part, *indices(rows, columns), lambda: _spread(part, rows, columns))]

    return Variable.of(taken(leaf.stored, rows, columns)).computed_from([leaf], backward)
