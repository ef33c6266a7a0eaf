"""Update rules with their matrices: where a gradient goes."""

from typing import NamedTuple

from thinned.kernels import updates
from thinned.kernels.buffers import Buffer, Size, constants, outside
from thinned.kernels.matrix import Layout, Padding
from thinned.kernels.stages import Bound


class Rule(NamedTuple):
    """What is done with a parameter's gradient."""

    formula: updates.Formula
    decays: bool = False
    limits_norm: bool = False
    lags: bool = False  # whether rows without a gradient can catch up later
    thresholds: bool = False
    averages: bool = False
    keeps_signs: bool = False

    @property
    def stores(self) -> bool:
        return self.formula in (updates.keep_gradient, updates.add_gradient)


KEEP = Rule(updates.keep_gradient)
ADD = Rule(updates.add_gradient)


def _doubles(count: int) -> Buffer:
    return outside(Layout(1, count, "float64", Padding.NONE))


class Destination:
    """A rule and the buffers that it works on. `buffers` are bound for each run, in that order."""

    def __init__(self, rule: Rule, layout: Layout) -> None:
        self.rule = rule
        self.target = outside(layout)
        self.moments = [outside(layout) for _ in range(updates.state_count(rule.formula))]
        self.average = [outside(layout)] if rule.averages else []
        # These are the directions of the inputs and the bounds of the outputs.
        shapes = [(1, layout.rows), (2, layout.width)] if rule.keeps_signs else []
        self.signs = [outside(Layout(*shape)) for shape in shapes]
        self.settings = constants(*[0] * updates.SETTINGS) if rule.stores else _doubles(updates.SETTINGS)
        self.shared = _doubles(updates.SHARED_SETTINGS)
        self.lag: list[Buffer] = []  # set if its idle rows are left to catch up

    @property
    def buffers(self) -> list[Buffer]:
        if self.rule.stores:
            return [self.target]
        return [self.target, self.shared, self.settings, *self.moments, *self.average, *self.signs, *self.lag]

    def bound(
        self, shape: tuple[Size, Size], rows: Buffer | None = None, columns: Buffer | None = None
    ) -> Bound:
        """The rule for a gradient of that shape, which is that of the listed rows and columns."""
        first, second, *_ = *self.moments, None, None
        finishes = self.rule.thresholds or self.rule.averages
        bound = Bound(
            updates.rule(self.rule.formula, columns is not None, finishes),
            *shape,
            target=self.target,
            first_state=first,
            second_state=second,
            average=self.average[0] if self.average else None,
            settings=self.settings,
            rows=rows,
            columns=columns,
        )
        if rows is None and columns is None:
            bound.fusable = self.rule.formula, finishes
        return bound


def storing(target: Buffer, rows: tuple[Buffer, Size] | None = None, rule: Rule = KEEP) -> Bound:
    """A rule that writes or adds a gradient into a buffer, or into the listed rows of it."""
    destination = Destination(rule, target.layout)
    destination.target = target
    index, count = rows or (None, target.rows)
    return destination.bound((count, target.width), index)
