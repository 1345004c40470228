"""`precision="fast"`, and the promises that the quick arithmetic of either precision keeps."""

import numpy as np
import pytest
from onnx.helper import make_node as node

import porcini
from models import assert_same, build, random, reference, value

TOLERANCE = {"f32": 1e-4, "fast": 5e-3}


def error(actual, expected):
    return np.linalg.norm(actual.astype("float64") - expected) / np.linalg.norm(expected.astype("float64"))


def dense():
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    return build(nodes, [value("x", ["rows", 256])], [value("y", ["rows", 192])], {"w": random(256, 192, seed=1)})


def convolution():
    nodes = [node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    shape = ["batch", 64, 28, 28]
    return build(nodes, [value("x", shape)], [value("y", shape)], {"w": random(64, 64, 3, 3, seed=1)})


def attention():
    nodes = [
        node("Transpose", ["x"], ["keys"], perm=[0, 1, 3, 2]),
        node("MatMul", ["x", "keys"], ["products"]),
        node("Mul", ["products", "scale"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=-1),
        node("MatMul", ["weights", "x"], ["y"]),
    ]
    shape = ["batch", 2, 200, 64]
    return build(nodes, [value("x", shape)], [value("y", shape)], {"scale": np.float32(1 / 16)})


LAYERS = pytest.mark.parametrize(
    ("model", "shape"),
    [(dense(), (64, 256)), (convolution(), (2, 64, 28, 28)), (attention(), (2, 2, 200, 64))],
    ids=["dense", "convolution", "attention"],
)


@LAYERS
@pytest.mark.parametrize("precision", TOLERANCE)
def test_the_error_is_within_the_precision_s_promise(model, shape, precision):
    inputs = {"x": random(*shape)}
    actual = porcini.load(model, precision=precision).run(inputs)["y"]
    assert error(actual, reference(model, inputs)["y"]) < TOLERANCE[precision]


@pytest.mark.parametrize(
    ("model", "shape"), [(dense(), (64, 256)), (convolution(), (3, 64, 28, 28))], ids=["rows", "images"]
)
def test_a_quiet_sample_keeps_its_digits_beside_a_loud_one(model, shape):
    x = random(*shape)
    x[0] *= 1e12
    x[1] *= 1e-12
    x[2] = 0
    actual, expected = porcini.load(model, precision="fast").run({"x": x})["y"], reference(model, {"x": x})["y"]
    assert max(error(actual[i], expected[i]) for i in range(2)) < TOLERANCE["fast"]
    assert not actual[2].any()


@LAYERS
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("special", [np.nan, np.inf], ids=str)
def test_a_value_that_is_not_finite_reaches_only_what_depends_on_it(model, shape, precision, special):
    x = random(*shape)
    x.flat[1000] = special
    actual, expected = porcini.load(model, precision=precision).run({"x": x})["y"], reference(model, {"x": x})["y"]
    finite = np.isfinite(expected)
    assert_same(np.isfinite(actual), finite)
    assert error(actual[finite], expected[finite]) < TOLERANCE[precision]


def test_what_decides_a_shape_stays_in_f32():
    """Each product lies a thousandth from a threshold, which is far less than a 16-bit product's error."""
    x, w = random(64, 256), random(256, 192, seed=1)
    sides = random(64, 192, dtype="bool", seed=2)
    thresholds = (x.astype("float64") @ w + np.where(sides, -1e-3, 1e-3)).astype("float32")
    nodes = [
        node("MatMul", ["x", "w"], ["products"]),
        node("Greater", ["products", "thresholds"], ["above"]),
        node("NonZero", ["above"], ["y"]),
    ]
    model = build(nodes, [value("x", [64, 256])], [value("y", [2, "n"], "int64")], {"w": w, "thresholds": thresholds})
    assert_same(porcini.load(model, precision="fast").run({"x": x})["y"], np.array(np.nonzero(sides)))


def test_the_command_takes_the_precision(cli):
    x = random(64, 256)
    np.save("x.npy", x)
    cli.output("run", cli.model(dense()), "-i", "x.npy", "-o", "y.npz", "--precision", "fast")
    assert_same(np.load("y.npz")["y"], porcini.load(dense(), precision="fast").run({"x": x})["y"])


def test_a_batch_too_large_to_pad_at_once():
    nodes = [node("Conv", ["x", "w"], ["c"], pads=[1] * 4, strides=[2, 2], group=4), node("Mul", ["c", "g"], ["y"])]
    inputs = {"x": random(5, 32, 60, 61), "g": random(5, 32, 30, 31, seed=2)}
    model = build(nodes, [value(n, x.shape) for n, x in inputs.items()], [value("y", None)], {"w": random(32, 8, 3, 3)})
    assert error(porcini.load(model).run(inputs)["y"], reference(model, inputs)["y"]) < TOLERANCE["f32"]


def test_fast_reaches_the_recurrent_weights():
    """They are narrowed only if they are packed as constants, and the input's weights are too few to be."""
    weights = {"w": random(1, 256, 4, seed=1), "r": random(1, 256, 64, seed=2) / 16}
    nodes = [node("LSTM", ["x", "w", "r"], ["y"], hidden_size=64)]
    model = build(nodes, [value("x", ["time", 2, 4])], [value("y", ["time", 1, 2, 64])], weights)
    inputs = {"x": random(20, 2, 4)}
    expected = reference(model, inputs)["y"]
    exact, fast = (error(porcini.load(model, precision=p).run(inputs)["y"], expected) for p in TOLERANCE)
    assert exact < 1e-6 < fast < TOLERANCE["fast"]
