"""A fitted estimator in a graph, and a classifier's way from the networks' outputs to its answers."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from thinned.estimators import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitted import Fitted
from thinned.estimators.targets import Labels
from thinned.estimators.uncertainty.conformal import checked_coverage
from thinned.export import layers, regressors
from thinned.export.ensembles import Networks, stacked
from thinned.export.graph import ROWS, Graph, Value
from thinned.export.inputs import GraphColumns, table_of
from thinned.kernels.matrix import Array


def estimator_graph(estimator: object, samples: int, coverage: float | None) -> Graph:
    if not isinstance(estimator, DropoutClassifier | DropoutRegressor):
        raise TypeError(
            f"A {type(estimator).__name__} cannot be exported to ONNX. Pass a Model, a DropoutClassifier "
            "or a DropoutRegressor."
        )
    check_is_fitted(estimator)
    fitted = estimator.fitted_
    for member in fitted.ensemble.members:
        layers.refuse_unknown(member.model.network)
    graph = Graph()
    table = table_of(graph, fitted, named=hasattr(estimator, "feature_names_in_"))
    if isinstance(estimator, DropoutRegressor):
        regressors.add_outputs(
            fitted, table, samples, None if coverage is None else checked_coverage(coverage)
        )
    elif coverage is None:
        _add_classifier_outputs(fitted, table, samples)
    else:
        raise ValueError("coverage is for a regressor's interval, and this is a classifier. Leave it out.")
    return graph


def _add_classifier_outputs(fitted: Fitted, table: GraphColumns, samples: int) -> None:
    graph = table.numbers.graph
    networks = Networks(fitted, table)
    task = fitted.classes
    shape = (ROWS, task.outputs)
    link = "Sigmoid" if isinstance(task, Labels) else "Softmax"
    if samples:
        probabilities = [logits.op(link) for logits in networks.sub_networks(samples)]
        mean = networks.average(stacked([own.mean() for own in probabilities]))
        deviations = [own - mean for own in probabilities]
        variance = networks.average(stacked([(own * own).mean() for own in deviations]))
        graph.output("mean", mean, shape)
        graph.output("spread", variance.op("Sqrt"), shape)
        return
    mean = networks.average(networks.outputs.op(link))
    graph.output("probabilities", mean, shape)
    if isinstance(task, Labels):
        graph.output("label", mean.op("Greater", 0.5, dtype=bool).cast(np.int64), shape)
    else:
        index = mean.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        graph.output("label", _classes(graph, task.classes).op("Gather", index), [ROWS])


def _classes(graph: Graph, classes: Array) -> Value:
    if classes.dtype.kind not in "OUbiuf":
        raise ValueError(f"Labels of type {classes.dtype} cannot be exported to ONNX. Fit on y.astype(str).")
    return graph.constant(classes, object if classes.dtype.kind in "OU" else classes.dtype)
