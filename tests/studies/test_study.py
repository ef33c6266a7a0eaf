"""The study: its statistics, its fairness, its budgets and its workers."""

import dataclasses
import json
import multiprocessing
import socket
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thinned
from helpers import in_forked_child, needs_fork, run_python
from thinned.cli import app
from thinned.studies import comparison, course, halving, space, splits, trials
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable, Schema

SMALL = {"hidden_layer_sizes": (16,), "max_iter": 8, "learning_rate_init": 0.02}
QUICK = {"trials": 2, "folds": 3, "n_jobs": 1, "with_dropout": SMALL, "without_dropout": SMALL}
chance = np.random.default_rng(0)
X = pd.DataFrame({"a": chance.normal(size=240), "b": chance.choice(["p", "q"], 240)})
AMOUNT = X["a"] + (X["b"] == "p") + chance.normal(0, 0.1, 240)
LABEL = np.where(AMOUNT > 0.5, "high", "low")


def table(X, y, **more):
    return splits.Dataset(*Schema.learn(X), np.asarray(y), **more)


@pytest.fixture(scope="module")
def result():
    return thinned.study(X, LABEL, **QUICK)


def test_the_interval_adds_the_variance_between_rows_to_that_between_folds():
    # Rows: 3.5 / 6 with 5 degrees of freedom. Folds: 4 / 3 with 2. Together they have 4.680.
    found = comparison.interval(np.split(np.arange(1.0, 7), 3), np.split(np.arange(6), 3))
    reach = 2.6243 * np.sqrt(3 / 2 * 3.5 / 6 + 4 / 3)
    assert found == pytest.approx((3.5 - reach, 3.5 + reach), abs=2e-3)
    assert comparison.interval(np.zeros((3, 2)), np.split(np.arange(6), 3)) == (0, 0)


def test_rows_of_one_unit_count_as_one():
    gains = np.random.default_rng(0).normal(size=(5, 8))
    units = np.arange(40).reshape(5, 8)
    copied = comparison.interval(gains.repeat(10, axis=1), units.repeat(10, axis=1))
    assert copied == pytest.approx(comparison.interval(gains, units))


@pytest.mark.parametrize("luck", ["rows", "training", "pairs"])
def test_the_interval_holds_the_truth_whichever_luck_rules(luck):
    random = np.random.default_rng(0)
    misses = 0
    for _ in range(400):
        gains = random.normal(size=(5, 20))
        if luck == "training":
            gains += random.normal(size=(5, 1))
        if luck == "pairs":  # what a row gains from another in training, it gives to that one in turn
            traits = random.normal(size=(5, 20, 30))
            others = traits.sum(axis=(0, 1)) - traits.sum(axis=1, keepdims=True)
            gains = (traits * others).sum(axis=2)
        low, high = comparison.interval(gains, np.arange(100).reshape(5, 20))
        misses += not low <= 0 <= high
    assert misses <= 0.07 * 400  # 5%, and two standard errors


def with_gains(result, gain, noise, constant=1.0, linear=0.8):
    """The loss without dropout is 0.5. The rows' gains have exactly that mean, and so has each fold."""
    without = np.full((3, 80), 0.5)
    return dataclasses.replace(
        result,
        with_dropout=dataclasses.replace(
            result.with_dropout, row_losses=without - gain + [noise, -noise] * 40
        ),
        without_dropout=dataclasses.replace(result.without_dropout, row_losses=without),
        constant_row_losses=np.full((3, 80), constant),
        linear_row_losses=np.full((3, 80), linear),
    )


@pytest.mark.parametrize(
    ("gain", "noise", "constant", "verdict", "outcome", "words"),
    [
        (0.1, 0.1, 1, "helps", "helps", "Use dropout"),
        (0.02, 0.1, 1, "helps", "helps", "may still be less than 2%"),
        (-0.1, 0.1, 1, "hurts", "hurts", "Leave out dropout"),
        (0.001, 0.05, 1, "unclear", "negligible", "too small to matter"),
        (0.005, 0.01, 1, "helps", "negligible", "too small to matter"),
        (0.001, 0.4, 1, "unclear", "undecided", "too few rows to tell"),
        (0.1, 0.1, 0.4, "unclear", "no_signal", "better columns"),  # less bad, and still of no use
    ],
)
def test_the_verdict_and_the_conclusion(result, gain, noise, constant, verdict, outcome, words):
    changed = with_gains(result, gain, noise, constant)
    found = json.loads(changed.to_json())
    assert (found["verdict"], found["outcome"]) == (verdict, outcome)
    assert words in found["conclusion"] and found["conclusion"] in str(changed)
    assert found["interval"][0] < found["effect"] == pytest.approx(gain)
    assert bool(found["best_settings"]["dropout"]) == (gain > 0)


def test_what_to_do_next(result):
    undecided = with_gains(result, 0, 0.4)
    # The interval reaches 0.062 and the margin 0.01, so 39 times the 240 rows would just do.
    assert "Add rows; a decision takes roughly 20,000 in all." in undecided.conclusion
    assert "Raise max_rows" in dataclasses.replace(undecided, rows_given=50_000).conclusion
    assert dataclasses.replace(undecided, margin=0.2).outcome == "negligible"
    assert "linear" not in undecided.conclusion
    assert "linear" in with_gains(result, 0, 0.4, linear=0.5).conclusion


def test_a_linear_model_suits_a_line_and_not_a_curve():
    longer = {**SMALL, "max_iter": 20}
    options = {**QUICK, "trials": 1, "with_dropout": longer, "without_dropout": longer}
    line = thinned.study(X, AMOUNT, **options)
    assert line.linear_loss == pytest.approx(0.1**2 / AMOUNT.var(), rel=0.4) and not line.beats_linear
    curve = thinned.study(X, np.cos(2 * X["a"]), **options)
    assert curve.linear_loss == pytest.approx(1, abs=0.1) and curve.beats_linear


def test_noise_beats_no_constant():
    found = thinned.study(X, np.random.default_rng(1).permutation(LABEL), **QUICK)
    assert found.verdict == "unclear" and "no network clearly beats a constant" in str(found)
    assert found.constant_loss == pytest.approx(np.log(2), abs=0.01)


def test_heavy_dropout_hurts_a_smooth_function():
    heavy = {**SMALL, "dropout": 0.8, "input_dropout": 0.8}
    found = thinned.study(X, AMOUNT, **{**QUICK, "with_dropout": heavy})
    assert (found.task, found.verdict) == ("regression", "hurts")
    low, high = found.rate_bands[0.8]
    assert found.loss_by_rate[0.0] < low < found.loss_by_rate[0.8] < high
    calibration = found.without_dropout.calibration
    assert calibration.observed == pytest.approx(calibration.claimed, abs=0.15)


def test_the_same_settings_still_train_different_networks():
    same = {**SMALL, "dropout": 0.2, "input_dropout": 0.0, "dropout_kind": "standard", "weight_decay": 0.1}
    found = thinned.study(X, LABEL, **{**QUICK, "with_dropout": same, "without_dropout": same})
    assert found.with_dropout.winners == found.without_dropout.winners
    assert not set(found.with_dropout.losses) & set(found.without_dropout.losses)
    assert found.beats_constant and found.verdict == "unclear"


def test_the_arms_differ_only_in_dropout():
    with_, without = (space.candidates(arm, 14, {}, 3) for arm in space.ARMS)
    for a, b in zip(with_, without, strict=True):
        assert {name: value for name, value in a.items() if "dropout" not in name} == {
            name: b[name] for name in ("hidden_layer_sizes", "weight_decay", "learning_rate_init")
        }
        assert a["dropout"] and not b["dropout"] and not b["input_dropout"]
    assert len({a["dropout_kind"] for a in with_}) >= 4


def test_each_row_is_tested_once_and_rare_classes_are_always_seen():
    strata = np.repeat([0, 1, 2, 3], [50, 30, 3, 2])
    found = splits.outer_indices(table(X[:85], strata), "classification", 3, 0)
    assert sorted(np.concatenate([part.test for part in found])) == list(range(83))
    for part in found:
        assert sorted([*part.seen, *part.test]) == list(range(85)) and set(strata[part.seen]) == {0, 1, 2, 3}


def test_test_rows_play_no_part_in_encoding_stopping_or_choosing(monkeypatch):
    monkeypatch.setattr(course, "_sweep", lambda *_: ({}, {}))
    planned, plan = [], halving.plan
    monkeypatch.setattr(halving, "plan", lambda *a: planned.append(plan(*a)) or planned[-1])
    tested = splits.outer_indices(table(X, AMOUNT), "regression", 3, 0)[0].test
    wrecked, y = X.copy(), AMOUNT.copy()
    wrecked.loc[tested, "a"] += 50
    y[tested] = -9.0
    before, after = thinned.study(X, AMOUNT, **QUICK), thinned.study(wrecked, y, **QUICK)
    assert planned[0][0].results == planned[2][0].results and planned[0][1].results != planned[2][1].results
    assert after.with_dropout.losses[0] > 100 * before.with_dropout.losses[0]


@pytest.mark.parametrize("case", ["numbers", "times", "text"])
def test_what_a_fold_tests_is_the_public_estimator(case):
    times = np.arange(240) if case == "times" else None
    notes = [f"order {k} was {level} and came by road {k % 7}" for k, level in enumerate(LABEL)]
    frame = X.assign(note=notes) if case == "text" else X
    rows = table(frame, AMOUNT, times=times)
    assert (case == "text") == bool(rows.values.texts)
    fold = splits.split(rows, "regression", 3, 0)[0]
    seen, inner, test, *_ = splits.outer_indices(rows, "regression", 3, 0)[0]
    settings = {**SMALL, "dropout": 0.4}
    public = thinned.DropoutRegressor(**settings, cv=None if case == "times" else inner, random_state=5)
    public.fit(frame.iloc[seen], AMOUNT[seen], times=None if times is None else times[seen])
    found = trials.examine(
        trials.Trial("regression", settings, 5), trials.encoded(fold.seen), fold.test, True
    )
    errors = (public.predict(frame.iloc[test]) - AMOUNT[test]) ** 2 / np.var(AMOUNT[seen])
    assert len(inner) == public.n_networks
    assert found.row_losses == pytest.approx(errors.to_numpy(), rel=1e-3, abs=1e-6)
    curves, (lowest, highest), _ = found.portrait
    assert curves.validation == pytest.approx(public.validation_loss_curve_)
    assert lowest.validation[-1] < curves.validation[-1] < highest.validation[-1]
    assert curves.training_dropout_off[-1] < curves.training[-1]


def test_groups_and_copies_stay_in_one_part_and_count_as_one():
    groups = np.arange(240) % 40
    for each in table(X, AMOUNT, groups=groups), table(X.iloc[groups], AMOUNT[groups]):
        for seen, inner, test, units, _ in splits.outer_indices(each, "regression", 4, 0):
            assert len(set(units)) == len(set(zip(units, groups[test], strict=True))) == 10
            for train, stop in inner:
                assert sum(len(set(groups[part])) for part in (seen[train], seen[stop], test)) == 40


def test_copies_of_noise_teach_nothing():
    rows = np.arange(240) % 40
    noise = np.random.default_rng(2).normal(size=(40, 21))[rows]
    assert not thinned.study(noise[:, 1:], noise[:, 0], **QUICK).beats_constant


def test_under_time_order_each_part_follows_the_one_before():
    times = pd.Series(pd.date_range("2020-01-01", periods=120).repeat(2)).sample(frac=1, random_state=0)
    moments = times.to_numpy()
    for seen, inner, test, units, _ in splits.outer_indices(
        table(X, AMOUNT, times=moments), "regression", 3, 0
    ):
        assert moments[seen].max() < moments[test].min()
        assert all(moments[seen[train]].max() < moments[seen[stop]].min() for train, stop in inner)
        in_order = units[np.argsort(moments[test])]
        assert len(set(units)) == 4 and (np.diff(in_order) >= 0).all()
    assert thinned.study(X, AMOUNT, times=times, **QUICK).with_dropout.loss < 0.5


def test_few_groups_give_fewer_folds():
    found = thinned.study(X, LABEL, groups=np.arange(240) % 4, **{**QUICK, "folds": 8})
    assert len(found.with_dropout.losses) == len(found.without_dropout.losses) == 4


def test_a_table_that_is_already_read_and_the_users_reading(result):
    assert thinned.study(ReadTable(*Schema.learn(X)), LABEL, **QUICK).to_json() == result.to_json()
    found = thinned.study(X.assign(leak=LABEL), LABEL, reading={"drop": "leak"}, **QUICK)
    assert found.with_dropout.losses == result.with_dropout.losses
    exec(found.code, names := {})
    assert names["model"].reading == {"drop": ["leak"]}


def test_an_outlier_in_y_takes_no_part():
    with pytest.warns(UserWarning, match="far beyond"):
        found = thinned.study(X, np.append(AMOUNT[:-1], 1e6), **QUICK)
    assert found.without_dropout.loss < 0.3


def halved(monkeypatch, candidates, seconds):
    """Two searches, on a clock that ticks once for each epoch. Later candidates are better."""
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(halving, "time", clock)

    def run(stage, calls):
        clock.now += sum(call[1].settings["max_iter"] for call in calls)
        tried = [(call[1].settings["k"], call[1].settings["max_iter"]) for call in calls]
        return [trials.Validated(-k - (epochs == 3) / 2, min(epochs, 2)) for k, epochs in tried]

    options = [{"k": k} for k in range(candidates)]
    searches = [halving.Search("", None, options, k, [1, 3, 9]) for k in range(2)]
    halving.halve(searches, run, 0, seconds, later=10)
    assert searches[0].results == searches[1].results
    return searches[0], clock.now


def test_halving_promotes_the_best_third_and_the_slow_learner(monkeypatch):
    search, _ = halved(monkeypatch, 9, None)
    assert list(search.results)[9:] == [(8, 3), (7, 3), (6, 3), (8, 9), (0, 9)]
    assert search.winner == (8, 3)


def searched(results):
    """A search of lengths 5, 15 and 45. `results` maps a candidate and a length to a loss and an epoch."""
    validated = {entry: trials.Validated(*result) for entry, result in results.items()}
    return halving.Search("", None, [{}] * 3, 0, [5, 15, 45], validated)


@pytest.mark.parametrize(("best_epoch", "length"), [(40, 45), (16, 45), (15, 15), (3, 5)])
@pytest.mark.parametrize("short_loss", [0.1, 0.25])
def test_the_curve_of_the_longest_trial_chooses_the_length(best_epoch, length, short_loss):
    search = searched({(1, 15): (short_loss, 14), (1, 45): (0.2, best_epoch), (0, 45): (0.3, 44)})
    assert search.winner == (1, length)


def test_a_candidate_that_was_not_promoted_wins_at_its_own_length():
    assert searched({(2, 5): (0.1, 5), (1, 15): (0.2, 15), (1, 45): (0.3, 40)}).winner == (2, 5)


def test_a_slow_learner_that_leads_brings_no_other_into_the_last_round():
    assert searched({(0, 15): (0.1, 15), (1, 15): (0.2, 15), (2, 15): (0.3, 15)}).entrants(2) == [(0, 45)]


def test_a_trial_reports_the_epoch_that_the_estimator_keeps():
    noise = np.random.default_rng(1).normal(size=240)
    rows = table(X, AMOUNT + 3 * noise)
    ready = trials.encoded(splits.split(rows, "regression", 3, 0)[0].seen)
    trial = trials.Trial("regression", {**SMALL, "max_iter": 30}, 5)
    member = trials._single(trial, ready).members[0]
    fold = ready.seen.folds[-1]
    kept_loss = member.model.evaluate(*ready.features.part(ready.encoder, fold, fold.held_out))
    best_epoch = trials.validate(trial, ready).best_epoch
    assert best_epoch < len(member.validation_loss_curve)
    assert member.validation_loss_curve[best_epoch - 1] == pytest.approx(kept_loss, rel=1e-5)


def test_a_budget_of_time_reaches_the_last_round_and_is_kept(monkeypatch):
    search, spent = halved(monkeypatch, 1000, 300)
    assert 250 < spent + 10 * 9 <= 300 and {epochs for _, epochs in search.results} == {1, 3, 9}
    assert list(halved(monkeypatch, 1000, 0.1)[0].results) == [(0, 1)]


def test_the_code_builds_the_winner(result):
    exec(result.code, names := {})
    assert names["model"].get_params() == result.estimator().get_params()
    assert names["model"].max_iter == 8 and names["model"].fit(X, LABEL).score(X, LABEL) > 0.9


def test_a_large_table_is_sampled_and_it_says_so():
    assert [splits.row_limit(Values(np.empty((0, n)))) for n in (20, 800, 50_000)] == [20_000, 5_000, 2_000]
    labels = np.c_[AMOUNT > 0, X["b"] == "p"]
    found = thinned.study(X, labels, max_rows=150, **QUICK)
    assert "150 of the 240 rows" in str(found) and found.task == "classification"
    assert found.with_dropout.loss < found.constant_loss < 0.75


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (39, {}, "at least 40 rows"),
        (240, {"folds": 2}, "folds must be at least 3"),
        (240, {"margin": 2}, "margin, a share of the loss, must"),
        (240, {"seconds": 0}, "seconds must lie"),
        (240, {"task": "classification"}, "make the task regression"),
        (240, {"groups": np.arange(240) % 2}, "at least 3 groups"),
        (240, {"groups": [1, 2, 3]}, "one entry for each"),
        (240, {"times": np.arange(240) // 80}, "3 different times"),
        (240, {"times": np.arange(240), "groups": np.arange(240)}, "would do nothing"),
        (240, {"with_dropout": {"effort": "quick"}}, "cannot fix effort"),
        (240, {"with_dropout": {"loss": "huber"}}, "with_dropout cannot fix loss"),
    ],
)
def test_mistakes(rows, options, message):
    with pytest.raises(ValueError, match=message):
        thinned.study(X[:rows], AMOUNT[:rows], **options)


def side_by_side(n_jobs=2, **options):
    return thinned.study(X, LABEL, **{**QUICK, "n_jobs": n_jobs}, **options).to_json()


def test_processes_give_the_same_result(result):
    assert side_by_side() == result.to_json()


@needs_fork
def test_a_child_forked_after_a_study_gives_the_same_result_and_leaves_no_process(result):
    side_by_side()
    assert in_forked_child(lambda: (side_by_side(), multiprocessing.active_children())) == (
        result.to_json(),
        [],
    )


@needs_fork
def test_a_child_of_os_fork_keeps_off_its_parents_pool_though_it_is_first_to_load_the_study():
    script = """
import os
from thinned import Model

if not os.fork():
    from thinned.studies.workers import workers

    with workers(2, None, None) as run:
        print(run("", [(os.getpid,)] * 2) == [os.getpid()] * 2, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_python("-c", script).stdout.split() == ["True"]


@pytest.mark.filterwarnings("ignore:.*been cancelled")
def test_threads_study_at_once_and_one_that_fails_leaves_the_others(result):
    with ThreadPoolExecutor(3) as pool:
        good = [pool.submit(side_by_side, n_jobs) for n_jobs in (2, 5)]
        with pytest.raises(ZeroDivisionError):
            pool.submit(side_by_side, progress=lambda *_: 1 / 0).result()
        assert [future.result() for future in good] == [result.to_json()] * 2


def test_a_dask_cluster_gives_the_same_result(result):
    dask, distributed = map(pytest.importorskip, ("dask", "distributed"))
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "processes": True}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local, **quiet) as cluster:
        defaults = set()  # the program's other Dask work must not move to this cluster
        found = side_by_side(
            scheduler=cluster.scheduler_address,
            progress=lambda *_: defaults.add(dask.config.get("scheduler", None)),
        )
        assert cluster.scheduler.n_tasks >= 18
    assert (found, defaults) == (result.to_json(), {None})


def test_a_scheduler_that_is_not_there(monkeypatch):
    dask = pytest.importorskip("dask")
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))  # held and not listening, so that nobody else can have the port
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="No Dask scheduler answers"):
            thinned.study(X, LABEL, scheduler=address, **QUICK)
        monkeypatch.setitem(sys.modules, "distributed", None)
        with pytest.raises(ImportError, match=r"pip install 'dask\[distributed\]'"):
            thinned.study(X, LABEL, scheduler=address, **QUICK)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(space, "lengths", lambda rows: [2, 4])
    X.assign(level=LABEL).to_csv("t.csv", index=False)
    command = "study t.csv --target level --trials 1 --folds 3 --jobs 1 "
    done = CliRunner().invoke(
        app, command + "--margin 0.05 --json s.json --report s.html --out m.safetensors"
    )
    assert done.exit_code == 0, done.output
    found = json.loads((tmp_path / "s.json").read_text())
    assert found["margin"] == 0.05 and found["conclusion"] in done.stdout
    assert found["code"] in done.stdout and "Search" in done.stderr and "Search" not in done.stdout
    assert "<bdi>t.csv</bdi> · classification of <bdi>level</bdi>" in (tmp_path / "s.html").read_text(
        encoding="utf-8"
    )
    assert thinned.load("m.safetensors").max_iter == found["best_settings"]["max_iter"]
    assert CliRunner().invoke(app, "predict m.safetensors t.csv").stdout.count("\n") == 241
    refused = CliRunner().invoke(app, command + "--report t.csv")
    assert refused.exit_code == 1 and "would replace" in refused.stderr and refused.stderr.count("\n") == 1


def test_groups_that_share_copies_are_tested_together():
    random = np.random.default_rng(0)
    X = np.tile(random.normal(size=(100, 3)), (2, 1))
    table = splits.Dataset(*Schema.learn(X), X[:, 0], groups=np.arange(200) // 5)
    for fold in splits.outer_indices(table, "regression", 5, 0):
        assert not set(fold.test % 100) & set(fold.seen % 100)
