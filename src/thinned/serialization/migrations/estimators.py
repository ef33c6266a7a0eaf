"""The state of an estimator in an older file or pickle, as today's. Each step goes up by one format."""

from typing import Any

from thinned.serialization.container import Tensors
from thinned.serialization.migrations import format_1, format_2


def migrated(saved: dict[str, Any], tensors: Tensors, version: int) -> dict[str, Any]:
    """`saved` is the description, with the arrays in its `parameters` and its `state` restored."""
    if version <= 1:
        saved = format_1.as_format_2(saved)
    if version <= 2:
        saved = format_2.as_format_3(saved, tensors)
    return saved
