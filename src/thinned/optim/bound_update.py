"""An optimiser's update, kept ready for the next step of a user's loop."""

from collections.abc import Iterable

from thinned.autograd.cache import Visit, Workspace
from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Matrix
from thinned.planner.plan import UpdatePlan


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


def dense_gradients(leaves: Iterable[Parameter]) -> list[object] | None:
    """The matrix of each leaf's gradient, or None if some leaf needs more than a plain update."""
    matrices: list[object] = []
    for leaf in leaves:
        if leaf.row_gradients or leaf.lag:
            return None
        matrices.append(leaf.gradient if leaf.has_gradient() else None)
    return matrices
