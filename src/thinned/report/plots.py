"""The report's plots, for any `Model`. Each gives a Matplotlib figure, and leaves the model as it is."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.figure import Figure

from thinned.model import Model
from thinned.report import drawing
from thinned.studies import measures
from thinned.studies.units import layers_of

Models = Model | Mapping[str, Model]


def _named(models: Models) -> Mapping[str, Model]:
    return models if isinstance(models, Mapping) else {"model": models}


def plot_rates(
    model: Model,
    X: Any,
    y: Any,
    validation_data: tuple[Any, ...],
    rates: Iterable[float] = measures.RATES,
    seed: int = 0,
) -> Figure:
    """The best validation loss against the dropout rate. It trains a copy of the model for each rate."""
    return drawing.rates(measures.loss_by_rate(model, X, y, validation_data, rates, seed), "validation loss")


def plot_curves(model: Model, X: Any, y: Any, validation_data: tuple[Any, ...], seed: int = 0) -> Figure:
    """The training loss with dropout on and off, and the validation loss. It trains a copy of the model."""
    return drawing.curves(measures.curves_of(model, X, y, validation_data, seed), "loss")


def plot_calibration(models: Models, X: Any, y: Any) -> Figure:
    """What a model claims beside what happens in rows that it has not seen. A dict names several models."""
    return drawing.calibration({k: measures.calibration_of(m, X, y) for k, m in _named(models).items()})


def plot_drops(model: Model, X: Any, seed: int = 0) -> Figure:
    """The kept, dropped and dead units of each layer. Layers too narrow for their rate are marked."""
    return drawing.drops(layers_of(model, X, seed))


def plot_correlation(models: Models, X: Any) -> Figure:
    """How correlated the units of each hidden layer are. A dict names several models."""
    return drawing.correlation({name: layers_of(model, X) for name, model in _named(models).items()})
