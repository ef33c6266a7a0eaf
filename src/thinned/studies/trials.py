"""What a worker does: train one network on one fold, and measure it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thinned.estimators import DropoutClassifier, DropoutRegressor
from thinned.estimators.base import DropoutEstimator, HeldOut
from thinned.estimators.inputs import Labelled
from thinned.estimators.members import using_threads
from thinned.kernels.matrix import Array
from thinned.studies import measures
from thinned.studies.folds import Fold, Part
from thinned.studies.measures import Curves
from thinned.studies.space import Settings
from thinned.studies.units import Layer, layers_of


class _Unchanged(NamedTuple):
    width: int
    sources: Array | None

    def transform(self, features: Any) -> Any:
        return features


class _Trial(DropoutEstimator):
    """An estimator for encoded rows. Encoding and calibrating would cost as much as a short training."""

    calibrates = False
    sources: Array | None = None

    def _start(self, data: Labelled, classes: Any) -> None:
        super()._start(data._replace(X=np.zeros((len(data.y), 1))), classes)
        self.encoder_: Any = _Unchanged(data.X.shape[1], self.sources)

    def _calibrate(self, held_out: HeldOut) -> None:
        if self.calibrates:
            super()._calibrate(held_out)

    def loss_on(self, part: Part) -> float:
        with using_threads(1):
            return self.members_[0].model.evaluate(part.features, self._targets(part.y))


class _Classifier(_Trial, DropoutClassifier):
    def constant_loss(self, fold: Fold) -> float:
        known, tested = self._targets(fold.train.y), self._targets(fold.test.y)
        if self.multilabel_:
            share = (known.sum(axis=0) + 1) / (len(known) + 2)
            return -float(np.mean(special.xlogy(tested, share) + special.xlog1py(1 - tested, -share)))
        return -float(np.log(np.bincount(known)[tested] / len(known)).mean())

    def claims(self, part: Part) -> tuple[Array, Array]:
        return measures.confidence(self.predict_proba(part.features), self._targets(part.y), self.multilabel_)


class _Regressor(_Trial, DropoutRegressor):
    def constant_loss(self, fold: Fold) -> float:
        return float(np.mean(self._targets(fold.test.y).astype(float) ** 2))  # the training mean is 0

    def claims(self, part: Part) -> tuple[Array, Array]:
        # Calibration on n rows supports no coverage above n / (n + 1).
        rows, y = len(self.calibration_["scores"]), part.y.astype(float)
        levels = measures.COVERAGES[rows / (rows + 1) >= measures.COVERAGES]
        ends = np.stack([self.predict_interval(part.features, level) for level in levels])
        inside = (ends[..., 0] <= y) & (y <= ends[..., 1])
        return np.repeat(levels, y.size), inside.ravel()


class Trial(NamedTuple):
    task: str
    settings: Settings
    seed: int

    def fit(self, train: Part, validation: Part, calibrates: bool = False, **options: Any) -> Any:
        kind = _Classifier if self.task == "classification" else _Regressor
        estimator = kind(**self.settings, n_networks=1, n_jobs=1, random_state=self.seed, **options)
        estimator.calibrates, estimator.sources = calibrates, train.sources
        return estimator.fit(train.features, train.y, X_val=validation.features, y_val=validation.y)


class Tested(NamedTuple):
    loss: float
    constant_loss: float
    claims: tuple[Array, Array]  # chances that it gave, and whether each came true
    curves: Curves | None
    layers: list[Layer]


def validation_loss(trial: Trial, train: Part, validation: Part) -> float:
    """All that the search learns of a trial. It is never given the test rows."""
    return float(trial.fit(train, validation).loss_on(validation))


def held_out_loss(trial: Trial, fold: Fold) -> float:
    return float(trial.fit(fold.train, fold.validation).loss_on(fold.test))


def examine(trial: Trial, fold: Fold, portray: bool) -> Tested:
    """Train a fold's winner again, to the same weights, and show it the test rows."""
    undropped: list[float] = []

    def watch(estimator: _Trial, X: Any, y: Any) -> float:
        undropped.append(estimator.loss_on(fold.train))
        return -estimator.loss_on(fold.validation)

    fitted = trial.fit(fold.train, fold.validation, calibrates=True, scoring=watch if portray else "loss")
    curves = Curves(fitted.loss_curve_, undropped, fitted.validation_loss_curve_) if portray else None
    with using_threads(1):
        layers = layers_of(fitted.members_[0].model, fold.train.features) if portray else []
    return Tested(
        fitted.loss_on(fold.test), fitted.constant_loss(fold), fitted.claims(fold.test), curves, layers
    )
