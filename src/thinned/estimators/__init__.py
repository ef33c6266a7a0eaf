"""The scikit-learn face of thinned."""

from typing import Any

from thinned.estimators import saving
from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.regressor import DropoutRegressor
from thinned.serialization.container import Tensors

__all__ = ["DropoutClassifier", "DropoutRegressor", "estimator_for"]
Estimator = DropoutClassifier | DropoutRegressor


def estimator_for(task: str, **settings: Any) -> Estimator:
    """Return the estimator class for a `task` of "classification" or "regression"."""
    return (DropoutClassifier if task == "classification" else DropoutRegressor)(**settings)


def unpack(tensors: Tensors, description: dict[str, Any], version: int) -> Estimator:
    """Return the estimator that a file holds."""
    kinds = {"DropoutClassifier": DropoutClassifier, "DropoutRegressor": DropoutRegressor}
    if description["kind"] not in kinds:
        raise ValueError(f"it holds a {description['kind']!r}, which this release does not know")
    parameters, attributes = saving.unpack(tensors, description, version)
    estimator: Estimator = kinds[description["kind"]](**parameters)
    estimator.__dict__.update(attributes)
    return estimator
