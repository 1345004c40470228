"""Export to ONNX, judged by the standard's checker and by ONNX Runtime."""

import contextlib
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import models
import porcini
import test_onnx_nodes as suite
from models import assert_close, build, node, random, reference, value

# A sample on an image's very edge is 0 there. After the trip to pixels and back it is 1e-6 off.
MISSES = r"test_(basic_deform_conv_with_padding|gridsample_aligncorners_true)|" + "|".join(suite.MISSES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exported.onnx"


def export(source, path):
    porcini.load(source, threads=1).save(path)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def operators(model):
    return [each.op_type for each in model.graph.node]


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}').SerializeToString()


def check_case(case, run):
    for inputs, outputs in case.data_sets:
        feed = {declared.name: suite.value(x) for declared, x in zip(case.model.graph.input, inputs, strict=False)}
        suite.check(run(feed), suite.value(list(outputs)), case)


def onnxruntime_fault(case, model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model, options)
        check_case(case, lambda feed: session.run(None, feed))
    except Exception as fault:  # noqa: BLE001 (its errors have no other base in common)
        return fault
    return None


@pytest.mark.parametrize("name", [name for name in suite.CASES if name not in suite.REFUSALS])
def test_the_node_suite_survives(name, path):
    """Porcini reads each case back, and ONNX Runtime passes it if it passes the original."""
    case = suite.CASES[name]
    source = case.model.SerializeToString()
    export(source, path)
    again = porcini.load(path, threads=1)
    with pytest.raises(AssertionError) if re.fullmatch(MISSES, name) else contextlib.nullcontext():
        check_case(case, lambda feed: list(again.run(feed).values()))
        assert (fault := onnxruntime_fault(case, path)) is None or onnxruntime_fault(case, source), fault


SIMPLIFIED = {
    **{op: (f"z = {op}(x)", "N,6", [op]) for op in ["Elu", "Selu", "Mish", "Softsign"]},
    "PRelu": ("s = Constant<value_floats = [0.1, 3.0]>() z = PRelu(x, s)", "N,2", ["PRelu"]),
    "ReduceL2": ("a = Constant<value_ints = [1]>() z = ReduceL2(x, a)", "N,2", ["ReduceL2"]),
    "Tile": ("r = Constant<value_ints = [2, 3]>() z = Tile(x, r)", "N,2", ["Tile"]),
    "DCR": ("z = DepthToSpace<blocksize = 2>(x)", "N,12,N,5", ["DepthToSpace"]),
    "CRD": ('z = DepthToSpace<blocksize = 2, mode = "CRD">(x)', "N,12,N,5", ["DepthToSpace"]),
    "SpaceToDepth": ("z = SpaceToDepth<blocksize = 2>(x)", "N,3,4,6", ["SpaceToDepth"]),
    "dense layer": (
        "y = Flatten(x) w = Constant<value = float[2,2] {1, 2, 3, 4}>() p = MatMul(y, w) z = Add(p, y)",
        "N,2",
        ["Gemm"],
    ),
    "split": ("a, b = Split<axis = 1, num_outputs = 2>(x) z = Mul(a, b)", "N,6", ["Split", "Mul"]),
    "top k": (
        "k = Constant<value_ints = [2]>() v, i = TopK(x, k) f = Cast<to = 1>(i) z = Add(v, f)",
        "N,6",
        ["TopK", "Cast", "Add"],
    ),
    "joins": ("y = Concat<axis = 1>(x, x) z = Concat<axis = 1>(y, x)", "N,6", ["Concat"]),
    "batch norm": (
        "s = Constant<value_floats = [2.0, 3.0]>() z = BatchNormalization(x, s, s, s, s)",
        "N,2,5",
        ["BatchNormalization"],
    ),
    "resize": (
        's = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>() z = Resize<mode = "linear">(x, , s)',
        "N,2,N,4",
        ["Resize"],
    ),
    "shape arithmetic": (
        "s = Shape<end = 1>(x) r = Constant<value_ints = [2, 3]>() t = Concat<axis = 0>(s, r) z = Reshape(x, t)",
        "N,6",
        ["Reshape"],
    ),
}


@pytest.mark.parametrize(("body", "shape", "expected"), SIMPLIFIED.values(), ids=SIMPLIFIED)
def test_it_takes_few_nodes(body, shape, expected, path):
    source = parse(f"g (float[{shape}] x) => (z) {{ {body} }}")
    assert operators(export(source, path)) == expected
    inputs = {"x": random(*map(int, shape.replace("N", "3").split(",")))}
    assert_close(reference(path, inputs), reference(source, inputs))


def test_names_and_metadata_survive(path):
    nodes = [node("Gemm", ["x", "w", "b"], ["hidden"], name="dense"), node("Relu", ["hidden"], ["y"], name="gate")]
    helper.set_metadata_props(nodes[1], {"porcini.primal.tag": '"a b"', "porcini.primal.n": "[1, 2]", "trace": "/home"})
    weights = {"w": random(40, 30), "b": random(30)}
    source = onnx.load_from_string(build(nodes, [value("x", ["batch", 40])], [value("y", ["batch", 30])], weights))
    source.doc_string, source.model_version, source.domain = "What it is for", 7, "org.example"
    helper.set_model_props(source, {"labels": "a,b"})

    model = export(source.SerializeToString(), path)
    assert [(each.name, *each.output) for each in model.graph.node] == [("dense", "hidden"), ("gate", "y")]
    assert {weight.name for weight in model.graph.initializer} == {"w", "b"}
    assert (model.graph.input, model.graph.output) == (source.graph.input, source.graph.output)
    for field in "doc_string", "model_version", "domain", "metadata_props":
        assert getattr(model, field) == getattr(source, field)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 18)]
    assert porcini.load(path).graph.nodes[-1].primal_attrs == {"tag": "a b", "n": [1, 2]}
    assert b"/home" not in path.read_bytes()


def test_outputs_that_no_node_of_their_own_gives(path):
    source = parse("""g (float[2] x) => (float[2] x, float[2] copy, float[2] a, float[2] b, float[1] c) {
        copy = Identity(x) a = Neg(x) b = Neg(x) c = Constant<value_floats = [1.0]>() }""")
    export(source, path)
    assert_close(reference(path, {"x": random(2)}), reference(source, {"x": random(2)}))


@pytest.mark.parametrize("flag", [False, True])
def test_nested_regions_read_outer_values_and_weights(flag, path):
    source = onnx.load_from_string(
        parse("""g (float[N,32] x, bool flag, int64 trips) => (float[N,32] y, float[T,N,32] steps) {
            y, steps = Loop(trips, , x) <body = step (int64 i, bool go, float[N,32] h) => (bool go, next, h) {
                next = If(flag) <
                    then_branch = a () => (p) { m = MatMul(h, w) p = Tanh(m) },
                    else_branch = b () => (q) { q = MatMul(x, w) }>
            }> }""")
    )
    source.graph.initializer.append(onnx.numpy_helper.from_array(random(32, 32) / 6, "w"))
    assert [each.dims for each in export(source.SerializeToString(), path).graph.initializer].count([32, 32]) == 1
    inputs = {"x": random(3, 32), "flag": np.array(flag), "trips": np.array(3)}
    assert_close(reference(path, inputs), porcini.load(source.SerializeToString()).run(inputs))


def test_a_branch_that_makes_no_sense_fails_only_when_taken(path):
    source = parse("""g (float[2,3] x, bool flag) => (float[2,3] y) {
        y = If(flag) <then_branch = a () => (p) { p = MatMul(x, x) }, else_branch = b () => (q) { q = Neg(x) }> }""")
    export(source, path)
    x = random(2, 3)
    assert_close(reference(path, {"x": x, "flag": np.array(False)}), {"y": -x})
    with pytest.raises(Exception, match="out of data bounds"):
        reference(path, {"x": x, "flag": np.array(True)})


def test_what_onnx_cannot_express_is_listed_and_nothing_is_lost(path):
    entries = helper.make_map_type_proto(onnx.TensorProto.INT64, value("", []).type)
    names = ["first", "second"]
    nodes = [node("DictVectorizer", [x], [f"{x}.y"], name=x, domain="ai.onnx.ml", int64_vocabulary=[1]) for x in names]
    inputs, outputs = [helper.make_value_info(x, entries) for x in names], [value(f"{x}.y", None) for x in names]
    path.write_bytes(b"earlier")
    with pytest.raises(porcini.UnsupportedError, match=r"first \(Item\).*second \(Item\)"):
        porcini.load(build(nodes, inputs, outputs, domains=["ai.onnx.ml"])).save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(("name", "domain"), [("lab::Scale", "lab"), ("Scale", "porcini.user")])
def test_a_users_operator_gets_its_constant_inputs_back(name, domain, path):
    registry = porcini.Registry()

    @registry.op(name, inputs=["gain", "x"], const_inputs=["gain"], infer=lambda x, **attrs: x)
    def scale(x, *, gain, offset):
        return x * gain + np.float32(offset)

    nodes = [node("Scale", ["gain", "x"], ["h"], domain=domain, offset=0.5), node("Relu", ["h"], ["y"])]
    source = build(nodes, [value("x", ["N"])], [value("y", ["N"])], {"gain": np.float32(3)}, domains=[domain])
    loaded = porcini.load(source, registry=registry)
    assert "gain" in loaded.graph.nodes[0].attrs
    loaded.save(path)

    onnx.checker.check_model(path, full_check=True)
    graph, x = onnx.load(path).graph, random(5)
    assert (graph.node[0].domain, graph.node[0].input) == (domain, [graph.initializer[0].name, "x"])
    assert [attribute.name for attribute in graph.node[0].attribute] == ["offset"]
    assert_close(porcini.load(path, registry=registry).run({"x": x}), {"y": np.maximum(x * 3 + 0.5, 0)})


def test_the_command_may_replace_its_source(cli):
    source, inputs = cli.model(models.mlp()), {"x": random(5, 4)}
    cli.output("compile", source, "-o", source)
    assert_close(reference(source, inputs), reference(models.mlp(), inputs))
    assert str(cli.folder).encode() not in (cli.folder / source).read_bytes()


def test_a_saved_model_exports(path):
    porcini.load(models.mlp()).save(path.with_suffix(".porcini"))
    export(path.with_suffix(".porcini"), path)
    assert_close(reference(path, {"x": random(5, 4)}), reference(models.mlp(), {"x": random(5, 4)}))
