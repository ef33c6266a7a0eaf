"""What a study found, and the statistics that make a verdict of it."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from thinned.estimators import DropoutClassifier, DropoutRegressor, estimator_for
from thinned.studies.measures import Calibration, Curves
from thinned.studies.space import Settings
from thinned.studies.units import Layer

CONFIDENCE = 0.95


def corrected_interval(differences: ArrayLike) -> tuple[float, float]:
    """For the mean of paired differences, one from each fold (Nadeau and Bengio 2003).

    Folds share training rows, so their results agree more than independent ones would. The ratio of
    tested to other rows, added to the usual 1 / folds, allows for that.
    """
    values = np.asarray(differences, float)
    folds = len(values)
    error = np.sqrt(values.var(ddof=1) * (1 / folds + 1 / (folds - 1)))
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, folds - 1) * error
    return float(values.mean() - reach), float(values.mean() + reach)


@dataclass
class Arm:
    """The networks with dropout, or those without. `curves` and `layers` are of one with `settings`."""

    settings: Settings  # that won in most folds
    losses: list[float]  # of each fold's own winner, on that fold's test rows
    winners: list[Settings]
    tried: int  # different settings, in each fold
    accuracy: float | None
    calibration: Calibration
    curves: Curves
    layers: list[Layer] = field(repr=False)

    @property
    def loss(self) -> float:
        return float(np.mean(self.losses))


@dataclass(repr=False)
class Study:
    """The result of `thinned.study`. Printing it gives the verdict in words."""

    task: str
    target: str | None
    rows: int
    rows_given: int
    seed: int
    with_dropout: Arm
    without_dropout: Arm
    constant_losses: list[float]
    loss_by_rate: dict[float, float]  # the dropout arm's settings, at other rates
    reading: dict[str, Any] | None = None

    @property
    def metric(self) -> str:
        """The loss. Squared errors are in units of the target's variance."""
        return "log loss" if self.task == "classification" else "relative squared error"

    @property
    def constant_loss(self) -> float:
        """The loss of the classes' shares, or of the mean."""
        return float(np.mean(self.constant_losses))

    @property
    def effect(self) -> float:
        """The test loss without dropout minus that with it, so above 0 is in dropout's favour."""
        return self.without_dropout.loss - self.with_dropout.loss

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `effect`."""
        return corrected_interval(np.subtract(self.without_dropout.losses, self.with_dropout.losses))

    @property
    def relative_effect(self) -> float:
        """`effect` as a share of the loss without dropout."""
        return self.effect / (self.without_dropout.loss or 1)

    @property
    def beats_constant(self) -> bool:
        """Whether either arm is better than a constant, by the same test."""
        arms = self.with_dropout, self.without_dropout
        return any(corrected_interval(np.subtract(self.constant_losses, arm.losses))[0] > 0 for arm in arms)

    @property
    def verdict(self) -> str:
        """One of "helps", "hurts" and "unclear"."""
        low, high = self.interval
        if not self.beats_constant or not (low > 0 or high < 0):
            return "unclear"
        return "helps" if low > 0 else "hurts"

    @property
    def headline(self) -> str:
        if not self.beats_constant:
            return "It is unclear whether dropout helps: no network clearly beats a constant."
        if self.verdict == "unclear":
            return "It is unclear whether dropout helps on this data."
        return f"Dropout {self.verdict} on this data."

    @property
    def explanation(self) -> str:
        with_, without, (low, high) = self.with_dropout.loss, self.without_dropout.loss, self.interval
        text = (
            f"On unseen rows, the {self.metric} is {with_:#.3g} with dropout and {without:#.3g} without: "
            f"{abs(self.relative_effect):.1%} {'lower' if self.effect > 0 else 'higher'}. The gain is "
            f"{self.effect:+.2g}, with a {CONFIDENCE:.0%} interval from {low:+.2g} to {high:+.2g}."
        )
        if not self.beats_constant:
            text += f" A constant has {self.constant_loss:#.3g}, so look for more rows or better columns."
        elif self.verdict == "unclear":
            text += " That includes 0, so the difference may be chance."
        if self.rows < self.rows_given:
            text += (
                f" The study took {self.rows:,} of the {self.rows_given:,} rows, and more rows tend to "
                "leave dropout less to do."
            )
        return text

    @property
    def best_settings(self) -> Settings:
        """The estimator's parameters, from the arm with the lower test loss."""
        arm = self.with_dropout if self.effect > 0 else self.without_dropout
        reading = {"reading": self.reading} if self.reading else {}
        return {**arm.settings, **reading, "random_state": self.seed}

    def estimator(self) -> DropoutClassifier | DropoutRegressor:
        """The winner, not yet fitted. `result.estimator().fit(X, y).save(path)` keeps it."""
        return estimator_for(self.task, **self.best_settings)

    @property
    def code(self) -> str:
        """Python that builds the winner."""
        name = type(self.estimator()).__name__
        lines = "".join(f"    {key}={_plain(value)!r},\n" for key, value in self.best_settings.items())
        return f"from thinned import {name}\n\nmodel = {name}(\n{lines})"

    def to_json(self) -> str:
        """The verdict and the figures behind it."""
        names = (
            "verdict effect interval relative_effect metric beats_constant constant_loss best_settings code"
        )
        found = {name: getattr(self, name) for name in names.split()}
        found |= {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        return json.dumps(found, indent=2, default=_plain) + "\n"

    def __repr__(self) -> str:
        return f"{self.headline}\n{self.explanation}"


def _plain(value: Any) -> Any:
    if isinstance(value, Arm):
        named = {"calibration": value.calibration._asdict(), "curves": value.curves._asdict()}
        return {"loss": value.loss, **vars(value), **named, "layers": [x.figures() for x in value.layers]}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
