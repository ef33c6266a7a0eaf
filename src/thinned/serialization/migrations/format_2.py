"""An estimator of format 2, as one of format 3: with new names for keys, and with no sentinels."""

from typing import Any

import numpy as np

from thinned.serialization import values
from thinned.serialization.container import Tensors, require, section
from thinned.serialization.migrations import models

State = dict[str, Any]

_MAX_ANCHORS = 16  # No calibration had more, and their grid takes memory by the square of this.

# A recipe may lack any of these keys.
DEFAULT_RECIPE = {
    "name": "hats",
    "numbers": "hats",
    "knots": 64,
    "terms": "characters",
    "vocabulary": 10000,
    "text_scale": 1.0,
    "steps": 1200,
    "epochs": (16, 300),
    "length": 1.0,
    "fine_tuning": 0.0,
    "average": 0.0,
    "l1": 0.0,
    "column_dropout": 0.0,
    "sifts": False,
    "decays_from": 25,
    "largest_batch": 256,
    "hidden_layer_sizes": (192, 192),
    "activation": "relu",
    "dropout": 0.2,
    "input_dropout": 0.0,
    "dropout_kind": "standard",
    "min_keep": "auto",
    "solver": "adam",
    "alpha": 0.0,
    "weight_decay": 0.05,
    "column_decay": 10.0,
    "batch_size": "auto",
    "learning_rate": "cosine",
    "learning_rate_init": 0.002,
    "max_iter": "auto",
    "shuffle": True,
    "early_stopping": True,
    "n_iter_no_change": "auto",
    "momentum": 0.9,
    "nesterovs_momentum": True,
    "beta_1": 0.9,
    "beta_2": 0.999,
    "epsilon": 1e-08,
}
_BLOCK_KEYS = {
    "numbers": {
        "bend": "linear_range",
        "flagged": "missing_indicator_columns",
        "curved": "piecewise_columns",
        "steps": "cumulative",
    },
    "texts": {"kind": "terms", "room": "max_terms", "keys": "hashes", "rarities": "idf"},
}
_TASK_KEYS = {"task": "kind", "smoothing": "label_smoothing", "loss_name": "loss", "power": "tweedie_power"}
_RECIPE_KEYS = {
    "numbers": "number_encoding",
    "vocabulary": "max_terms",
    "epochs": "epoch_range",
    "length": "length_factor",
    "fine_tuning": "refit_share",
    "average": "average_decay",
    "sifts": "selects_features",
    "decays_from": "column_decay_from",
    "largest_batch": "max_batch_size",
}
_EXTRAPOLATION_KEYS = {"knows_blanks": "knows_missing", "worth": "importance"}


def _renamed(state: State, new_keys: dict[str, str]) -> State:
    return {new_keys.get(key, key): value for key, value in state.items()}


def _no_sentinels(*shape: int) -> State:
    return {"sentinel_columns": np.empty(0, np.int64), "sentinels": np.empty((0, *shape))}


def _block(block: State) -> State:
    block = _renamed(block, _BLOCK_KEYS.get(block["block"], {}))
    if block["block"] == "numbers":
        block |= _no_sentinels(3)
    return block


def _encoder(encoder: State) -> State:
    if "blocks" in encoder:
        return {"kind": "table", "blocks": [_block(block) for block in encoder["blocks"]]}
    return {"kind": "sparse", "columns": encoder["kept"], "scales": encoder["scales"]}


def _member(member: State, index: int, tensors: Tensors) -> State:
    return {
        "network": {
            "description": models.migrated(member["model"], 2),
            "tensors": section(f"member/{index}", tensors),
        },
        "generator": member["generator"],
        "loss_curve": values.restored(member["loss_curve"], tensors),
        "validation_loss_curve": values.restored(member["validation_loss_curve"], tensors),
        "validation_scores": values.restored(member["scores"], tensors),
    }


def _fold_ensembles(teams: list[State], encoders: list[State], members: list[State]) -> list[State]:
    """Convert each saved "team", which names an encoder and takes its networks from one list of members."""
    fold_ensembles = []
    used: list[int] = []
    start = 0
    for team in teams:
        if team["encoder"] in used:
            encoder: State | int = used.index(team["encoder"])
        else:
            encoder = _encoder(encoders[team["encoder"]])
            used.append(team["encoder"])
        end = start + team["networks"]
        fold_ensembles.append(
            {
                "recipe": _renamed(DEFAULT_RECIPE | team["recipe"], _RECIPE_KEYS),
                "encoder": encoder,
                "members": members[start:end],
                "weight": team["weight"],
                "out_of_fold_loss": team["held_out_loss"],
            }
        )
        start = end
    require(start == len(members), "its networks do not fit its recipes")
    return fold_ensembles


def _on_a_grid(anchors: Any, shapes: Any) -> State:
    """Its scores depended on the prediction alone, so they are alike at any room, and 0 has no share."""
    is_valid = np.ndim(anchors) == 2 and np.shape(shapes)[:-1] == np.shape(anchors)
    require(is_valid, "its arrays do not fit each other: the anchors and shapes of its calibration differ")
    n_targets, n_anchors = anchors.shape
    require(n_anchors <= _MAX_ANCHORS, "its calibration has too many anchors")
    return {
        "anchors": np.stack([anchors, np.zeros_like(anchors)], axis=1),
        "shapes": np.repeat(shapes[:, :, None], n_anchors, axis=2),
        "zero_log_odds": np.tile([-np.inf, 0, 0], (n_targets, 1)),
    }


def _calibration(calibration: State) -> State:
    if "weights" in calibration:
        absent = dict.fromkeys(["anchors", "shapes", "bounds", "floors", "zero_log_odds"])
        quantiles = {"kind": "quantiles", **absent, **calibration}
        if quantiles["anchors"] is None:
            return quantiles
        return quantiles | _on_a_grid(quantiles["anchors"], quantiles["shapes"])
    return {"kind": "sets", **dict.fromkeys(["class_scores", "class_sizes"]), **calibration}


def _familiarity(familiarity: State) -> State:
    profile = _renamed(familiarity, {"gap_surprise": "missing_surprise"})
    return {
        "profile": {**profile, **_no_sentinels(), "sentinel_surprise": np.empty(0)},
        "usual": familiarity["usual"],
        "out_of_fold_scores": familiarity["held_out"],
        "words": {"hashes": familiarity["keys"], "are_borderline": familiarity["are_borderline"]},
    }


def as_format_3(saved: State, tensors: Tensors) -> State:
    old = saved["state"]
    members = [_member(member, k, tensors) for k, member in enumerate(saved["members"])]
    state = {
        "schema": old["schema"],
        "n_features": old["columns"],
        "ensemble": {
            "task": _renamed(old["task"], _TASK_KEYS),
            "fold_ensembles": _fold_ensembles(old["teams"], old["encoders"], members),
            "bias_correction": old["shift"],
        },
        "seed": old["seed"],
        "calibration": old["calibration"] and _calibration(old["calibration"]),
        "extrapolation": old["novelty"] and _renamed(old["novelty"], _EXTRAPOLATION_KEYS) | _no_sentinels(),
        "familiarity": old["familiarity"] and _familiarity(old["familiarity"]),
        "importances": old["importances"],
        "importances_std": None,
        "background": old["references"],
        "base_values": None,
        "recipe_results": old["tried"],
        "outlier_rows": [],
        "folds_checksum": old["folds_checksum"],
        "few_rows": 0,
        "feature_names": old["feature_names"],
        "source": old["source"],
    }
    return {"kind": saved["kind"], "parameters": saved["parameters"], "state": state}
