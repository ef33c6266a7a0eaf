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
    """Write `model`, a `Model` or an estimator with its preprocessing, as ONNX for any number of rows.

    With `samples=n` the graph carries n fixed sub-networks of each network, and gives the mean and the
    spread. With a `coverage`, a regressor's graph also gives `lower` and `upper`, as `predict_interval` does.
    docs/files.md lists the inputs and outputs. What cannot be exported raises ValueError, and any file at
    `path` stays as it is. Without the onnx package it raises ImportError.

    Example:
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
