"""Measure intervals and sets on the suite: on ordinary rows, beyond the range, and for each class."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import suite_data
from benchmarks.report import print_table
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset, Split

COVERAGE = 0.9
MAX_ROWS = 4000  # that a regressor trains on
BEYOND = 0.15  # of the rows, at one end of a column
MIN_IN_CLASS = 20  # test rows
SKEWED = 1.0  # the skewness of a target, from which its halves are shown
UNFAMILIAR = 0.01
NO_SHARES = "ratio", "score", "peer", "size", "pooled size", "width"


def interval_score(ends: np.ndarray, y: np.ndarray) -> float:
    """The mean of the width plus 20 times the distance by which the truth lies outside."""
    low, high = ends.T
    outside = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return float(np.mean(high - low + 2 / (1 - COVERAGE) * outside))


def ordinary_splits(table: NamedDataset) -> list[Split]:
    return [Split(train[:MAX_ROWS], test) for train, test in table.splits()]


def beyond_splits(table: NamedDataset) -> Iterator[tuple[str, Split]]:
    """Each end of the number that goes most with the target is held out, unless ties leave too few rows."""
    numbers = table.X.select_dtypes("number")
    numbers = numbers.loc[:, numbers.nunique() > 10]
    ranks = stats.rankdata(table.y)
    name = numbers.rank().apply(lambda column: column.corr(column * 0 + ranks)).abs().idxmax()
    order = np.random.default_rng(0).permutation(len(table.y))
    for end, sign in [("top", 1), ("bottom", -1)]:
        column = sign * numbers[name].to_numpy(float)[order]
        is_beyond = column > np.nanquantile(column, 1 - BEYOND)
        if is_beyond.mean() > BEYOND / 5:
            yield f"{end} of {name}", Split(order[~is_beyond][:MAX_ROWS], order[is_beyond])


def peer_score(table: NamedDataset, split: Split) -> float:
    """Of CatBoost's quantiles, conformalised on a fifth of the training rows."""
    from catboost import CatBoostRegressor

    X, categories = table.for_catboost()
    held_out, train = np.split(split.train, [len(split.train) // 5])
    model = CatBoostRegressor(
        loss_function="MultiQuantile:alpha=0.05,0.95",
        cat_features=categories,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    ).fit(X.iloc[train], table.y[train])
    low, high = model.predict(X.iloc[held_out]).T
    scores = np.sort(np.maximum(low - table.y[held_out], table.y[held_out] - high))
    margin = scores[int(np.ceil((len(scores) + 1) * COVERAGE)) - 1]
    return interval_score(
        model.predict(X.iloc[split.test]) + np.array([-margin, margin]), table.y[split.test]
    )


def misses(ends: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """The shares of the rows that lie below their intervals, inside and above."""
    below = float(np.mean(y < ends[:, 0]))
    above = float(np.mean(y > ends[:, 1]))
    return {"below": below, "covered": 1 - below - above, "above": above}


def halves(model: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    """The misses among the rows whose standard deviation is under its median, and among the others."""
    ends = model.predict_interval(X, COVERAGE)
    quiet, loud = np.array_split(np.argsort(model.predict(X, return_std=True)[1]), 2)
    return {
        f"{name} {side}": misses(ends[rows], y[rows])[side]
        for name, rows in [("quiet", quiet), ("loud", loud)]
        for side in ("below", "above")
    }


def shown(figures: pd.DataFrame, title: str) -> dict[str, Any]:
    """Print it, with shares as percentages, and give it as JSON."""

    def text(name: str, value: float) -> str | float:
        if np.isnan(value):
            return ""
        return value if name in NO_SHARES else f"{value:.1%}"

    print_table([title, *figures], ([str(k), *map(text, figures, row)] for k, row in figures.iterrows()))
    return dict(json.loads(figures.to_json(orient="index")))


@dataclass
class Trial:
    tables: list[NamedDataset]
    effort: str
    splits: int
    cache: Path | None

    def fit(self, X: Any, y: np.ndarray, is_regression: bool = True, **arguments: Any) -> Any:
        from thinned import DropoutClassifier, DropoutRegressor

        kind = DropoutRegressor if is_regression else DropoutClassifier
        return kind(effort=self.effort, random_state=0, n_jobs=1).fit(X, y, **arguments)

    def tested(self, table: NamedDataset, split: Split) -> tuple[Any, pd.DataFrame, np.ndarray]:
        """An estimator of the training rows, and the test rows."""
        print(table.name, file=sys.stderr)
        model = self.fit(table.X.iloc[split.train], table.y[split.train], table.is_regression)
        return model, table.X.iloc[split.test], table.y[split.test]

    def peer(self, table: NamedDataset, index: int) -> float:
        """`peer_score` of the ordinary split at that place."""
        known = json.loads(self.cache.read_text()) if self.cache and self.cache.exists() else {}
        if (key := f"{table.name}/{index}") not in known:
            known[key] = peer_score(table, ordinary_splits(table)[index])
            if self.cache:
                self.cache.write_text(json.dumps(known, indent=2) + "\n")
        return float(known[key])


def ordinary(trial: Trial) -> dict[str, Any]:
    results = {}
    for table in (table for table in trial.tables if table.is_regression):
        each = []
        for index, split in enumerate(ordinary_splits(table)[: trial.splits]):
            model, X, y = trial.tested(table, split)
            ends = model.predict_interval(X, COVERAGE)
            each.append(
                {"score": interval_score(ends, y), "peer": trial.peer(table, index)}
                | misses(ends, y)
                | {"unfamiliar": np.mean(model.predict_familiarity(X) < UNFAMILIAR)}
                | (halves(model, X, y) if abs(stats.skew(table.y)) > SKEWED else {})
            )
        results[table.name] = pd.DataFrame(each).mean()
    if not results:
        return {}
    figures = pd.DataFrame(results.values(), list(results))
    figures.insert(0, "ratio", figures["score"] / figures["peer"])
    shares = figures.drop(columns=["score", "peer"])
    figures.loc["mean"] = {**shares.mean(), "ratio": stats.gmean(figures["ratio"])}
    return shown(figures, "Ordinary rows")


def beyond(trial: Trial) -> dict[str, Any]:
    results = {}
    for table in (table for table in trial.tables if table.is_regression):
        for name, split in beyond_splits(table):
            model, X, y = trial.tested(table, split)
            ends = model.predict_interval(X, COVERAGE)
            results[f"{table.name}, {name}"] = {"score": interval_score(ends, y), **misses(ends, y)}
    if not results:
        return {}
    figures = pd.DataFrame(results.values(), list(results))
    poor = f"Under 75%: {(figures['covered'] < 0.75).sum()} of {len(figures)}"
    figures.loc["mean"] = {**figures.mean(), "score": stats.gmean(figures["score"])}
    results = shown(figures, "Beyond the range")
    print(f"\n{poor}")
    return results


def classes(trial: Trial) -> dict[str, Any]:
    results = {}
    every_class: list[float] = []
    for table in (table for table in trial.tables if not table.is_regression):
        each = []
        for split in table.splits()[: trial.splits]:
            model, X, y = trial.tested(table, split)
            sets = model.predict_set(X, COVERAGE)
            truths = y[:, None] == model.classes_
            counts = truths.sum(axis=0)
            covered = ((sets & truths).sum(axis=0) / counts.clip(1))[counts >= MIN_IN_CLASS]
            every_class += covered.tolist()
            each.append(
                {
                    "covered": covered.mean(),
                    "worst": covered.min(),
                    "size": sets.sum(axis=1).mean(),
                    "pooled size": model.predict_set(X, COVERAGE, by_class=False).sum(axis=1).mean(),
                    "unfamiliar": np.mean(model.predict_familiarity(X) < UNFAMILIAR),
                }
            )
        runs = pd.DataFrame(each)
        results[table.name] = {**runs.mean(), "worst": runs["worst"].min()}
    if not results:
        return {}
    figures = pd.DataFrame(results.values(), list(results))
    figures.loc["all"] = {**figures.mean(), "covered": np.mean(every_class), "worst": min(every_class)}
    return shown(figures, "Each class")


def _parabola(X: pd.DataFrame, noise: np.ndarray) -> np.ndarray:
    """The target is a wave in `a`, a line in `b` and a parabola in `c`."""
    return (10 + np.sin(2 * X["a"]) + X["b"] + 0.5 * X["c"] ** 2 + 0.3 * noise).to_numpy()


def _synthetic_cases(trial: Trial) -> Iterator[tuple[str, Any, pd.DataFrame, np.ndarray]]:
    """For each kind of trouble: an estimator, and new rows."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(12_000, 4)), columns=list("abcd"))
    X["kind"] = random.choice(list("pqr"), len(X))
    noise = random.normal(size=len(X))
    old = slice(2000)
    new = slice(2000, None)

    y = np.exp(X["a"] / 2 + X["b"] / 2 + noise * 0.7).to_numpy()
    yield "A log-normal target", trial.fit(X[old], y[old]), X[new], y[new]

    y = (10 + 2 * X["a"] + 4 * (X["kind"] == "p") + 0.3 * noise).to_numpy()
    model = trial.fit(X[old], y[old])
    yield "A linear target", model, X[new], y[new]
    yield "The same, with a missing value that training never had", model, X[new].assign(a=np.nan), y[new]
    yield "The same, with a new category", model, X[new].assign(kind="z"), y[new]
    yield "The same, with an outlier in an irrelevant column", model, X[new].assign(d=8.0), y[new]

    y = (10 + X["a"] + noise).to_numpy()
    copies = np.repeat(np.arange(300), 4)
    yield "300 training rows", trial.fit(X[:300], y[:300]), X[new], y[new]
    yield "The same, with four copies of each row", trial.fit(X.iloc[copies], y[copies]), X[new], y[new]

    few = X[["a", "b", "c"]].round().clip(-1, 1)
    y = (10 + few["a"] * few["b"] + few["c"] + noise).round().to_numpy()
    yield "Rows that repeat by chance", trial.fit(few[old], y[old]), few[new], y[new]
    yield (
        "The same, with each row as its own group",
        trial.fit(few[old], y[old], groups=np.arange(2000)),
        few[new],
        y[new],
    )

    X["week"] = np.arange(len(X)) // 20
    y = (10 + X["a"] + X["week"] / 30 + 3 * (X["week"] >= 85) + noise / 2).to_numpy()
    yield (
        "The next ten weeks, after a trend and a step",
        trial.fit(X[old], y[old], times=X["week"][old]),
        X[2000:2200],
        y[2000:2200],
    )

    # The widening beyond the range cannot keep up with a target that steepens.
    inputs = pd.DataFrame(random.uniform(-2, 2, size=(len(X), 3)), columns=list("abc"))
    y = _parabola(inputs, noise)
    model = trial.fit(inputs[old], y[old])
    yield "A parabola", model, inputs[new], y[new]
    for distance in [1, 2, 4]:
        moved = inputs.assign(c=inputs["c"][old].max() + distance * inputs["c"][old].std())
        yield f"The same, {distance} SD beyond the range", model, moved[new], _parabola(moved, noise)[new]


def synthetic(trial: Trial) -> dict[str, Any]:
    results = {}
    for name, model, X, y in _synthetic_cases(trial):
        ends = model.predict_interval(X, COVERAGE)
        results[name] = misses(ends, y) | {
            "width": np.diff(ends).mean(),
            "bias": model.predict(X).mean() / y.mean() - 1,
            "unfamiliar": np.mean(model.predict_familiarity(X) < UNFAMILIAR),
            **halves(model, X, y),
        }
    return shown(pd.DataFrame(results.values(), list(results)), "Synthetic tables")


PARTS = {"ordinary": ordinary, "beyond": beyond, "classes": classes, "synthetic": synthetic}


def run(
    data: Path, tables: Sequence[str], parts: Sequence[str], effort: str, splits: int, cache: Path | None
) -> Iterator[tuple[str, Record]]:
    trial = Trial(suite_data.load(data, tables), effort, splits, cache)
    for name in parts:
        if cases := PARTS[name](trial):
            yield name, {"effort": effort, "splits": splits, "cases": cases}
    print(f"\nAt a coverage of {COVERAGE:.0%}. Means of scores and of their ratios are geometric.")
