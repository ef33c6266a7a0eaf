"""Draw the plots for any `Model`. Each returns a Matplotlib figure, and does not change the model."""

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
    """Plot the best validation loss against the dropout rate.

    Parameters
    ----------
    model : Model
        The compiled model. A copy of it is trained for each rate.
    X : array-like of shape (n_samples, n_features)
        The input samples.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.
    validation_data : tuple
        The validation set, as `(X, y)` or `(X, y, sample_weight)`.
    rates : iterable of float, default=(0.0, 0.1, 0.3, 0.5, 0.7)
        The dropout rates to try.
    seed : int, default=0
        The seed of the copies' training.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    return drawing.rates(measures.loss_by_rate(model, X, y, validation_data, rates, seed), "validation loss")


def plot_curves(model: Model, X: Any, y: Any, validation_data: tuple[Any, ...], seed: int = 0) -> Figure:
    """Plot the training loss with dropout on and off, and the validation loss.

    Parameters
    ----------
    model : Model
        The compiled model. A copy of it is trained.
    X : array-like of shape (n_samples, n_features)
        The input samples.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.
    validation_data : tuple
        The validation set, as `(X, y)` or `(X, y, sample_weight)`.
    seed : int, default=0
        The seed of the copy's training.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    return drawing.curves(measures.curves_of(model, X, y, validation_data, seed), "loss")


def plot_calibration(models: Models, X: Any, y: Any) -> Figure:
    """Plot a calibration curve: predicted against observed frequency, on held-out samples.

    Parameters
    ----------
    models : Model or dict of str to Model
        The model, or a dict of named models to compare.
    X : array-like of shape (n_samples, n_features)
        The input samples.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    return drawing.calibration({k: measures.calibration_of(m, X, y) for k, m in _named(models).items()})


def plot_drops(model: Model, X: Any, seed: int = 0) -> Figure:
    """Plot the kept, dropped and dead units of each layer, and mark layers too narrow for their rate.

    Parameters
    ----------
    model : Model
        The model, which is left as it is.
    X : array-like of shape (n_samples, n_features)
        The input samples.
    seed : int, default=0
        The seed of the dropout masks.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    return drawing.drops(layers_of(model, X, seed))


def plot_correlation(models: Models, X: Any) -> Figure:
    """Plot how correlated the units of each hidden layer are.

    Parameters
    ----------
    models : Model or dict of str to Model
        The model, or a dict of named models to compare.
    X : array-like of shape (n_samples, n_features)
        The input samples.

    Returns
    -------
    matplotlib.figure.Figure
        The plot.
    """
    return drawing.correlation({name: layers_of(model, X) for name, model in _named(models).items()})
