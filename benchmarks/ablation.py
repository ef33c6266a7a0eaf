"""Switch off each stage of a fit in turn, and compare its loss and CPU time with the default's.

Fits are paired by table and seed, and run on one thread. A stage is switched off by replacing its function
or its setting for the length of one fit, so the estimators need no parameter for it.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import suite, suite_data, synthetic
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset, Split
from thinned.estimators.fitting import calibration, feature_selection, presets, refitting
from thinned.estimators.fitting.trainer import OutOfFold, Trainer

# The real tables are among the suite's quickest, since each is fitted for every stage and seed.
TABLES = [
    "concrete",
    "credit_g",
    "eucalyptus",
    "healthcare_insurance",
    "qsar_fish_toxicity",
    *synthetic.PROBLEMS,
]
Switch = Callable[[], AbstractContextManager[object]]  # Within its context, one stage is off.


def _with_effort(**changes: Any) -> AbstractContextManager[object]:
    """Replace those fields of the default effort."""
    effort = dataclasses.replace(presets.EFFORTS["standard"], **changes)
    return mock.patch.dict(presets.EFFORTS, standard=effort)


def _with_recipes(**changes: Any) -> AbstractContextManager[object]:
    """Replace those fields in every recipe of the default effort."""
    recipes = presets.EFFORTS["standard"].recipes
    return _with_effort(recipes=[dataclasses.replace(recipe, **changes) for recipe in recipes])


def _without_recipe(name: str) -> AbstractContextManager[object]:
    recipes = presets.EFFORTS["standard"].recipes
    return _with_effort(recipes=[recipe for recipe in recipes if recipe.name != name])


def _no_bias(trainer: Trainer, out_of_fold: OutOfFold) -> np.ndarray:
    return np.zeros(trainer.task.outputs)


STAGES: dict[str, Switch] = {
    "model-selection": functools.partial(_with_effort, selects_models=False),
    "feature-selection": lambda: mock.patch.object(feature_selection, "candidate", return_value=None),
    "soft-threshold": functools.partial(_with_recipes, l1=0.0),
    "damping": functools.partial(_with_recipes, damping=0.0),
    "consistency": functools.partial(_with_recipes, consistency=0.0),
    "fine-tuning": functools.partial(_with_recipes, fine_tuning=0.0),
    "temperature-scaling": lambda: mock.patch.object(refitting, "scale_temperature"),
    "bias-correction": lambda: mock.patch.object(calibration, "bias", _no_bias),
    "hats-recipe": functools.partial(_without_recipe, "hats"),
    "guarded-recipe": functools.partial(_without_recipe, "guarded"),
    "fine-recipe": functools.partial(_without_recipe, "fine"),
}


def _sample(data: Path, name: str, seed: int) -> tuple[NamedDataset, Split]:
    """A real table always has its first split, and a synthetic one is drawn anew for each seed."""
    if name in synthetic.PROBLEMS:
        return synthetic.draw(name, seed)
    [table] = suite_data.load(data, [name])
    return table, table.splits()[0]


def measure(data: Path, name: str, stages: Sequence[str], seeds: Sequence[int]) -> Record:
    """The test losses and CPU seconds of one table, seed by seed, by default and without each stage."""
    default: Record = {"losses": [], "seconds": []}
    without: Record = {stage: {"losses": [], "seconds": []} for stage in stages}
    variants = [(nullcontext, default), *((STAGES[stage], without[stage]) for stage in stages)]
    for seed in seeds:
        table, split = _sample(data, name, seed)
        # The first fit of a table loads kernels, which would count against the default alone.
        if seed == seeds[0]:
            suite.fit("standard", table, split.train, seed)
        for switch, figures in variants:
            with switch():
                predict, seconds = suite.timed(partial(suite.fit, "standard", table, split.train, seed))
            figures["losses"].append(suite.loss(predict, table, split))
            figures["seconds"].append(seconds)
    is_synthetic = name in synthetic.PROBLEMS
    return {"synthetic": is_synthetic, "seeds": list(seeds), "default": default, "without": without}


def run(
    data: Path, tables: Sequence[str], stages: Sequence[str], seeds: Sequence[int]
) -> Iterator[tuple[str, Record]]:
    with threadpool_limits(1):
        for name in tables:
            record = measure(data, name, stages, seeds)
            print(f"{name}: done", file=sys.stderr)
            yield name, record
