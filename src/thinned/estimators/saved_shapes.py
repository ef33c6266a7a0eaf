"""The shapes of the arrays in an estimator's file.

They are checked before any arithmetic, because two arrays of the wrong shapes broadcast to the product of
their sizes. Each block of an encoder checks its own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thinned.model.descriptions import require

# Each word is an axis: a size, a name that has one size throughout the part, or _ for any size.
_SHAPES = {
    "task": {"centre": "targets", "scale": "targets", "floor": "targets", "classes": "outputs"},
    "calibration": {
        "weights": "targets 3",
        "anchors": "targets anchors",
        "shapes": "targets anchors _",
        "bounds": "2 targets",
        "floors": "targets",
        "class_scores": "_",
        "class_sizes": "outputs",
    },
    "novelty": {
        **dict.fromkeys(["columns", "is_category", "knows_blanks", "low", "high", "spread"], "columns"),
        **dict.fromkeys(["sentinel_columns", "sentinels"], "sentinels"),
        "worth": "columns targets",
    },
    "familiarity": {
        **dict.fromkeys(["numeric", "gap_surprise", "mean"], "numeric"),
        **dict.fromkeys(["quantiles", "scales"], "3 numeric"),
        **dict.fromkeys(["sentinel_columns", "sentinels", "sentinel_surprise"], "sentinels"),
        **dict.fromkeys(["variances", "categorical", "starts", "surprises", "held_out"], "_"),
        **dict.fromkeys(["keys", "are_borderline"], "words"),
        "components": "_ numeric",
        "usual": "2 3",
    },
}


def check(state: Mapping[str, Any], outputs: int) -> None:
    """Raise ValueError for an array of the wrong shape. `outputs` is the last layer's width."""
    known = {"2": 2, "3": 3, "outputs": outputs, "targets": outputs // 2}
    for part, shapes in _SHAPES.items():
        _check_part(part, state[part] or {}, shapes, known)
    scores = "_ targets" if state["task"]["task"] == "numbers" else "_"
    _check_part("calibration", state["calibration"] or {}, {"scores": scores}, known)
    _check_part("state", state, {"shift": "outputs", "importances": "_"}, known)


def _check_part(
    part: str, saved: Mapping[str, Any], shapes: Mapping[str, str], known: Mapping[str, int]
) -> None:
    sizes = dict(known)
    for name, axes in shapes.items():
        if (array := saved.get(name)) is None:
            continue
        fault = f"the arrays of its {part} do not fit each other: {name!r} has the wrong shape"
        require(isinstance(array, np.ndarray) and array.ndim == len(axes.split()), fault)
        for axis, size in zip(axes.split(), array.shape, strict=True):
            require(axis == "_" or sizes.setdefault(axis, size) == size, fault)
