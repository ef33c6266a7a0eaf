"""What all optimisers share: their state, clipping, the update and the max-norm limit."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from thinned.arena import Arena
from thinned.autograd.context import Step, Update, launch
from thinned.autograd.parameter import Parameter, Weight
from thinned.autograd.variable import Partial, Variable
from thinned.kernels import updates
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import ALIGNMENT, UNUSED, Matrix, numbers
from thinned.settings import Configured, number, positive


class Optimizer(Configured):
    """The base of the optimisers. Their settings can be changed between steps.

    `clip_norm` scales the gradients down when their joint norm exceeds it. `max_norm` limits the
    length of each `Linear` unit's incoming weights after every step.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        lr: float,
        weight_decay: float,
        max_norm: float | None,
        clip_norm: float | None,
    ) -> None:
        given: list[Any] = list(parameters) if not isinstance(parameters, Variable) else [parameters]
        if not all(isinstance(parameter, Parameter) for parameter in given):
            raise TypeError("An optimiser takes leaves: module.parameters(), or results of create_leaf.")
        if not given:
            raise ValueError(
                "There are no parameters to optimise. Add a layer that has some, such as nn.Linear."
            )
        self.leaves: list[Parameter] = list(dict.fromkeys(given))
        self.lr, self.weight_decay, self.max_norm, self.clip_norm = lr, weight_decay, max_norm, clip_norm
        self.shared = numbers(*[0] * updates.SHARED_SETTINGS)
        self.states: dict[Parameter, list[Matrix]] = {}
        self.refresh()

    def _rule(self) -> tuple[updates.Formula, dict[int, float]]:
        """The formula, and its checked settings by their place in `kernels.updates`."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Check the settings and pass them to the kernels."""
        self._formula, own = self._rule()
        for name in ("max_norm", "clip_norm"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))
        lr, decay = number("lr", self.lr, 0), number("weight_decay", self.weight_decay, 0)
        for place, value in {updates.LR: lr, updates.GRADIENT_SCALE: 1, updates.DECAY: decay, **own}.items():
            self.shared.memory[0, place] = value

    def recipe(self) -> list[Any]:
        """All that a recorded update depends on."""
        return [
            self,
            self._formula,
            self.max_norm,
            self.clip_norm,
            *(p.requires_grad and p for p in self.leaves),
        ]

    def state(self, parameter: Parameter, moments: int = 0) -> list[Matrix]:
        """A parameter's settings, which count its steps, and then the rule's matrices, or so many."""
        if parameter not in self.states:
            settings = numbers(*[0] * updates.SETTINGS)
            settings.memory[0, [updates.BETA1_POWER, updates.BETA2_POWER]] = 1
            self.states[parameter] = [settings]
        state = self.states[parameter]
        if (missing := 1 + max(moments, updates.STATES[self._formula]) - len(state)) > 0:
            arena = Arena(missing * (parameter.matrix.memory.nbytes + ALIGNMENT))
            state += [Matrix.zeros(*parameter.matrix.shape, arena.allocate) for _ in range(missing)]
        return state

    def reset(self) -> None:
        """Forget the moments and the count of steps, as if it had just been built."""
        for settings, *moments in self.states.values():
            settings.memory[0, [updates.BETA1_POWER, updates.BETA2_POWER]] = 1
            for moment in moments:
                moment.memory[:] = 0

    def is_finite(self) -> bool:
        """Whether the parameters and their state are."""
        states = (matrix for state in self.states.values() for matrix in state[1:])
        arrays = [matrix.memory for matrix in (*(leaf.matrix for leaf in self.leaves), *states)]
        return all(np.isfinite([x.min(initial=0), x.max(initial=0)]).all() for x in arrays)

    def _begin(self, step: Step, parameter: Parameter, rows: Matrix, columns: Matrix) -> Update:
        settings, first, second, *_ = *self.state(parameter), UNUSED, UNUSED
        step.add(updates.begin, self.shared, settings, parameter.decays)
        rule = updates.rule(self._formula, columns is not UNUSED)
        return Update(rule, parameter.matrix, first, second, settings, rows, columns)

    def fuse(self, step: Step, loss: Variable) -> None:
        """Let the coming backward pass update each weight whose whole gradient nothing needs."""
        uses = Counter(source for node in loss.graph() for source in node.inputs)
        for leaf in self.leaves:
            if isinstance(leaf, Weight) and leaf.requires_grad and uses[leaf] == 1 and self.clip_norm is None:
                step.fused[leaf] = functools.partial(self._begin, step, leaf)

    def update(self) -> None:
        """`step` with the settings that the kernels already have."""
        gradients = {
            p: p.gradient if isinstance(p.gradient, Partial) else p.as_matrix(p.gradient)
            for p in self.leaves
            if p.gradient is not None and p.has_gradient()
        }
        with launch() as step:
            if self.clip_norm is not None:
                self._clip(
                    step,
                    [g.part if isinstance(g, Partial) else g for g in gradients.values()],
                    self.clip_norm,
                )
            for parameter, gradient in gradients.items():
                self._apply(step, parameter, gradient)
            for leaf in {**gradients, **step.fused}:
                if isinstance(leaf, Weight) and self.max_norm is not None:
                    rows, width = leaf.matrix.shape
                    arguments = leaf.matrix, numbers(self.max_norm), step.matrix(1, width)
                    step.add_split(
                        updates.limit_norms, *arguments, items=width // STRIP + 1, cycles=rows * STRIP / 4
                    )

    def _apply(self, step: Step, parameter: Parameter, gradient: Matrix | Partial) -> None:
        part, *indices = gradient[:3] if isinstance(gradient, Partial) else (gradient, UNUSED, UNUSED)
        update, (rows, width) = self._begin(step, parameter, *indices), parameter.matrix.shape
        by_rows = rows > 1 or update.columns is not UNUSED
        items, each = (rows, width) if by_rows else (width // STRIP + 1, STRIP)
        step.add_split(updates.apply, part, update, by_rows, items=items, cycles=2 * each)

    def _clip(self, step: Step, gradients: list[Matrix], limit: float) -> None:
        squares, offset = step.unpadded(1, sum(g.shape[0] for g in gradients), np.float64), 0
        for gradient in gradients:
            rows, width = gradient.shape
            step.add_split(updates.row_squares, gradient, squares, offset, rows, items=rows, cycles=width)
            offset += rows
        step.add(updates.clip, squares, numbers(limit), self.shared)

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        self.refresh()
        self.update()

    def zero_grad(self) -> None:
        """Clear each parameter's `.grad`. `step` skips a parameter until it has a gradient again."""
        for parameter in self.leaves:
            parameter.gradient = None
