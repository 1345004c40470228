"""MindIR's rarer forms, in files that these tests write, and weights that are loaded by name."""

import numpy as np
import pytest

import porcini
from models import ROOT

X = np.float32([[1, -2, 3], [-4, 5, -6]])
DIGITS = ROOT / "examples" / "digits" / "model.onnx"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, *values):
    def one(value):
        if isinstance(value, int):
            return varint(tag << 3) + varint(value % 2**64)
        contents = value.encode() if isinstance(value, str) else value
        return varint(tag << 3 | 2) + varint(len(contents)) + contents

    return b"".join(map(one, values))


def text(name, value):
    return field(1, name) + field(5, value) + field(16, 8)


def integers(name, layout, *values):
    return field(1, name) + field(10, *values) + field(15, f"scalar:{layout}") + field(16, 7)


def node(result, op, *inputs, attributes=(), primal=()):
    return field(1, *inputs) + field(2, result) + field(4, op) + field(5, *attributes) + field(9, *primal)


def graph(name, *nodes):
    """Takes `name:x`, and gives `name:y`."""
    takes = field(1, f"{name}:x") + field(2, field(1, 2, 3) + field(2, 1))
    return field(1, *nodes) + field(2, name) + field(5, takes) + field(6, field(1, f"{name}:y"))


def model(*nodes, functions=()):
    return field(1, "0.1.0") + field(7, graph("m", *nodes)) + field(8, *functions)


def run(contents, **options):
    return porcini.load(contents, **options).run({"x": X})["output_0"]


def test_options_as_attributes_in_the_first_encoding():
    pads = integers("paddings", "Tuple[Tuple[value1,value2,],Tuple[value3,value4,],],", 0, 1, 2, 0)
    contents = model(
        node("padded", "Pad", "m:x", attributes=[pads]),
        node("pair", "MakeTuple", "padded", "padded"),
        node("m:y", "Concat", "pair", attributes=[integers("axis", "value0", -1)]),
    )
    np.testing.assert_array_equal(run(contents), np.tile(np.pad(X, [(0, 1), (2, 0)]), 2))


def test_primal_attributes():
    [only] = porcini.load(model(node("m:y", "Tanh", "m:x", primal=[text("stage", "first")]))).graph.nodes
    assert only.primal_attrs["stage"] == "first"


def test_unknown_operators_are_listed_at_once():
    contents = model(node("a", "Foo", "m:x"), node("b", "Foo", "a"), node("m:y", "Bar", "b"))
    with pytest.raises(porcini.UnsupportedError, match=r"Bar \(node .*Foo \(2 nodes"):
        porcini.load(contents)


def test_an_input_that_is_not_understood_is_refused():
    with pytest.raises(porcini.UnsupportedError, match="it has 2 inputs"):
        porcini.load(model(node("m:y", "Tanh", "m:x", "m:x")))


def test_host_functions_are_bound_by_name():
    contents, registry = model(node("m:y", "Custom", "m:x", attributes=[text("func_name", "cube")])), porcini.Registry()
    with pytest.raises(porcini.UnsupportedError, match="cube"):
        porcini.load(contents)
    registry.op("cube", inputs=["x"], infer=lambda x: x)(lambda x: x**3)
    np.testing.assert_array_equal(run(contents, registry=registry), X**3)


def test_import_rules():
    contents, registry = model(node("m:y", "Tanh", "m:x", attributes=[integers("n", "value0", 3)])), porcini.Registry()
    registry.importer("Tanh", format="mindir", replace=True)(lambda source, x: x * float(source.attrs["n"]))
    np.testing.assert_array_equal(run(contents, registry=registry), X * 3)


def test_recursion_that_is_no_loop():
    function = graph("f", node("inner", "REF::f", "f:x"), node("f:y", "Neg", "inner"))
    with pytest.raises(porcini.UnsupportedError, match="uses the result of calling itself"):
        porcini.load(model(node("m:y", "REF::f", "m:x"), functions=[function]))


@pytest.mark.parametrize(("depth", "message"), [(40, "grow too large"), (300, "nest more than")])
def test_calls_are_limited(depth, message):
    def twice(name, callee):
        return graph(name, node("t", f"REF::{callee}", f"{name}:x"), node(f"{name}:y", f"REF::{callee}", "t"))

    functions = [twice(f"f{level}", f"f{level + 1}") for level in range(depth)]
    functions.append(graph(f"f{depth}", node(f"f{depth}:y", "Depend", f"f{depth}:x")))
    with pytest.raises(porcini.LimitError, match=message):
        porcini.load(model(node("m:y", "REF::f0", "m:x"), functions=functions))


@pytest.mark.parametrize("name", ["w.ckpt", "w.safetensors"])
def test_weights_go_out_and_come_back(name, cli):
    original, image = porcini.load(DIGITS), {"image": np.ones((1, 1, 8, 8), np.float32)}
    halved = porcini.load(DIGITS, weights={own: array / 2 for own, array in original.parameters.items()})
    halved.save(name)
    cli.output("compile", DIGITS, "--weights", name, "-o", "m.onnx")
    [before], [expected] = original.run(image).values(), halved.run(image).values()
    assert np.abs(before - expected).max() > 0.01
    for loaded in [porcini.load(DIGITS, weights=name), porcini.load("m.onnx")]:
        np.testing.assert_allclose(*loaded.run(image).values(), expected, 1e-5)


def test_weights_that_do_not_fit_are_all_reported():
    weights = porcini.load(DIGITS).parameters
    first, second, *_ = (name for name in weights if name.endswith("weight"))
    stray = weights.pop(first)
    with pytest.raises(porcini.InputError, match=rf'missing: "{first}"; mismatched: "{second}" is f32\[1\].*"stray"'):
        porcini.load(DIGITS, weights=weights | {second: np.float32([0]), "stray": stray})
    partly = porcini.load(DIGITS, weights={first: stray.astype(np.float64) * 2}, partial_weights=True).parameters
    np.testing.assert_array_equal(partly[first], stray * 2, strict=True)
    np.testing.assert_array_equal(partly[second], weights[second])
    with pytest.raises(porcini.InputError, match='not in the model: "stray"'):
        porcini.load(DIGITS, weights={"stray": stray}, partial_weights=True)


def test_a_protected_model_keeps_its_weights(tmp_path):
    porcini.protect(DIGITS, tmp_path / "m.porcini", key=bytes(range(32)))
    with pytest.raises(porcini.Error, match="a file of weights"):
        porcini.load(tmp_path / "m.porcini", key=bytes(range(32))).save(tmp_path / "m.ckpt")
