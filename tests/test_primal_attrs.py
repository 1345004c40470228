"""Primal attributes reach the backward nodes, and what is built on that: the profile, the NaN trace and `recompute`."""

from contextlib import nullcontext

import numpy as np
import pytest

import porcini
from models import assert_close, build, node, random, value


def network():
    """Each layer is a scope with a tag of the same name, apart from the last, which is tagged by hand."""
    graph = porcini.Graph()
    x = graph.input("x", "float32", ["n", 3, 8, 8])
    with graph.scope(owner="me"):
        with graph.scope("conv", tag="conv"):
            x = graph.op("Conv", x, graph.parameter("k", random(4, 3, 3, 3)), graph.parameter("b", random(4))).relu()
        with graph.scope("pool", tag="pool"):
            x = graph.op("MaxPool", x, kernel=[2, 2], strides=[2, 2]).reshape(-1, 4, 9).transpose(2, 0, 1)
        with graph.scope("lstm", tag="lstm"):
            x = graph.op("LSTM", x, graph.parameter("w", random(1, 8, 4)), graph.parameter("r", random(1, 8, 2)))
        with graph.scope("gelu", tag="gelu"):
            x = x * 0.5 * ((x / 2**0.5).erf() + 1)
        with graph.scope("norm", tag="norm"):
            x = graph.op("LayerNormalization", x.T, graph.parameter("scale", random(9))).T
        y = x @ graph.parameter("head", random(2, 5))
    y.producer.rename("head")
    y.producer.primal_attrs["tag"] = "head"
    graph.output("y", y)
    return graph.compile(threads=1)


def all_nodes(graph):
    for own in graph.nodes:
        yield own
        for region in own.regions:
            yield from all_nodes(region)


@pytest.mark.parametrize("file", [None, "gradient.porcini", "gradient.onnx"])
def test_backward_nodes_have_their_forward_nodes_attributes(file, tmp_path):
    gradient = network().grad()
    if file:
        gradient.save(tmp_path / file)
        gradient = porcini.load(tmp_path / file)
    backward, reached = {"d_y"}, set()
    for own in gradient.graph.nodes:
        if any(x is not None and x.name in backward for x in own.inputs):
            backward |= {y.name for y in own.outputs}
            assert "forward_node" in own.primal_attrs, own
    for own in all_nodes(gradient.graph):
        assert own.primal_attrs["owner"] == "me", own
        if "forward_node" in own.primal_attrs:
            assert own.primal_attrs["forward_node"] == own.primal_attrs["tag"], own
            reached.add(own.primal_attrs["tag"])
    assert reached == {"conv", "pool", "lstm", "gelu", "norm", "head"}


def test_backward_time_is_charged_to_its_layer(cli):
    gradient = network().grad()
    profile = gradient.profile({"x": random(2, 3, 8, 8), "d_y": random(9, 1, 2, 5)}, runs=2)
    assert set(profile.layers) == {"conv", "pool", "lstm", "gelu", "norm", "head"}
    for name, (_, backward) in profile.layers.items():
        assert backward == pytest.approx(sum(step.seconds for step in profile.steps if step.forward_node == name))
        assert backward > 0
    assert profile.layers["conv"][0] > 0

    gradient.save("gradient.porcini")
    table = cli.output("bench", "gradient.porcini", "--profile", "--runs", 1).partition("\nLayer")[2].splitlines()
    assert table[0].split() == ["Forward", "Backward"]
    assert table[1].startswith("conv")


def trace(model, **inputs):
    found = model.trace_non_finite({name: np.float32(x) for name, x in inputs.items()})
    return found and (found.op, found.forward_node or found.name, found.is_nan)


def test_a_nan_is_traced_to_where_it_arose():
    nodes = [node("Exp", ["x"], ["e"], "grow"), node("Sqrt", ["x"], ["r"], "root"), node("Div", ["r", "e"], ["q"], "q")]
    nodes.append(node("Mul", ["q", "e"], ["y"], "back"))
    model = porcini.load(build(nodes, [value("x", ["n"])], [value("y", ["n"])]))
    assert trace(model, x=[1, 2]) is None
    assert trace(model, x=[]) is None
    assert trace(model, x=[1, -2]) == ("Sqrt", "root", True)
    assert trace(model, x=[1, 200]) == ("Exp", "grow", False)
    assert trace(model, x=[1, np.nan]) == (None, "x", True)
    assert trace(model, x=[1, 0]) is None
    found = model.grad().trace_non_finite({"x": np.float32([1, 0]), "d_y": np.float32([1, 1])})
    assert (found.forward_node, str(found)) == ("root", 'an infinity first arises in the gradient of "root" (Div)')


def test_a_mask_is_no_fault():
    nodes = [node("Add", ["x", "mask"], ["masked"], "add"), node("Softmax", ["masked"], ["y"], "softmax")]
    model = porcini.load(build(nodes, [value("x", [2]), value("mask", [2])], [value("masked", [2]), value("y", [2])]))
    assert trace(model, x=[1, 2], mask=[0, -np.inf]) is None
    assert trace(model, x=[1, 2], mask=[-np.inf, -np.inf]) == ("Softmax", "softmax", True)
    assert trace(model, x=[np.inf, 2], mask=[0, -np.inf]) == (None, "x", False)


def transformer(mark, layers=12, width=64, heads=4):
    graph = porcini.Graph()

    def dense(x, size):
        seed = len(graph.parameters)
        return x @ graph.parameter(f"w{seed}", random(x.shape[-1], size, seed=seed) / np.float32(x.shape[-1] ** 0.5))

    x = graph.input("x", "float32", [4, 64, width])
    for layer in range(layers):
        with graph.scope(recompute=mark(layer)) if mark else nullcontext():
            normal = graph.op("LayerNormalization", x)
            q, k, v = (dense(normal, width).reshape(4, 64, heads, -1).transpose(0, 2, 1, 3) for _ in range(3))
            mixed = (q @ k.transpose(0, 1, 3, 2) * 0.25).softmax() @ v
            x = x + dense(mixed.transpose(0, 2, 1, 3).reshape(4, 64, width), width)
            x = x + dense(graph.op("Gelu", dense(graph.op("LayerNormalization", x), 4 * width)), width)
    graph.output("y", x)
    return graph.compile(threads=1)


@pytest.mark.parametrize("mark", [lambda layer: True, lambda layer: layer], ids=["everything", "by layer"])
def test_recompute_halves_the_activations(mark):
    plain, thrifty = transformer(None).grad(), transformer(mark).grad()
    inputs = {"x": random(4, 64, 64), "d_y": random(4, 64, 64, seed=1) / 100}
    assert_close(thrifty.run(inputs), plain.run(inputs))
    assert 0 < thrifty.profile(inputs, runs=1).arena_bytes <= plain.profile(inputs, runs=1).arena_bytes / 2
