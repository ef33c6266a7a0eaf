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
from thinned.studies import course, halving, space, splits, trials
from thinned.studies.result import corrected_interval
from thinned.tabular.schema import ReadTable, Schema
from thinned.tabular.values import Values

SMALL = {"hidden_layer_sizes": (16,), "max_iter": 8, "learning_rate_init": 0.02}
QUICK = {"trials": 2, "folds": 3, "n_jobs": 1, "with_dropout": SMALL, "without_dropout": SMALL}
chance = np.random.default_rng(0)
X = pd.DataFrame({"a": chance.normal(size=240), "b": chance.choice(["p", "q"], 240)})
AMOUNT = X["a"] + (X["b"] == "p") + chance.normal(0, 0.1, 240)
LABEL = np.where(AMOUNT > 0.5, "high", "low")


def table(X, y, **more):
    return splits.Table(*Schema.learn(X), np.asarray(y), **more)


@pytest.fixture(scope="module")
def result():
    return thinned.study(X, LABEL, **QUICK)


def test_the_interval_is_widened_for_overlapping_folds():
    # Variance 2.5 times (1/5 + 1/4), and t = 2.7764 for 4 degrees of freedom.
    assert corrected_interval([1, 2, 3, 4, 5]) == pytest.approx((3 - 2.9448, 3 + 2.9448), abs=1e-3)


@pytest.mark.parametrize(
    ("losses", "constant", "verdict"),
    [
        ([0.3, 0.41, 0.5], [0.9, 1, 1.1], "helps"),
        ([0.5, 0.61, 0.7], [0.9, 1, 1.1], "hurts"),
        ([0.3, 0.52, 0.5], [0.9, 1, 1.1], "unclear"),
        ([0.3, 0.41, 0.5], [0.3, 0.4, 0.5], "unclear"),  # less bad, and still of no use
    ],
)
def test_the_verdict(result, losses, constant, verdict):
    with_ = dataclasses.replace(result.with_dropout, losses=losses)
    without = dataclasses.replace(result.without_dropout, losses=[0.4, 0.5, 0.6])
    changed = dataclasses.replace(
        result, with_dropout=with_, without_dropout=without, constant_losses=constant
    )
    found = json.loads(changed.to_json())
    assert (changed.verdict, found["verdict"]) == (verdict, verdict)
    assert found["interval"][0] < found["effect"] == pytest.approx(0.5 - np.mean(losses))
    assert bool(found["best_settings"]["dropout"]) == (np.mean(losses) < 0.5)


def test_noise_beats_no_constant():
    found = thinned.study(X, np.random.default_rng(1).permutation(LABEL), **QUICK)
    assert found.verdict == "unclear" and "no network clearly beats a constant" in str(found)
    assert found.constant_loss == pytest.approx(np.log(2), abs=0.01)


def test_heavy_dropout_hurts_a_smooth_function():
    heavy = {**SMALL, "dropout": 0.8, "input_dropout": 0.8}
    found = thinned.study(X, AMOUNT, **{**QUICK, "folds": 6, "with_dropout": heavy})
    assert (found.task, found.verdict) == ("regression", "hurts")
    assert found.loss_by_rate[0.0] < found.loss_by_rate[0.8]
    calibration = found.without_dropout.calibration
    assert calibration.observed == pytest.approx(calibration.claimed, abs=0.15)


def test_the_same_settings_still_train_different_networks():
    same = {**SMALL, "dropout": 0.2, "input_dropout": 0.0, "dropout_kind": "standard", "weight_decay": 0.1}
    found = thinned.study(X, LABEL, **{**QUICK, "with_dropout": same, "without_dropout": same})
    assert found.with_dropout.winners == found.without_dropout.winners
    assert not set(found.with_dropout.losses) & set(found.without_dropout.losses)
    assert found.beats_constant and found.verdict == "unclear"


def test_the_arms_search_the_same_widths_and_decays():
    with_, without = (space.candidates(arm, 14, {}, 3) for arm in space.ARMS)
    for a, b in zip(with_, without, strict=True):
        assert (a["hidden_layer_sizes"], a["weight_decay"]) == (b["hidden_layer_sizes"], b["weight_decay"])
        assert a["dropout"] and not b["dropout"] and not b["input_dropout"]
    assert len({a["dropout_kind"] for a in with_}) >= 4


def test_each_row_is_tested_once_and_rare_classes_always_train():
    strata = np.repeat([0, 1, 2, 3], [50, 30, 3, 2])
    found = splits.places(table(X[:85], strata), "classification", 3, 0)
    assert sorted(np.concatenate([test for _, _, test in found])) == list(range(83))
    for parts in found:
        assert sorted(np.concatenate(parts)) == list(range(85)) and set(strata[parts[0]]) == {0, 1, 2, 3}


def test_test_rows_play_no_part_in_encoding_stopping_or_choosing(monkeypatch):
    monkeypatch.setattr(course, "_sweep", lambda *_: {})
    planned, plan = [], halving.plan
    monkeypatch.setattr(halving, "plan", lambda *a: planned.append(plan(*a)) or planned[-1])
    tested = splits.places(table(X, AMOUNT), "regression", 3, 0)[0].test
    wrecked, y = X.copy(), AMOUNT.copy()
    wrecked.loc[tested, "a"] += 50
    y[tested] = -9.0
    before, after = thinned.study(X, AMOUNT, **QUICK), thinned.study(wrecked, y, **QUICK)
    assert planned[0][0].losses == planned[2][0].losses and planned[0][1].losses != planned[2][1].losses
    assert after.with_dropout.losses[0] > 100 * before.with_dropout.losses[0]


def test_a_trial_is_the_public_estimator_and_its_winner_trains_again_to_the_same_weights():
    fold = splits.split(table(X, AMOUNT), "regression", 3, 0)[0]
    train, stop, test = splits.places(table(X, AMOUNT), "regression", 3, 0)[0]
    public = thinned.DropoutRegressor(**SMALL, dropout=0.4, n_networks=1, random_state=5)
    public.fit(X.iloc[train], AMOUNT[train], X_val=X.iloc[stop], y_val=AMOUNT[stop])
    found = trials.examine(trials.Trial("regression", {**SMALL, "dropout": 0.4}, 5), fold, portray=True)
    error = np.mean((public.predict(X.iloc[test]) - AMOUNT[test]) ** 2) / np.var(AMOUNT[train])
    assert found.loss == pytest.approx(error, rel=1e-4)
    assert found.curves.validation == public.validation_loss_curve_
    assert found.curves.training_dropout_off[-1] < found.curves.training[-1] / 2


def test_groups_and_copies_stay_in_one_part():
    groups = np.arange(240) % 40
    for each in table(X, AMOUNT, groups=groups), table(X.iloc[groups], AMOUNT[groups]):
        for parts in splits.places(each, "regression", 4, 0):
            assert sum(len(set(groups[part])) for part in parts) == 40


def test_copies_of_noise_teach_nothing():
    rows = np.arange(240) % 40
    noise = np.random.default_rng(2).normal(size=(40, 21))[rows]
    assert not thinned.study(noise[:, 1:], noise[:, 0], **QUICK).beats_constant


def test_under_time_order_each_part_follows_the_one_before():
    times = pd.Series(pd.date_range("2020-01-01", periods=120).repeat(2)).sample(frac=1, random_state=0)
    moments = times.to_numpy()
    for train, validation, test in splits.places(table(X, AMOUNT, times=moments), "regression", 3, 0):
        assert (
            moments[train].max()
            < moments[validation].min()
            <= moments[validation].max()
            < moments[test].min()
        )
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


def test_a_wild_target_takes_no_part():
    with pytest.warns(UserWarning, match="far beyond"):
        found = thinned.study(X, np.append(AMOUNT[:-1], 1e6), **QUICK)
    assert found.without_dropout.loss < 0.3


def halved(monkeypatch, candidates, seconds):
    """Two searches, on a clock that ticks once for each epoch. Later candidates are better."""
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(halving, "time", clock)

    def run(stage, calls):
        clock.now += sum(call[1].settings["max_iter"] for call in calls)
        return [-call[1].settings["k"] - (call[1].settings["max_iter"] == 3) / 2 for call in calls]

    options = [{"k": k} for k in range(candidates)]
    searches = [halving.Search("", splits.Split(None, None), options, k, [1, 3, 9]) for k in range(2)]
    halving.halve(searches, run, 0, seconds, later=10)
    assert searches[0].losses == searches[1].losses
    return searches[0], clock.now


def test_halving_promotes_the_best_third_and_the_slow_learner(monkeypatch):
    search, _ = halved(monkeypatch, 9, None)
    assert list(search.losses)[9:] == [(8, 3), (7, 3), (6, 3), (8, 9), (0, 9)]
    assert search.winner == (8, 3)


def test_a_budget_of_time_reaches_the_last_round_and_is_kept(monkeypatch):
    search, spent = halved(monkeypatch, 1000, 300)
    assert 250 < spent + 10 * 9 <= 300 and {epochs for _, epochs in search.losses} == {1, 3, 9}
    assert list(halved(monkeypatch, 1000, 0.1)[0].losses) == [(0, 1)]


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
        with pytest.raises(ImportError, match=r"pip install 'thinned\[dask\]'"):
            thinned.study(X, LABEL, scheduler=address, **QUICK)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(space, "lengths", lambda rows: [2, 4])
    X.assign(level=LABEL).to_csv("t.csv", index=False)
    command = "study t.csv --target level --trials 1 --folds 3 --jobs 1 "
    done = CliRunner().invoke(app, command + "--json s.json --report s.html --out m.safetensors")
    assert done.exit_code == 0, done.output
    found = json.loads((tmp_path / "s.json").read_text())
    assert found["code"] in done.stdout and "Search" in done.stderr and "Search" not in done.stdout
    assert "t.csv · classification of level" in (tmp_path / "s.html").read_text(encoding="utf-8")
    assert thinned.load("m.safetensors").max_iter == found["best_settings"]["max_iter"]
    assert CliRunner().invoke(app, "predict m.safetensors t.csv").stdout.count("\n") == 241
    refused = CliRunner().invoke(app, command + "--report t.csv")
    assert refused.exit_code == 1 and "would replace" in refused.stderr and refused.stderr.count("\n") == 1
