"""Score the estimators at their defaults on raw tables, beside boosted trees and scikit-learn's MLP."""

import statistics
import sys
import warnings
from pathlib import Path
from typing import Any

from benchmarks.report import print_table
from benchmarks.timing import in_own_process

CONTENDERS = ["thinned", "boosted trees", "scikit-learn MLP"]
COVERAGE = 0.9


def score_tables(contender: str, data: Path, others: bool, threads: int) -> dict[str, dict[str, float]]:
    """Each table's figures, as means over the splits."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import ShuffleSplit
    from threadpoolctl import threadpool_limits

    from benchmarks import datasets, estimators

    results = {}
    splitter = ShuffleSplit(1 if others else 3, test_size=0.2, random_state=0)
    for name, table in (datasets.others if others else datasets.five)(data).items():
        if contender != "thinned":
            table = table._replace(X=estimators.tidied(table.X))
        splits = list(splitter.split(table.X))
        spare = estimators.build(contender, table.classify, threads, max_iter=1)
        with threadpool_limits(threads):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                spare.fit(*estimators.rows(table, splits[0][0]))  # imports and compiles, off the clock
            runs = [
                estimators.score(
                    estimators.build(contender, table.classify, threads), table, *split, COVERAGE
                )
                for split in splits
            ]
        results[name] = {key: statistics.mean(each[key] for each in runs) for key in runs[0]}
        print(f"{name}: {contender}, loss {results[name]['loss']:.4f}", file=sys.stderr)
    return results


def run(data: Path, others: bool, threads: int) -> dict[str, Any]:
    scores = {who: in_own_process(score_tables, who, data, others, threads) for who in CONTENDERS}
    ours, trees = scores["thinned"], scores["boosted trees"]
    ratios = {
        who: {name: scores[who][name]["loss"] / trees[name]["loss"] for name in trees} for who in scores
    }
    means = {who: statistics.geometric_mean(ratios[who].values()) for who in scores}
    totals = {who: sum(score["seconds"] for score in scores[who].values()) for who in scores}

    rows = [
        [
            name,
            *(loss_text(scores[who][name]["loss"]) for who in scores),
            f"{ratios['thinned'][name]:.3f}",
            f"{ours[name]['coverage']:.1%}",
        ]
        for name in trees
    ]
    print_table(["Log loss or RMSE", *scores, "thinned / trees", f"Coverage at {COVERAGE:.0%}"], rows)
    print_table(
        [
            "Contender",
            "Loss over the trees' (geometric mean)",
            f"Seconds for {len(trees)} fits, threads: {threads}",
        ],
        ([who, f"{means[who]:.3f}", totals[who]] for who in scores),
    )
    return {
        "threads": threads,
        "scores": scores,
        "ratios": ratios,
        "geometric_means": means,
        "seconds": totals,
    }


def loss_text(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 999.5 else f"{loss:#.4g}"
