"""The user's own metric for stopping, called as scikit-learn would call it."""

import math
from collections.abc import Callable
from typing import Any

import sklearn
from sklearn.metrics import check_scoring

from thinned.estimators.inputs import Labelled


def scorer_of(estimator: Any) -> Callable[[Any, Labelled], float]:
    """Return a function that scores a fitted estimator on some rows, by `estimator.scoring`."""
    if isinstance(estimator.scoring, list | tuple | set | dict):
        raise ValueError(
            f"Early stopping watches one metric, but scoring is {estimator.scoring!r}. Choose one."
        )
    scorer = check_scoring(estimator, estimator.scoring)
    config = sklearn.get_config()  # which each thread has for itself

    def score(fitted: Any, data: Labelled) -> float:
        options = {} if data.weights is None else {"sample_weight": data.weights}
        try:
            with sklearn.config_context(**config):
                value = float(scorer(fitted, data.X, data.y, **options))
        except TypeError as error:
            if not options or "sample_weight" not in str(error):
                raise
            raise ValueError(
                "The held-out rows have weights, and scoring takes no sample_weight. Choose a metric that "
                'does, or scoring="loss".'
            ) from error
        if math.isnan(value):
            raise ValueError(
                f"scoring gave NaN on {len(data.y)} held-out rows, so no epoch is the best. They may be too "
                'few, or lack a class. Lower n_networks, or use scoring="loss".'
            )
        return value

    return score
