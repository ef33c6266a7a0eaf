"""The course of a study: split, search, test, and gather what the report shows."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thinned.estimators import DropoutClassifier, inputs
from thinned.estimators.fitting.splitting import checked_times, for_each_row
from thinned.kernels.matrix import Array
from thinned.settings import choice, count, number, positive
from thinned.studies import comparison, halving, measures, space, splits
from thinned.studies.halving import Search
from thinned.studies.result import Arm, Study
from thinned.studies.trials import Tested, baseline_losses, encoded, examine, single_losses
from thinned.studies.workers import Dispatch, Progress, workers
from thinned.tabular.options import choices_of
from thinned.tabular.targets import task_of

TRIALS = 9
FOLDS = 5
MARGIN = 0.02
_MAX_TIMED_TRIALS = 1000
_FOLDS_OF_THE_SWEEP = 2


def study(
    X: Any,
    y: Any,
    *,
    task: str = "auto",
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    reading: Mapping[str, Any] | None = None,
    outliers: str = "auto",
    trials: int | None = None,
    seconds: float | None = None,
    folds: int | None = None,
    max_rows: int | None = None,
    margin: float = MARGIN,
    with_dropout: Mapping[str, Any] | None = None,
    without_dropout: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Study:
    """Tune networks with and without dropout, and compare them on rows that the tuning never saw.

    Parameters
    ----------
    X : {array-like, dataframe} of shape (n_samples, n_features)
        The samples, as the estimators take them.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.
    task : {"auto", "classification", "regression"}, default="auto"
        The kind of task. "auto" infers it from `y`.
    groups : array-like of shape (n_samples,), default=None
        The group of each row. Rows of one group are held out together, and so are duplicate rows.
    times : array-like of shape (n_samples,), default=None
        A number or a date for each row. Every fold is then tested on later rows than it trains on.
    reading : dict, default=None
        The parsing options for the columns, as the estimators take them.
    outliers : {"auto", "keep"}, default="auto"
        What to do with outliers in the target, as for `DropoutRegressor`.
    trials : int, default=None
        The number of settings that each arm tries in each fold. None means 9, or as many as fit in `seconds`.
    seconds : float, default=None
        The approximate time budget. None sets no limit.
    folds : int, default=None
        The number of folds. None means 5.
    max_rows : int, default=None
        A table with more rows than this is sampled. None means 20,000, and fewer for a wide table.
    margin : float, default=0.02
        A difference of less than this share of the loss without dropout is too small to matter.
    with_dropout : dict, default=None
        Estimator parameters to fix in the arm with dropout. They are then not searched.
    without_dropout : dict, default=None
        Estimator parameters to fix in the arm without dropout. They are then not searched.
    seed : int, default=0
        The seed of the folds and of the search.
    n_jobs : int, default=None
        The number of trials that run at once, in processes, or in threads outside a program's main thread.
        None uses all cores. Without `seconds`, it does not change the result.
    scheduler : str, default=None
        The address of a Dask scheduler, on whose cluster the trials then run. Without `seconds`, it does not
        change the result.
    progress : callable, default=None
        `progress(stage, done, total)` is called after each trial.

    Returns
    -------
    Study
        The result, with its `verdict` and its `conclusion`.

    Raises
    ------
    ValueError
        There are fewer than 40 rows or too few groups or times, or a setting is out of range.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(60, 3))
    >>> small = {"hidden_layer_sizes": 8, "max_iter": 3}
    >>> arms = {"with_dropout": small, "without_dropout": small}
    >>> result = thinned.study(X, X[:, 0], trials=1, folds=3, n_jobs=1, **arms)
    >>> result.task, result.rows
    ('regression', 60)
    """
    start = time.monotonic()
    seed = count("seed", seed, 0)
    if seed >= 2**32:
        raise ValueError(f"seed must be below 2**32, got {seed}.")
    seconds = None if seconds is None else positive("seconds", seconds)
    margin = number("margin, a share of the loss,", margin, 0, 1, exclude=[0, 1])
    folds = FOLDS if folds is None else count("folds", folds, splits.MIN_FOLDS)
    budget = (_MAX_TIMED_TRIALS if seconds else TRIALS) if trials is None else count("trials", trials)
    fixed = list(map(space.checked, space.ARMS, (with_dropout, without_dropout)))
    table = _table(X, y, groups, times, reading)
    if choice("task", task, ("auto", "classification", "regression")) == "auto":
        task = _task(y, table.y)
    if (given := len(table.y)) < splits.MIN_ROWS:
        raise ValueError(f"A study needs at least {splits.MIN_ROWS} rows, and there are {given}.")
    limit = (
        splits.row_limit(table.values) if max_rows is None else count("max_rows", max_rows, splits.MIN_ROWS)
    )
    if given > limit:
        table = table.take(np.sort(np.random.default_rng(seed).choice(given, limit, replace=False)))
    parts = splits.split(table, task, folds, seed, choice("outliers", outliers, ["auto", "keep"]) == "keep")

    with workers(n_jobs, scheduler, progress) as run:
        ready = run("Encoding", [(encoded, part.seen) for part in parts])
        constant, linear = zip(*run("Baselines", [(baseline_losses, part) for part in parts]), strict=True)
        plans = [
            halving.plan(task, ready, a, budget, f, seed) for a, f in zip(space.ARMS, fixed, strict=True)
        ]
        # Under time order an estimator trains its networks twice.
        networks = sum(len(part.seen.folds) * (1 + part.seen.in_time_order) for part in parts)
        later = len(plans) * networks + _FOLDS_OF_THE_SWEEP * (len(measures.RATES) + 1)
        halving.halve(plans[0] + plans[1], run, start, seconds, later)
        typical = [halving.typical(plan) for plan in plans]
        calls = [
            (examine, search.trial(search.winner), search.fold, part.test, search is shown)
            for plan, shown in zip(plans, typical, strict=True)
            for search, part in zip(plan, parts, strict=True)
        ]
        tested = run("Test", calls)
        by_rate, rate_bands = _sweep(plans[0], parts, typical[0], run)
    with_, without = map(_arm, plans, typical, (tested[: len(parts)], tested[len(parts) :]))
    target = None if getattr(y, "name", None) is None else str(y.name)
    # As plain lists, which the code and the JSON can show.
    said = choices_of(reading)._asdict()
    plain = {key: list(said[key]) if isinstance(said[key], tuple) else said[key] for key in reading or ()}
    return Study(
        task=task,
        target=target,
        rows=len(table.y),
        rows_given=given,
        seed=seed,
        margin=margin,
        with_dropout=with_,
        without_dropout=without,
        constant_row_losses=list(constant),
        linear_row_losses=list(linear),
        units=[part.units for part in parts],
        loss_by_rate=by_rate,
        rate_bands=rate_bands,
        reading=plain or None,
    )


def _table(
    X: Any, y: Any, groups: ArrayLike | None, times: ArrayLike | None, reading: Mapping[str, Any] | None
) -> splits.Dataset:
    if groups is not None and times is not None:
        raise ValueError(
            "times decides which rows are held out, so groups would do nothing. Give only one of them."
        )
    data = inputs.labelled(DropoutClassifier(), X, y, reset=True)
    return splits.Dataset(
        *inputs.learned(data.X, reading),
        data.y[:, 0] if data.y.shape[1:] == (1,) else data.y,
        None if groups is None else for_each_row("groups", groups, len(data.y)),
        None if times is None else checked_times(times, len(data.y)),
    )


def _task(given: object, y: Array) -> str:
    """Text, booleans and categories are classes, and so are a few whole numbers."""
    values = pd.Series(y.ravel()).infer_objects()
    if values.dtype.kind not in "iufmM" or isinstance(getattr(given, "dtype", None), pd.CategoricalDtype):
        return "classification"
    if y.ndim == 2 or values.dtype.kind in "mM":  # the regressor says what to do with dates
        return "classification" if values.isin((0, 1)).all() else "regression"
    return task_of(values.to_numpy()) if values.nunique() > 2 or (values % 1 == 0).all() else "regression"


def _arm(plan: list[Search], typical: Search, tested: list[Tested]) -> Arm:
    claimed, came_true = map(np.concatenate, zip(*(one.confidence for one in tested), strict=True))
    portrait = next(one.portrait for one in tested if one.portrait)
    classes = typical.task == "classification"
    return Arm(
        settings=typical.trial(typical.winner).settings,
        row_losses=[one.row_losses for one in tested],
        winners=[search.trial(search.winner).settings for search in plan],
        tried=len({k for k, _ in typical.results}) or 1,
        accuracy=float(came_true.mean()) if classes else None,
        calibration=measures.binned("confidence" if classes else "coverage", claimed, came_true),
        curves=portrait.curves,
        curve_bands=portrait.bands,
        layers=portrait.layers,
    )


def _sweep(
    plan: list[Search], parts: list[splits.Split], typical: Search, run: Dispatch
) -> tuple[dict[float, float], dict[float, tuple[float, float]]]:
    """Return the loss at each rate, and a band for its distance from the loss at rate 0.

    Halving stops poor rates early, so this curve needs trials of its own.
    """
    best = typical.trial(typical.winner).settings
    own = float(np.max(best["dropout"]))
    rates = sorted({*(rate for rate in measures.RATES if abs(rate - own) > 0.05 or not rate), own})
    parts = parts[:_FOLDS_OF_THE_SWEEP]
    calls = []
    for rate in rates:
        input_rate = min(best["input_dropout"] * rate / own, 0.8) if own else 0.0
        for search, part in zip(plan, parts, strict=False):
            trial = search.trial(typical.winner)
            trial.settings.update(dropout=rate, input_dropout=input_rate)
            calls.append((single_losses, trial, search.fold, part.test))
    results = iter(run("Loss against rate", calls))
    losses = {rate: np.concatenate([next(results) for _ in parts]) for rate in rates}
    units = np.concatenate([part.units for part in parts])
    undropped = float(losses[0].mean())
    bands = {}
    for rate in rates:
        low, high = comparison.sampling_interval(losses[rate] - losses[0], units)
        bands[rate] = undropped + low, undropped + high
    return {rate: float(losses[rate].mean()) for rate in rates}, bands
