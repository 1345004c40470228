"""Operands large enough to be shared between threads, and to take the kernels that are kept for long rows."""

import numpy as np
import pytest

import porcini
from models import assert_agrees, assert_same, build, node, parse, random, value

X, IMAGE = random(5, 130, 208), random(2, 3, 67, 301)


def places(axis):
    return X.argsort(axis) - (X > 0) * X.shape[axis]


CASES = {
    "gates": ("a, b = Split<axis = 2, num_outputs = 2>(x) s = Sigmoid(a) t = Tanh(b) y = Mul(s, t)", X),
    "rows of a transposition": ("t = Transpose<perm = [1, 0, 2]>(x) y = Mul(t, z)", X, random(130, 1, 208)),
    "a number for each row": ("p = Mul(x, z) y = Add(p, z)", X, random(130, 1)),
    "prelu": ("y = PRelu(x, z)", X, random(208)),
    "squares": ("y = ReduceSumSquare(x, z)", X, np.array([1])),
    "variance": ("y = InstanceNormalization(x, z, z)", IMAGE, random(3)),
    "running sums down": ("y = CumSum<exclusive = 1>(x, z)", random(7, 2500), np.array(0)),
    "running sums across": ("y = CumSum<reverse = 1>(x, z)", X[..., :9].copy(), np.array(2)),
    "gather across": ("y = GatherElements<axis = 2>(x, z)", X, places(2)),
    "gather down": ("y = GatherElements<axis = 1>(x, z)", X, places(1)),
    "tile": ("y = Tile(x, z)", X[..., :7].copy(), np.array([1, 2, 3])),
    "halves": ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", X[..., :203].copy()),
    "truths": ("y = Cast<to = 9>(x)", np.rint(X[..., :203])),
    "max pool": ("y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)", IMAGE),
    "average pool": ("y = AveragePool<kernel_shape = [2, 5], strides = [1, 3], pads = [0, 2, 1, 2]>(x)", IMAGE),
    "nearest": ('y = Resize<mode = "nearest">(x, "", z)', IMAGE, np.float32([1, 1, 2, 3])),
    "one row": ("y = MatMul(x, z)", random(1, 70), random(70, 1024) / 8),
}


def model_of(body, inputs):
    types = {"float32": "float", "int64": "int64", "bool": "bool"}
    declared = ", ".join(f"{types[x.dtype.name]}{list(x.shape) or ''} {name}" for name, x in inputs.items())
    return parse(f"({declared}) => (y) {{ {body} }}")


@pytest.mark.parametrize("case", CASES)
def test_against_onnx_runtime(case):
    body, *operands = CASES[case]
    inputs = dict(zip("xz", operands, strict=False))
    assert_agrees(model_of(body, inputs), inputs)


def test_the_first_index_out_of_range_is_the_one_named():
    inputs = {"x": X, "z": places(2)}
    inputs["z"][2, 0, 0], inputs["z"][4, -1, -1] = 777, 888
    with pytest.raises(porcini.Error, match="777"):
        porcini.load(model_of("y = GatherElements<axis = 2>(x, z)", inputs)).run(inputs)


@pytest.mark.parametrize("op", ["And", "Or", "Xor"])
@pytest.mark.parametrize("then", ["y = Identity(t)", "y = Cast<to = 1>(t)"])
def test_any_byte_but_zero_is_true(op, then):
    x, z = (random(9000, dtype="uint8", seed=seed) % 5 for seed in (1, 2))
    inputs = {"x": x.view(bool), "z": z.view(bool)}
    y = porcini.load(model_of(f"t = {op}(x, z) {then}", inputs)).run(inputs)["y"]
    expected = getattr(np, f"logical_{op.lower()}")(x, z).astype(y.dtype)
    assert_same(y.view(np.uint8), expected.view(np.uint8))


def test_int32_division_is_exact():
    rng, edges = np.random.default_rng(0), [-(2**31), 1 - 2**31, -(2**30), -7, -2, -1, 1, 2, 3, 2**31 - 2, 2**31 - 1]
    a, b = (np.append(edges, rng.integers(1, 2**31, 200) * rng.choice([-1, 1], 200) >> shift | 1) for shift in (0, 20))
    a = a[:, None]
    inputs = {"a": a.astype(np.int32), "b": b.astype(np.int32)}
    types = [value(name, x.shape, "int32") for name, x in inputs.items()]
    model = porcini.load(build([node("Div", ["a", "b"], ["y"])], types, [value("y", None, "int32")]))
    assert_same(model.run(inputs)["y"], (np.sign(a * b) * (abs(a) // abs(b))).astype(np.int32))
