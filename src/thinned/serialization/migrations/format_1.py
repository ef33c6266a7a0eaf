"""An estimator of format 1, as one of format 2. Its networks stay as they are."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from thinned.kernels.curves import LIMIT
from thinned.serialization.migrations import folds, format_2, models
from thinned.tabular.columns.kinds import Category, Number, Unused
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding.dates import NO_DATE
from thinned.tabular.options import Choices
from thinned.tabular.parsed import UNSEEN
from thinned.tabular.saving import COLUMN, SCHEMA
from thinned.tabular.schema import Schema

_MAX_MISSING_WORDS = 2_000_000  # Each column gets a copy of the list, and this limits all of them together.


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


def _spec(
    column: Mapping[str, Any], field: Mapping[str, Any] | None, levels: Sequence[str], missing: Sequence[str]
) -> ColumnSpec:
    """`field` is how the command read the column, if it did."""
    spec: ColumnSpec = COLUMN.decode({"name": column["name"], "kind": column["kind"]}, "column", {})
    spec.missing_words = list(dict.fromkeys([*column.get("blanks", ()), *missing]))
    if isinstance(spec, Number):
        spec.missing_numbers = spec.sentinels(Choices(missing=tuple(spec.missing_words)))
        spec.style = "point"
    if field:
        spec.style = field["style"]
        spec.units = [field["unit"]] if field["unit"] else []
    if not isinstance(spec, Category):
        return spec
    spec.levels = list(levels)
    spec.exact = not field or field["exact"]
    # A value that was rare must stay apart from any level that it resembles.
    synonyms = {text: text for text in ["", *(field["levels"] if field else ())]} | column.get("aliases", {})
    codes = {level: code for code, level in enumerate(levels)}
    needed = [[text, to] for text, to in synonyms.items() if spec.code_of(text) != codes.get(to, UNSEEN)]
    return dataclasses.replace(spec, synonyms=needed)


def schema_of(
    columns: Sequence[Mapping[str, Any]],
    levels: Mapping[int, Sequence[str]],
    used: Collection[int],
    source: Mapping[str, Any] | None,
) -> Schema:
    """Build a schema from format 1's column records, levels by index, used indices and `source_`."""
    source = source or {}
    if len(source.get("missing", ())) * len(columns) > _MAX_MISSING_WORDS:
        raise ValueError("it lists too many words for a missing value")
    fields = {each["name"]: each for each in source.get("fields", ())}
    notes = dict(source.get("notes", ()))
    specs = []
    for k, column in enumerate(columns):
        name = column["name"]
        spec: ColumnSpec = Unused(name, note="left out: it told nothing in training")
        if k in used:
            spec = _spec(column, fields.get(name), levels.get(k, ()), source.get("missing", ()))
            spec.note = notes.get(name, spec.kind)
        specs.append(spec)
    return Schema(specs)


def _table(encoder: dict[str, Any], source: dict[str, Any] | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return its schema and its encoder."""
    names = {levels["column"]: levels["names"] for levels in encoder["levels"] if levels["part"] is None}
    used = {*encoder["numbers"], *(levels["column"] for levels in encoder["levels"])}
    blocks = [_number_block(encoder)] if encoder["numbers"] else []
    blocks += map(_level_block, encoder["levels"])
    return SCHEMA.encode(schema_of(encoder["columns"], names, used, source)), {"blocks": blocks}


def _task(parameters: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    if "classes_" in state:
        name = "labels" if state["multilabel_"] else "classes"
        return {"task": name, "classes": state["classes_"], "smoothing": parameters["label_smoothing"]}
    # The parameter may have been set again since the fit, but the link cannot change.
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


def _recipe(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters that the user has set, and the defaults of format 2 for the others."""
    recipe = dict(format_2.DEFAULT_RECIPE)
    for name, value in parameters.items():
        is_unset = value is None or (isinstance(value, str) and value == "auto")
        if name in recipe and not is_unset:
            recipe[name] = value
    return recipe


def _state(parameters: dict[str, Any], state: dict[str, Any], networks: int) -> dict[str, Any]:
    source = state.get("source_")
    schema, encoder = (
        (None, state["encoder_"]) if "kept" in state["encoder_"] else _table(state["encoder_"], source)
    )
    recipe = _recipe({**parameters, "dropout": state["dropout_"]})
    record = {"held_out_loss": float("nan"), "weight": 1.0}
    return {
        "schema": schema,
        "columns": state["n_features_in_"],
        "task": _task(parameters, state),
        "encoders": [encoder],
        "teams": [{"recipe": recipe, "encoder": 0, "networks": networks, **record}],
        "shift": None,
        "seed": state["seed_"],
        "calibration": state["calibration_"] or None,
        "novelty": None,
        "familiarity": None,
        "importances": None,
        "references": [],
        "tried": [{"recipe": recipe["name"], "dropout": state["dropout_"], **record}],
        "folds_checksum": folds.UNKNOWN if state["history_"] else "",
        "feature_names": state.get("feature_names_in_"),
        "source": source and {name: value for name, value in source.items() if name != "fields"},
    }


def as_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    members = [{**member, "model": models.migrated(member["model"], 1)} for member in saved["members"]]
    return {**saved, "state": _state(saved["parameters"], saved["state"], len(members)), "members": members}
