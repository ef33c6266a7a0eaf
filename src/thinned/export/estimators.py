"""A fitted estimator in a graph: its ensemble, and the way from the networks' outputs to the answers."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thinned.estimators import DropoutClassifier, DropoutRegressor
from thinned.estimators.regressor import LOG_LIMIT, UNCALIBRATED
from thinned.export import layers, networks
from thinned.export.encoder import encoded
from thinned.export.graph import ROWS, Graph, Value, joined


def estimator_graph(estimator: Any, samples: int) -> Graph:
    if not isinstance(estimator, DropoutClassifier | DropoutRegressor):
        raise TypeError(
            f"A {type(estimator).__name__} cannot be exported to ONNX. Pass a Model, a DropoutClassifier "
            "or a DropoutRegressor."
        )
    check_is_fitted(estimator)
    for member in estimator.members_:
        layers.refuse_unknown(member.model.network)
    graph, named = Graph(), hasattr(estimator, "feature_names_in_")
    x = encoded(graph, estimator.encoder_, estimator.n_features_in_, named)
    if isinstance(estimator, DropoutClassifier):
        _classifier(estimator, x, samples)
    else:
        _regressor(estimator, x, samples)
    return graph


def _wholes(estimator: Any, x: Value) -> Value:
    """(networks, rows, outputs)"""
    outputs = [networks.whole(member.model, x, estimator.encoder_.width) for member in estimator.members_]
    return joined([output.unsqueezed(0) for output in outputs], 0)


def _sub_networks(estimator: Any, x: Value, samples: int) -> list[Value]:
    """For each network, the (samples, rows, outputs) of `Member.sample`."""
    return [
        networks.sub_networks(m.model, x, estimator.encoder_.width, samples, m.sampling_seed)
        for m in estimator.members_
    ]


def _classifier(estimator: DropoutClassifier, x: Value, samples: int) -> None:
    graph, shape = x.graph, (ROWS, len(estimator.classes_))
    logits = joined(_sub_networks(estimator, x, samples), 0) if samples else _wholes(estimator, x)
    chances = logits.op("Sigmoid" if estimator.multilabel_ else "Softmax")
    mean = chances.mean()
    graph.output("mean" if samples else "probabilities", mean, shape)
    if samples:
        graph.output("spread", chances.variance().op("Sqrt"), shape)
    elif estimator.multilabel_:
        graph.output("label", mean.op("Greater", 0.5, dtype=bool).cast(np.int64), shape)
    else:
        place = mean.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        graph.output("label", _classes(graph, estimator.classes_).op("Gather", place), [ROWS])


def _classes(graph: Graph, classes: Any) -> Value:
    if classes.dtype.kind not in "OUbiuf":
        raise ValueError(f"Labels of type {classes.dtype} cannot be exported to ONNX. Fit on y.astype(str).")
    return graph.constant(classes, object if classes.dtype.kind in "OU" else classes.dtype)


def _regressor(estimator: DropoutRegressor, x: Value, samples: int) -> None:
    targets = np.arange(len(estimator.target_scale_))

    def values(outputs: Value) -> Value:
        first_half = outputs.take(targets).cast(np.float64)
        return first_half.op("Min", LOG_LIMIT).op("Exp") if estimator.log_link_ else first_half

    def give(name: str, y: Value) -> None:
        x.graph.output(name, *((y.take(0), [ROWS]) if estimator.flat_ else (y, [ROWS, len(targets)])))

    outputs = _wholes(estimator, x)
    each = values(outputs)
    give(
        "mean" if samples else "prediction", each.mean() * estimator.target_scale_ + estimator.target_centre_
    )
    if samples:
        log_size = outputs.take(targets + len(targets)).cast(np.float64).op("Clip", -LOG_LIMIT, LOG_LIMIT)
        within = joined([values(y).variance().unsqueezed(0) for y in _sub_networks(estimator, x, samples)], 0)
        on_size, on_within, floor = estimator.calibration_.get("weights", UNCALIBRATED).T
        noise = (log_size.mean() * 2).op("Exp") * on_size + floor
        variance = noise + within.mean() * on_within + each.variance()
        give("spread", variance.op("Sqrt") * estimator.target_scale_)
