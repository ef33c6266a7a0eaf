"""The work of `thinned show`."""

from collections.abc import Iterator
from typing import Any

from thinned.model import Model

_MOST_LISTED = 30


def _listed(items: list[Any]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)
    return ", ".join(map(str, items[:_MOST_LISTED])) + more


def description(model: Any) -> Iterator[str]:
    if isinstance(model, Model):
        yield "Model"
        yield from model.summary().splitlines()
        return
    # Only an estimator needs pandas and scikit-learn.
    from thinned.cli.fitting import score_lines
    from thinned.tabular.matching import source_of
    from thinned.tabular.training import describe

    yield " ".join(repr(model).split())
    if hasattr(model, "classes_"):
        yield f"Classes: {_listed(model.classes_.tolist())}"
    if "notes" in (source := source_of(model)):
        yield from describe(source)
        yield from score_lines(source)
    else:
        yield "Columns: " + _listed([f"{field['name']} ({field['kind']})" for field in source["fields"]])
    yield f"Networks: {len(model.members_)}, trained for up to {model.n_iter_} epochs. Each is:"
    yield from (f"  {line}" for line in model.members_[0].model.summary().splitlines())
