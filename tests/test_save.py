"""`model.save`, `porcini compile`, and loading what they write."""

import subprocess
import sys

import numpy as np
import pytest

import models
import porcini
from models import ROOT, assert_close, assert_same, build, node, random, reference, value

WEIGHTS = {
    "filters": random(32, 32, 3, 3, seed=1) / 17,
    "wide": random(32, 1100, seed=2) / 6,
    "tall": random(1001, 1100, seed=3) / 33,
    "table": random(50, 1001, seed=4),
}
INPUTS = {"x": random(2, 32, 24, 24), "ids": np.array([3, 49])}


def network():
    """Has each way of storing weights, and is large enough to be mapped."""
    nodes = [
        node("Conv", ["x", "filters"], ["image"], pads=[1, 1, 1, 1]),
        node("ReduceMax", ["image"], ["pooled"], axes=[2, 3], keepdims=0),
        node("MatMul", ["pooled", "wide"], ["hidden"]),
        node("Gather", ["table", "ids"], ["rows"]),
        node("Gemm", ["hidden", "tall", "rows"], ["y"], transB=1),
    ]
    inputs = [value("x", ["batch", 32, 24, 24]), value("ids", ["batch"], "int64")]
    return build(nodes, inputs, [value("y", ["batch", 1001])], WEIGHTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.porcini"


@pytest.mark.parametrize("saved", ["f32", "fast"])
@pytest.mark.parametrize("precision", ["f32", "fast"])
@pytest.mark.parametrize("isa", [None, "portable"])
def test_it_runs_on_any_cpu_at_any_precision(path, saved, precision, isa):
    porcini.load(network(), precision=saved).save(path)
    expected = porcini.load(network(), precision=precision, isa=isa).run(INPUTS)["y"]
    truth = reference(network(), INPUTS)["y"]
    assert np.linalg.norm(expected - truth) < 5e-3 * np.linalg.norm(truth)
    for source in path, path.read_bytes():
        assert_same(porcini.load(source, precision=precision, isa=isa).run(INPUTS)["y"], expected)


def test_dense_weights_are_stored_once_and_keep_their_names(path):
    source = porcini.load(network())
    source.save(path)
    assert path.stat().st_size < 1.1 * len(network())
    model = porcini.load(path)
    assert model.parameters.keys() == WEIGHTS.keys()
    for name, weight in WEIGHTS.items():
        assert_same(model.parameters[name], weight)
    assert (repr(model), model.metadata) == (repr(source), source.metadata)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_and_running_copy_no_weights(path):
    nodes = [node("Conv", ["x", "filters"], ["image"]), node("MatMul", ["image", "matrix"], ["y"])]
    weights = {"filters": random(2, 2, 1, 1), "matrix": random(2048, 4096)}
    porcini.load(build(nodes, [value("x", [1, 2, 1, 2048])], [value("y", None)], weights)).save(path)
    script = """if True:
        import sys, numpy, porcini
        private = lambda: int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])
        before, model = private(), porcini.load(sys.argv[1], threads=1)
        model.run({"x": numpy.ones((1, 2, 1, 2048), "float32")})
        print(1024 * (private() - before))
    """
    assert int(subprocess.check_output([sys.executable, "-c", script, path])) < weights["matrix"].nbytes / 4


def test_a_nan_takes_the_plain_kernels(path):
    source, inputs = porcini.load(network(), precision="fast"), INPUTS | {"x": INPUTS["x"].copy()}
    inputs["x"][0] = np.nan
    source.save(path)
    assert_same(porcini.load(path, precision="fast").run(inputs)["y"], source.run(inputs)["y"])


def test_a_model_can_be_saved_over_its_own_file(path):
    porcini.load(network()).save(path)
    contents, model = path.read_bytes(), porcini.load(path)
    expected = model.run(INPUTS)
    model.save(path)
    assert path.read_bytes() == contents
    assert_close(model.run(INPUTS), expected)
    assert list(path.parent.iterdir()) == [path]


def test_damage_is_refused(path):
    porcini.load(network()).save(path)
    good = path.read_bytes()
    places = [*range(64), *range(64, len(good), 100_003), *range(len(good) - 9, len(good))]
    for at in places:
        with pytest.raises(porcini.Error):
            porcini.load(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    for bad in good[:20], good[:-1], good + b"\0":
        with pytest.raises(porcini.Error, match=r"damaged|cut short"):
            porcini.load(bad)
    with pytest.raises(porcini.Error, match="format version 200"):
        porcini.load(good[:12] + b"\xc8" + good[13:])


def released():
    """The model in `tests/released`, whose files are never written again. Its kernels are the portable ones."""
    nodes = [
        node("Conv", ["x", "filters"], ["image"], pads=[1, 1, 1, 1]),
        node("Flatten", ["image"], ["rows"], axis=3),
        node("MatMul", ["rows", "matrix"], ["y"]),
    ]
    weights = {"filters": np.sin(np.arange(2304.0)) / 99, "matrix": np.cos(np.arange(4224.0)) / 8}
    shapes = {"filters": (16, 16, 3, 3), "matrix": (64, 66)}
    weights = {name: weight.astype(np.float32).reshape(shapes[name]) for name, weight in weights.items()}
    return build(nodes, [value("x", ["batch", 16, 16, 64])], [value("y", None)], weights)


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("isa", [None, "portable"])
def test_every_version_still_opens(version, isa):
    """If only the portable case fails, a packed layout has changed and `LAYOUT_VERSION` has not."""
    model, inputs = porcini.load(ROOT / f"tests/released/v{version}.porcini", isa=isa), {"x": random(2, 16, 16, 64)}
    assert_close(model.run(inputs), reference(released(), inputs))


def test_the_command_compiles(cli):
    source, inputs = cli.model(models.mlp()), {"x": random(5, 4)}
    cli.output("compile", source, "-o", "out.porcini")
    assert_close(porcini.load("out.porcini").run(inputs), reference(models.mlp(), inputs))
    assert str(cli.folder).encode() not in (cli.folder / "out.porcini").read_bytes()
    assert "missing" in cli.error("compile", source, "-o", "missing/out.porcini")
