"""The description of a `Model` in an older file, as today's. Its tensors have never changed."""

from typing import Any


def migrated(description: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return description
    # Format 1 has one list of trained parameters in place of groups, and may lack the terms of a run.
    trained = description.get("trained")
    progress = description["progress"]
    return {
        **description,
        "groups": None if trained is None else [{"params": trained}],
        "progress": progress and {"terms": None, **progress},
    }
