"""The work of `thinned show`."""

from collections.abc import Iterator, Sequence
from typing import Any

from thinned.model import Model

_MAX_LISTED = 30


def _listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - _MAX_LISTED:,} more" * (len(items) > _MAX_LISTED)
    return ", ".join(map(str, items[:_MAX_LISTED])) + more


def description(model: Any) -> Iterator[str]:
    if isinstance(model, Model):
        yield "Model"
        yield from model.summary().splitlines()
        return
    # Only an estimator needs pandas and scikit-learn.
    from thinned.cli.fitting import score_lines
    from thinned.tabular.training import describe

    yield " ".join(repr(model).split())
    if hasattr(model, "classes_"):
        yield f"Classes: {_listed(model.classes_.tolist())}"
    source = getattr(model, "source_", None)
    if model.schema_ is None:
        yield f"Columns: {model.n_features_in_:,}, of a sparse matrix"
    elif source:
        yield from describe(model.schema_, source)
        yield from score_lines(source)
    else:
        yield "Columns: " + _listed([f"{spec.name} ({spec.kind})" for spec in model.schema_.columns])
    for team in model.fitted_.ensemble.teams:
        epochs = max(len(member.loss_curve) for member in team.members)
        recipe = f"recipe {team.recipe.name}, with {team.weight:.0%} of the weight"
        yield f"Networks: {len(team.members)} of the {recipe}, trained for up to {epochs} epochs. Each is:"
        yield from (f"  {line}" for line in team.members[0].model.summary().splitlines())
