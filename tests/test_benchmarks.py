"""The docs show what the benchmarks recorded."""

import ctypes
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from benchmarks import (
    ablation,
    crossings,
    large,
    publish,
    results,
    sections,
    suite,
    suite_sections,
    synthetic,
)
from benchmarks.__main__ import COMMANDS, build_parser
from benchmarks.suite_data import NamedDataset

from thinned import DropoutClassifier, DropoutRegressor

ROOT = Path(__file__).parent.parent


def race(**steps):
    return {name: {"ms_per_step": step, "nonzero_shares": [1.0, 0.5]} for name, step in steps.items()}


def fitted(table, contender, loss, seconds, loss_from_index=False):
    return results.stamped({"rows": 100, "classes": 2, **locals()})


@pytest.fixture
def measured():
    workload = {
        "widths": [8, 4, 2],
        "activation": "ReLU",
        "batch": 8,
        "input_dropout": 0,
        "hidden_dropout": 0.5,
    }
    runs = [
        race(thinned=1, jax=2, torch=9),
        race(thinned=2, jax=10, torch=8),
        race(thinned=4, jax=12, torch=20),
    ]
    fits = [
        fitted("easy", "standard", 0.1, 1),
        fitted("easy", "catboost", 1.0, 4, loss_from_index=True),
        fitted("hard", "standard", 3.6, 2),
        fitted("hard", "catboost", 2.0, 2, loss_from_index=True),
        fitted("alone", "standard", 9.0, 50),
    ]
    return {
        "train": {"tiny": results.stamped({"workload": workload, "runs": runs})},
        "suite": {f"{x['table']}, {x['contender']}": x for x in fits},
    }


def test_the_docs_match_the_recorded_results():
    assert publish.stale(ROOT, results.read()) == [], "Run `python -m benchmarks publish`."


def test_every_section_has_a_region():
    pages = [(ROOT / page).read_text(encoding="utf-8") for page in publish.PAGES]
    assert {match[2] for page in pages for match in publish.REGION.finditer(page)} == set(sections.SECTIONS)


def test_the_gain_of_a_kind_is_paired_by_seed():
    def kind(errors):
        scores = {"error": errors, "log_loss": [1, 1], "train_error": [0, 0], "seconds": [1, 1]}
        return results.stamped({"rate": 0.5, "lr": 0.01, **scores})

    table, _ = sections.SECTIONS["kinds"]({"none": kind([0.1, 0.2]), "standard": kind([0.09, 0.17])})
    assert "| `Dropout` | 0.5 | 0.01 | 13.00 ± 4.00 | 2.00 ± 1.00 |" in table


def test_a_lead_is_taken_within_each_run(measured):
    row = sections.train(measured["train"])[0].splitlines()[-1]
    assert row.endswith("| 2.00 | 10.0 | 9.00 | 3.00\N{MULTIPLICATION SIGN} (2.00 to 4.00) |")


def test_the_suite_floors_easy_wins_and_shows_every_table(measured):
    summary, notes = suite_sections.summary(measured["suite"])
    [tables] = suite_sections.tables(measured["suite"])
    assert "| thinned | 1.200 | 1 of 2 | 1.80 (`hard`) | 3.00 | 0.500 | 0.625 |" in summary
    assert "index.csv" in notes
    assert [line.split()[1] for line in tables.splitlines()[2:]] == ["alone", "easy", "hard"]


def test_the_suites_standard_error_is_that_of_each_seeds_mean(measured):
    records = measured["suite"]
    records["easy, standard"]["seed_losses"] = {"11": 0.05, "12": 0.15}
    records["hard, standard"]["seed_losses"] = {"11": 2.5, "12": 4.9}
    # With the easy table at the floor, the seeds' means are 1.0 and 1.4.
    summary, notes = suite_sections.summary(records)
    assert "| thinned | 1.200 ± 0.200 |" in summary
    assert "seeds are 11, 12." in notes


def test_the_suite_averages_over_seeds_and_splits(monkeypatch):
    table, _ = synthetic.draw("pure_noise", 0)
    monkeypatch.setattr(suite, "fit", lambda who, table, train, seed: lambda rows: table.y[rows] + seed)
    record = suite.measure("standard", table, [1, 2, 6], None)
    assert record["seed_losses"] == pytest.approx({"1": 1, "2": 2, "6": 6})
    assert record["loss"] == pytest.approx(3)


def test_bagged_catboost_is_compared_on_the_first_split_only(measured):
    records = measured["suite"]
    without = suite_sections.summary(records), suite_sections.tables(records)
    assert suite_sections.bagged_summary(records) == []
    records["hard, standard"]["split_losses"] = [2.7, 4.5]
    records["hard, bagged_catboost"] = fitted("hard", "bagged_catboost", 3.0, 20) | {"split_losses": [3.0]}
    assert "0.900 of bagged CatBoost's, in 0.100 of its CPU time" in suite_sections.bagged_summary(records)[0]
    assert "| hard | 0.900 | 2.700 | 3.000 | 20.0 |" in suite_sections.bagged_tables(records)[0]
    assert (suite_sections.summary(records), suite_sections.tables(records)) == without


def test_large_tables_are_summarised_by_group_and_seed():
    fits = [
        fitted("flights", "standard", 2.5, 8) | {"seed_losses": {"1": 1, "2": 4}, "file": 3},
        fitted("flights", "lightgbm", 1.0, 1),
        fitted("insteval", "standard", 0.8, 1) | {"seed_losses": {"1": 0.8, "2": 0.8}, "file": 3},
        fitted("insteval", "lightgbm", 3.2, 2),
        fitted("births", "standard", 1.0, 1) | {"seed_losses": {"1": 1}, "file": 3},
        fitted("births", "lightgbm", 2.0, 1),
        fitted("diamonds", "lightgbm", 1.0, 1),
        results.stamped(
            {"rows": 1000, "source": "python", "table_mb": 80, "before": 240, "peak": 400, "seconds": 9}
        ),
    ]
    records = dict(enumerate(fits))
    summary, _, tables = sections.SECTIONS["large"](records)
    # The seeds' geometric means are 0.5 and 1.
    assert summary.splitlines()[2:] == [
        "| Thousands of categories | 0.791 ± 0.250 | 1 of 2 | 2.500 (`flights`) | 2.00 |",
        "| The others | 0.500 | 1 of 1 | 0.500 (`births`) | 1.00 |",
    ]
    assert [line.split()[1] for line in tables.splitlines()[2:]] == ["flights", "insteval", "births"]
    memory = sections.SECTIONS["large-memory"](records)[0]
    assert memory.endswith("| 1,000 | a frame | 80.0 | 400 | 5.00 | 160 | 2.00 | 9.00 |")


def test_the_target_means_for_lightgbm_see_neither_their_own_row_nor_the_test_rows():
    pytest.importorskip("sklearn", minversion="1.9")  # An older TargetEncoder takes no splitter.
    generator = np.random.default_rng(0)
    X = pd.DataFrame({"code": generator.integers(1000, size=3000).astype(str)})
    table = NamedDataset("noise", True, X, generator.normal(size=3000))
    train, test = np.split(generator.permutation(3000), [2000])
    means = large.for_lightgbm(table, train).X["code"].to_numpy()
    for rows in [train, test]:
        assert abs(np.corrcoef(means[rows], table.y[rows])[0, 1]) < 0.1


def test_an_ablation_is_paired_by_table_and_seed():
    def record(is_synthetic, default, without):
        runs = {"default": {"losses": default, "seconds": [2, 4]}}
        runs["without"] = {"racing": {"losses": without, "seconds": [1, 2]}}
        return results.stamped({"synthetic": is_synthetic, "seeds": [1, 2], **runs})

    records = {
        "steady": record(False, [1, 10], [1, 10]),
        "noisy": record(False, [1, 10], [np.exp(0.2), 10 * np.exp(-0.2)]),
        "rule": record(True, [1, 3], [2, 6]),
    }
    row = sections.ablation(records)[0].splitlines()[-1]
    assert row == "| racing | 1.000 ± 0.100 | 0.50 ± 0.00 | 2.000 ± 0.000 |"


@pytest.fixture(scope="module")
def predictions_and_default():
    table, split = synthetic.draw("noise_columns", 0)
    table = table._replace(X=table.X.iloc[:, :30])
    # Only the guarded recipe trains with consistency, and it enters the blend where every column is weak.
    weak, _ = synthetic.draw("weak_columns", 0)

    def predictions():
        model = DropoutRegressor(random_state=0, n_networks=2, n_jobs=1).fit(table.X[:400], table.y[:400])
        classifier = DropoutClassifier(random_state=0, n_networks=2, n_jobs=1).fit(weak.X[:200], weak.y[:200])
        rows = table.X.iloc[split.test[:20]]
        probabilities = classifier.predict_proba(weak.X[-20:])
        return model.predict(rows).tolist(), model.recipes_.folds.tolist(), probabilities.tolist()

    return predictions, predictions()


@pytest.mark.parametrize("stage", ablation.STAGES)
def test_every_switch_of_the_ablation_changes_the_fit(stage, predictions_and_default):
    predictions, default = predictions_and_default
    with ablation.STAGES[stage]():
        assert predictions() != default


def test_a_new_record_makes_its_pages_and_chart_stale(measured, tmp_path):
    (tmp_path / "docs" / "images").mkdir(parents=True)
    for page in publish.PAGES:
        shutil.copy(ROOT / page, tmp_path / page)
    publish.publish(tmp_path, measured)
    assert publish.stale(tmp_path, measured) == []
    measured["suite"]["hard, standard"]["loss"] = 1.0
    assert publish.stale(tmp_path, measured) == ["README.md", "docs/accuracy.md", "suite.svg"]


def test_a_figure_does_not_outlive_its_record():
    page = publish.rewritten(ROOT, "docs/accuracy.md", {})
    regions = [match[0].splitlines()[1:-1] for match in publish.REGION.finditer(page)]
    assert regions
    assert all(lines == ["", publish.NO_RECORDS, ""] for lines in regions)


def test_every_command_records_and_every_record_has_a_command():
    parser = build_parser()
    for command in COMMANDS:
        assert parser.parse_args([command, "--record"]).record
    assert set(results.read()) <= set(COMMANDS)


def test_merges_at_once_lose_nothing(tmp_path):
    path = tmp_path / "results.json"
    path.write_text(json.dumps({"suite": {"0": {"loss": -1}}, "train": {"kept": {}}}))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: results.merge("suite", str(k), {"loss": k}, path), range(12)))
    assert results.read(path) == {"suite": {str(k): {"loss": k} for k in range(12)}, "train": {"kept": {}}}


def test_a_profile_has_a_column_for_each_number_of_threads():
    record = results.stamped({"threads": {"1": {"a": 4.0, "step": 5.0}, "2": {"a": 2.0, "step": 3.5}}})
    lines = sections.profile({"tiny": record})[0].splitlines()
    assert lines[0] == "| `tiny` | 1 thread | 2 threads |"
    assert lines[2:] == ["| a | 4.0 | 2.0 |", "| step | 5.0 | 3.5 |"]


def test_a_line_crosses_once_for_each_thread_that_lacks_its_last_write():
    state = np.zeros((crossings.SLOTS + 1, 2), np.int64)
    pointer = state.ctypes.data_as(ctypes.POINTER(ctypes.c_int64))
    touch = crossings.compiled_touch()

    def crossed(thread, address, size, writes=False):
        state[-1] = thread, 0
        touch.ctypes(pointer, address, size, writes)
        return state[-1, crossings.CROSSED]

    assert crossed(1, 640, 128) == 0  # Nobody has written these two lines.
    assert crossed(0, 640, 128, writes=True) == 0
    assert crossed(1, 700, 8) == 128  # It straddles both.
    assert crossed(1, 640, 128) == 0
    assert crossed(15, 640, 4) == 64
    assert crossed(1, 640, 4, writes=True) == 0
    assert crossed(0, 640, 128) == 64
    assert crossed(0, 640 + 64 * crossings.SLOTS, 4) == 0  # This line has the same slot.
