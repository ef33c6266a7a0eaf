"""The gradients that an update takes, and an update that is kept ready for the next step of a loop."""

from collections.abc import Iterable

import numpy as np

from thinned.autograd.cache import Visit, Workspace
from thinned.autograd.parameter import Parameter
from thinned.autograd.sparse import SparseRows, room_for
from thinned.kernels.matrix import Array, Matrix
from thinned.planner.operands import RowGradient
from thinned.planner.plan import Given, UpdatePlan
from thinned.planner.rules import Rule


class BoundUpdate:
    """A program with the matrices that it points to. Its visit keeps others from binding theirs.

    Backward passes write to the same matrices in every step, so it usually serves the next one too.
    """

    def __init__(
        self,
        workspace: Workspace[UpdatePlan],
        visit: Visit,
        matrices: list[Matrix],
        leaves: list[Parameter],
        setting: object,
    ) -> None:
        self.setting = setting  # all that it was made for
        self._program = workspace.program(workspace.plan.stages)
        self._kept = workspace, visit, matrices  # the program has only their addresses
        self._leaves = leaves

    def run(self) -> None:
        for leaf in self._leaves:
            leaf.before_update()
        self._program.run()
        for leaf in self._leaves:
            if leaf.is_lent:
                leaf.after_update()


def dense_gradients(leaves: Iterable[Parameter]) -> list[object] | None:
    """Return the matrix of each leaf's gradient, or None if some leaf needs more than a plain update."""
    matrices: list[object] = []
    for leaf in leaves:
        if leaf.row_gradients or leaf.lag:
            return None
        matrices.append(leaf.gradient if leaf.has_gradient() else None)
    return matrices


def gradient_of(leaf: Parameter) -> Matrix | tuple[SparseRows, Array]:
    if leaf.gradient and leaf.row_gradients:
        return leaf.gradient_matrix()
    if leaf.gradient or len(leaf.row_gradients) == 1:
        return leaf.gradient or leaf.row_gradients[0]
    batches, parts = zip(*leaf.row_gradients, strict=True)
    return SparseRows.stacked(list(batches)), np.concatenate(parts)


def as_given(rule: Rule, leaf: Parameter, gradient: Matrix | tuple[SparseRows, Array]) -> Given:
    if isinstance(gradient, Matrix):
        return Given(rule, leaf.matrix.layout)
    return Given(rule, leaf.matrix.layout, gradient[0].shape[0], room_for(gradient[0].entries))


def copy_rows_in(
    workspace: Workspace[UpdatePlan], planned: RowGradient, batch: SparseRows, dz: Array
) -> None:
    workspace.matrix(planned.dz).values[:] = dz
    workspace.matrix(planned.batch.starts).memory[0] = batch.starts
    workspace.matrix(planned.batch.columns).memory[0, : batch.entries] = batch.columns
    workspace.matrix(planned.batch.values).memory[0, : batch.entries] = batch.values
