"""Time what leaves whole units out of `paper`: a step with NodeDropout, and Monte Carlo samples."""

import statistics
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.predict import trained_weights
from benchmarks.report import print_table, ratio
from benchmarks.timing import in_own_process, lead, race, seconds, step_times, time_workload
from benchmarks.workloads import WORKLOADS, Workload

SAMPLES, ROWS = 100, 1000


def time_samples(
    contender: str, workload: Workload, weights: dict[str, np.ndarray], data: Path
) -> dict[str, float]:
    """The median of three calls after a first, whose spread shows that dropout is on."""
    sample = import_module(f"benchmarks.contenders.with_{contender}").sampler(workload, weights)
    X = workload.test_rows(data)[:ROWS]
    spread = float(sample(X, SAMPLES).std(axis=0).mean())
    return {"seconds": statistics.median(seconds(sample, X, SAMPLES) for _ in range(3)), "spread": spread}


def run(data: Path, contenders: list[str]) -> dict[str, Any]:
    paper = WORKLOADS["paper"]
    with_nodes = replace(paper, name="paper with NodeDropout", hidden_kind="NodeDropout")
    nodes = in_own_process(time_workload, "thinned", with_nodes, data)
    ordinary = race(contenders, paper, data)
    times = step_times(ordinary)
    step_lead = lead({**times, "thinned": nodes["ms_per_step"]})
    print_table(
        [
            "ms a step",
            "thinned, NodeDropout",
            *(f"{name}, Dropout" for name in times),
            "Lead over the fastest peer",
        ],
        [["paper", nodes["ms_per_step"], *times.values(), ratio(step_lead)]],
    )

    weights = in_own_process(trained_weights, paper, data)
    samples = {who: in_own_process(time_samples, who, paper, weights, data) for who in ["thinned", "torch"]}
    sample_lead = lead({who: result["seconds"] for who, result in samples.items()})
    print_table(
        [f"{SAMPLES} samples of {ROWS:,} rows", "Seconds", "Mean standard deviation of a logit"],
        ([who, result["seconds"], result["spread"]] for who, result in samples.items()),
    )
    print(
        f"\nLead {ratio(sample_lead)}. thinned's rows share a sample's mask; PyTorch draws one for each row."
    )
    return {
        "step": {"node_dropout": nodes, "dropout": ordinary, "lead": step_lead},
        "samples": {**samples, "lead": sample_lead},
    }
