"""Monotonic constraints, which hold by construction.

Each input that encodes a constrained column rises with it, apart from the flag of a missing value. Each
hidden unit has a direction: it is increasing, decreasing, or independent of the constrained columns. Weights
keep the signs that pass those directions on to the outputs, and weights from independent values are free.
An increasing ReLU is convex, and a decreasing one under a negative weight is concave, so a network can take
either shape (Runje and Shankaranarayana 2023). The result is an ordinary network. Means, blends, the links
and a positive temperature all keep its direction.
"""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from thinned import nn
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting.recipes import Directions, Recipe
from thinned.estimators.targets import Labels, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.optim.signs import Signs
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import Encoder, NumberBlock, SparseEncoder

_NOT_MONOTONIC = "gelu", "silu"
_UNIT_DIRECTIONS = 1, -1, 0  # A layer's units take these in turn.


def resolved(parameters: Mapping[str, Any], start: Fitted, names: Sequence[str] | None) -> Directions:
    """Check `monotonic_cst` against the columns, the task and any earlier training, and return its pairs."""
    directions = _parsed(parameters["monotonic_cst"], start.columns, names)
    if any(each.recipe.directions != directions for each in start.ensemble.fold_ensembles):
        raise ValueError("monotonic_cst cannot change under warm_start or partial_fit. Fit a new estimator.")
    if not directions:
        return ()
    _check_task(start.ensemble.task)
    if parameters["activation"] in _NOT_MONOTONIC:
        raise ValueError(
            f'activation="{parameters["activation"]}" is not monotonic, so it would break monotonic_cst. '
            'Choose another, such as "relu".'
        )
    if start.schema:
        for column, _ in directions:
            check_column(start.schema.columns[column])
    return directions


def _parsed(given: Any, columns: int, names: Sequence[str] | None) -> Directions:
    if given is None:
        return ()
    if isinstance(given, pd.Series) and not pd.api.types.is_integer_dtype(given.index):
        given = given.to_dict()
    if isinstance(given, Mapping):
        given = _by_index(given, names)
    values = np.asarray(given, object)
    if values.shape != (columns,):
        raise ValueError(
            f"monotonic_cst has the shape {values.shape}, and X has {columns} features. "
            "Give 1, 0 or -1 for each feature, or a dict by name."
        )
    for column, value in enumerate(values):
        if value not in (1, 0, -1):
            feature = f"feature {column}" if names is None else repr(names[column])
            raise ValueError(f"monotonic_cst must be 1, 0 or -1, but it is {value!r} for {feature}.")
    return tuple((column, int(value)) for column, value in enumerate(values) if value)


def _by_index(given: Mapping[Any, Any], names: Sequence[str] | None) -> list[Any]:
    if names is None:
        raise ValueError(
            "monotonic_cst is a dict by name, and X has no feature names. "
            "Give a list with 1, 0 or -1 for each feature."
        )
    known = set(names)
    if unknown := [name for name in given if name not in known]:
        close = difflib.get_close_matches(str(unknown[0]), names, 1, 0.75)
        cure = f"Did you mean {close[0]!r}?" if close else "Check the name."
        raise ValueError(f"monotonic_cst names the column {unknown[0]!r}, which X does not have. {cure}")
    return [given.get(name, 0) for name in names]


def _check_task(task: Task) -> None:
    if isinstance(task, Labels) or not (isinstance(task, Numbers) or task.outputs == 2):
        noun = "labels" if isinstance(task, Labels) else "classes"
        raise ValueError(
            f"A monotonic constraint is for regression or two classes, and the target has {task.outputs} "
            f"{noun}. Leave it out, or fit one class against the rest."
        )


def check_column(spec: ColumnSpec) -> None:
    """Refuse a column whose values have no order. One that is left out has no effect, and so conforms."""
    if spec.is_used and NumberBlock not in spec.blocks:
        raise ValueError(
            f"A monotonic constraint needs numbers or dates, and {spec.name!r} is a {spec.kind} column. "
            "Leave its constraint out, or write its values as numbers in their order."
        )


def _input_directions(directions: Directions, encoder: Encoder | SparseEncoder) -> Array:
    by_column = dict(directions)
    own = np.array([by_column.get(column, 0) for column in encoder.sources.tolist()])
    start = 0
    for block in encoder.blocks if isinstance(encoder, Encoder) else ():
        if isinstance(block, NumberBlock):  # A missing value is outside the order.
            own[start:][block.flag_inputs] = 0
        start += block.width
    return own


def _output_directions(task: Task) -> Array:
    if isinstance(task, Numbers):  # The means come first. The sizes of their errors are free.
        return np.repeat([1, np.nan], task.outputs // 2)
    return np.array([-1, 1])


def signs_of(
    model: Model, recipe: Recipe, encoder: Encoder | SparseEncoder, task: Task
) -> list[tuple[nn.Linear, Signs]]:
    """Return each linear layer with the signs of its weights, or nothing if the recipe has no constraint."""
    if not recipe.directions:
        return []
    inputs = _input_directions(recipe.directions, encoder)
    layers = [layer for layer in model.layers if isinstance(layer, nn.Linear)]
    hidden = [np.resize(_UNIT_DIRECTIONS, layer.n_out) for layer in layers[:-1]]
    signs = map(Signs, [inputs, *hidden], [*hidden, _output_directions(task)])
    return list(zip(layers, signs, strict=True))


def initialise(constrained: Sequence[tuple[nn.Linear, Signs]]) -> None:
    """Give random weights their signs, and shrink them, since weights that agree do not cancel in a sum."""
    for layer, signs in constrained:
        weights = layer.state_dict()["weight"]
        agreement = np.outer(np.nan_to_num(signs.outputs), signs.inputs)
        agreeing = int(np.count_nonzero(signs.inputs)) or 1
        shrunk = np.abs(weights) / np.sqrt(agreeing)
        layer.weight.data = signs.projected(np.where(agreement == 0, weights, agreement * shrunk))


def project(constrained: Sequence[tuple[nn.Linear, Signs]]) -> None:
    """Move the weights to the nearest that have their signs."""
    for layer, signs in constrained:
        layer.weight.data = signs.projected(layer.state_dict()["weight"])
