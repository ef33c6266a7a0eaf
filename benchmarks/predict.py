"""Time prediction on 10,000 rows and on one, with the same weights in every library."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.results import Record
from benchmarks.timing import in_own_process, seconds
from benchmarks.workloads import WORKLOADS, Workload

CONTENDERS = ["thinned", "torch", "onnxruntime"]
SIZES = ["10,000 rows", "one row"]


def trained_weights(workload: Workload, data: Path) -> dict[str, np.ndarray]:
    """The weights after 100 steps: training changes how many units are zero."""
    from benchmarks.contenders.with_thinned import Trainer

    brief = replace(workload, steps=100)
    trainer = Trainer(brief, *brief.training_rows(data))
    trainer.epoch()
    return dict(trainer.model.state_dict())


def time_predictions(
    contender: str, workload: Workload, weights: dict[str, np.ndarray], data: Path
) -> dict[str, tuple[float, np.ndarray]]:
    """For each size, the median milliseconds of a call, and the outputs of the calls that warmed it up."""
    predict = import_module(f"benchmarks.contenders.with_{contender}").predictor(workload, weights)
    X = workload.test_rows(data)
    results = {}
    for size, batches in zip(SIZES, ([X] * 6, np.split(X[:600], 600)), strict=True):
        warm_up = len(batches) // 6
        outputs = np.concatenate([predict(batch) for batch in batches[:warm_up]])
        results[size] = (
            1e3 * statistics.median(seconds(predict, batch) for batch in batches[warm_up:]),
            outputs,
        )
    return results


def run(data: Path, workloads: list[str]) -> Iterator[tuple[str, Record]]:
    for name in workloads or WORKLOADS:
        weights = in_own_process(trained_weights, WORKLOADS[name], data)
        runs = {
            who: in_own_process(time_predictions, who, WORKLOADS[name], weights, data) for who in CONTENDERS
        }
        times: dict[str, dict[str, float]] = {size: {} for size in SIZES}
        for size in SIZES:
            _, ours = runs["thinned"][size]
            for who in CONTENDERS:
                times[size][who], theirs = runs[who][size]
                message = f"thinned and {who} disagree on {size} of {name}"
                np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, equal_nan=False, err_msg=message)
        yield name, {"ms": times}
