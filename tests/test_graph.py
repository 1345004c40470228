"""Building graphs and editing them in passes, from Python."""

import threading

import numpy as np
import pytest

import porcini
from models import MLP_WEIGHTS, assert_close, assert_same, mlp, random

X = random(5, 4)


def with_pass(edit, position="begin"):
    registry = porcini.Registry()
    registry.graph_pass("mine")(edit)
    registry.schedule(position, ["mine"])
    return registry


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (2 - x) / (x * x + 1) ** 0.5,
        lambda x: abs(-x) % 0.3,
        lambda x: x @ X.T + X[:, :1],
        lambda x: X.T @ x,
        lambda x: np.float32(2) * np.maximum(np.cos(x), 0.5),
        lambda x: (x > 0) & ~(x * 2 >= X),
        lambda x: x.sum(0) + x.mean() + x.max(axis=(0, 1), keepdims=True),
        lambda x: x.T.reshape(2, -1)[::-1, 1:8:3],
        lambda x: x[None, ..., -1][0, 1:],
        lambda x: x.astype(np.int32) * 3 - 1,
    ],
)
def test_arithmetic_on_values_is_numpys(formula):
    graph = porcini.Graph()
    graph.output("y", formula(graph.input("x", np.float32, ["N", 4])))
    assert_close(graph.compile().run({"x": X}), {"y": formula(X)})


def test_a_built_model_has_parameters_and_control_flow():
    branches = [porcini.Graph(), porcini.Graph()]
    for branch, sign in zip(branches, (1, -1), strict=True):
        branch.output("y", branch.input("x", np.float32, None) * sign)
    graph = porcini.Graph()
    y = graph.input("x", np.float32, ["N", 4]) @ graph.parameter("w", MLP_WEIGHTS["w1"])
    graph.output("y", graph.op("If", graph.input("flag", bool, []), y, regions=branches))
    model = graph.compile()
    assert list(model.parameters) == ["w"]
    assert_close(model.run({"x": X, "flag": np.False_}), {"y": -X @ MLP_WEIGHTS["w1"]})


def test_a_fault_is_raised_where_it_is_built():
    graph = porcini.Graph()
    x = graph.input("x", np.float32, [2, 3])
    for wrong, message in [
        (lambda: x @ x, "MatMul"),
        (lambda: x.astype(np.int32) * 0.5, "element types differ"),
        (lambda: graph.op("Typo", x), "Typo"),
        (lambda: x + porcini.Graph().constant(1.0), "another graph"),
        (lambda: bool(x), "truth"),
        (lambda: list(graph.match("Rleu(x)")), "Rleu"),
    ]:
        with pytest.raises(porcini.Error, match=message):
            wrong()


@pytest.mark.parametrize("position", ["begin", "end"])
def test_a_pass_walks_matches_replaces_and_writes_constants(position):
    def edit(graph):
        for found in graph.match("Relu(sum = Add(MatMul(x, const w), const b))"):
            found["w"].value = found["w"].value * 2
            graph.replace(found.node, found["sum"].tanh())
        (softmax,) = (node for node in graph.nodes if node.op == "Softmax")
        softmax.attrs["axis"] = 0
        softmax.primal_attrs["owner"] = "me"

    model = porcini.load(mlp(), registry=with_pass(edit, position))
    hidden = np.tanh(X @ (2 * MLP_WEIGHTS["w1"]) + MLP_WEIGHTS["b1"])
    scores = np.exp(hidden @ MLP_WEIGHTS["w2"])
    assert_close(model.run({"x": X}), {"scores": scores / scores.sum(0), "hidden": hidden})
    assert [node.name for node in model.graph.nodes if node.op == "Tanh"] == ["relu"]
    assert model.graph.nodes[-1].primal_attrs == {"owner": "me"}


def test_schedules_append_may_name_built_ins_and_check_names():
    registry, order = porcini.Registry(), []
    for name in "abc":
        registry.graph_pass(name)(lambda graph, name=name: order.append(name))
    registry.schedule("end", ["c"])
    registry.schedule("begin", ["b", "fold"])
    registry.schedule("begin", "a")
    with pytest.raises(porcini.Error, match="typo"):
        registry.schedule("begin", ["a", "typo"])
    with pytest.raises(porcini.Error, match="middle"):
        registry.schedule("middle", ["a"])
    with pytest.raises(porcini.Error, match="already"):
        registry.graph_pass("fold")(print)
    porcini.load(mlp(), registry=registry)
    assert (order, registry.pipeline[:3]) == (["b", "a", "c"], ["b", "fold", "a"])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda graph: 1 / 0, "ZeroDivisionError"),
        (lambda graph: graph.remove(graph.nodes[0]), r"first \(MatMul\) was removed"),
        (lambda graph: graph.nodes[0].set_input(0, graph.nodes[2].outputs[0]), "its own result"),
        (lambda graph: graph.nodes[0].set_input(1, graph.constant([[1.0]])), r"first \(MatMul\)"),
        (lambda graph: graph.replace(graph.nodes[0], graph.inputs[0]), "is replaced by"),
    ],
)
def test_a_pass_that_fails_or_breaks_the_graph_is_named(edit, message):
    with pytest.raises(porcini.Error, match=f'"mine".*{message}'):
        porcini.load(mlp(), registry=with_pass(edit))


def test_a_graph_cannot_be_changed_behind_a_model():
    kept = []
    model = porcini.load(mlp(), registry=with_pass(kept.append))
    with pytest.raises(porcini.Error, match="has returned"):
        kept[0].constant(1.0)
    with pytest.raises(porcini.Error, match="read-only"):
        model.graph.nodes[0].primal_attrs["a"] = 1
    graph = model.edit()
    graph.outputs = {"twice": graph.outputs["hidden"] * 2}
    assert_same(graph.compile().run({"x": X})["twice"], model.run({"x": X})["hidden"] * 2)


def test_scopes_nest_restore_and_belong_to_one_thread():
    graph = porcini.Graph()
    x = graph.input("x", np.float32, [1])
    with graph.scope("block", a=1, b=1):
        with pytest.raises(KeyError), graph.scope("inner", b=2):  # noqa: PT012
            x.exp()
            raise KeyError
        x.log()
        thread = threading.Thread(target=x.tanh)
        thread.start()
        thread.join()
    x.erf()
    assert [(node.name, node.primal_attrs) for node in graph.nodes] == [
        ("block/inner", {"a": 1, "b": 2}),
        ("block", {"a": 1, "b": 1}),
        ("", {}),
        ("", {}),
    ]


def test_a_saved_model_does_not_go_through_its_passes_again(tmp_path):
    def double(graph):
        graph.outputs = {name: value * 2 for name, value in graph.outputs.items()}

    registry = with_pass(double)
    model = porcini.load(mlp(), registry=registry, shapes={"x": X.shape})
    assert model.inputs[0].shape == [5, 4]
    for _ in range(2):
        model.save(tmp_path / "m.porcini")
        model = porcini.load(tmp_path / "m.porcini", registry=registry)
        assert_same(model.run({"x": X})["hidden"], porcini.load(mlp()).run({"x": X})["hidden"] * 2)


def test_an_integer_that_does_not_fit_the_other_operand_is_refused():
    x = porcini.Graph().input("x", np.uint8, [2])
    assert (x < 255).dtype == bool
    for beyond in 256, -1:
        with pytest.raises(porcini.InvalidError, match="does not fit in uint8"):
            _ = x < beyond


def test_attributes_merged_in_place_reach_the_node():
    graph = porcini.Graph()
    graph.op("Softmax", graph.input("x", np.float32, [2, 3]), axis=1)
    attrs = graph.nodes[0].attrs
    attrs |= {"axis": 0}
    assert graph.nodes[0].attrs["axis"] == 0


def test_a_dimension_hashes_as_the_name_that_it_equals():
    (size,) = porcini.Graph().input("x", np.float32, ["N"]).shape
    assert size == "N"
    assert size in {"N"}
