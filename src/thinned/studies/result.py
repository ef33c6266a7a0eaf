"""What a study found, and what follows from it."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thinned.estimators import DropoutClassifier, DropoutRegressor, estimator_for
from thinned.kernels.matrix import Array
from thinned.studies import comparison
from thinned.studies.comparison import CONFIDENCE
from thinned.studies.measures import Calibration, Curves
from thinned.studies.space import Settings
from thinned.studies.units import Layer

_IN_JSON = (
    *("verdict", "outcome", "conclusion", "effect", "interval", "relative_effect", "margin", "metric"),
    *("beats_constant", "constant_loss", "beats_linear", "linear_loss", "best_settings", "code"),
    *("task", "target", "rows", "rows_given", "seed", "with_dropout", "without_dropout"),
    *("constant_losses", "loss_by_rate", "rate_bands", "reading"),
)


def _mean(row_losses: list[Array]) -> float:
    return float(np.concatenate(row_losses).mean())


@dataclass
class Arm:
    """One side of a study: the models with dropout, or those without.

    Parameters
    ----------
    settings : dict
        The estimator parameters that won in most folds.
    row_losses : list of ndarray
        For each fold, the loss of its own winner on each of its test rows.
    winners : list of dict
        The parameters that won in each fold.
    tried : int
        The number of different settings that were tried in each fold.
    accuracy : float or None
        The accuracy on the test rows, or None for a regression.
    calibration : Calibration
        The calibration curve on the test rows.
    curves : Curves
        The learning curves of a model with `settings`, as the mean over its networks.
    curve_bands : tuple of (Curves, Curves)
        The lowest and the highest of those networks' curves.
    layers : list of Layer
        The statistics of the units in each layer of a model with `settings`.

    Attributes
    ----------
    loss : float
        The mean loss over all test rows.
    losses : list of float
        The mean test loss in each fold.
    """

    settings: Settings  # that won in most folds
    row_losses: list[Array] = field(repr=False)  # of each fold's own winner, on that fold's test rows
    winners: list[Settings]
    tried: int  # different settings, in each fold
    accuracy: float | None
    calibration: Calibration
    curves: Curves  # the mean of its networks
    curve_bands: tuple[Curves, Curves] = field(repr=False)  # their lowest and highest
    layers: list[Layer] = field(repr=False)

    @property
    def loss(self) -> float:
        """The mean loss over all test rows."""
        return _mean(self.row_losses)

    @property
    def losses(self) -> list[float]:
        """The mean test loss in each fold."""
        return [float(each.mean()) for each in self.row_losses]

    def figures(self) -> dict[str, Any]:
        names = "loss", "settings", "losses", "winners", "tried", "accuracy"
        return {
            **{name: getattr(self, name) for name in names},
            "calibration": self.calibration._asdict(),
            "curves": self.curves._asdict(),
            "layers": [layer.figures() for layer in self.layers],
        }


@dataclass(repr=False)
class Study:
    """The result of `thinned.study`. Printing it gives the verdict and the conclusion in words.

    Parameters
    ----------
    task : {"classification", "regression"}
        The kind of task.
    target : str or None
        The name of the target, if it has one.
    rows : int
        The number of rows that the study used.
    rows_given : int
        The number of rows that it was given, before any sampling.
    seed : int
        The seed of the folds and of the search.
    margin : float
        A difference of less than this share of the loss without dropout is too small to matter.
    with_dropout : Arm
        The results of the models with dropout.
    without_dropout : Arm
        The results of the models without dropout.
    constant_row_losses : list of ndarray
        For each fold, the loss of a constant prediction on each test row.
    linear_row_losses : list of ndarray
        For each fold, the loss of a linear model on each test row.
    units : list of ndarray
        For each fold, a number for each test row. Rows that share a number are not independent.
    loss_by_rate : dict of float to float
        The loss of single networks with the dropout arm's settings, at each of several dropout rates.
    rate_bands : dict of float to tuple of (float, float)
        The lower and the upper end of the band around each of those losses.
    reading : dict, default=None
        The parsing options that the study was given.

    Attributes
    ----------
    metric : str
        The name of the loss. Squared errors are in units of the target's variance.
    constant_loss : float
        The loss of the classes' shares, or of the mean.
    constant_losses : list of float
        The constant prediction's mean test loss in each fold.
    linear_loss : float
        The loss of logistic or ridge regression.
    effect : float
        The test loss without dropout minus that with it, so above 0 is in dropout's favour.
    interval : tuple of (float, float)
        The 95% interval of `effect`.
    relative_effect : float
        `effect` as a share of the loss without dropout.
    beats_constant : bool
        Whether either arm is better than a constant, by the same test.
    beats_linear : bool
        Whether either arm is better than the linear model, by the same test.
    margin_of_loss : float
        `margin` in the units of `effect`.
    verdict : str
        One of "helps", "hurts" and "unclear".
    outcome : str
        One of "helps", "hurts", "negligible", "undecided" and "no_signal".
    headline : str
        The outcome in one sentence.
    explanation : str
        The losses and the interval behind the outcome, in words.
    conclusion : str
        The `outcome` in plain words, and what to do next.
    best_settings : dict
        The estimator's parameters, from the arm with the lower test loss.
    code : str
        Python that builds the winner.
    """

    task: str
    target: str | None
    rows: int
    rows_given: int
    seed: int
    margin: float  # a difference below this share of the loss without dropout does not matter
    with_dropout: Arm
    without_dropout: Arm
    constant_row_losses: list[Array]  # like the next two, an array for each fold's test rows
    linear_row_losses: list[Array]
    units: list[Array]  # rows that share a number are not independent
    loss_by_rate: dict[float, float]  # of single networks with the dropout arm's settings, at other rates
    rate_bands: dict[float, tuple[float, float]]
    reading: dict[str, Any] | None = None

    @property
    def metric(self) -> str:
        """The name of the loss. Squared errors are in units of the target's variance."""
        return "log loss" if self.task == "classification" else "relative squared error"

    @property
    def constant_loss(self) -> float:
        """The loss of the classes' shares, or of the mean."""
        return _mean(self.constant_row_losses)

    @property
    def constant_losses(self) -> list[float]:
        """The constant prediction's mean test loss in each fold."""
        return [float(each.mean()) for each in self.constant_row_losses]

    @property
    def linear_loss(self) -> float:
        """The loss of logistic or ridge regression."""
        return _mean(self.linear_row_losses)

    def _gain(self, arm: Arm, other: list[Array]) -> tuple[float, float]:
        gains = [theirs - own for theirs, own in zip(other, arm.row_losses, strict=True)]
        return comparison.interval(gains, self.units)

    def _beats(self, other: list[Array]) -> bool:
        return any(self._gain(arm, other)[0] > 0 for arm in (self.with_dropout, self.without_dropout))

    @property
    def effect(self) -> float:
        """The test loss without dropout minus that with it, so above 0 is in dropout's favour."""
        return self.without_dropout.loss - self.with_dropout.loss

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `effect`."""
        return self._gain(self.with_dropout, self.without_dropout.row_losses)

    @property
    def relative_effect(self) -> float:
        """`effect` as a share of the loss without dropout."""
        return self.effect / (self.without_dropout.loss or 1)

    @property
    def beats_constant(self) -> bool:
        """Whether either arm is better than a constant, by the same test."""
        return self._beats(self.constant_row_losses)

    @property
    def beats_linear(self) -> bool:
        """Whether either arm is better than the linear model, by the same test."""
        return self._beats(self.linear_row_losses)

    @property
    def margin_of_loss(self) -> float:
        """`margin` in the units of `effect`."""
        return self.margin * self.without_dropout.loss

    @property
    def verdict(self) -> str:
        """One of "helps", "hurts" and "unclear"."""
        low, high = self.interval
        if not self.beats_constant or not (low > 0 or high < 0):
            return "unclear"
        return "helps" if low > 0 else "hurts"

    @property
    def outcome(self) -> str:
        """One of "helps", "hurts", "negligible", "undecided" and "no_signal".

        "negligible" means that the whole interval lies within the margin, whether or not it includes 0.
        """
        if not self.beats_constant:
            return "no_signal"
        if max(map(abs, self.interval)) <= self.margin_of_loss:
            return "negligible"
        return "undecided" if self.verdict == "unclear" else self.verdict

    @property
    def headline(self) -> str:
        """The outcome in one sentence."""
        if self.outcome == "no_signal":
            return "It is unclear whether dropout helps: no network clearly beats a constant."
        if self.outcome == "undecided":
            return "It is unclear whether dropout helps on this data."
        if self.verdict == "unclear":
            return "Dropout makes no difference that matters on this data."
        return f"Dropout {self.verdict} on this data{', but barely' if self.outcome == 'negligible' else ''}."

    @property
    def explanation(self) -> str:
        """The losses and the interval behind the outcome, in words."""
        low, high = self.interval
        text = (
            f"On unseen rows, the {self.metric} is {self.with_dropout.loss:#.3g} with dropout and "
            f"{self.without_dropout.loss:#.3g} without: "
            f"{abs(self.relative_effect):.1%} {'lower' if self.effect > 0 else 'higher'}. "
            f"The loss without dropout minus that with it is {self.effect:+.2g}, "
            f"with a {CONFIDENCE:.0%} interval from {low:+.2g} to {high:+.2g}. "
            f"A linear model has {self.linear_loss:#.3g}, and a constant {self.constant_loss:#.3g}."
        )
        if self.rows < self.rows_given:
            text += (
                f" The study took {self.rows:,} of the {self.rows_given:,} rows, and more rows tend to "
                "leave dropout less to do."
            )
        return text

    def _rows_to_decide(self) -> int:
        """Estimate the rows at which the interval would exclude 0 or fit in the margin, by 1 / √rows."""
        reach = self.interval[1] - self.effect
        enough = max(abs(self.effect), self.margin_of_loss - abs(self.effect))
        # At the bare minimum, another study would decide only half of the time.
        return int(float(f"{2 * self.rows * (reach / enough) ** 2:.1g}"))

    @property
    def conclusion(self) -> str:
        """The `outcome` in plain words, and what to do next."""
        margin = f"{100 * self.margin:g}% of the loss"
        if self.outcome == "no_signal":
            return "The networks found nothing to rely on. Look for more rows or better columns."
        if self.outcome == "negligible":
            text = (
                f"The difference is too small to matter: it is within {margin}. Use either model, and "
                "spend your time on the columns."
            )
        elif self.outcome == "undecided":
            cure = "Raise max_rows" if self.rows < self.rows_given else "Add rows"
            text = (
                f"There are too few rows to tell: the difference may be 0, or more than {margin}. {cure}; "
                f"a decision takes roughly {self._rows_to_decide():,} in all. "
                "Until then, use the best settings."
            )
        else:
            text = f"{'Use' if self.outcome == 'helps' else 'Leave out'} dropout, as the best settings do."
            if min(map(abs, self.interval)) < self.margin_of_loss:
                text += f" The difference may still be less than {margin}."
        if not self.beats_linear:
            text += " No network clearly beats a linear model, so consider that too."
        return text

    @property
    def best_settings(self) -> Settings:
        """The estimator's parameters, from the arm with the lower test loss."""
        arm = self.with_dropout if self.effect > 0 else self.without_dropout
        reading = {"reading": self.reading} if self.reading else {}
        return {**arm.settings, **reading, "random_state": self.seed}

    def estimator(self) -> DropoutClassifier | DropoutRegressor:
        """Build the winning estimator. `result.estimator().fit(X, y).save(path)` keeps it.

        Returns
        -------
        DropoutClassifier or DropoutRegressor
            An estimator with `best_settings`, which is not yet fitted.
        """
        return estimator_for(self.task, **self.best_settings)

    @property
    def code(self) -> str:
        """Python that builds the winner."""
        name = type(self.estimator()).__name__
        lines = "".join(f"    {key}={_plain(value)!r},\n" for key, value in self.best_settings.items())
        return f"from thinned import {name}\n\nmodel = {name}(\n{lines})"

    def to_json(self) -> str:
        """Serialise the verdict and the figures behind it.

        Returns
        -------
        str
            A JSON object.
        """
        found = {name: getattr(self, name) for name in _IN_JSON}
        return json.dumps(found, indent=2, default=_plain) + "\n"

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.explanation}\n{self.conclusion}"


def _plain(value: Any) -> Any:
    if isinstance(value, Arm):
        return value.figures()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
