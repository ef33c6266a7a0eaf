"""The scikit-learn face of thinned."""

from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.regressor import DropoutRegressor

__all__ = ["DropoutClassifier", "DropoutRegressor"]
