"""What the estimators take, how they train, and what they keep."""

import copy
import pickle
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

import thinned
from thinned import DropoutClassifier, DropoutRegressor, Model, nn, prng
from thinned.estimators.fitting.recipes import KINDS
from thinned.estimators.fitting.workers import thread_count

SMALL = {"hidden_layer_sizes": 16, "n_networks": 2, "max_iter": 8, "learning_rate_init": 0.03, "n_jobs": 1}
X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] - X[:, 1]
SIGN = (Y > 0).astype(int)
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": pd.array(np.where(X[:, 2] > 1, np.nan, X[:, 1]), "Float64"),
        "word": np.where(X[:, 1] > 0, "up", "down"),
        "when": pd.date_range("2020-01-01", periods=200, freq="31h", tz="Europe/Oslo"),
    }
).set_axis(np.arange(200)[::-1])


def classifier(**settings):
    return DropoutClassifier(**{**SMALL, "random_state": 0, **settings})


def regressor(**settings):
    return DropoutRegressor(**{**SMALL, "random_state": 0, **settings})


def answers(estimator, X):
    if isinstance(estimator, DropoutClassifier):
        main = estimator.predict_proba(X), estimator.predict_set(X)
    else:
        main = estimator.predict(X), estimator.predict_interval(X)
    return np.column_stack([*main, *estimator.predict_uncertainty(X)])


def held_out(estimator, **arguments):
    """The numbers of the rows that each network is judged on."""
    seen = []
    estimator.set_params(max_iter=1, scoring=lambda _, X, y, **weights: seen.append(X[:, 0]) or 0)
    estimator.fit(np.arange(200)[:, None], arguments.pop("y", Y), **arguments)
    return seen


both = pytest.mark.parametrize("make", [classifier, regressor])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([-7, 2**40]),
        np.array([1.0, 2.0], object),
        np.array([1.0, 2.0], np.float16),
        pd.array([False, True], "boolean"),
        pd.array([3, 5], "int8[pyarrow]"),
        pd.array(["no", "yes"], "string[pyarrow]"),
        pd.Categorical(["z", "a"], ["z", "unused", "a"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[s]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_any_labels_come_back_also_from_a_file(labels, tmp_path):
    y = pd.Series(labels[SIGN])
    classifier().fit(FRAME, y).save(tmp_path / "m")
    assert (thinned.load(tmp_path / "m").predict(FRAME) == np.asarray(y)).mean() > 0.85


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda y: pd.DataFrame(y, dtype="boolean")])
def test_multilabel(form):
    fitted = classifier().fit(X, form(X > 0))
    assert (fitted.predict(X) == (X > 0)).mean() > 0.9
    assert fitted.predict_set(X, 0.98)[X > 0].mean() > 0.95
    assert classifier().partial_fit(X, form(X > 0)).predict(X).shape == X.shape


def test_splitters_and_scorers_get_numbers_that_came_as_objects():
    settings = {"cv": StratifiedKFold(2), "scoring": "accuracy", "max_iter": 2}
    curves = [classifier(**settings).fit(X, y).validation_scores_ for y in (SIGN, SIGN.astype(object))]
    assert curves[0] == curves[1]


def test_log_probabilities_stay_finite_where_a_class_is_ruled_out():
    fitted = classifier(max_iter=1).fit(X, SIGN)
    assert_allclose(np.exp(fitted.predict_log_proba(X)), fitted.predict_proba(X))
    for member in fitted.members_:
        member.model.layers[-1].bias.data = [0, 1e4]
    assert not fitted.predict_proba(X)[:, 0].any()
    assert_allclose(fitted.predict_log_proba(X), [[-708.4, 0]] * 200, atol=0.1)


def test_many_outputs_at_any_scale_and_a_constant_one():
    y = np.column_stack([Y * 1e-200, Y * 1e200, Y + 1e9, np.full(200, 1e9)])
    fitted = regressor().fit(X, y)
    errors = np.abs(fitted.predict(X) - y).mean(axis=0)
    assert (errors < [0.4e-200, 0.4e200, 0.4, 1e-3]).all()
    lower, upper = np.moveaxis(fitted.predict_interval(X), -1, 0)
    assert (((lower <= y) & (y <= upper)).mean(axis=0) > 0.8).all()


def test_rows_as_lists_keep_their_numbers():
    rows = [[k % 5, "ab"[k % 2]] for k in range(40)]
    assert [c.kind for c in regressor().fit(rows, Y[:40]).schema_.columns] == ["number", "category"]


@both
def test_a_sparse_matrix_of_a_billion_columns(make):
    wide = sparse.coo_array((np.ones(200), (np.arange(200), SIGN * 10**8)), (200, 10**9))
    make(input_dropout=0.1).fit(sparse.csr_array(X), SIGN, sample_weight=np.arange(200))  # loads the kernels
    tracemalloc.start()
    fitted = make(input_dropout=0.1).fit(wide, SIGN, sample_weight=np.arange(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**8
    fitted.partial_fit(wide, SIGN).calibrate(wide, SIGN)
    assert fitted.score(wide, SIGN) > 0.8
    assert np.isfinite(answers(fitted, wide)).all()


@pytest.mark.parametrize(
    "settings",
    [
        *({"dropout_kind": kind} for kind in KINDS[1:]),
        {"dropout": 0.05},
        {"input_dropout": 0.1},
        {"min_keep": 16},
        {"hidden_layer_sizes": ()},
        {"activation": "tanh"},
        {"solver": "sgd"},
        {"alpha": 0.1},
        {"weight_decay": 1.0},
        {"batch_size": 20},
        {"learning_rate": "constant"},
        {"shuffle": False},
        {"beta_1": 0.5},
        {"loss": "absolute_error"},
        {"loss": "huber"},
    ],
    ids=str,
)
def test_each_setting_has_an_effect_learns_and_survives_a_file(settings, tmp_path):
    fitted = regressor(**settings).fit(X, Y)
    assert fitted.score(X, Y) > 0.7
    assert not np.array_equal(fitted.predict(X), regressor().fit(X, Y).predict(X))
    fitted.save(tmp_path / "m", weights_only=True)
    assert_array_equal(answers(thinned.load(tmp_path / "m"), X), answers(fitted, X))


def test_poisson_predicts_positive_rates():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] + 1))
    fitted = regressor(loss="poisson").fit(X, counts)
    assert fitted.score(X, counts) > 0.5
    assert fitted.predict_interval(X).min() == 0 < fitted.predict(X).min()


def test_rates_for_each_layer_and_protection_of_narrow_ones():
    fitted = regressor(hidden_layer_sizes=(256, 4), dropout=(0.1, 0.5), input_dropout=0.05).fit(X, Y)
    found = [(x.p, x.min_keep) for x in fitted.members_[0].model.layers if isinstance(x, nn.Dropout)]
    assert found[0][0] == 0.05
    assert found[1:] == [(0.1, 0), (0.5, 2)]


def test_auto_dropout_is_low_where_there_is_no_noise():
    assert regressor(dropout="auto", max_iter=20).fit(X, Y).dropout_ <= 0.1


def test_weights_move_the_prediction():
    blank, y = np.zeros((200, 1)), np.arange(200) % 4 == 0
    for settings, weights, expected in [
        ({}, None, 0.25),
        ({"class_weight": "balanced"}, None, 0.5),
        ({"class_weight": "balanced"}, 1 + 8 * y, 0.5),
        ({"class_weight": {True: 9}}, None, 0.75),
        ({}, 1 + 8 * y, 0.75),
        ({"label_smoothing": 0.8}, None, 0.45),
    ]:
        chance = classifier(**settings).fit(blank, y, weights).predict_proba(blank[:1])[0, 1]
        assert chance == pytest.approx(expected, abs=0.06)


def test_rows_without_weight_take_no_part_but_keep_their_class():
    weights = np.arange(200) < 150
    with_junk = regressor().fit(X, np.where(weights, Y, 1e9), weights)
    assert_allclose(with_junk.predict(X), regressor().fit(X[:150], Y[:150]).predict(X), atol=1e-4)
    assert classifier().fit(X, np.where(weights, SIGN, 2), weights).classes_.tolist() == [0, 1, 2]


def test_splits_are_stratified_and_take_a_class_of_one_row():
    y = np.array(["single"] + ["few"] * 4 + ["many"] * 195)
    parts = held_out(classifier(n_networks=4), y=y)
    assert sorted(np.concatenate(parts)) == list(range(200))
    assert [(y[part] == "few").sum() for part in parts] == [1] * 4


@pytest.mark.parametrize("cv", [None, 3])
def test_a_group_is_held_out_whole(cv):
    groups = pd.Series(np.arange(200) % 10).astype(str)
    parts = held_out(regressor(cv=cv), groups=groups)
    assert len(parts) == (cv or 2)
    assert sum(groups[part].nunique() for part in parts) == 10


def test_own_splitter_own_rows_and_validation_fraction():
    assert [part.min() for part in held_out(regressor(cv=TimeSeriesSplit(3)))] == [50, 100, 150]
    assert np.array_equal(held_out(regressor(), X_val=[[-1], [-2]], y_val=[0, 1]), [[-1, -2]] * 2)
    assert list(map(len, held_out(regressor(n_networks=1, validation_fraction=0.3)))) == [60]


def test_stopping_ends_on_the_best_epoch_and_warm_start_resets_the_patience():
    noise = np.random.default_rng(1).normal(size=200)
    fitted = regressor(n_networks=1, max_iter=99, n_iter_no_change=3, scoring="r2", warm_start=True)
    fitted.set_params(loss="huber")  # a mean would be shifted after the stopping
    fitted.fit(X[:100], noise[:100], X_val=X[100:], y_val=noise[100:])
    epochs, scores = fitted.n_iter_, fitted.validation_scores_
    assert epochs == len(fitted.validation_loss_curve_) == np.argmax(scores) + 4
    assert fitted.score(X[100:], noise[100:]) == max(scores)
    assert fitted.fit(X[:100], noise[:100], X_val=X[100:], y_val=noise[100:]).n_iter_ >= epochs + 4


def test_warm_start_keeps_the_optimisers_state():
    settings = {"learning_rate": "constant", "early_stopping": False}
    halves = regressor(max_iter=4, warm_start=True, **settings).fit(FRAME, Y).fit(FRAME, Y)
    assert_array_equal(answers(halves, FRAME), answers(regressor(**settings).fit(FRAME, Y), FRAME))


def test_partial_fit_learns_after_pickling_from_batches_that_lack_a_class():
    y = np.array(["no", "yes"])[SIGN]
    fitted = classifier().partial_fit(X[SIGN == 0], y[SIGN == 0], classes=["yes", "no"])
    for _ in range(5):
        fitted = pickle.loads(pickle.dumps(fitted)).partial_fit(X, y)
    assert fitted.score(X, y) > 0.9


def test_partial_fit_takes_new_rates_and_draws_new_masks():
    fitted = regressor(dropout=0.0, shuffle=False).partial_fit(X, Y)
    before = fitted.predict(X)
    fitted.set_params(learning_rate_init=0.0).partial_fit(X, Y).partial_fit(X, Y)
    fitted.set_params(dropout=0.5).partial_fit(X, Y).partial_fit(X, Y)
    assert_array_equal(fitted.predict(X), before)
    assert fitted.loss_curve_[1] == fitted.loss_curve_[2] != fitted.loss_curve_[3] != fitted.loss_curve_[4]


def test_columns_that_a_first_batch_lacks_are_learned_later():
    words = sparse.csr_array(np.eye(4)[np.r_[SIGN[:100], SIGN[100:] + 2]])
    fitted = classifier().partial_fit(words[:100], SIGN[:100], classes=[0, 1])
    for _ in range(4):
        fitted.partial_fit(words[100:], SIGN[100:])
    assert fitted.score(words[100:], SIGN[100:]) == 1
    fitted = regressor().partial_fit(X[:1], Y[:1])
    for _ in range(8):
        fitted.partial_fit(X, Y)
    assert fitted.score(X, Y) > 0.6  # without those columns it is 0 at most


@both
def test_results_do_not_depend_on_n_jobs_and_leave_the_callers_generators_alone(make):
    states = prng.get_state(), pickle.dumps(np.random.get_state())
    one, two = (answers(make(n_networks=3, n_jobs=n).fit(FRAME, SIGN), FRAME) for n in (1, 2))
    assert_array_equal(one, two)
    unseeded = [make(random_state=None).fit(X, SIGN).loss_ for _ in range(2)]
    assert unseeded[0] != unseeded[1]
    assert states == (prng.get_state(), pickle.dumps(np.random.get_state()))


def test_n_jobs_limits_prediction_too(monkeypatch):
    threads, predict = set(), Model.predict
    thinned.set_num_threads(2)
    monkeypatch.setattr(Model, "predict", lambda *a: threads.add(thinned.get_num_threads()) or predict(*a))
    regressor().fit(X, Y).predict(X)
    assert (threads, thinned.get_num_threads()) == ({1}, 2)


def test_n_jobs_counts_this_machines_threads_under_any_joblib_backend():
    class Cluster(joblib.parallel.ThreadingBackend):
        def effective_n_jobs(self, n_jobs):
            return 64  # as Dask's answers, whatever it is asked

    thinned.set_num_threads(4)
    with joblib.parallel_config(Cluster()):
        assert [thread_count(n) for n in (None, 1, 6, -1, -2, -9)] == [4, 1, 6, 4, 3, 1]


def test_a_scorer_has_the_callers_scikit_learn_settings_in_every_thread():
    both_inside = threading.Barrier(2, timeout=60)

    def scoring(estimator, X, y):
        both_inside.wait()
        return get_config()["working_memory"]

    with config_context(working_memory=7):
        assert regressor(n_jobs=2, max_iter=1, scoring=scoring).fit(X, Y).validation_scores_ == [7]


def test_members_differ_even_on_the_same_rows():
    members = regressor(n_networks=4, max_iter=1).fit(X, Y, X_val=X, y_val=Y).members_
    assert len({member.model.layers[-2].last_mask.tobytes() for member in members}) == 4


def test_verbose_prints_each_epoch(capsys):
    regressor(max_iter=2).fit(X, Y)
    assert "epoch" not in capsys.readouterr().err
    regressor(max_iter=2, verbose=True).fit(X, Y)
    assert capsys.readouterr().err.count("validation") == 4


@both
@pytest.mark.parametrize("data", [FRAME, sparse.csr_matrix(X)], ids=["frame", "sparse"])
def test_copies_answer_and_train_on_alike(make, data, tmp_path):
    fitted = make(warm_start=True, hidden_layer_sizes=(16, 8), dropout=[0.1, 0.2]).fit(data, SIGN)
    fitted.save(tmp_path / "m")
    copies = [thinned.load(tmp_path / "m"), pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted)]
    results = []
    for each in (fitted, *copies, clone(fitted).fit(data, SIGN)):
        assert each.get_params() == fitted.get_params()
        first, second = answers(each, data), answers(each.fit(data, SIGN), data)
        results.append([first, second, answers(each.partial_fit(data, SIGN).calibrate(data, SIGN), data)])
        assert each.loss_curve_ == fitted.loss_curve_
    assert_array_equal(results, [results[0]] * 5)


def test_a_learned_rate_goes_on_unless_a_new_one_is_given():
    fitted = regressor(dropout_kind="concrete", dropout=0.1, learning_rate_init=1e-6).fit(X, Y)

    def learner():
        return next(x for x in fitted.members_[0].model.layers if isinstance(x, thinned.nn.ConcreteDropout))

    learner().p = 0.3
    fitted.partial_fit(X, Y)
    assert learner().p == pytest.approx(0.3, abs=1e-3)
    fitted.set_params(dropout=0.6).partial_fit(X, Y)
    assert learner().p == pytest.approx(0.6, abs=1e-3)


@pytest.mark.parametrize(("method", "scoring"), [("fit", "loss"), ("fit", "r2"), ("partial_fit", "loss")])
def test_a_subclass_with_fewer_parameters_trains_as_its_base_class_does(method, scoring):
    class Narrow(DropoutRegressor):
        def __init__(self, tag=1):
            super().__init__(**SMALL, scoring=scoring, random_state=0)
            self.tag = tag

    narrow = getattr(clone(Narrow()), method)(X, Y)
    plain = getattr(regressor(scoring=scoring), method)(X, Y)
    assert_array_equal(narrow.predict(X), plain.predict(X))


def test_a_file_leaves_a_subclass_out_and_says_so(tmp_path):
    class Own(DropoutRegressor):
        pass

    with pytest.warns(UserWarning, match="Own is code"):
        Own(4, max_iter=1).fit(X, Y).save(tmp_path / "m")


def test_a_file_leaves_code_out_and_says_so(tmp_path):
    with pytest.warns(UserWarning, match="cv is code"):
        regressor(cv=KFold(2)).fit(FRAME, Y).save(tmp_path / "m")
    loaded = thinned.load(tmp_path / "m")
    assert loaded.cv is None
    assert_array_equal(loaded.predict(FRAME[FRAME.columns[::-1]]), loaded.predict(FRAME))


def test_a_fit_that_diverges_says_so_and_changes_nothing():
    fitted = regressor().fit(X, Y)
    before = answers(fitted, X)
    for warm in (False, True):
        with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
            fitted.set_params(solver="sgd", learning_rate_init=1e6, warm_start=warm).fit(X, Y * 2)
        assert_array_equal(answers(fitted, X), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regressor(dropout=1.0).fit(X, Y), "dropout rate"),
        (lambda: regressor(dropout=[0.1, 0.2]).fit(X, Y), "2 rates for 1"),
        (lambda: regressor(solver="lbfgs").fit(X, Y), "solver must be"),
        (lambda: regressor(hidden_layer_sizes=(20_000, 20_000)).fit(X, Y), "limit of 250,000,000"),
        (lambda: regressor(n_jobs=0).fit(X, Y), "n_jobs cannot be 0"),
        (lambda: regressor(scoring=["r2"]).fit(X, Y), "watches one metric"),
        (lambda: regressor(scoring=lambda *_: np.nan, n_jobs=2).fit(X, Y), "scoring gave NaN"),
        (lambda: regressor(scoring="neg_max_error").fit(X, Y, 1 + SIGN), "takes no sample_weight"),
        (lambda: regressor(loss="poisson").fit(X, Y), "0 or more"),
        (lambda: regressor().fit(X, FRAME["when"].dt.tz_localize(None)), "dates or durations"),
        (lambda: regressor().fit(X, FRAME["b"]), "NaN or None in row"),
        (lambda: regressor().fit(X, Y, X_val=X), "go together"),
        (lambda: regressor(cv=3).fit(X, Y, X_val=X, y_val=Y), "would do nothing"),
        (lambda: regressor().fit(X, Y, groups=np.zeros(200)), "only 1 group"),
        (lambda: regressor(cv=[([0, 1], [1, 2])]).fit(X, Y), "other rows to hold out"),
        (lambda: regressor().fit(X, Y).set_params(hidden_layer_sizes=9).partial_fit(X, Y), "cannot change"),
        (lambda: classifier().fit(X, pd.cut(Y, 3)), "Make them text"),
        (lambda: classifier().fit(np.zeros((20_002, 1)), np.arange(20_002) // 2), "limit of 10,000"),
        (lambda: classifier(class_weight={"1": 2}).fit(X, SIGN), "class_weight names"),
        (lambda: classifier(class_weight={1: -2}).fit(X, SIGN), "class weight"),
        (lambda: classifier(label_smoothing=0.1).fit(X, X > 0), "label_smoothing"),
        (lambda: classifier().partial_fit(X, SIGN), "classes must be passed"),
        (lambda: classifier().partial_fit(X, SIGN, classes=[0, 2]), "not among the classes"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_sparse_cell_stored_in_pieces_counts_as_their_sum():
    whole = sparse.csr_array(X)
    pieces = sparse.csr_array((whole.data.repeat(2) / 2, whole.indices.repeat(2), whole.indptr * 2), X.shape)
    assert_array_equal(regressor().fit(pieces, Y).predict(whole), regressor().fit(whole, Y).predict(pieces))
    assert pieces.nnz == 2 * whole.nnz


def test_rounded_weights_never_give_a_probability_above_1():
    fitted = classifier(n_networks=1).fit(X, SIGN)
    ensemble = fitted.fitted_.ensemble
    last = ensemble.members[0].model.layers[-1]
    last.load_state_dict({**last.state_dict(), "bias": np.array([0.0, 1000.0])})
    ensemble.shares = np.array([np.nextafter(1, 2)])
    assert ensemble.predict(fitted._read(fitted.fitted_, X)).max() > 1
    assert fitted.predict_proba(X).max() == 1
