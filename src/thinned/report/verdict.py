"""Say in one sentence how good a fit is, and whether it beats a linear model by more than chance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from thinned.estimators.fitting import splits
from thinned.estimators.targets import Numbers, Task
from thinned.kernels.matrix import Array
from thinned.report import pricing
from thinned.report.scores import Outcomes, Score, amount, best_constant
from thinned.tabular.parsed import Values

_CONFIDENCE = 0.95
_LOSS_NAMES = {"squared_error": "squared error", "absolute_error": "absolute error", "huber": "Huber loss"}


class Verdict(NamedTuple):
    sentence: str
    beats_constant: bool


class Gain(NamedTuple):
    """A gain is the amount by which one loss is below another, as a share of that other."""

    share: float
    margin: float  # This is half the width of the share's confidence interval.


def gain_of(own: Array, other: Array, weights: Array, units: Array) -> Gain:
    """Compare two models' losses on the same rows. Rows with the same code in `units` are not independent."""
    totals = np.bincount(units, weights * other)
    savings = np.bincount(units, weights * (other - own))
    n = len(totals)
    if n < 2 or totals.sum() <= 0:
        return Gain(0.0, np.inf)
    share = savings.sum() / totals.sum()
    # This is the standard error of a ratio of sums, by the delta method.
    error = np.std(savings - share * totals, ddof=1) * np.sqrt(n) / totals.sum()
    return Gain(float(share), float(stats.t.ppf((1 + _CONFIDENCE) / 2, n - 1) * error))


def _row_losses(task: Task, truth: Array, predictions: Array) -> Array:
    """Return the loss that training aimed at, which is 0 for a perfect prediction."""
    if not isinstance(task, Numbers):
        return task.row_losses(predictions, truth)
    if task.log_link:
        return pricing.deviances(truth, predictions, task.variance_power)
    standardised = (np.column_stack([predictions, truth]) - task.centre) / task.scale
    return task.row_losses(standardised[:, :1], standardised[:, 1:])


def _loss_name(task: Task) -> str:
    if not isinstance(task, Numbers):
        return "log loss"
    return "deviance" if task.log_link else _LOSS_NAMES[task.loss_name]


def _quality(task: Task, scores: Sequence[Score], over_constant: Gain) -> str:
    """Say how good a model is that beats the constant."""
    own = {score.name: score.own for score in scores}
    if not isinstance(task, Numbers):
        if task.outputs == 2 and "AUC" in own:
            return (
                f"ranks a positive row above a negative one {own['AUC']:.1%} of the time (guessing gives 50%)"
            )
        return f"picks the right class {own['accuracy']:.1%} of the time"
    if task.log_link:
        return f"explains {over_constant.share:.1%} of the deviance, with a Gini of {own['Gini']:.2f}"
    if task.estimates_mean:
        return f"explains {over_constant.share:.1%} of the variance"
    return f"misses by {amount(own['mean absolute error'])} on average"


def _against_linear(gain: Gain, loss: str, beats_constant: bool) -> str:
    if gain.share > gain.margin:
        conjunction = "and" if beats_constant else "but"
        outcome = "beats a linear model by more than chance"
    elif gain.share < -gain.margin:
        conjunction = "but" if beats_constant else "and"
        outcome = "loses to a linear model by more than chance"
    else:
        conjunction = "and"
        outcome = "differs from a linear model by no more than chance"
    side = "lower" if gain.share > 0 else "higher"
    return f"{conjunction} it {outcome} ({abs(gain.share):,.1%} {side} {loss})"


def verdict_of(
    task: Task, table: Values, outcomes: Outcomes, scores: Sequence[Score], groups: Array | None = None
) -> Verdict:
    """Judge a fit by its own loss. A group counts as one observation, and else the copies of a row do."""
    truth = outcomes.truth
    weights = outcomes.row_weights
    units = splits.copies(table.take(outcomes.rows), truth) if groups is None else groups[outcomes.rows]
    codes = np.arange(len(truth)) if units is None else pd.factorize(units, use_na_sentinel=False)[0]
    is_median = isinstance(task, Numbers) and task.loss_name == "absolute_error"
    own = _row_losses(task, truth, outcomes.predictions)
    over_constant, over_linear = (
        gain_of(own, _row_losses(task, truth, other), weights, codes)
        for other in (best_constant(outcomes, is_median), outcomes.linear)
    )
    beats_constant = over_constant.share > over_constant.margin
    if beats_constant:
        quality = _quality(task, scores, over_constant)
    elif over_constant.share > 0:
        quality = "is no better than a constant, allowing for chance"
    else:
        quality = "is no better than a constant"
    comparison = _against_linear(over_linear, _loss_name(task), beats_constant)
    return Verdict(f"On unseen rows the model {quality}, {comparison}.", beats_constant)
