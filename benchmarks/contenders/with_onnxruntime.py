"""onnxruntime at its defaults, which include every graph optimisation. It only predicts."""

from collections.abc import Callable

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.workloads import Workload

ACTIVATIONS = {"ReLU": "Relu", "Tanh": "Tanh"}


def predictor(workload: Workload, weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    nodes, value = [], "X"
    for index, (name, _) in enumerate(workload.layers()):
        if name == "Dropout":
            continue
        output = f"{index}.output"
        if name == "Linear":
            inputs = [value, f"{index}.weight", f"{index}.bias"]
            nodes.append(helper.make_node("Gemm", inputs, [output], transB=1))
        else:
            nodes.append(helper.make_node(ACTIVATIONS[name], [value], [output]))
        value = output

    graph = helper.make_graph(
        nodes,
        workload.name,
        inputs=[helper.make_tensor_value_info("X", TensorProto.FLOAT, ["rows", workload.widths[0]])],
        outputs=[helper.make_tensor_value_info(value, TensorProto.FLOAT, ["rows", workload.widths[-1]])],
        initializer=[numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    runtime = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return lambda X: runtime.run(None, {"X": X})[0]
