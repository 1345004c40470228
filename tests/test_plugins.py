"""Native plug-ins, built with `cc` and used from the command."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import porcini
from models import ROOT, assert_same, build, node, random, value

HEADER = '#include "porcini_plugin.h"\n'
X = np.float32([[1, -2, 3], [-4, 5, -6]])


def library(path, source, *flags):
    source = source.read_text() if isinstance(source, Path) else source
    command = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", f"-I{ROOT / 'include'}", *flags, "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return library(tmp_path_factory.mktemp("c") / "scale.so", ROOT / "examples/extend/plugin.c")


@pytest.fixture(scope="module")
def workout(tmp_path_factory):
    return library(tmp_path_factory.mktemp("c") / "workout.so", ROOT / "tests/workout.c")


def ours(op, inputs, outputs, **attrs):
    return node(op, inputs, outputs, name=outputs[0], domain="t", **attrs)


def model(cli, nodes, weights=None, outputs=("y",), shape=("n", 3), dtype="float32"):
    outputs = [value(name, None) for name in outputs]
    return cli.model(build(nodes, [value("x", shape, dtype)], outputs, weights, domains=["t", "lab"]))


def run(cli, path, plugin, x=X):
    np.save("x.npy", x)
    cli.output("run", path, "--plugin", plugin, "-i", "x=x.npy", "-o", "out.npz")
    return dict(np.load("out.npz"))


def test_the_example_fuses_and_runs(example, cli):
    nodes = [node("Mul", ["gain", "x"], ["a"]), node("Mul", ["a", "row"], ["y"])]
    path, x = model(cli, nodes, {"gain": np.float32(3), "row": X[0]}), random(50, 3)
    report = cli.progress("compile", path, "-o", "m.porcini", "--plugin", example)
    assert report.startswith("fuse-scale: 2 -> 2 nodes")
    assert "(-1 Mul, +1 lab::Scale)" in report
    assert_same(run(cli, "m.porcini", example, x)["y"], x * 3 * X[0])
    assert "lab::Scale" in cli.output("inspect", "m.porcini", "--plugin", example)
    assert "Median" in cli.output("bench", "m.porcini", "--plugin", example, "--runs", 1)
    assert cli.output("check", path, "--plugin", example).startswith("ok")
    assert "lab::Scale(x, gain)" in cli.output("ops", "--plugin", example)
    assert cli.output("passes", "--plugin", example).split()[:2] == ["fuse-scale", "begin"]


def test_a_model_never_brings_its_plugin(example, cli):
    shutil.copy(example, "scale.so")
    path = model(cli, [node("Mul", ["x", "gain"], ["y"])], {"gain": np.float32(3)})
    cli.output("compile", path, "-o", "m.porcini", "--plugin", "scale.so")
    assert b"scale.so" not in Path("m.porcini").read_bytes()
    assert "lab::Scale" in cli.error("inspect", "m.porcini")


def test_a_config_file_names_plugins_beside_itself(example, workout, cli):
    config = example.with_name("lite.cfg")
    config.write_text(f"[registry]\nplugin_path=.\\scale.so;{workout}\n[compile]\nend=edit\n")
    command = ["passes", "--config", config, "--plugin", example]
    lines = [line.split()[:2] for line in cli.output(*command).splitlines()]
    assert lines.count(["fuse-scale", "begin"]) == 1
    assert ["edit", "end"] in lines
    assert ["describe", "not"] in lines


def test_attributes_and_optional_inputs(workout, cli):
    nodes = [
        ours("Affine", ["x"], ["plain"]),
        ours("Affine", ["x", "one"], ["shifted"], gain=3.0),
        ours("Affine", ["one", "one"], ["folded"]),
    ]
    outputs = run(cli, model(cli, nodes, {"one": np.float32(1)}, ["plain", "shifted", "folded"]), workout)
    assert [y.tolist() for y in outputs.values()] == [(2 * X).tolist(), (3 * X + 1).tolist(), 3]


@pytest.mark.parametrize(("shape", "expected"), [(["n", "m"], "f32[2*n,m]"), ([2, 3], "f32[4,3]"), (None, "f32[*]")])
def test_inference_passes_symbols_and_unknown_ranks_through(shape, expected, workout, cli):
    path = model(cli, [ours("Repeat", ["x", "two"], ["y", "count"])], {"two": np.int64(2)}, ["y", "count"], shape)
    assert f"y: {expected}" in cli.output("inspect", path, "--plugin", workout)
    outputs = run(cli, path, workout)
    assert_same(outputs["y"], np.tile(X, (2, 1)))
    assert_same(outputs["count"], np.int64(6))


def test_a_stateful_operator_is_not_folded_merged_or_dropped(workout, cli):
    nodes = [ours("Tick", ["one"], [name]) for name in ("a", "unread", "b")]
    assert run(cli, model(cli, nodes, {"one": np.float32(1)}, ["a", "b"]), workout) == {"a": 1, "b": 3}


def test_replacing_a_kernel_is_explicit_and_takes_effect(cli):
    for name, flags in [("shy.so", "0"), ("bold.so", "PORCINI_REPLACE")]:
        library(name, ROOT / "tests/workout.c", f"-DTANH_FLAGS={flags}")
    assert "shy.so: add_kernel: Tanh already has a kernel" in cli.error("ops", "--plugin", "shy.so")
    nodes = [node("Tanh", ["x"], ["y"])]
    assert_same(run(cli, model(cli, nodes), "bold.so")["y"], np.full_like(X, 7))
    wide = run(cli, model(cli, nodes, dtype="float64"), "bold.so", X.astype("float64"))["y"]
    np.testing.assert_allclose(wide, np.tanh(X), rtol=1e-6)


def test_a_pass_reads_the_graph(workout, cli):
    path = model(cli, [ours("Note", ["x"], ["a"], text="é", ints=[5, 6, 7]), ours("Affine", ["a"], ["y"])])
    assert cli.output("compile", path, "-o", "m.porcini", "--plugin", workout, "--begin", "describe").splitlines() == [
        "t::Note a: 1 inputs, 1 readers, first 1, last 0",
        "4 1 é 7 2.5 b 0.5 0",
        "t::Affine y: 2 inputs, 0 readers, first 0, last 1",
    ]
    assert_same(run(cli, "m.porcini", workout)["y"], np.full_like(X, 14))


@pytest.mark.parametrize("position", ["--begin", "--end"])
def test_a_pass_edits_the_graph(position, workout, cli):
    nodes = [
        ours("Tick", ["one"], ["unread"]),
        node("Relu", ["x"], ["a"]),
        ours("Affine", ["a"], ["b"]),
        ours("Affine", ["b", "three"], ["y"]),
    ]
    path = model(cli, nodes, {"one": np.float32(1), "three": np.float32(3)})
    flags = ["--plugin", workout, position, "../up/and out", "--no-fusion", "--dump-ir", "ir"]
    assert "-1 t::Tick" in cli.progress("compile", path, "-o", "m.porcini", *flags)
    assert_same(run(cli, "m.porcini", workout)["y"], (np.where(X < 0, X / 2, X) * 5 + 10) * 5 + 6)
    assert len(list(Path("ir").glob("??-___up_and_out.*.txt"))) == 2


@pytest.mark.parametrize(
    ("op", "attrs", "expected"),
    [
        ("Refuse", {}, "not today"),
        ("Mute", {}, "its compute function returned 3"),
        ("Meddle", {}, "nodes: this can be called only in a pass"),
        ("Nonsense", {}, "a rank cannot be 99"),
        ("Affine", {"gain": -1.0}, "gain is negative"),
        ("Affine", {"gain": "high"}, "`gain` must be a number"),
    ],
)
def test_a_failing_operator_is_named(op, attrs, expected, workout, cli):
    np.save("x.npy", X)
    path = model(cli, [ours(op, ["x"], ["culprit"], **attrs)], outputs=["culprit"])
    message = cli.error("run", path, "-i", "x.npy", "--plugin", workout)
    assert all(part in message for part in ("culprit", op, "workout.so", expected)), message


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("give_up", "workout.so: no such luck"),
        ("bad_id", "workout.so: op: 999 is no node"),
        ("bad_pattern", 'workout.so: match: unknown operator "Rleu"'),
        ("bad_build", "workout.so: build: Add"),
        ("too_late", "workout.so: schedule: this can be called only while loading"),
        ("vandal", "still read"),
    ],
)
def test_a_failing_pass_is_named(name, expected, workout, cli):
    path = model(cli, [node("Relu", ["x"], ["y"])])
    message = cli.error("compile", path, "-o", "m.porcini", "--plugin", workout, "--begin", name)
    assert f'pass "{name}"' in message
    assert expected in message
    assert not Path("m.porcini").exists()


def entry(fields):
    return f"const PorciniPlugin *porcini_plugin(void) {{ static PorciniPlugin p = {{{fields}}}; return &p; }}"


def loading(code):
    return f"static int load(PorciniContext *cx) {{ {code}; return 0; }}\nPORCINI_PLUGIN(load)"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (entry("2"), "built for version 2 of the plug-in interface, and this is version 1"),
        (entry("1, sizeof(PorciniApi) + 8"), "newer Porcini"),
        (entry("1, sizeof(PorciniApi)"), "null"),
        ("int answer = 42;", "no entry point"),
        (loading("void nowhere(void); nowhere()"), "nowhere"),
        (loading("return 5"), "its load function returned 5"),
        (loading('cx->api->fail(cx, "no licence")'), "no licence"),
        (loading("cx->api->add_op(cx, NULL)"), "add_op: a pointer that is needed is null"),
        (loading('cx->api->add_op(cx, &(PorciniOp){"Relu"})'), "Relu is already registered"),
        (loading('cx->api->schedule(cx, PORCINI_END, "absent")'), 'unknown pass "absent"'),
    ],
)
def test_a_library_that_cannot_load_is_named(source, expected, cli):
    message = cli.error("ops", "--plugin", library("bad.so", HEADER + source))
    assert message.startswith("error: plug-in bad.so: ")
    assert expected in message


def test_a_bare_name_is_a_file_in_this_folder(cli):
    assert "plug-in libm.so.6: No such file" in cli.error("ops", "--plugin", "libm.so.6")
    Path("libm.so.6").write_text("Not a library.")
    assert "plug-in libm.so.6: it cannot be loaded" in cli.error("ops", "--plugin", "libm.so.6")


def test_python_loads_a_library(example, tmp_path):
    registry = porcini.Registry()
    registry.load_plugin(example)
    graph = porcini.Graph(registry)
    graph.output("y", graph.input("x", np.float32, X.shape) * 3)
    built = graph.compile()
    assert [node.op for node in built.graph.nodes] == ["lab::Scale"]
    assert_same(built.run({"x": X})["y"], X * 3)
    with pytest.raises(porcini.Error, match=r"absent\.so"):
        registry.load_plugin(tmp_path / "absent.so")


def test_a_plugin_gives_a_gradient(example):
    registry = porcini.Registry()
    registry.load_plugin(example)
    nodes = [node("Scale", ["x", "gain"], ["y"], "it", domain="lab")]
    contents = build(nodes, [value("x", ["n", 3]), value("gain", [])], [value("y", None)], domains=["lab"])
    loaded = porcini.load(contents, registry=registry)
    loaded.check_gradient({"x": X, "gain": np.array(3, np.float32)})
    assert {own.primal_attrs["forward_node"] for own in loaded.grad().graph.nodes} == {"it"}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            'node->gradients[0] = cx->api->attr(cx, 0, "alpha", PORCINI_FLOAT).number == 0.5 ? *node->cotangents : 0;',
            "",
        ),
        ("node->gradients[0] = 9999;", "9999 is no value"),
        ("cx->api->replace(cx, *node->outputs, *node->inputs);", "may only add to the graph"),
        ('cx->api->fail(cx, "not today");', "not today"),
    ],
)
def test_a_plugin_replaces_a_gradient(body, message, tmp_path):
    source = f"""{HEADER}
        static int rule(PorciniContext *cx, const PorciniBackward *node) {{ {body} return 0; }}
        static int load(PorciniContext *cx) {{
            cx->api->add_gradient(cx, "LeakyRelu", rule, NULL, PORCINI_REPLACE);
            return 0;
        }}
        PORCINI_PLUGIN(load)"""
    registry = porcini.Registry()
    registry.load_plugin(library(tmp_path / "rule.so", source))
    nodes = [node("LeakyRelu", ["x"], ["y"], "it", alpha=0.5)]
    loaded = porcini.load(build(nodes, [value("x", ["n", 3])], [value("y", None)]), registry=registry)
    if message:
        with pytest.raises(porcini.Error, match=rf"the gradient of it.*rule\.so.*{message}"):
            loaded.grad()
    else:
        assert_same(loaded.vjp({"x": X}, {"y": X})["x"], X)
