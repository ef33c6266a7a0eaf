"""The description of a `Model` in an older file, as today's. Its tensors have never changed."""

from typing import Any


def migrated(description: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2:
        description = _as_format_2(description)
    if version < 3:
        description = {**description, "consistency": 0.0}
    return description


def _as_format_2(description: dict[str, Any]) -> dict[str, Any]:
    # Format 1 has one list of trained parameters in place of groups, and may lack the terms of a run.
    trained = description.get("trained")
    progress = description["progress"]
    return {
        **description,
        "groups": None if trained is None else [{"params": trained}],
        "progress": progress and {"terms": None, **progress},
    }
