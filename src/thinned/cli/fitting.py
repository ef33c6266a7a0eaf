"""The work of `thinned fit`: training with progress, and a score from rows that were held out."""

import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from thinned.cli.terminal import progress, say
from thinned.estimators import estimator_for, values
from thinned.tabular.fields import Array
from thinned.tabular.training import Training

Split = tuple[Array, Array]


def splits_of(training: Training, folds: int, seed: int) -> list[Split]:
    """Each row is held out once. The rows of a class are dealt out in turn, however few they are."""
    chance = np.random.default_rng(seed).random(len(training.y))
    by_class = training.task == "classification"
    keys = (chance, np.unique(training.y, return_inverse=True)[1]) if by_class else (chance,)
    fold = np.argsort(np.lexsort(keys)) % folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(folds)]


def _scores(estimator: Any, training: Training, splits: list[Split]) -> list[list[Any]]:
    """Each measure's name, its value, and its value for a constant that knows only the training rows."""
    by_class = training.task == "classification"
    truth = np.searchsorted(estimator.classes_, training.y) if by_class else training.y
    totals, unit = np.zeros((2, 2)), np.abs(truth).max()  # in that unit, squares cannot overflow
    for member, (train, test) in zip(estimator.members_, splits, strict=True):
        alone, X, y = copy.copy(estimator), training.X.iloc[test], truth[test]
        alone.members_ = [member]
        if by_class:
            counts = np.bincount(truth[train], minlength=len(estimator.classes_)) + 0.5
            shares = np.broadcast_to(counts / counts.sum(), (len(y), len(counts)))
            for k, chances in enumerate((alone.predict_proba(X), shares)):
                true = chances[np.arange(len(y)), y].clip(1e-15)
                totals[:, k] += (chances.argmax(axis=1) == y).sum(), -np.log(true).sum()
        else:
            for k, guess in enumerate((alone.predict(X), truth[train].mean())):
                errors = (guess - y) / unit
                totals[:, k] += (errors**2).sum(), np.abs(errors).sum()
    first, second = totals / len(truth)
    if by_class:
        return [["accuracy", *first.tolist()], ["log loss", *second.tolist()]]
    return [["RMSE", *(np.sqrt(first) * unit).tolist()], ["mean absolute error", *(second * unit).tolist()]]


def fitted(training: Training, seed: int, **settings: Any) -> Any:
    """An estimator whose `source_` also has its scores. Settings that are None keep their defaults."""
    values.check_storable([training.source, training.spellings])
    given = {name: value for name, value in settings.items() if value is not None}
    estimator = estimator_for(training.task, random_state=seed, **given)
    # The splits are made here, so that it is known which network never trained on which rows.
    splits = splits_of(training, min(estimator.n_networks, len(training.y)), seed)
    shares, lock = [0.0] * len(splits), threading.Lock()
    say(f"Training {len(splits)} networks.")
    with progress() as show:

        def report(network: int, share: float) -> None:
            with lock:
                shares[network] = share
                show(f"  {shares.count(1)} of {len(shares)} done", sum(shares), len(shares))

        estimator.set_params(cv=splits, verbose=report).fit(training.X, training.y)
    estimator.set_params(cv=None, verbose=False)
    training.mark(estimator)
    estimator.source_["scores"] = _scores(estimator, training, splits)
    return estimator


def score_lines(source: dict[str, Any]) -> Iterator[str]:
    for name, *scores in source.get("scores", ()):
        own, constant = (
            f"{v:.1%}" if name == "accuracy" else f"{v:,.0f}" if 1e3 < v < 1e15 else f"{v:.3g}"
            for v in scores
        )
        verdict = (
            " The model is no better." if name in ("log loss", "RMSE") and scores[0] >= scores[1] else ""
        )
        yield f"Held-out {name}: {own}, against {constant} for a constant.{verdict}"
