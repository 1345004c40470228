"""Gradients from Python: users' rules, the checker, and the formulas that the importer writes."""

import numpy as np
import pytest

import porcini
from models import assert_close, build, node, parse, random, reference, value

X = np.float32([[1, -2, 3], [-4, 5, -6]]) / 4
DY = random(2, 3, seed=5)


def design_example():
    registry = porcini.Registry()

    @registry.op("lab::Scale", inputs=["x", "gain"], const_inputs=["gain"], infer=lambda x, **attrs: x)
    def scale(x, *, gain):
        return x * gain

    @registry.grad("lab::Scale")
    def scale_grad(node, x, y, dy):
        return dy * float(node.attrs["gain"])

    return registry


def scaled(registry, is_input=False, has_value=True):
    nodes = [node("Scale", ["x", "gain"], ["y"], "it", domain="lab")]
    inputs = [value("x", ["n", 3]), *[value("gain", [])] * is_input]
    weights = {"gain": np.float32(3)} if has_value else {}
    return porcini.load(build(nodes, inputs, [value("y", ["n", 3])], weights, domains=["lab"]), registry=registry)


def model_of(registry, formula):
    graph = porcini.Graph(registry)
    graph.output("y", formula(graph, graph.input("x", "float32", ["n", 3])))
    return graph.compile(threads=1)


def dx(model):
    return model.vjp({"x": X}, {"y": DY})["x"]


def cube(rule):
    registry = porcini.Registry()
    registry.op("lab::Cube")(lambda x: x**3)
    registry.grad("lab::Cube")(rule)
    return model_of(registry, lambda graph, x: graph.op("lab::Cube", x))


@pytest.mark.parametrize("is_overridable", [False, True])
def test_a_rule_reads_a_constant_input_as_an_attribute(is_overridable):
    model = scaled(design_example(), is_input=is_overridable)
    assert_close(model.vjp({"x": X}, {"y": DY}), {"x": DY * 3})
    model.check_gradient({"x": X})


def test_a_constant_input_that_varies_is_a_value():
    inputs, registry = {"x": X, "gain": np.array(3, np.float32)}, design_example()
    with pytest.raises(porcini.Error, match=r"it \(lab::Scale\).*gain is not a constant"):
        scaled(registry, is_input=True, has_value=False).vjp(inputs, {"y": DY})

    registry.grad("lab::Scale", replace=True)(lambda node, x, y, dy: dy * node.attrs["gain"])
    model = scaled(registry, is_input=True, has_value=False)
    assert_close(model.vjp(inputs, {"y": DY}, wrt="x"), {"x": DY * 3})
    with pytest.raises(porcini.Error, match="no gradient for `gain`"):
        model.vjp(inputs, {"y": DY})

    registry.grad("lab::Scale", replace=True)(lambda node, x, gain, y, dy: (dy * gain, (dy * x).sum()))
    scaled(registry, is_input=True, has_value=False).check_gradient(inputs)


@pytest.mark.parametrize("order", [1, -1])
def test_the_rule_for_the_type_wins(order):
    registry = porcini.Registry()
    copy = registry.op("lab::Copy")(lambda x: x)
    for key, gain in [(copy, 2), ("lab::Copy", 5)][::order]:
        registry.grad(key)(lambda node, x, y, dy, *, gain=gain: dy * gain)
    np.testing.assert_allclose(dx(model_of(registry, lambda graph, x: graph.op("lab::Copy", x))), DY * 2)


@pytest.mark.parametrize(
    ("op", "formula", "expected"),
    [
        ("Sin", lambda graph, x: x.sin(), DY * 7),
        ("Round", lambda graph, x: graph.op("Round", x), DY * 7),
        ("Relu", lambda graph, x: (x @ np.eye(3, dtype=np.float32)).relu(), DY * 7),
        ("Softmax", lambda graph, x: x.softmax(), DY * 7),
        ("Sigmoid", lambda graph, x: x * x.sigmoid(), DY * (1 / (1 + np.exp(-X)) + 7 * X)),
    ],
)
def test_a_replaced_rule_takes_effect(op, formula, expected):
    registry = porcini.Registry()
    with pytest.raises(porcini.Error, match="replace it explicitly"):
        registry.grad(op)(lambda node, x, y, dy: dy * 7)
    registry.grad(op, replace=True)(lambda node, x, y, dy: dy * 7)
    np.testing.assert_allclose(dx(model_of(registry, formula)), expected, rtol=1e-5)


def test_a_replaced_rule_keeps_its_operator_from_being_recognised():
    registry = porcini.Registry()
    registry.grad("Erf", replace=True)(lambda node, x, y, dy: None)
    model = model_of(registry, lambda graph, x: x * 0.5 * ((x / 2**0.5).erf() + 1))
    assert [node.op for node in model.graph.nodes] == ["Gelu"]
    np.testing.assert_allclose(dx(model), DY * model.run({"x": X})["y"] / X, rtol=1e-4)


def test_a_replaced_rule_takes_effect_in_a_loop():
    registry = porcini.Registry()
    registry.grad("Gather", replace=True)(lambda node, x, index, y, dy: (x * 0 + 1, None))
    text = """(float[2, 3] x) => (float[2, 3] y) <int64 two = {2}> {
        y = Loop(two, "") <body = b (int64 i, bool c) => (bool d, float[3] row) { d = Identity(c) row = Gather(x, i) }>
    }"""
    np.testing.assert_array_equal(dx(porcini.load(parse(text), registry=registry)), np.full((2, 3), 2))


def test_a_composite_has_its_expansions_gradient_or_its_own():
    registry = porcini.Registry()
    registry.composite("lab::Square")(lambda x: x * x)
    np.testing.assert_allclose(dx(model_of(registry, lambda graph, x: graph.op("lab::Square", x))), 2 * X * DY)
    registry.grad("lab::Square")(lambda node, x, y, dy: dy)
    np.testing.assert_allclose(dx(model_of(registry, lambda graph, x: graph.op("lab::Square", x))), DY)


def test_a_host_function_has_a_rule_and_is_called_once():
    registry, calls = porcini.Registry(), []

    @registry.host_function("exp")
    def exp(x):
        calls.append("forward")
        return np.exp(x)

    @registry.host_function("times")
    def times(a, b):
        calls.append("backward")
        return a * b

    registry.grad(exp)(lambda node, x, y, dy: node.graph.op("times", y, dy))
    np.testing.assert_allclose(dx(model_of(registry, lambda graph, x: graph.op("exp", x))), np.exp(X) * DY, rtol=1e-6)
    assert calls == ["forward", "backward"]


def test_several_outputs_come_as_tuples():
    registry = porcini.Registry()
    registry.op("lab::Polar", outputs=["cos", "sin"])(lambda x: (np.cos(x), np.sin(x)))
    registry.grad("lab::Polar")(lambda node, x, ys, dys: dys[1] * ys[0] - dys[0] * ys[1])
    model_of(registry, lambda graph, x: np.multiply(*graph.add("lab::Polar", x).outputs)).check_gradient({"x": X})
    model_of(registry, lambda graph, x: graph.add("lab::Polar", x).outputs[1]).check_gradient({"x": X})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda node, x, y, dy: (dy, dy), "2 gradients for 1 inputs"),
        (lambda node, x, y, dy: dy[:, :2], r"`x`: expected f32\[n,3\], got f32\[n,2\]"),
        (lambda node, x, y, dy: dy.sum(), r"`x`: expected f32\[n,3\], got f32\[\]"),
        (lambda node, x, y, dy: dy.astype("float64"), r"`x`: expected f32\[n,3\], got f64\[n,3\]"),
    ],
)
def test_what_a_rule_gives_is_checked(rule, message):
    with pytest.raises(porcini.Error, match=rf"the gradient of .*lab::Cube.*{message}"):
        cube(rule).grad()


def test_a_missing_rule_is_an_error_only_where_it_is_needed():
    registry = porcini.Registry()
    registry.op("lab::Opaque")(lambda x: x + 1)
    model = model_of(registry, lambda graph, x: graph.op("lab::Opaque", x) * graph.parameter("w", X[0]))
    assert_close(model.vjp({"x": X}, {"y": DY}, wrt="w"), {"w": ((X + 1) * DY).sum(0)})
    with pytest.raises(porcini.UnsupportedError, match="lab::Opaque has no gradient rule"):
        model.grad()


def test_the_checker_catches_a_wrong_rule():
    cube(lambda node, x, y, dy: dy * 3 * x * x).check_gradient({"x": X})
    with pytest.raises(porcini.GradientError, match='the slope by "x"'):
        cube(lambda node, x, y, dy: dy * 2.9 * x * x).check_gradient({"x": X})


FORMULAS = [
    *(
        f"{op}(x)"
        for op in [
            "Elu",
            "Selu",
            "Celu",
            "Mish",
            "Softsign",
            "Softplus",
            "Sigmoid",
            "Tanh",
            "Erf",
            "HardSwish",
            "Gelu",
            "Shrink",
        ]
    ),
    *(
        f"{op}(x)"
        for op in ["Softmax", "LogSoftmax", "ReduceL1", "ReduceL2", "ReduceLogSumExp", "GlobalLpPool", "Asinh", "Atan"]
    ),
    'Gelu <approximate = "tanh"> (x)',
    "GlobalLpPool <p = 3> (x)",
    "LpNormalization <p = 1> (x)",
    "LpNormalization(x)",
    "LpPool <kernel_shape = [2]> (x)",
    "MeanVarianceNormalization <axes = [2]> (x)",
    "LRN <size = 3> (x)",
    "SoftmaxCrossEntropyLoss <ignore_index = 0> (x, labels)",
    'RNN <hidden_size = 1, activations = ["Elu"]> (x, w, r)',
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_have_finite_gradients_at_the_extremes(formula):
    weights = "<int64[1, 3] labels = {0, 1, 1}, float[1, 1, 3] w = {1, 1, 1}, float[1, 1, 1] r = {1}>"
    model = porcini.load(parse(f"(float[1, 2, 3] x) => (y) {weights} {{ y = {formula} }}", opset=20), threads=1)
    for scale in (0, 1e-30, 100, -100, 1e9, -1e9):
        inputs = {"x": np.float32([[[1, 2, 3], [1, 1, -1]]]) * np.float32(scale)}
        gradients = model.vjp(inputs, {"y": np.ones_like(model.run(inputs)["y"])}, wrt="x")
        assert np.isfinite(gradients["x"]).all(), scale


LOOP = """(float[n, 3] x, int64 trips) => (float[n, 3] y) <float[3] w = {0.5, -1, 2}> {
    y = Loop(trips, "", x) <body = b (int64 i, bool c, float[n, 3] a) => (bool d, float[n, 3] next) {
        d = Identity(c)
        product = Mul(a, w)
        next = Tanh(product)
    }>
}"""


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_loops_gradient_runs_in_onnx_runtime(trips, tmp_path):
    model, inputs = porcini.load(parse(LOOP)), {"x": X, "trips": np.array(trips)}
    model.check_gradient(inputs)
    model.grad().save(tmp_path / "gradient.onnx")
    assert_close(model.grad().run(inputs | {"d_y": DY}), reference(tmp_path / "gradient.onnx", inputs | {"d_y": DY}))


def test_a_weight_that_was_folded_into_a_region_gets_no_false_zero(tmp_path):
    porcini.load(parse(LOOP)).save(tmp_path / "loop.porcini")
    porcini.load(tmp_path / "loop.porcini").check_gradient({"x": X, "trips": np.array(2)})
    assert porcini.load(tmp_path / "loop.porcini").parameters == {}


def test_a_row_that_is_masked_whole_and_then_zeroed_has_no_gradient():
    text = """(float[2, 3] x) => (y) <float[2, 1] open = {1, 0}, float zero = {0}> {
        mask = Log(open)  scores = Add(x, mask)  weights = Softmax(scores)  bad = IsNaN(weights)
        y = Where(bad, zero, weights)
    }"""
    model = porcini.load(parse(text))
    model.check_gradient({"x": X}, "x")
    assert not dx(model)[1].any()


@pytest.mark.parametrize("trips", [0, 3])
def test_a_ragged_tape_runs_in_onnx_runtime(trips, tmp_path):
    text = """(float[n, 3] x, int64 trips) => (float[m, 3] y) <float[3] w = {0.5, -1, 2}, float zero = {0}> {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[k, 3] a) => (bool d, float[l, 3] next) {
            d = Identity(c)  total = ReduceSum <keepdims = 0> (a)  low = Less(total, zero)
            part = If(low) <then_branch = t () => (p) { p = Mul(a, w) }, else_branch = e () => (q) { q = Cos(a) }>
            squashed = Tanh(part)  next = Concat <axis = 0> (squashed, a)
        }>
    }"""
    model, inputs = porcini.load(parse(text)), {"x": X, "trips": np.array(trips)}
    model.check_gradient(inputs)
    model.grad().save(tmp_path / "gradient.onnx")
    inputs["d_y"] = random(2 * 2**trips, 3)
    assert_close(model.grad().run(inputs), reference(tmp_path / "gradient.onnx", inputs))


def test_no_gradient_flows_through_a_stop(tmp_path):
    graph, array = porcini.Graph(), np.float32([1, -2, 3])
    x = graph.input("x", np.float32, ["n"])
    graph.output("y", x * graph.op("StopGradient", x))
    graph.compile().save(tmp_path / "m.porcini")
    model = porcini.load(tmp_path / "m.porcini")
    np.testing.assert_array_equal(model.run({"x": array})["y"], array**2)
    np.testing.assert_array_equal(model.vjp({"x": array}, {"y": np.ones(3, np.float32)})["x"], array)
