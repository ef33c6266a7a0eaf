"""The settings that the two arms try. They differ in dropout and in nothing else."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thinned.estimators import DropoutClassifier
from thinned.estimators.fitting import presets
from thinned.estimators.fitting.recipes import is_auto
from thinned.kernels.matrix import ceil_div

Settings = dict[str, Any]
ARMS = ("with_dropout", "without_dropout")
_STEPS = 200  # of the shortest training
_SET_BY_THE_STUDY = {
    *("n_networks", "cv", "n_jobs", "random_state", "warm_start", "validation_fraction", "verbose"),
    *("effort", "reading", "monotonic_cst"),  # a trial is one recipe, and the arms share one encoded table
    *("loss", "label_smoothing", "class_weight", "scoring"),  # the arms' losses must be comparable
}


class _Point(NamedTuple):
    """A point of the search space. Both arms share its first three fields."""

    width: int
    weight_decay: float
    learning_rate: float
    kind: str
    rate: float
    input_rate: float


# Nine trials are too few to leave to chance. These cross three widths with weak, middling and strong
# decay, and any first few of them are varied too. Noise slows learning, so most have a higher learning
# rate than the estimators' own: with that alone, the study would find only which arm learns sooner.
_FIRST = [
    _Point(192, 1.0, 0.006, "standard", 0.2, 0.4),  # It learns slowest, so it always enters the last round.
    _Point(96, 0.3, 0.006, "standard", 0.1, 0.0),
    _Point(32, 0.02, 0.006, "dropconnect", 0.1, 0.0),
    _Point(192, 0.3, 0.002, "standard", 0.4, 0.0),
    _Point(96, 2.0, 0.006, "standard", 0.1, 0.2),
    _Point(32, 0.3, 0.002, "node", 0.1, 0.0),
    _Point(192, 0.02, 0.006, "standard", 0.4, 0.2),
    _Point(32, 2.0, 0.006, "standard", 0.05, 0.0),
    _Point(96, 0.02, 0.002, "gaussian", 0.25, 0.0),
]
_KINDS = ("standard", "standard", "standard", "node", "gaussian", "dropconnect", "concrete")


def checked(arm: str, fixed: Mapping[str, Any] | None) -> Settings:
    """Check the settings that a user has fixed for an arm. One that is None is left to the search."""
    allowed = set(DropoutClassifier().get_params()) - _SET_BY_THE_STUDY
    if wrong := sorted(set(fixed or {}) - allowed):
        raise ValueError(f"{arm} cannot fix {', '.join(wrong)}. Choose from {', '.join(sorted(allowed))}.")
    if isinstance((fixed or {}).get("dropout"), str):
        raise ValueError(f"{arm} needs a rate as its dropout. Leave it out to have it searched.")
    given = {name: value for name, value in (fixed or {}).items() if value is not None}
    if is_auto(given.get("max_iter")):
        del given["max_iter"]
    return given


def _drawn(random: np.random.Generator) -> _Point:
    rate = round(random.uniform(0.05, 0.6), 2)
    return _Point(
        width=int(random.choice([32, 64, 128, 192, 256, 384, 512])),
        weight_decay=float(f"{10 ** random.uniform(-2.5, 0.7):.2g}"),
        learning_rate=float(f"{10 ** random.uniform(-3, -2):.2g}"),
        kind=str(random.choice(_KINDS)),
        rate=rate,
        input_rate=rate / 2 * int(random.integers(3)),
    )


def candidates(arm: str, trials: int, fixed: Settings, seed: int) -> list[Settings]:
    """Return at most `trials` different settings, of which only the dropout depends on the arm."""
    random = np.random.default_rng(seed)
    found = {}
    for k in range(trials):
        point = _FIRST[k] if k < len(_FIRST) else _drawn(random)
        settings: Settings = {
            "hidden_layer_sizes": (point.width, point.width),
            "weight_decay": point.weight_decay,
            "learning_rate_init": point.learning_rate,
        }
        if arm == "with_dropout":
            settings |= {"dropout": point.rate, "input_dropout": point.input_rate, "dropout_kind": point.kind}
        else:
            settings |= {"dropout": 0.0, "input_dropout": 0.0}
        settings |= fixed
        found[repr(settings)] = settings
    return list(found.values())


def lengths(rows: int) -> list[int]:
    """Return the epochs of each round of halving. They are set in steps, which learning and time follow."""
    steps_in_epoch = ceil_div(rows, presets.PLAIN.batch_for(rows))
    shortest = int(np.clip(round(_STEPS / steps_in_epoch), 3, 15))
    return [shortest, 3 * shortest, 9 * shortest]
