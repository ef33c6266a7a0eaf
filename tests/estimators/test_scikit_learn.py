"""The estimators as citizens of scikit-learn."""

import signal
import threading

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from thinned import DropoutClassifier, DropoutRegressor

SMALL = {"hidden_layer_sizes": 16, "n_networks": 2, "max_iter": 8, "learning_rate_init": 0.03, "n_jobs": 1}
WEIGHTS_ARE_NOT_REPEATS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows change the batches and the splits."
    for kind in ("dense", "sparse")
}
X, y = make_classification(120, 4, n_informative=1, n_redundant=0, n_clusters_per_class=1, random_state=0)


@parametrize_with_checks(
    [DropoutClassifier(**SMALL, random_state=0), DropoutRegressor(**SMALL, random_state=0)],
    expected_failed_checks=lambda estimator: WEIGHTS_ARE_NOT_REPEATS,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_pipeline_in_a_parallel_search_and_permutation_importance():
    pipeline = make_pipeline(StandardScaler(), DropoutClassifier(**SMALL, random_state=0))
    grid = {"dropoutclassifier__learning_rate_init": [0.0, 0.03]}
    search, serial = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, y) for n in (2, 1))
    assert search.best_index_ == 1
    assert list(search.cv_results_["mean_test_score"]) == list(serial.cv_results_["mean_test_score"])
    importances = permutation_importance(search, X, y, n_repeats=2, random_state=0).importances_mean
    assert importances.argmax() == np.abs(np.corrcoef(X.T, y)[-1, :-1]).argmax()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="It signals its own main thread.")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_search_and_all_its_training(n_jobs):
    epochs = []

    def press(estimator, X, y):
        epochs.append(mark := object())
        if epochs[0] is mark:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return 0.0

    endless = DropoutClassifier(8, max_iter=2000, early_stopping=False, scoring=press, n_jobs=n_jobs)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            GridSearchCV(endless, {"dropout": [0.1, 0.2]}, cv=2).fit(X, y)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(epochs) < 2000
