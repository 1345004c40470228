"""Float models for the quantiser's tests, and the outside judges of what it writes."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from models import build, node, random, value


def weight(*shape, seed=0, summed=None):
    return random(*shape, seed=seed) / np.float32(np.sqrt(summed or np.prod(shape[1:])))


def convnet(batch="batch"):
    """A residual block, a depthwise layer, a join, a pool and a classifier. One filter has withered to its bias."""
    nodes = [
        node("Conv", ["x", "w1"], ["c1"], "stem", pads=[1] * 4),
        node("BatchNormalization", ["c1", "gain", "shift", "mean", "variance"], ["n1"], "norm"),
        node("Relu", ["n1"], ["r1"], "relu"),
        node("MaxPool", ["r1"], ["p"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["p", "w2", "b2"], ["c2"], "depthwise", pads=[1] * 4, group=64),
        node("Clip", ["c2", "zero", "six"], ["r2"], "clip"),
        node("Conv", ["r2", "w3"], ["c3"], "project"),
        node("Add", ["c3", "p"], ["sum"], "residual"),
        node("Concat", ["sum", "r2"], ["both"], "join", axis=1),
        node("Conv", ["both", "w4", "b4"], ["c4"], "wide", pads=[1] * 4),
        node("GlobalAveragePool", ["c4"], ["mean4"], "average"),
        node("Flatten", ["mean4"], ["rows"], "flatten"),
        node("Gemm", ["rows", "w5", "b5"], ["y"], "head", transB=1),
    ]
    shapes = {"w1": (64, 3, 3, 3), "w2": (64, 1, 3, 3), "w3": (64, 64, 1, 1), "w4": (200, 128, 3, 3), "w5": (10, 200)}
    weights = {name: weight(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    sizes = {"gain": 64, "shift": 64, "mean": 64, "b2": 64, "b4": 200, "b5": 10}
    weights |= {name: random(size, seed=len(name) + size) / 2 for name, size in sizes.items()}
    weights |= {"variance": np.ones(64, "f"), "zero": np.float32(0), "six": np.float32(6)}
    weights["w2"][0], weights["b2"][0] = weights["w2"][0] * 1e-12, 3
    return build(nodes, [value("x", [batch, 3, 8, 8])], [value("y", [batch, 10])], weights)


def images(count, seed=0):
    return {"x": random(count, 3, 8, 8, seed=seed) + 0.5}


def language_model():
    """An embedding, attention whose three projections get merged, and a head that is tied to the embedding."""
    nodes, weights = [node("Gather", ["table", "ids"], ["h"], "embed")], {"table": weight(2000, 128, summed=4)}
    for seed, (name, order) in enumerate({"query": [0, 2, 1, 3], "key": [0, 2, 3, 1], "value": [0, 2, 1, 3]}.items()):
        weights |= {f"{name}.w": weight(128, 128, seed=seed + 1), f"{name}.b": random(128, seed=seed) / 9}
        nodes += [
            node("MatMul", ["h", f"{name}.w"], [f"{name}.y"], name),
            node("Add", [f"{name}.y", f"{name}.b"], [f"{name}.sum"], f"{name}_bias"),
            node("Reshape", [f"{name}.sum", "split"], [f"{name}.heads"]),
            node("Transpose", [f"{name}.heads"], [name], perm=order),
        ]
    nodes += [
        node("MatMul", ["query", "key"], ["scores"], "scores"),
        node("Softmax", ["scores"], ["shares"], "softmax"),
        node("MatMul", ["shares", "value"], ["mixed"], "mix"),
        node("Transpose", ["mixed"], ["rows"], perm=[0, 2, 1, 3]),
        node("Reshape", ["rows", "joined"], ["attended"]),
        node("Add", ["attended", "h"], ["stream"], "residual"),
        node("Transpose", ["table"], ["tied"]),
        node("MatMul", ["stream", "tied"], ["y"], "head"),
    ]
    weights |= {"split": np.array([0, 0, 4, 32]), "joined": np.array([0, 0, 128])}
    return build(nodes, [value("ids", ["batch", "n"], "int64")], [value("y", ["batch", "n", 2000])], weights)


def tokens(count, seed=0):
    return {"ids": np.random.default_rng(seed).integers(0, 2000, (count, 12))}


def dense(matrix, bias=None):
    dtype, (depth, columns) = matrix.dtype, matrix.shape
    nodes = [node("MatMul", ["x", "w"], ["y" if bias is None else "product"], "dense")]
    nodes += [] if bias is None else [node("Add", ["product", "b"], ["y"])]
    weights = {"w": matrix} | ({} if bias is None else {"b": bias})
    return build(nodes, [value("x", ["n", depth], dtype)], [value("y", ["n", columns], dtype)], weights)


def judged(path, inputs, optimised_path=None):
    """The first output in ONNX Runtime, of a file that passes ONNX's checker. Its sums are kept from saturating."""
    if not isinstance(path, bytes):
        path = str(path)
        onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    if optimised_path:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimised_path)
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0]


def error(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def input_grid(path):
    """The scale and the zero point of the first `QuantizeLinear` in a file."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    first = next(n for n in graph.node if n.op_type == "QuantizeLinear")
    return float(constants[first.input[1]]), int(constants[first.input[2]])
