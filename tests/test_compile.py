"""The flags and the config file of `porcini compile` and `porcini passes`."""

import re
from pathlib import Path

import numpy as np
import pytest

import models
import porcini
from models import assert_close, build, node, random, reference, value


def network():
    """A convolution, BatchNorm and SiLU, and the input's shape."""
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("BatchNormalization", ["c", "scale", "shift", "shift", "scale"], ["n"]),
        node("Sigmoid", ["n"], ["s"]),
        node("Mul", ["n", "s"], ["y"]),
        node("Shape", ["x"], ["sizes"]),
    ]
    weights = {"w": random(4, 3, 1, 1), "scale": 1 + random(4) ** 2, "shift": random(4, seed=1)}
    outputs = [value("y", ["batch", 4, "h", "w"]), value("sizes", [4], "int64")]
    return build(nodes, [value("x", ["batch", 3, "h", "w"])], outputs, weights)


def compiled(cli, model, *flags):
    cli.output("compile", model, "-o", "out.porcini", *flags)
    return porcini.load("out.porcini")


def ops(model):
    return [node.op for node in model.graph.nodes if node.op != "Sizes"]


def states(cli, *flags):
    return [tuple(re.split(r"\s{2,}", line)[:2]) for line in cli.output("passes", *flags).splitlines()]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["Conv", "Silu"]),
        (["--no-fusion"], ["Conv", "BatchNormalization", "Sigmoid", "Mul"]),
        (["--disable", "recognise-activations", "--end", "recognise-activations"], ["Conv", "Sigmoid", "Mul"]),
        (["--disable", "cse, split-batch-norm", "--disable", "dce"], ["Conv", "BatchNormalization", "Silu"]),
    ],
)
def test_passes_can_be_switched_off(flags, expected, cli):
    model, inputs = compiled(cli, cli.model(network()), *flags), {"x": random(2, 3, 5, 5)}
    assert ops(model) == expected
    assert_close(model.run(inputs), reference(network(), inputs))


@pytest.mark.parametrize("flag", ["--begin", "--end", "--disable"])
def test_names_are_checked_before_the_model_is_read(flag, cli):
    assert 'unknown pass "flod"' in cli.error("compile", "absent.onnx", "-o", "out.porcini", flag, "dce,flod")


def test_passes_shows_what_the_flags_leave(cli):
    listed = states(cli, "--begin", "cse,fold", "--end", "dce", "--disable", "fold")
    assert listed[:3] == [("cse", "begin"), ("fold", "begin, disabled"), ("dce", "built-in")]
    assert ("fold", "built-in, disabled") in listed
    assert [step for step in listed if step[1] != "not scheduled"][-1] == ("dce", "end")
    assert ("quantize-weights", "not scheduled") in listed


def test_each_change_is_reported_and_dumped(cli):
    report = cli.progress("compile", cli.model(network()), "-o", "out.porcini", "--dump-ir", "ir/new").splitlines()
    pattern = r"recognise-activations: (\d+) -> (\d+) nodes in .*s \(-1 Mul, -1 Sigmoid, \+1 Silu\)"
    ((number, found),) = [(n, found) for n, line in enumerate(report, 1) if (found := re.fullmatch(pattern, line))]
    assert int(found[1]) - int(found[2]) == 1
    assert len(list(Path("ir/new").iterdir())) == 2 * len(report)
    assert "Sigmoid" in Path(f"ir/new/{number:02}-recognise-activations.before.txt").read_text()
    assert "Silu" in Path(f"ir/new/{number:02}-recognise-activations.after.txt").read_text()


@pytest.mark.parametrize("shape", ["x=2,3,5,4", "x=2x3x5x4", "x:2,3,5,4;", "x = [2, 3, 5, 4]"])
@pytest.mark.parametrize("source", ["model.onnx", "open.porcini"])
def test_a_fixed_shape_folds_shape_arithmetic(shape, source, cli):
    porcini.load(cli.model(network())).save("open.porcini")
    model, inputs = compiled(cli, source, "--shape", shape), {"x": random(2, 3, 5, 4)}
    assert [info.shape for info in (*model.inputs, *model.outputs)] == [[2, 3, 5, 4], [2, 4, 5, 4], [4]]
    assert [node.op for node in model.graph.nodes] == ["Conv", "Silu"]
    assert_close(model.run(inputs), reference(network(), inputs))


def test_a_named_size_is_fixed_wherever_it_occurs(cli):
    model = compiled(cli, cli.model(models.subtract()), "--shape", "a=7,3")
    assert [info.shape for info in model.inputs] == [[7, 3], [7, 3]]


def test_a_shape_gives_a_rank(cli):
    model = compiled(cli, cli.model(models.identity(None, input_name="in:0")), "--shape", "in:0:2,5")
    assert model.outputs[0].shape == [2, 5]
    assert model.run({"in:0": np.ones((2, 5), "float32")})["y"].sum() == 10


@pytest.mark.parametrize(
    ("shape", "code", "expected"),
    [
        ("c=1,3", 1, 'no input "c"'),
        ("a=1,4", 1, "f32[rows,3]"),
        ("a=3", 1, "f32[rows,3]"),
        ("a:1,3;b:2,3", 1, 'the shape of "a" makes rows 1'),
        ("a:1,3;a:1,3", 1, "twice"),
        (f"a={2**63},3", 1, "limit"),
        ("a=-1,3", 2, "whole numbers"),
        ("a=1,,3", 2, "whole numbers"),
        ("1,3", 2, "a name"),
    ],
)
def test_a_wrong_shape_is_explained(shape, code, expected, cli):
    assert expected in cli.error("compile", cli.model(models.subtract()), "-o", "o", "--shape", shape, code=code)
    assert not Path("o").exists()


@pytest.mark.parametrize(
    "text",
    [
        "[compile]\nshape=x=1,3,2,2\ndump_ir=dumps/ir\n[registry]\ndisable_fusion=on\n",
        "\ufeff# Us\r\n\r\n [Compile] # a\r\n ; b\r\n\tShape = x:1x3x2x2 \r\nDump-IR = dumps\\ir\\\r\nNO-FUSION=True",
        '[compile]\nshape = "x=1,3,2,2"  # small\ndump_ir = "dumps/ir"\nbegin =\n[compile]\nno_fusion = yes\n',
    ],
)
def test_a_config_file_stands_for_the_flags(text, cli):
    Path("settings").mkdir()
    Path("settings/a.cfg").write_bytes(text.encode())
    model = compiled(cli, cli.model(network()), "--config", "settings/a.cfg")
    assert (model.inputs[0].shape, ops(model)) == ([1, 3, 2, 2], ["Conv", "BatchNormalization", "Sigmoid", "Mul"])
    assert list(Path("settings/dumps/ir").iterdir())


def test_flags_add_to_the_config_file_and_override_it(cli):
    Path("a.cfg").write_text("[compile]\nshape = a=1,3\nbegin = cse\nbegin = fold\n")
    assert compiled(cli, cli.model(models.subtract()), "--config=a.cfg", "--shape=a=4,3").inputs[0].shape == [4, 3]
    assert states(cli, "--begin=dce", "--config=a.cfg")[:3] == [("cse", "begin"), ("fold", "begin"), ("dce", "begin")]


def test_lite_fusions_map_onto_passes(cli):
    Path("a.cfg").write_text("[registry]\nfusion_blacklists=ConvActivationFusion, SigmoidMulFusion,cse\n")
    off = {name for name, state in states(cli, "--config", "a.cfg") if "disabled" in state}
    assert off == {"recognise-activations", "cse"}
    assert "no pass does the work of ConvActivationFusion" in cli.progress("passes", "--config", "a.cfg")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[compile]\n\nshapes=x=1", 'line 3: unknown key "shapes" in [compile]'),
        ("[micro_param]\ntarget=x86", "unknown section [micro_param]"),
        ("disable=cse", "in no section"),
        ("[compile\n", "line 1: expected [section]"),
        ("[compile]\nno_fusion", "line 2: expected [section] or key = value"),
        ("[registry]\ndisable_fusion=maybe", 'line 2: disable_fusion: expected on or off, not "maybe"'),
        ("[registry]\ndisable_fusion=on\ndisable_fusion=off", "line 3: disable_fusion: is set to both"),
        ("[registry]\nfusion_blacklists=flod", 'unknown pass "flod"'),
        ("[registry]\nplugin_path=absent.so;", "absent.so"),
        ("[compile]\nthreads=0", "line 2: threads"),
    ],
)
def test_nothing_in_a_config_file_is_ignored(text, expected, cli):
    Path("a.cfg").write_text(text)
    assert expected in cli.error("compile", cli.model(network()), "-o", "out.porcini", "--config", "a.cfg")
