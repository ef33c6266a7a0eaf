"""Compute the columns that `thinned predict` writes for a chunk of rows."""

import functools
import warnings
from collections.abc import Iterator

import numpy as np

from thinned.cli.copying import as_text
from thinned.cli.options import Asked
from thinned.estimators import DropoutClassifier, DropoutRegressor, Estimator
from thinned.estimators.inspection.attribution import Explanation
from thinned.report.scores import positive_class
from thinned.tabular.parsed import Array, Values

Columns = dict[str, Array]
_LONGEST_VALUE = 60  # A reason quotes at most this many characters.


def _rounded(shares: Array) -> Array:
    return np.array([f"{share:z.6g}" for share in shares.round(6).tolist()], object)


def _reason(name: str, value: object) -> str:
    if value is None:
        return as_text(f"{name} is rare or new")
    if value != value or value in ("", "NaT"):
        return as_text(f"{name} is missing")
    text = f"{value:z.15g}" if isinstance(value, float) else " ".join(str(value).split())
    if len(text) > _LONGEST_VALUE:
        text = text[:_LONGEST_VALUE] + "…"
    return as_text(f"{name} = {text}")


def _reasons(why: Explanation, effects: Array, count: int, ending: str) -> Iterator[tuple[str, Array]]:
    """Yield the largest of each row's effects, which are (rows, columns). An effect of 0 is no reason."""
    rows = np.arange(len(effects))
    strongest = np.argsort(-np.abs(effects), axis=1, kind="stable")
    for rank in range(count):
        columns = strongest[:, rank]
        sizes = effects[rows, columns]
        texts = [_reason(why.feature_names[k], why.data[row, k]) for row, k in enumerate(columns)]
        yield f"reason_{rank + 1}{ending}", np.where(sizes != 0, np.array(texts, object), "")
        yield (
            f"effect_{rank + 1}{ending}",
            np.array([f"{float(f'{x:.4g}'):.15g}" if x else "" for x in sizes]),
        )


def _refuse(options: dict[str, object], reason: str) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise ValueError(f"{name} {reason}. Leave it out.")


class Answers:
    """It computes the requested outputs. An option that does not suit the estimator raises ValueError."""

    def __init__(self, estimator: Estimator, asked: Asked, endings: list[str]) -> None:
        """`endings` tell apart the columns of several targets or labels."""
        if asked.familiarity and estimator.fitted_.familiarity is None:
            raise ValueError("This model has no held-out rows for --familiarity. Fit it again.")
        if endings[1:]:
            _refuse({"--top": asked.top, "--positive": asked.positive}, "is for a model with one target")
        self.asked = asked
        self.endings = endings
        self.reasons = min(asked.reasons or 0, estimator.n_features_in_)

    def predictions(self, X: Values) -> Array:
        """(rows, outputs)."""
        raise NotImplementedError

    def ranking(self, predictions: Array) -> Array:
        """Return the value by which `--top` ranks each row."""
        raise NotImplementedError

    def columns(self, X: Values, predictions: Array) -> Columns:
        raise NotImplementedError

    def _reasons_for_each(self, why: Explanation) -> Columns:
        effects = why.values.reshape(*why.values.shape[:2], -1)
        return {
            name: column
            for k, ending in enumerate(self.endings)
            for name, column in _reasons(why, effects[..., k], self.reasons, ending)
        }


class ClassAnswers(Answers):
    def __init__(self, estimator: DropoutClassifier, asked: Asked) -> None:
        _refuse({"--quantiles": asked.quantiles}, "is for regression, and this model has classes")
        classes = estimator.classes_
        super().__init__(
            estimator, asked, [f"_{label}" for label in classes] if estimator.multilabel_ else [""]
        )
        self.estimator = estimator
        self.positive = None
        if not estimator.multilabel_:
            remembered = getattr(estimator, "source_", {}).get("positive")
            label = remembered if asked.positive is None else asked.positive
            self.positive = positive_class(estimator.fitted_.classes, label)
            if self.positive is None and (asked.threshold is not None or asked.top):
                raise ValueError("With more than two classes, --threshold and --top need --positive LABEL.")

    def predictions(self, X: Values) -> Array:
        return self.estimator.predict_proba(X)

    def ranking(self, predictions: Array) -> Array:
        return predictions[:, self.positive]

    def _chosen(self, probabilities: Array) -> Array:
        if self.asked.threshold is not None:
            probabilities = probabilities.copy()
            reaches = probabilities[:, self.positive] >= self.asked.threshold
            probabilities[:, self.positive] = np.where(reaches, np.inf, -np.inf)
        return np.asarray(probabilities.argmax(axis=1))

    @functools.cached_property
    def _labels(self) -> Array:
        return np.array([as_text(label) for label in self.estimator.classes_], object)

    def columns(self, X: Values, predictions: Array) -> Columns:
        estimator = self.estimator
        threshold = self.asked.threshold

        def for_each_class(name: str, cells: Array) -> Columns:
            return {f"{name}_{label}": cells[:, k] for k, label in enumerate(estimator.classes_)}

        if estimator.multilabel_:
            are_chosen = predictions > 0.5 if threshold is None else predictions >= threshold
            columns = for_each_class("prediction", are_chosen.astype(int))
        else:
            columns = {"prediction": self._labels[self._chosen(predictions)]}
        columns |= for_each_class("probability", _rounded(predictions.ravel()).reshape(predictions.shape))
        if self.asked.sets:
            columns |= for_each_class("in_set", estimator.predict_set(X, self.asked.coverage).astype(int))
        if self.reasons and estimator.multilabel_:
            columns |= self._reasons_for_each(estimator.explain(X))
        elif self.reasons:
            why = estimator.explain(X)
            about = self._chosen(predictions) if self.positive is None else np.full(X.rows, self.positive)
            columns.update(_reasons(why, why.values[np.arange(X.rows), :, about], self.reasons, ""))
        return columns


class NumberAnswers(Answers):
    def __init__(self, estimator: DropoutRegressor, asked: Asked) -> None:
        options = {"--threshold": asked.threshold, "--positive": asked.positive, "--sets": asked.sets}
        _refuse(dict(options), "is for classes, and this model predicts a number")
        targets = len(estimator.fitted_.numbers.scale)
        super().__init__(estimator, asked, [f"_{k}" for k in range(targets)] if targets > 1 else [""])
        self.estimator = estimator
        self.has_intervals = True

    def predictions(self, X: Values) -> Array:
        return np.asarray(self.estimator.predict(X).reshape(X.rows, -1))

    def ranking(self, predictions: Array) -> Array:
        return predictions[:, 0]

    def _intervals(self, X: Values) -> Array:
        """Return (rows, targets, 2), which is NaN if too few rows were held out for the coverage."""
        if self.has_intervals:
            try:
                return self.estimator.predict_interval(X, self.asked.coverage).reshape(X.rows, -1, 2)
            except ValueError as error:
                warnings.warn(f"lower and upper are left empty. {error}", stacklevel=1)
                self.has_intervals = False
        return np.full((X.rows, len(self.endings), 2), np.nan)

    def columns(self, X: Values, predictions: Array) -> Columns:
        """Numbers keep all their digits, or a narrow interval around a large one would vanish."""
        names = ["prediction", "lower", "upper"]
        parts = [predictions[..., None], self._intervals(X)]
        if levels := self.asked.levels():
            names += [f"quantile_{level}" for level in levels]
            parts.append(self.estimator.predict_quantiles(X, levels).reshape(X.rows, -1, len(levels)))
        cells = np.concatenate(parts, axis=2).reshape(X.rows, -1)
        columns = dict(
            zip((name + ending for ending in self.endings for name in names), cells.T, strict=True)
        )
        return columns | (self._reasons_for_each(self.estimator.explain(X)) if self.reasons else {})


def answers_of(estimator: Estimator, asked: Asked) -> Answers:
    if isinstance(estimator, DropoutClassifier):
        return ClassAnswers(estimator, asked)
    return NumberAnswers(estimator, asked)
