"""The stages of an optimiser's step: clipping, each parameter's rule, the max-norm limit and signs."""

from collections.abc import Mapping

from thinned.kernels import idle, updates
from thinned.kernels.buffers import Buffer, Count, outside, unpadded
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import Layout, Padding
from thinned.kernels.stages import Bound, Stages
from thinned.planner import lookups, thinning
from thinned.planner.operands import Gradient, Partial, RowGradient
from thinned.planner.rules import Destination, storing


def whole(stages: Stages, gradient: Gradient) -> Buffer:
    """The gradient as a plain matrix, with its zeros."""
    if isinstance(gradient, Buffer):
        return gradient
    if isinstance(gradient, Partial):
        return thinning.spread_out(stages, *gradient)
    dense = thinning.zeros(stages, gradient.batch.width, gradient.dz.width)
    lookups.hand_over(stages, gradient, storing(dense, lookups.grouped(stages, gradient.batch)))
    return dense


class Updates:
    """Plans the updates of one step. `used` lists the destinations that a gradient reaches."""

    def __init__(self, stages: Stages, clips: bool) -> None:
        self.stages = stages
        self.clips = clips
        self.controls = outside(Layout(1, 3, "float64", Padding.NONE))
        self.used: list[Destination] = []

    def begin(self, destination: Destination) -> None:
        self.used.append(destination)
        if not destination.rule.stores:
            self.stages.add_early(
                updates.begin,
                shared=destination.shared,
                controls=self.controls,
                settings=destination.settings,
                decays=destination.rule.decays,
            )

    def finish(self, gradients: Mapping[Destination, Gradient]) -> None:
        """Apply the gradients that no product has handed to its rule."""
        gradients = {destination: self._in_form(destination, each) for destination, each in gradients.items()}
        compact = self._clip(gradients) if self.clips else {}
        for destination, gradient in gradients.items():
            self.begin(destination)
            if isinstance(gradient, RowGradient):
                self._update_rows(destination, gradient, compact.get(destination))
            elif isinstance(gradient, Partial):
                self._apply(destination, gradient.part, **thinning.indices(gradient.rows, gradient.columns))
            else:
                self._apply(destination, gradient)
        for destination in self.used:
            if destination.rule.limits_norm:
                self._limit_norms(destination)
            if destination.rule.keeps_signs:
                self._project_signs(destination)

    def _in_form(self, destination: Destination, gradient: Gradient) -> Gradient:
        suits = destination.rule.lags if isinstance(gradient, RowGradient) else not destination.rule.stores
        return gradient if suits else whole(self.stages, gradient)

    def _apply(
        self,
        destination: Destination,
        gradient: Buffer,
        rows: Buffer | None = None,
        columns: Buffer | None = None,
    ) -> None:
        update = destination.bound((gradient.rows, gradient.width), rows, columns)
        height, width = destination.target.shape
        by_rows = height > 1 or columns is not None
        items, each = (height, width) if by_rows else (width // STRIP + 1, STRIP)
        self.stages.split(updates.apply, items, 2 * each, gradient=gradient, update=update, by_rows=by_rows)

    def _update_rows(self, destination: Destination, gradient: RowGradient, compact: Buffer | None) -> None:
        """Only the batch's rows are updated. The others note one more idle step."""
        stages = self.stages
        groups, used = lookups.grouped(stages, gradient.batch)
        destination.lag = lookups.lag_buffers(destination.target.layout)
        weights, base, _, square, steps, table, clock = destination.lag
        cycles = lookups.row_cycles(weights)
        update: Bound = destination.bound((used, gradient.dz.width), groups)
        lookups.catch_up(stages, destination.lag, idle.COMMIT, (groups, used))
        if compact:
            stages.by_rows(updates.apply, used, cycles, gradient=compact, update=update, by_rows=1)
        else:
            lookups.hand_over(stages, gradient, update)
        state = {"weights": weights, "base": base, "square": square, "steps": steps, "clock": clock}
        stages.by_rows(idle.note_update, used, cycles / 4, index=groups, used=used, **state)
        full = Count(1)
        kind = idle.IDLE_STEPS[destination.rule.formula].kind
        stages.add(idle.tick, settings=destination.settings, kind=kind, table=table, clock=clock, full=full)
        lookups.catch_up(stages, destination.lag, idle.COMMIT, None, when=full)
        stages.add(idle.restart, 1, full, steps=steps, table=table, clock=clock)

    def _clip(self, gradients: Mapping[Destination, Gradient]) -> dict[Destination, Buffer]:
        """Set the scale of all gradients. It gives their non-zero elements, which it had to store."""
        parts = {d: self._non_zeros(gradient) for d, gradient in gradients.items() if not d.rule.stores}
        total = unpadded(1, 1, "float64")
        for k, part in enumerate(parts.values()):
            squares = unpadded(1, int(part.rows), "float64")
            self.stages.split(updates.row_squares, part.rows, int(part.width), gradient=part, squares=squares)
            self.stages.add(updates.clip, squares=squares, total=total, first=k == 0, controls=self.controls)
        return parts

    def _non_zeros(self, gradient: Gradient) -> Buffer:
        if not isinstance(gradient, RowGradient):
            return gradient.part if isinstance(gradient, Partial) else gradient
        used = lookups.grouped(self.stages, gradient.batch)[1]
        compact = Buffer(used, gradient.dz.width, padding=Padding.VECTORS)
        lookups.hand_over(self.stages, gradient, storing(compact))
        return compact

    def _project_signs(self, destination: Destination) -> None:
        """The rule has added the weights to their average before this, so the average is projected too."""
        rows, width = destination.target.shape
        directions, bounds = destination.signs
        for w in (destination.target, *destination.average):
            self.stages.split(
                updates.project_signs,
                width // STRIP + 1,
                rows * STRIP / 8,
                w=w,
                directions=directions,
                bounds=bounds,
            )

    def _limit_norms(self, destination: Destination) -> None:
        rows, width = destination.target.shape
        self.stages.split(
            updates.limit_norms,
            width // STRIP + 1,
            rows * STRIP / 4,
            w=destination.target,
            settings=destination.settings,
            factors=Buffer(1, width),
        )
