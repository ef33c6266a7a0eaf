"""What all optimisers share: their groups of parameters, their state, and the step."""

import copy
import inspect
import operator
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, cast

from thinned.autograd.backward import BackwardPass, Trained
from thinned.autograd.cache import CACHE, Visit
from thinned.autograd.lag import Lag
from thinned.autograd.parameter import Parameter, Weight, is_finite
from thinned.autograd.sparse import SparseRows
from thinned.autograd.variable import Variable
from thinned.kernels import updates
from thinned.kernels.matrix import Array, Matrix, doubles
from thinned.kernels.threads import get_num_threads
from thinned.optim import snapshots
from thinned.optim.averaging import Average
from thinned.optim.bound_update import BoundUpdate, as_given, copy_rows_in, dense_gradients, gradient_of
from thinned.optim.groups import Group as Group
from thinned.optim.groups import can_lag, checked_leaves, may_change_in_place
from thinned.optim.signs import Signs
from thinned.planner.operands import RowGradient
from thinned.planner.plan import UpdatePlan
from thinned.planner.rules import Destination, Rule
from thinned.settings import Configured, number, positive

Parameters = Iterable[Parameter] | Iterable[Mapping[str, Any]]
_SHARED_NAMES = "lr", "weight_decay", "max_norm", "clip_norm", "l1", "average"


class Constants(NamedTuple):
    """An optimiser's own settings, as its formula finds them in `Coefficients`."""

    beta1: float = 0.0
    beta2: float = 0.0
    eps: float = 0.0
    nesterov: bool = False
    decoupled: bool = False  # weight decay is not added to the gradient: the formula multiplies by `shrink`


class Optimizer(Configured):
    """The base of the optimisers. Their settings can be changed between steps.

    A subclass gives its `formula` and its `constants`. It is then known to `compile` by its name, and saved.

    Parameters
    ----------
    parameters : iterable of Parameter or iterable of dict
        The parameters to optimise, or parameter groups as in PyTorch: dicts with the parameters under
        "params", and any settings that differ for them.
    lr : float, default=0.001
        The learning rate.
    weight_decay : float, default=0.0
        The factor on the weights that is added to their gradient.
    max_norm : float, default=None
        The limit on the Euclidean norm of each `Linear` unit's incoming weights. None sets no limit.
    clip_norm : float, default=None
        Gradients are scaled down when the joint norm of all exceeds it.
    l1 : float, default=0.0
        After every step each weight moves towards 0 by `l1 * lr`, and stays there if it is nearer.
    average : float, default=None
        The decay, such as 0.99, of a running average of the weights. A `Model` shows the averages after each
        epoch, and in your own loop `show_averages` does.

    Attributes
    ----------
    formula : callable
        The update rule, which a subclass defines as a static method `formula(c, w, g)`, with one more
        argument for each state that it keeps.
    param_groups : list of dict
        The parameter groups, each with its parameters under "params". Their settings can be changed between
        steps.

    Raises
    ------
    ValueError
        A setting is out of range, or there are no parameters.
    TypeError
        A parameter is not a leaf.

    Examples
    --------
    >>> w = autograd.create_leaf([1.0], requires_grad=True)
    >>> optimizer = optim.SGD([w], lr=0.25)
    >>> for _ in range(2):
    ...     optimizer.zero_grad()
    ...     (w * w).sum().backward()
    ...     optimizer.step()
    >>> w.item()
    0.25
    """

    # Every subclass so far, by its module and its name.
    KINDS: ClassVar[dict[tuple[str, str], type["Optimizer"]]] = {}
    # A static method (coefficients, weights, gradient, *states) that gives (weights, *states).
    formula: updates.Formula
    _last_update: BoundUpdate | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Optimizer.KINDS[cls.__module__, cls.__name__] = cls

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        max_norm: float | None = None,
        clip_norm: float | None = None,
        l1: float = 0.0,
        average: float | None = None,
    ) -> None:
        self.lr = lr
        self.weight_decay = weight_decay
        self.max_norm = max_norm
        self.clip_norm = clip_norm
        self.l1 = l1
        self.average = average
        self.averages: dict[Parameter, Average] = {}
        self._signs: dict[Parameter, list[Matrix]] = {}
        self.controls = doubles(1, 1, 0)
        self.states: dict[Parameter, list[Matrix]] = {}
        self.passes: dict[object, BackwardPass] = {}
        self.param_groups: list[Group] = []
        self._setting_names = list(dict.fromkeys([*self.settings(), *_SHARED_NAMES]))
        self._refreshed_for: list[object] = []
        given: list[Any] = [parameters] if isinstance(parameters, Variable | Mapping) else list(parameters)
        for group in (
            given if given and all(isinstance(each, Mapping) for each in given) else [{"params": given}]
        ):
            self.add_param_group(group)
        if not self.leaves:
            raise ValueError(
                "There are no parameters to optimise. Add a layer that has some, such as nn.Linear."
            )

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Add a parameter group. A parameter can be in one group only.

        Parameters
        ----------
        group : dict
            The parameters under "params", and any settings that differ for them.
        """
        allowed = [name for name in self._setting_names if name != "clip_norm"]
        if "params" not in group or not set(group) <= {"params", "name", *allowed}:
            raise ValueError(
                f'A group has "params" and any of {", ".join(allowed)}, but this one has {", ".join(group)}.'
            )
        leaves = checked_leaves(group["params"])
        if not set(leaves).isdisjoint(self.leaves):
            raise ValueError("A parameter is in two groups. Put each in one only.")
        self.param_groups.append(Group({}, {**group, "params": leaves}))
        try:
            self.refresh()
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def settings(self) -> dict[str, Any]:
        """Return the arguments that would build it again.

        A lone group's settings count as the optimiser's, so a rate that was set there is saved.

        Returns
        -------
        dict
            The constructor's arguments by name.
        """
        own = super().settings()
        groups = vars(self).get("param_groups", ())
        return {name: dict.get(groups[0], name, x) for name, x in own.items()} if len(groups) == 1 else own

    def state_dict(self) -> dict[str, Any]:
        """Return copies of its settings and its state.

        Returns
        -------
        dict
            Plain values and arrays, in which parameters go by their index.
        """
        indices = {leaf: index for index, leaf in enumerate(self.leaves)}
        return {
            "kind": type(self).__name__,
            "defaults": {name: getattr(self, name) for name in self._setting_names},
            "param_groups": [
                {**group.defaults, **group, "params": [indices[leaf] for leaf in group["params"]]}
                for group in self.param_groups
            ],
            "state": {
                index: snapshots.saved_state(leaf, self.states[leaf], self.averages.get(leaf))
                for leaf, index in indices.items()
                if leaf in self.states
            },
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load the settings and the state of a `state_dict`. Training then resumes to the same bits.

        Parameters
        ----------
        state_dict : dict
            The result of an earlier call of `state_dict`.
        """
        leaves = self.leaves
        sizes = [len(group["params"]) for group in self.param_groups]
        if not (
            state_dict.get("kind") == type(self).__name__
            and sizes == [len(group["params"]) for group in state_dict["param_groups"]]
            and all(snapshots.fits(leaves[index], saved) for index, saved in state_dict["state"].items())
        ):
            raise ValueError(
                f"This state is not that of a thinned {type(self).__name__} with these groups and shapes of "
                "parameters. Build the optimiser as the saved one was built."
            )
        self.reset()
        for name, value in state_dict["defaults"].items():
            setattr(self, name, value)
        for group, saved in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for name in saved.keys() - {"params"}:
                if name in group.keys() or saved[name] != group.get(name):  # noqa: SIM118
                    group[name] = saved[name]
        self.refresh()
        for index, saved in state_dict["state"].items():
            leaf = leaves[index]
            if average := snapshots.restore_state(leaf, self.state(leaf, len(saved["moments"])), saved):
                self.averages[leaf] = average

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "passes": {}, "_last_update": None}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        for group in (
            vars(self).get("param_groups", ()) if name in vars(self).get("_setting_names", ()) else ()
        ):
            group.defaults[name] = value

    @property
    def leaves(self) -> list[Parameter]:
        """The parameters of all groups."""
        return [leaf for group in self.param_groups for leaf in group["params"]]

    def take_over(self, leaves: list[Parameter]) -> None:
        """Train just these from now on, in one group, and forget the state of any others."""
        if leaves != self.param_groups[0]["params"]:  # a new list would make `refresh` start afresh
            self.param_groups[0]["params"] = leaves
        for leaf in self.states.keys() - set(leaves):
            del self.states[leaf]
            self.averages.pop(leaf, None)

    def keep_signs(self, weight: Weight, signs: Signs) -> None:
        """Project a linear layer's weights onto those signs after each step. No file holds the signs."""
        if weight.shape != (len(signs.outputs), len(signs.inputs)):
            raise ValueError(f"The sign constraints do not fit weights of shape {weight.shape}.")
        self._signs[weight] = signs.matrices()
        self._refreshed_for = []

    def constants(self) -> Constants:
        """Check and return the subclass's own settings. It is called again whenever one has changed.

        Returns
        -------
        Constants
            The settings that the update formula reads.
        """
        return Constants()

    def _checked_formula(self) -> updates.Formula:
        formula: updates.Formula | None = getattr(self, "formula", None)
        if not inspect.isfunction(formula) or not 0 <= updates.state_count(formula) <= updates.MAX_STATES:
            raise TypeError(
                f"{type(self).__name__} needs a static method formula(c, w, g), with an argument more for "
                f"each state that it keeps, and at most {updates.MAX_STATES} of those."
            )
        return formula

    def _kernel_settings(self) -> dict[int, float]:
        """Checked, and by their place in `kernels.updates`."""
        constants = self.constants()
        decay = updates.DECOUPLED_DECAY if constants.decoupled else updates.DECAY
        return {
            updates.BETA1: number("beta1", constants.beta1, 0, 1),
            updates.BETA2: number("beta2", constants.beta2, 0, 1),
            updates.EPS: number("eps", constants.eps),
            updates.NESTEROV: constants.nesterov,
            decay: number("weight_decay", self.weight_decay, 0),
            updates.LR: number("lr", self.lr, 0),
            updates.MAX_NORM: 0 if self.max_norm is None else positive("max_norm", self.max_norm),
            updates.L1: number("l1", self.l1, 0),
            updates.AVERAGE: number("average", self.average or 0, 0, 1, exclude=[1]),
        }

    def refresh(self) -> None:
        """Check the settings and pass them to the kernels, if any has changed."""
        settings = [getattr(self, name) for name in self._setting_names]
        for group in self.param_groups:
            settings += (*group, *group.values(), *group["params"])
        before = self._refreshed_for
        if len(settings) == len(before) and all(map(operator.is_, settings, before)):
            return
        self._refreshed_for = []  # until the kernels have all the new settings
        self.controls.memory[0, updates.GRADIENT_SCALE] = 1
        if self.clip_norm is not None:
            self.controls.memory[0, updates.CLIP_NORM] = positive("clip_norm", self.clip_norm)
        self._rules = {
            leaf: entry for group in self.param_groups for leaf, entry in self._group_rules(group).items()
        }
        if not any(map(may_change_in_place, settings)):
            self._refreshed_for = settings

    def _group_rules(self, group: Group) -> dict[Parameter, tuple[Rule, Matrix]]:
        group.defaults = {name: getattr(self, name) for name in self._setting_names}
        own = copy.copy(self)
        vars(own).update(group)
        settings = own._kernel_settings()
        formula = own._checked_formula()
        group.shared.memory[0] = [settings.get(index, 0) for index in range(updates.SHARED_SETTINGS)]
        rules = {}
        for leaf in checked_leaves(group["params"]):
            limits_norm = own.max_norm is not None and isinstance(leaf, Weight)
            thresholds = bool(own.l1) and leaf.decays
            averages = bool(own.average)
            keeps_signs = leaf in self._signs
            lags = can_lag(formula, settings) and not (limits_norm or thresholds or averages or keeps_signs)
            rule = Rule(formula, leaf.decays, limits_norm, lags, thresholds, averages, keeps_signs)
            rules[leaf] = rule, group.shared
        return rules

    @property
    def clips(self) -> bool:
        return self.clip_norm is not None

    def rule_for(self, parameter: Trained) -> Rule | None:
        entry = self._rules.get(cast(Parameter, parameter))
        return entry[0] if entry else None

    def state(self, parameter: Parameter, moments: int) -> list[Matrix]:
        """Return a parameter's settings, which count its steps, and then at least that many moments."""
        state = self.states.get(parameter)
        if state is None:
            state = [doubles(*[0] * updates.SETTINGS)]
            state[0].memory[0, updates.POWERS] = 1
            self.states[parameter] = state
        while len(state) <= moments:
            state.append(Matrix.zeros(parameter.matrix.layout))
        return state

    def begin_update(self, parameter: Trained, destination: Destination) -> list[Matrix]:
        """Make a parameter ready for its rule, and give the matrices for the destination's buffers."""
        leaf = cast(Parameter, parameter)
        leaf.before_update()
        moments = len(destination.moments)
        state = self.state(leaf, moments)
        if leaf.matrix.is_in_panels and not leaf.lag:
            state[1:] = [moment if moment.is_in_panels else moment.in_panels() for moment in state[1:]]
        matrices = [leaf.matrix, self._rules[leaf][1], *state[: 1 + moments]]
        if destination.average:
            if leaf not in self.averages:
                state[0].memory[0, updates.AVERAGE_POWER] = 1
                self.averages[leaf] = Average(leaf)
            matrices.append(self.averages[leaf].matrix)
        if destination.signs:
            matrices += self._signs[leaf]
        lag = leaf.lag
        if lag and not (
            destination.lag and lag.settings is state[0] and lag.formula is destination.rule.formula
        ):
            leaf.settle()
        if not destination.lag:
            return matrices
        leaf.lag = lag = leaf.lag or Lag(leaf.matrix, destination.rule.formula, state)
        return matrices + lag.matrices

    def reset(self) -> None:
        """Forget the moments and the count of steps, as if it had just been built."""
        for leaf in self.states:
            leaf.settle()
        self.states = {}
        self.averages = {}

    def show_averages(self, on: bool = True) -> None:
        """Put the running averages in the parameters' place, or take them out again.

        A `Model` does both by itself. In your own loop, hide them before the next forward pass.

        Parameters
        ----------
        on : bool, default=True
            Whether to show the averages. False restores the weights of the last step.
        """
        for leaf, average in list(self.averages.items()):
            rule = self.rule_for(leaf)
            if on and rule and rule.averages:
                average.show(leaf)
            else:
                average.hide(leaf)
            if not (rule and rule.averages):
                del self.averages[leaf]

    def arrangement(self) -> list[object]:
        """Return all that a recorded step depends on, except the settings that kernels read as they run."""
        return [
            self._rules,
            self.clips,
            *self.states.values(),
            *self.averages.values(),
            *self._signs.values(),
        ]

    def is_finite(self) -> bool:
        """Return whether the parameters and their state are finite."""
        moments = (moment for leaf, state in self.states.items() if not leaf.lag for moment in state[1:])
        return all(leaf.is_finite() for leaf in self.leaves) and all(map(is_finite, moments))

    def update(self) -> None:
        """Do what `step` does, with the settings that the kernels already have."""
        dense = dense_gradients(self._rules)
        last = self._last_update
        if last and last.setting == (dense, get_num_threads(), self.arrangement()):
            last.run()
            return
        self._last_update = last = None  # this frees its workspace
        gradients = {leaf: gradient_of(leaf) for leaf in self._rules if leaf.has_gradient()}
        given = tuple(
            [as_given(self._rules[leaf][0], leaf, gradient) for leaf, gradient in gradients.items()]
        )
        key = given, self.clips, get_num_threads()
        visit = Visit()
        workspace = CACHE.lease(key, lambda: UpdatePlan(*key), visit)
        plan = workspace.plan
        bound = [self.controls]
        for (leaf, gradient), destination, planned in zip(
            gradients.items(), plan.destinations, plan.gradients, strict=True
        ):
            bound += self.begin_update(leaf, destination)
            if isinstance(planned, RowGradient):
                copy_rows_in(workspace, planned, *cast(tuple[SparseRows, Array], gradient))
            else:
                bound.append(cast(Matrix, gradient))
        workspace.bind(plan.bound, bound)
        workspace.program(plan.stages).run()
        for leaf in gradients:
            leaf.after_update()
        if dense:
            setting = dense, get_num_threads(), self.arrangement()
            self._last_update = BoundUpdate(workspace, visit, bound, list(gradients), setting)

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        if self.averages and any(average.latest for average in self.averages.values()):
            raise RuntimeError(
                "The parameters hold their moving averages, so this is not the weights' gradient. Call "
                "show_averages(False) before the forward pass."
            )
        self.refresh()
        self.controls.memory[0, updates.RATE_FACTOR] = 1
        self.update()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear each parameter's `.grad`. `step` skips a parameter until it has a gradient again.

        Parameters
        ----------
        set_to_none : bool, default=True
            Whether to remove the gradient. With False an existing gradient becomes zeros, on which optimisers
            still step.
        """
        for group in self.param_groups:
            for leaf in group["params"]:
                leaf.zero_grad(set_to_none)
