"""Estimators on rows that are already encoded, for a caller that makes many fits on the same rows."""

from typing import Any, NamedTuple

from thinned.estimators import inputs
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.members import using_threads
from thinned.kernels.matrix import Array


class Part(NamedTuple):
    features: Any  # encoded
    y: Array
    sources: Array | None = None  # the encoder's


class _Unchanged(NamedTuple):
    """An encoder that has nothing left to do."""

    width: int
    sources: Array | None

    def transform(self, features: Any) -> Any:
        return features


def fit(estimator: DropoutEstimator, train: Part, validation: Part) -> None:
    """`fit` with `X_val`, without encoding and calibrating, which cost as much as a short training."""
    data = inputs.labelled(estimator, train.features, train.y, reset=True)
    estimator.calibration_ = {}
    estimator._start(data, None, _Unchanged(train.features.shape[1], train.sources))
    stopping = inputs.labelled(estimator, validation.features, validation.y)
    estimator._train_on_all(estimator._rows(data), stopping, warm=False)


def targets(estimator: DropoutEstimator, part: Part) -> Array:
    """Places among the classes, or standardised numbers."""
    return estimator._targets(part.y)


def loss(estimator: DropoutEstimator, part: Part) -> float:
    """The first network's loss, with dropout off."""
    with using_threads(estimator.n_jobs):
        return estimator.members_[0].model.evaluate(part.features, targets(estimator, part))
