"""ONNX files, for running a model where thinned is not installed."""

import importlib.util
import os
from typing import Any

from thinned import atomic
from thinned.model import Model
from thinned.settings import count

__all__ = ["export_onnx"]


def export_onnx(
    model: Any, path: str | os.PathLike[str], samples: int = 0, coverage: float | None = None
) -> None:
    """Write a model as an ONNX graph that takes any number of rows.

    docs/files.md lists the graph's inputs and outputs.

    Parameters
    ----------
    model : Model, DropoutClassifier or DropoutRegressor
        The model, or a fitted estimator, whose preprocessing becomes part of the graph.
    path : str or path-like
        The file to write.
    samples : int, default=0
        The number of fixed sub-networks of each network that the graph carries. Above 0, it gives their mean
        and their spread.
    coverage : float, default=None
        The coverage of a regressor's prediction interval. With it the graph also gives `lower` and `upper`,
        as `predict_interval` does.

    Raises
    ------
    ValueError
        The model cannot be exported. Any file at `path` stays as it is.
    ImportError
        The onnx package is not installed.

    Examples
    --------
    >>> model = thinned.Model([nn.Linear(4, 3)])
    >>> thinned.export_onnx(model, "model.onnx")
    """
    samples = count("samples", samples, 0)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("Export to ONNX needs the onnx package. Install it: pip install onnx")
    if isinstance(model, Model):
        if coverage is not None:
            raise ValueError(
                "coverage is for a regressor's interval, and this is a plain Model. Leave it out."
            )
        from thinned.export.networks import model_graph

        graph = model_graph(model, samples)
    else:
        from thinned.export.estimators import estimator_graph  # only now is scikit-learn needed

        graph = estimator_graph(model, samples, coverage)
    atomic.write(path, graph.serialised())
