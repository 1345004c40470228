"""Users' operators, rules and host functions, from Python."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import porcini
from models import ROOT, assert_same, build, mlp, node, random, value

X = random(2, 3)


def custom(op="Scale", inputs=("x", "gain"), weights=None, feeds=(), shape=("N", 3), **attrs):
    nodes = [node(op, inputs, ["y"], "it", domain="lab", **attrs)]
    return build(nodes, [value("x", shape), *feeds], [value("y", None)], weights, domains=["lab"])


def scaling(const_inputs=("gain",), seen=None):
    registry = porcini.Registry()

    @registry.op("lab::Scale", inputs=["x", "gain"], const_inputs=const_inputs, infer=lambda x, **attrs: x)
    def scale(x, *, gain):
        if seen is not None:
            seen.append((type(gain), gain.dtype, gain.shape))
        return x * gain

    return registry


def single(registry, op, **attrs):
    graph = porcini.Graph(registry)
    with graph.scope("it"):
        graph.output("y", graph.op(op, graph.input("x", np.float32, ["N", 3]), **attrs))
    return graph.compile()


@pytest.mark.parametrize("declared", ["gain", 1, ["gain"], {1}])
def test_a_constant_input_arrives_alike_in_every_form(declared):
    seen, gain = [], np.float32(2.5)
    registry = scaling(declared, seen)
    constant = porcini.load(custom(weights={"gain": gain}), registry=registry)
    attribute = porcini.load(custom(inputs=["x"], gain=2.5), registry=registry)
    varying = porcini.load(custom(feeds=[value("gain", [])]), registry=registry)
    for model, feeds in [(constant, {}), (attribute, {}), (varying, {"gain": gain})]:
        assert_same(model.run({"x": X} | feeds)["y"], X * gain)
        assert model.outputs[0].shape == ["N", 3]
        (only,) = model.graph.nodes
        assert (len(only.inputs), "gain" in only.attrs) == ((2, False) if feeds else (1, True))
    assert seen == [(np.ndarray, np.float32, ())] * 3


def test_only_the_node_with_the_constant_changes():
    graph = porcini.Graph(scaling())
    x, gain = graph.input("x", np.float32, [3]), graph.input("gain", np.float32, [])
    graph.output("y", graph.op("lab::Scale", graph.op("lab::Scale", x, gain=3.0), gain))
    model = graph.compile()
    assert [dict(node.attrs) for node in model.graph.nodes] == [{"gain": 3.0}, {}]
    assert_same(model.run({"x": X[0], "gain": np.float32(2)})["y"], X[0] * 3 * 2)


def test_attributes_have_defaults_and_unknown_ones_are_refused():
    registry = porcini.Registry()

    @registry.op("lab::Shift")
    def shift(x, *, by=1.0, mode="up"):
        return x + by if mode == "up" else x - by

    assert registry.operator("lab::Shift").attrs == {"by": 1.0, "mode": "up"}
    assert_same(single(registry, "lab::Shift").run({"x": X})["y"], X + 1)
    model = porcini.load(custom("Shift", ["x"], by=2.0, mode="down"), registry=registry)
    assert_same(model.run({"x": X})["y"], X - 2)
    with pytest.raises(porcini.Error, match=r"it \(Shift\).*no attribute `typo`"):
        porcini.load(custom("Shift", ["x"], typo=1), registry=registry)


def test_symbolic_sizes_and_unknown_ranks_pass_through():
    registry = porcini.Registry()

    def infer(x):
        return x.with_shape(x.shape and (2 * x.shape[0], *x.shape[1:])), porcini.Type(np.int64, [None])

    @registry.op("lab::Twice", outputs=["twice", "positive"], infer=infer)
    def twice(x):
        return np.concatenate([x, x]), np.flatnonzero(x > 0)

    for shape, expected in [(["N", 3], ["2*N", 3]), (None, None)]:
        graph = porcini.Graph(registry)
        doubled, positive = graph.add("lab::Twice", graph.input("x", np.float32, shape)).outputs
        graph.outputs = {"doubled": doubled + 1, "positive": positive * 2}
        model = graph.compile()
        assert model.outputs[0].shape == expected
        for x in (X, random(700, 3), X):
            results = model.run({"x": x})
            assert_same(results["doubled"], np.concatenate([x, x]) + 1)
            assert_same(results["positive"], np.flatnonzero(x > 0) * 2)


def test_inference_may_give_the_value():
    registry = porcini.Registry()
    registry.declare("lab::Width", ["x"], infer=lambda x: np.int64(x.shape[1]))
    model = single(registry, "lab::Width")
    assert (model.graph.nodes, model.run({"x": X})["y"]) == ((), 3)


def test_an_expansion_gives_inference_and_runs_on_our_kernels():
    registry = porcini.Registry()

    @registry.composite("lab::Swish")
    def swish(x, *, beta=1.0):
        return x / (1 + np.exp(-beta * x))

    model = porcini.load(custom("Swish", ["x"], beta=2.0), registry=registry)
    assert model.outputs[0].shape == ["N", 3]
    np.testing.assert_allclose(model.run({"x": X})["y"], X / (1 + np.exp(-2 * X)), rtol=1e-5)


def test_an_import_rule_replaces_ours_only_when_told_to():
    registry = porcini.Registry()
    with pytest.raises(porcini.Error, match="replace"):
        registry.importer("Relu")(lambda node, x: x)
    registry.importer("Relu", replace=True)(lambda node, x: x * node.version)
    registry.importer("lab::Scale")(lambda node, x: x * node.attrs["gain"])
    relu = build([node("Relu", ["x"], ["y"])], [value("x", [2, 3])], [value("y", None)])
    assert_same(porcini.load(relu, registry=registry).run({"x": X})["y"], X * 17)
    assert_same(porcini.load(custom(inputs=["x"], gain=2.0), registry=registry).run({"x": X})["y"], X * 2)


def test_the_rule_for_a_type_wins_and_a_duplicate_is_an_error():
    registry = porcini.Registry()

    @registry.op("lab::Shift")
    def shift(x):
        return x

    registry.kernel(shift)(lambda x: x + 1)
    registry.kernel("lab::Shift")(lambda x: x + 2)
    assert_same(single(registry, "lab::Shift").run({"x": X})["y"], X + 1)
    for duplicate in (
        registry.kernel(registry.operator("lab::Shift")),
        registry.reference("lab::Shift"),
        registry.op("lab::Shift"),
        registry.op("Relu"),
        registry.op("Einsum"),
    ):
        with pytest.raises(porcini.InvalidError, match="already"):
            duplicate(lambda x: x)
    with pytest.raises(porcini.Error, match="lab::Typo"):
        registry.kernel("lab::Typo")(lambda x: x)


@pytest.mark.parametrize("how", ["op", "reference", "kernel"])
def test_replacing_a_built_in_takes_effect_in_a_fused_layer(how):
    registry, x = porcini.Registry(), random(5, 4)
    getattr(registry, how)("Relu", replace=True)(lambda x: np.abs(x))
    weights = porcini.load(mlp()).parameters
    hidden = porcini.load(mlp(), registry=registry).run({"x": x})["hidden"]
    np.testing.assert_allclose(hidden, np.abs(x @ weights["w1"] + weights["b1"]), rtol=1e-5, atol=1e-6)
    assert porcini.load(mlp()).run({"x": x})["hidden"].min() == 0


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: x[:1], r"f32\[1,3\].*f32\[2,3\]"),
        (lambda x: x.astype(np.float64), r"f64\[2,3\].*f32\[2,3\]"),
        (lambda x: (x, x), "2 results"),
        (lambda x: None, "0 results"),
        (lambda x: "text", "NumPy array"),
    ],
)
def test_a_wrong_result_names_the_node(result, message):
    registry = porcini.Registry()
    registry.op("lab::Wrong")(result)
    with pytest.raises(porcini.Error, match=rf"it \(lab::Wrong\).*{message}"):
        single(registry, "lab::Wrong").run({"x": X})


def test_an_exception_arrives_with_its_traceback_and_the_node():
    registry, fault = porcini.Registry(), [ZeroDivisionError("no")]

    @registry.host_function("sulk")
    def sulking_function(x):
        raise fault[0]

    model = single(registry, "sulk")
    with pytest.raises(porcini.CallbackError, match=r"it \(sulk\): ZeroDivisionError: no") as caught:
        model.run({"x": X})
    assert caught.value.__cause__ is fault[0]
    assert "sulking_function" in "".join(traceback.format_exception(caught.value))
    fault[0] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        model.run({"x": X})


def test_arrays_that_a_function_keeps_or_hands_back_stay_their_own():
    registry, kept, buffer = porcini.Registry(), [], np.zeros((700, 3), np.float32)

    @registry.host_function("keep")
    def keep(x):
        kept.append(x)
        buffer[:] = x
        return buffer

    graph = porcini.Graph(registry)
    x = graph.input("x", np.float32, [700, 3])
    graph.output("y", graph.op("keep", x) + graph.op("keep", x + 1))
    model, inputs = graph.compile(), [random(700, 3, seed=seed) for seed in (1, 2)]
    for x in inputs:
        given = x.copy()
        assert_same(model.run({"x": given})["y"], x + (x + 1))
        given[:] = 0
    assert_same(np.stack(kept), np.stack([x + shift for x in inputs for shift in (0, 1)]))
    assert not kept[0].flags.writeable


def test_a_saved_host_function_is_only_a_name_and_binds_in_a_new_process(tmp_path):
    registry = porcini.Registry()
    registry.host_function("app.double")(lambda x: x * 2)
    registry.host_function("app.log", infer=lambda *_: ())(lambda x, *, label: None)
    graph = porcini.Graph(registry)
    y = graph.op("app.double", graph.input("x", np.float32, [1]))
    graph.add("app.log", y, label="seen")
    graph.output("y", y)
    graph.compile().save(path := tmp_path / "m.porcini")
    assert __file__.encode() not in path.read_bytes()
    with pytest.raises(porcini.UnsupportedError, match=r"app\.double.*app\.log"):
        porcini.load(path)
    script = f"""
import numpy as np, porcini
registry = porcini.Registry()
registry.host_function("app.double")(lambda x: x * 2)
registry.host_function("app.log", infer=lambda *_: ())(lambda x, *, label: print(label, x))
porcini.load({str(path)!r}, registry=registry).run({{"x": np.float32([4])}})"""
    assert subprocess.check_output([sys.executable, "-c", script], encoding="utf-8") == "seen [8.]\n"


def test_registries_on_threads_stay_apart_and_a_model_keeps_its_own():
    def work(amount):
        registry = porcini.Registry()
        registry.op("lab::Shift")(lambda x: x + amount)
        model = single(registry, "lab::Shift")
        registry.op("lab::Shift", replace=True)(lambda x: x)
        return [model.run({"x": X})["y"] for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        for amount, results in enumerate(pool.map(work, range(8))):
            assert_same(np.stack(results), np.stack([X + amount] * 50))
    assert "lab::Shift" not in porcini.Registry().operators


def test_the_example():
    printed = subprocess.check_output([sys.executable, ROOT / "examples/extend/plugin.py"], encoding="utf-8")
    assert printed == "['lab::Scale', 'Relu'] give [0. 1. 4.]\n"


def test_the_command_takes_a_python_plug_in(tmp_path):
    graph = porcini.Graph()
    graph.output("y", graph.input("x", np.float32, [3]) * 2)
    graph.compile().save(tmp_path / "m.porcini")
    command = [sys.executable, "-m", "porcini", "compile", "m.porcini", "-o", "out.porcini", "--plugin"]
    subprocess.run([*command, ROOT / "examples/extend/plugin.py"], cwd=tmp_path, check=True)
    assert [node.op for node in porcini.load(tmp_path / "out.porcini", registry=scaling()).graph.nodes] == [
        "lab::Scale"
    ]

    (tmp_path / "bad.py").write_text("def register(registry):\n    1 / 0\n")
    refusal = subprocess.run([*command, "bad.py"], cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert refusal.returncode == 1
    assert 'bad.py", line 2, in register' in refusal.stderr
