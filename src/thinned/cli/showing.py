"""Describe a saved model for `thinned show`."""

from collections.abc import Iterator
from typing import Any

from thinned.cli.terminal import listed
from thinned.model import Model

_MAX_LISTED = 30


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
        yield f"Classes: {listed(model.classes_.tolist(), _MAX_LISTED)}"
    source = getattr(model, "source_", None)
    if model.schema_ is None:
        yield f"Columns: {model.n_features_in_:,}, of a sparse matrix"
    elif source:
        yield from describe(model.schema_, source)
        yield from score_lines(source)
    else:
        columns = [f"{spec.name} ({spec.kind})" for spec in model.schema_.columns]
        yield f"Columns: {listed(columns, _MAX_LISTED)}"
        if outliers := model.fitted_.outlier_rows:
            yield f"Outliers, left out of training: position {listed(outliers, _MAX_LISTED)}"
    for fold_ensemble in model.fitted_.ensemble.fold_ensembles:
        epochs = max(len(member.loss_curve) for member in fold_ensemble.members)
        recipe = f"recipe {fold_ensemble.recipe.name}, with {fold_ensemble.weight:.0%} of the weight"
        n_networks = len(fold_ensemble.members)
        yield f"Networks: {n_networks} of the {recipe}, trained for up to {epochs} epochs. Each is:"
        yield from (f"  {line}" for line in fold_ensemble.members[0].model.summary().splitlines())
