"""What a worker does: train one network on one fold, and measure it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from thinned.estimators import DropoutClassifier, DropoutRegressor, encoded, estimator_for
from thinned.estimators.encoded import Part
from thinned.estimators.members import using_threads
from thinned.kernels.matrix import Array
from thinned.studies import measures
from thinned.studies.folds import Fold
from thinned.studies.measures import Curves
from thinned.studies.space import Settings
from thinned.studies.units import Layer, layers_of


class Trial(NamedTuple):
    task: str
    settings: Settings
    seed: int

    def fit(self, train: Part, validation: Part, **options: Any) -> DropoutClassifier | DropoutRegressor:
        options |= {"n_networks": 1, "n_jobs": 1, "random_state": self.seed}
        encoded.fit(estimator := estimator_for(self.task, **self.settings, **options), train, validation)
        return estimator


class Tested(NamedTuple):
    loss: float
    constant_loss: float
    claims: tuple[Array, Array]  # chances that it gave, and whether each came true
    curves: Curves | None
    layers: list[Layer]


def validation_loss(trial: Trial, train: Part, validation: Part) -> float:
    """All that the search learns of a trial. It is never given the test rows."""
    return encoded.loss(trial.fit(train, validation), validation)


def held_out_loss(trial: Trial, fold: Fold) -> float:
    return encoded.loss(trial.fit(fold.train, fold.validation), fold.test)


def examine(trial: Trial, fold: Fold, portray: bool) -> Tested:
    """Train a fold's winner again, to the same weights, and show it the test rows."""
    undropped: list[float] = []

    def watch(estimator: Any, X: Any, y: Any) -> float:
        undropped.append(encoded.loss(estimator, fold.train))
        return -encoded.loss(estimator, fold.validation)

    fitted = trial.fit(fold.train, fold.validation, scoring=watch if portray else "loss")
    curves = Curves(fitted.loss_curve_, undropped, fitted.validation_loss_curve_) if portray else None
    with using_threads(1):
        layers = layers_of(fitted.members_[0].model, fold.train.features) if portray else []
    constant, claims = _constant_loss(fitted, fold), _claims(fitted, fold)
    return Tested(encoded.loss(fitted, fold.test), constant, claims, curves, layers)


def _constant_loss(fitted: DropoutClassifier | DropoutRegressor, fold: Fold) -> float:
    known, tested = encoded.targets(fitted, fold.train), encoded.targets(fitted, fold.test)
    if isinstance(fitted, DropoutRegressor):
        return float(np.mean(tested.astype(float) ** 2))  # the training mean is 0
    if fitted.multilabel_:
        share = (known.sum(axis=0) + 1) / (len(known) + 2)
        return -float(np.mean(special.xlogy(tested, share) + special.xlog1py(1 - tested, -share)))
    return -float(np.log(np.bincount(known)[tested] / len(known)).mean())


def _claims(fitted: DropoutClassifier | DropoutRegressor, fold: Fold) -> tuple[Array, Array]:
    if isinstance(fitted, DropoutClassifier):
        chances = fitted.predict_proba(fold.test.features)
        return measures.confidence(chances, encoded.targets(fitted, fold.test), fitted.multilabel_)
    fitted.calibrate(fold.validation.features, fold.validation.y)
    # Calibration on n rows supports no coverage above n / (n + 1).
    rows, y = len(fitted.calibration_["scores"]), fold.test.y.astype(float)
    levels = measures.COVERAGES[rows / (rows + 1) >= measures.COVERAGES]
    ends = np.stack([fitted.predict_interval(fold.test.features, level) for level in levels])
    inside = (ends[..., 0] <= y) & (y <= ends[..., 1])
    return np.repeat(levels, y.size), inside.ravel()
