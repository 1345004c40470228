"""Models that ONNX Runtime's tools quantised reach the integer kernels, and give what their operators mean."""

import platform

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import porcini
from models import assert_close, assert_same, build, node, random, value


def unfused(model, inputs):
    """ONNX Runtime's outputs with no fusion, which on AVX2 would saturate."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def kernels(model, inputs):
    return [step.kernel for step in model.profile(inputs, 1).steps]


def network():
    nodes = [
        node("Conv", ["x", "stem", "stem_bias"], ["a"], pads=[1] * 4),
        node("Relu", ["a"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", ["c", "depthwise"], ["d"], pads=[1] * 4, group=20),
        node("Clip", ["d", "zero", "six"], ["e"]),
        node("Conv", ["e", "pointwise", "stem_bias"], ["f"]),
        node("Add", ["f", "c"], ["g"]),
        node("Conv", ["g", "grouped"], ["h"], pads=[2] * 4, dilations=[2, 2], group=2),
        node("Concat", ["g", "h"], ["i"], axis=1),
        node("AveragePool", ["i"], ["j"], kernel_shape=[3, 3], strides=[3, 3]),
        node("Flatten", ["j"], ["k"]),
        node("Gemm", ["k", "dense", "dense_bias"], ["y"], transB=1),
    ]
    shapes = {"stem": (20, 3, 3, 3), "depthwise": (20, 1, 3, 3), "pointwise": (20, 20, 1, 1), "grouped": (6, 10, 3, 3)}
    shapes |= {"dense": (9, 104), "stem_bias": (20,), "dense_bias": (9,)}
    weights = {name: random(*shape, seed=seed) / 4 for seed, (name, shape) in enumerate(shapes.items())}
    weights |= {"zero": np.float32(0), "six": np.float32(6)}
    return build(nodes, [value("x", ["batch", 3, 12, 11])], [value("y", ["batch", 9])], weights)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.rest = [inputs]

    def get_next(self):
        return self.rest.pop() if self.rest else None


def statically(folder, model, inputs, **options):
    quantization.quantize_static(onnx.load_from_string(model), folder / "q.onnx", Samples(inputs), **options)
    return (folder / "q.onnx").read_bytes()


def assert_within_a_step(actual, expected):
    """Floats round a rare tie the other way, and a result then moves to the next of its 256 values."""
    errors = np.abs(actual - expected)
    assert errors.max() <= 1.01 * np.diff(np.unique(expected)).min()
    assert np.mean(errors > 0) < 0.05


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("activations", "weights"),
    [(QuantType.QUInt8, QuantType.QInt8), (QuantType.QInt8, QuantType.QInt8), (QuantType.QUInt8, QuantType.QUInt8)],
)
def test_qdq(tmp_path, activations, weights, per_channel):
    inputs = {"x": random(40, 3, 12, 11)}
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    model = statically(tmp_path, network(), inputs, **options)
    loaded = porcini.load(model)
    outputs, used = loaded.run(inputs), kernels(loaded, inputs)
    assert [used.count(name) for name in ("product i8", "depthwise i8", "pool i8", "reference")] == [4, 1, 2, 0]
    assert_within_a_step(outputs["y"], unfused(model, inputs)["y"])
    assert_same(porcini.load(model, isa="portable", threads=3).run(inputs)["y"], outputs["y"])
    for name in ("saved.porcini", "saved.onnx"):
        loaded.save(tmp_path / name)
        again = porcini.load(tmp_path / name)
        assert kernels(again, inputs) == used
        assert_same(again.run(inputs)["y"], outputs["y"])


def test_qoperator(tmp_path):
    inputs = {"x": random(40, 3, 12, 11)}
    types = {"activation_type": QuantType.QUInt8, "reduce_range": True}  # Else ONNX Runtime saturates on AVX2.
    model = statically(tmp_path, network(), inputs, quant_format=QuantFormat.QOperator, per_channel=True, **types)
    loaded = porcini.load(model)
    used = kernels(loaded, inputs)
    assert [used.count(name) for name in ("product i8", "depthwise i8", "pool i8", "requantise")] == [4, 1, 2, 0]
    assert_within_a_step(loaded.run(inputs)["y"], unfused(model, inputs)["y"])


def dense(depth=100, columns=37):
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["s"]), node("Relu", ["s"], ["y"])]
    weights = {"w": random(depth, columns, seed=1) / 8, "b": random(columns, seed=2)}
    return build(nodes, [value("x", [2, "rows", depth])], [value("y", [2, "rows", columns])], weights)


def test_dynamic(tmp_path):
    quantization.quantize_dynamic(onnx.load_from_string(dense()), tmp_path / "q.onnx", weight_type=QuantType.QUInt8)
    model, inputs = (tmp_path / "q.onnx").read_bytes(), {"x": random(2, 9, 100)}
    loaded = porcini.load(model)
    assert kernels(loaded, inputs)[-1] == "product i8"
    assert_close(loaded.run(inputs), unfused(model, inputs))


@pytest.mark.parametrize(("size", "dilation"), [((13, 18), 1), (("height", "width"), 1), ((27, 29), 2)])
def test_winograd_gives_the_same_integers(size, dilation):
    rng = np.random.default_rng(0)
    weights = {"w": rng.integers(0, 256, (70, 65, 3, 3), np.uint8), "zero": np.uint8(201), "w_zero": np.uint8(120)}
    conv = node("ConvInteger", ["x", "w", "zero", "w_zero"], ["y"], pads=[1, 0, 2, 1], dilations=[dilation] * 2)
    model = build([conv], [value("x", [2, 65, *size], "uint8")], [value("y", None, "int32")], weights)
    inputs = {"x": rng.integers(0, 256, (2, 65, *(side if isinstance(side, int) else 5 for side in size)), np.uint8)}
    for isa in (None, "portable"):
        loaded = porcini.load(model, isa=isa)
        assert_same(loaded.run(inputs)["y"], unfused(model, inputs)["y"])
    # Arm's portable set may have an instruction for bytes, which is then quicker.
    assert "winograd i8" in kernels(loaded, inputs) or platform.machine() != "x86_64"


def test_the_largest_bytes_never_saturate():
    weights = {"w": np.full((4096, 20), 127, np.int8) * np.int8([1, -1] * 10)}
    model = build(
        [node("MatMulInteger", ["x", "w"], ["y"])],
        [value("x", [7, 4096], "uint8")],
        [value("y", None, "int32")],
        weights,
    )
    assert_same(
        porcini.load(model).run({"x": np.full((7, 4096), 255, np.uint8)})["y"],
        np.int32([[1, -1] * 10] * 7) * 255 * 127 * 4096,
    )


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True)])
def test_matmul_n_bits(bits, has_zeros, rows):
    depth, columns, blocks = 100, 37, 4
    weights = {
        "codes": random(columns, blocks, 4 * bits, dtype="uint8"),
        "scales": random(columns * blocks, seed=1) / 2**bits,
        **({"zeros": random(columns * blocks * bits // 8, dtype="uint8", seed=2)} if has_zeros else {}),
    }
    layer = node(
        "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", K=depth, N=columns, bits=bits, block_size=32
    )
    model = build([layer], [value("x", ["rows", depth])], [value("y", None)], weights, domains=["com.microsoft"])
    loaded, inputs = porcini.load(model), {"x": random(rows, depth)}
    assert kernels(loaded, inputs) == [f"dense w{bits}"]
    assert_close(loaded.run(inputs), unfused(model, inputs))


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8])
@pytest.mark.parametrize(
    ("axis", "block", "shape"), [(1, 16, [50, 3]), (0, 0, [50]), (1, 0, [40]), (0, 16, [4, 40]), (0, 0, [])]
)
def test_a_tied_table_is_looked_up_and_multiplied(dtype, axis, block, shape):
    nodes = [
        node("DequantizeLinear", ["codes", "scales", "zeros"], ["table"], axis=axis, block_size=block),
        node("Gather", ["table", "ids"], ["rows"]),
        node("Transpose", ["table"], ["columns"]),
        node("MatMul", ["rows", "columns"], ["y"]),
    ]
    outputs, scales = [value("rows", None), value("y", None)], {"scales": random(*shape) / 8}
    model = onnx.load_from_string(build(nodes, [value("ids", [2, "n"], "int64")], outputs, scales, opset=21))
    rng, low = np.random.default_rng(0), 0 if dtype == TensorProto.UINT4 else -8
    for name, own in {"codes": [50, 40], "zeros": shape}.items():
        model.graph.initializer.append(
            helper.make_tensor(name, dtype, own, np.ravel(rng.integers(low, low + 16, own)).tolist())
        )
    model, inputs = model.SerializeToString(), {"ids": np.array([[0, 49, -1], [17, -34, 32]])}
    loaded = porcini.load(model)
    assert_close(loaded.run(inputs), unfused(model, inputs))
    used = kernels(loaded, inputs)
    assert "reference" not in used
    # Scales that vary along the summed axis one by one, or across columns by blocks, are widened at load.
    assert (used[-1] != "dense") == (shape in ([50, 3], [50], []))
