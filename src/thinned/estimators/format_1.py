"""The state of an estimator in a file of format 1, as today's. Its networks stay as they are."""

from typing import Any

import numpy as np

from thinned.estimators.recipes import Recipe
from thinned.kernels.curves import LIMIT
from thinned.tabular.encoding.categories import NO_DATE
from thinned.tabular.schema import Schema

# Its networks have kept to one set of folds, but its checksum is of inputs in a form that no longer exists.
UNKNOWN_FOLDS = "unknown"


def _number_block(encoder: dict[str, Any]) -> dict[str, Any]:
    columns = np.array(encoder["numbers"], np.int64)
    curves = encoder["curves"]
    return {
        "block": "numbers",
        "columns": columns,
        "centres": encoder["centres"],
        "scales": encoder["scales"],
        "bend": LIMIT,  # so it only clips
        "flagged": columns[encoder["flagged"]],
        "curved": columns[[curve["number"] for curve in curves]],
        "knot_counts": np.array([len(curve["knots"]) for curve in curves], np.int64),
        "knots": np.concatenate([np.empty(0), *(curve["knots"] for curve in curves)]),
        "ranks": np.concatenate([np.empty(0), *(curve["ranks"] for curve in curves)]),
        "steps": False,
    }


def _level_block(levels: dict[str, Any]) -> dict[str, Any]:
    if levels["part"] is None:
        counts = {
            "columns": levels["column"],
            "levels": len(levels["names"]),
            "has_rare": bool(levels["has_rare"]),
        }
        return {"block": "categories", **{name: np.array([value]) for name, value in counts.items()}}
    return {
        "block": "dates",
        "columns": [levels["column"]],
        "parts": [levels["part"]],
        "levels": [[int(name) if name else NO_DATE for name in levels["names"]]],
        "has_rare": [levels["has_rare"]],
    }


def _table(encoder: dict[str, Any], source: dict[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its schema and its encoder."""
    names = {levels["column"]: levels["names"] for levels in encoder["levels"] if levels["part"] is None}
    used = {*encoder["numbers"], *(levels["column"] for levels in encoder["levels"])}
    blocks = [_number_block(encoder)] if encoder["numbers"] else []
    blocks += map(_level_block, encoder["levels"])
    return Schema.of_format_1(encoder["columns"], names, used, source).saved(), {"blocks": blocks}


def _task(parameters: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    if "classes_" in state:
        name = "labels" if state["multilabel_"] else "classes"
        return {"task": name, "classes": state["classes_"], "smoothing": parameters["label_smoothing"]}
    # The parameter may have been set anew since the fit, but the link cannot change.
    loss = "squared_error" if parameters["loss"] == "poisson" else parameters["loss"]
    return {
        "task": "numbers",
        "centre": state["target_centre_"],
        "scale": state["target_scale_"],
        "floor": np.full(len(state["target_scale_"]), 0 if state["log_link_"] else -np.inf),
        "is_flat": state["flat_"],
        "loss_name": "poisson" if state["log_link_"] else loss,
        "power": 1.5,
    }


def migrated(parameters: dict[str, Any], state: dict[str, Any], networks: int) -> dict[str, Any]:
    source = state.get("source_")
    schema, encoder = (
        (None, state["encoder_"]) if "kept" in state["encoder_"] else _table(state["encoder_"], source)
    )
    recipe = Recipe("hats").under({**parameters, "dropout": state["dropout_"]})
    record = {"held_out_loss": float("nan"), "weight": 1.0}
    return {
        "schema": schema,
        "columns": state["n_features_in_"],
        "task": _task(parameters, state),
        "encoders": [encoder],
        "teams": [{"recipe": vars(recipe), "encoder": 0, "networks": networks, **record}],
        "shift": None,
        "seed": state["seed_"],
        "calibration": state["calibration_"] or None,
        "novelty": None,
        "familiarity": None,
        "importances": None,
        "references": [],
        "tried": [{"recipe": recipe.name, "dropout": state["dropout_"], **record}],
        "folds_checksum": UNKNOWN_FOLDS if state["history_"] else "",
        "feature_names": state.get("feature_names_in_"),
        "source": source and {name: value for name, value in source.items() if name != "fields"},
    }
