"""Builds float NCHW networks in ONNX, and quantises them with ONNX Runtime's own static quantiser."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization


class OnnxNetwork:
    """Tensors are known by their names. The input is `image`, with a batch of any size."""

    def __init__(self, shape: tuple[int, ...], seed: int = 0) -> None:
        self.shape, self.random = shape, np.random.default_rng(seed)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def node(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        return self.nodes(kind, 1, *inputs, **attributes)[0]

    def nodes(self, kind: str, count: int, *inputs: str | np.ndarray, **attributes: Any) -> list[str]:
        """Adds a node with `count` results."""
        name = f"{kind.lower()}_{len(self._nodes)}"
        results = [name] if count == 1 else [f"{name}.{number}" for number in range(count)]
        names = [each if isinstance(each, str) else f"{name}_{n}" for n, each in enumerate(inputs)]
        pairs = zip(inputs, names, strict=True)
        self._constants += [numpy_helper.from_array(each, own) for each, own in pairs if each is not own]
        self._nodes.append(helper.make_node(kind, names, results, name, **attributes))
        return results

    def weights(self, *shape: int) -> np.ndarray:
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)

    def conv(self, x: str, *shape: int, **attributes: Any) -> str:
        """`shape` is that of its random weights, OIHW."""
        return self.node("Conv", x, self.weights(*shape), self.weights(shape[0]) / 8, **attributes)

    def quantised(self, outputs: list[str], images: np.ndarray, **options: Any) -> bytes:
        """Returns the model in the QDQ format. `options` are those of `quantize_static`."""
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", *self.shape])
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "network", [image], results, self._constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        return quantised(model, images, **options)


def quantised(model: Any, images: np.ndarray, **options: Any) -> bytes:
    feed = ({"image": each[None]} for each in images)
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(onnx.shape_inference.infer_shapes(model), given)
        quantization.quantize_static(given, result, SimpleNamespace(get_next=lambda: next(feed, None)), **options)
        return result.read_bytes()


def runtime_outputs(model: bytes, images: np.ndarray) -> list[list[np.ndarray]]:
    """Runs each node as it stands. ONNX Runtime's fused 8-bit kernels can saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return [session.run(None, {"image": each[None]}) for each in images]


def output_steps(model: bytes) -> list[float]:
    """Returns the scale of each output."""
    graph = onnx.load_from_string(model).graph
    scales = {node.output[0]: node.input[1] for node in graph.node if node.op_type == "DequantizeLinear"}
    constants = {each.name: each for each in graph.initializer}
    return [numpy_helper.to_array(constants[scales[output.name]]).item() for output in graph.output]
