"""Runs an exported graph on onnxruntime, with all optimisations, and on ONNX's reference evaluator."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from onnx.reference import ReferenceEvaluator

from helpers import assert_close

# Earlier evaluators overflow in Softplus, and hide outer values from a Scan. Then only onnxruntime runs.
_HAS_SOUND_EVALUATOR = np.lib.NumpyVersion(onnx.__version__) >= "1.24.0"


def _given(column, kind):
    if kind == "tensor(string)":
        return column.to_numpy(object)
    if column.dtype.kind == "M":
        return (
            (pd.to_datetime(column, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
        ).to_numpy()
    return column.to_numpy(float)


def runner(path):
    """A function from an array or a frame to the graph's outputs by name, on which the two must agree."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    reference = ReferenceEvaluator(onnx.load(path))

    def run(data):
        feed = {"X": data}
        if isinstance(data, pd.DataFrame):
            feed = {name: _given(data[name], kind) for name, kind in run.inputs.items()}
        outputs = dict(zip(reference.output_names, session.run(None, feed), strict=True))
        if not _HAS_SOUND_EVALUATOR:
            return outputs
        with np.errstate(all="ignore"):
            others = reference.run(None, feed)
        for (name, output), other in zip(outputs.items(), others, strict=True):
            if output.dtype.kind == "f":
                # Around their middle, or an offset would hide any difference.
                middle = np.median(output) if output.dtype == np.float64 and len(output) > 1 else 0
                assert_close(other - middle, output - middle, 1e-4, name)
            else:
                np.testing.assert_array_equal(other, output, name)
        return outputs

    run.inputs = {x.name: x.type for x in session.get_inputs()}
    return run
