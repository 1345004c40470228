"""The quantiser, through Python. ONNX Runtime and NumPy judge what it writes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx
import pytest

import porcini
from models import ROOT, assert_close, assert_same, build, identity, node, parse, random, reference, value
from quantise_models import convnet, dense, error, images, input_grid, judged, language_model, tokens, weight

NETWORKS = {"convnet": (convnet(), images), "language": (language_model(), tokens)}


def precisions(report):
    return {layer.name: layer.precision for layer in report.layers}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    ("mode", "bits", "tolerance", "shrinkage"),
    [("weights", 8, 0.01, 3.5), ("weights", 4, 0.15, 6), ("dynamic", 8, 0.03, 3.5), ("static", 8, 0.04, 3.5)],
)
def test_each_mode(network, mode, bits, tolerance, shrinkage, tmp_path):
    (source, make), as_onnx, as_own = NETWORKS[network], tmp_path / "q.onnx", tmp_path / "q.porcini"
    model, _ = porcini.quantize(source, as_onnx, mode, bits, make(32) if mode == "static" else None)
    model.save(as_own)
    inputs = make(4, seed=1)
    actual, expected = model.run(inputs)["y"], judged(source, inputs)
    assert 0 < error(actual, expected) < tolerance
    # Where activations are rounded, two right runs may differ by a step here and there.
    agreement = 1e-5 if mode == "weights" else error(actual, expected) / 2
    assert error(judged(as_onnx, inputs), actual) < agreement
    assert error(porcini.load(as_onnx).run(inputs)["y"], actual) < agreement
    assert_same(porcini.load(as_own).run(inputs)["y"], actual)
    # An integer product cannot read a tied table the way round that it is stored.
    if (network, mode) != ("language", "dynamic"):
        assert max(as_onnx.stat().st_size, as_own.stat().st_size) < len(source) / shrinkage


def test_onnx_runtime_fuses_every_static_layer(tmp_path):
    porcini.quantize(convnet(), tmp_path / "q.onnx", "static", calibration=images(8))
    judged(tmp_path / "q.onnx", images(1), tmp_path / "fused.onnx")
    operators = Counter(n.op_type for n in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (operators["QLinearConv"], operators["QLinearAdd"], operators["QGemm"]) == (4, 1, 1), operators


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("block_size", [0, 16, 48])
def test_weights_are_no_worse_than_plain_rounding(bits, block_size, tmp_path):
    matrix, eye = weight(101, 7), {"x": np.eye(101, dtype="f")}
    model, report = porcini.quantize(dense(matrix), tmp_path / "q.porcini", bits=bits, block_size=block_size)
    model.save(tmp_path / "q.onnx")
    stored = porcini.load(tmp_path / "q.porcini").run(eye)["y"]
    assert error(judged(tmp_path / "q.onnx", eye), stored) < 1e-6

    def rounded(block):
        low, high = block.min(0, initial=0), block.max(0, initial=0)
        if not block_size:
            scale = np.maximum(high, -low) / (2 ** (bits - 1) - 1)
            return np.round(block / scale) * scale
        scale = (high - low) / (2**bits - 1)
        zero = np.round(-low / scale)
        return (np.clip(np.round(block / scale) + zero, 0, 2**bits - 1) - zero) * scale

    plain = np.concatenate([rounded(matrix[at : at + (block_size or 101)]) for at in range(0, 101, block_size or 101)])
    assert error(stored, matrix) <= error(plain, matrix) * 1.0001
    assert report.layers[0].rounding_error == pytest.approx(error(stored, matrix), rel=1e-3)


def calibrated_range(x, method, path):
    porcini.quantize(dense(weight(x.shape[1], 4)), path, "static", calibration=x, method=method)
    scale, zero = input_grid(path)
    return -zero * scale, (255 - zero) * scale, scale


def test_calibration_methods(tmp_path):
    # Later rows are larger, so the histogram has to grow.
    x = np.random.default_rng(0).laplace(size=(100, 2000)).astype("f") * np.linspace(0.1, 1, 100, dtype="f")[:, None]
    ranges = {m: calibrated_range(x, m, tmp_path / "q.onnx") for m in ("minmax", "percentile:99", "mse", "kl")}
    for method, expected in {"minmax": (x.min(), x.max()), "percentile:99": np.percentile(x, [1, 99])}.items():
        *ends, scale = ranges[method]
        np.testing.assert_allclose(ends, expected, atol=scale)
    errors = {m: error(np.round(np.clip(x, low, high) / step) * step, x) for m, (low, high, step) in ranges.items()}
    assert min(errors, key=errors.get) == "mse"

    x[0, 0] = 40
    assert np.percentile(x, 99.9) < calibrated_range(x, "kl", tmp_path / "q.onnx")[1] < 20


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse", "kl"])
@pytest.mark.parametrize("level", [0, 3, -3, 1e-30])
def test_inputs_and_weights_that_never_vary(method, level):
    source, x = dense(np.float32([[0, 1]] * 4), np.float32([1, 2])), np.full((2, 4), level, "f")
    model, _ = porcini.quantize(source, mode="static", calibration=x, method=method)
    np.testing.assert_allclose(model.run({"x": x})["y"], judged(source, {"x": x}), rtol=0.01)


@pytest.mark.parametrize("mode", ["weights", "dynamic", "static"])
def test_bias_correction_removes_the_mean_error(mode):
    source, inputs = dense(weight(64, 50), random(50)), {"x": random(2000, 64) / 4 + 3}

    def mean_error(corrects):
        model, _ = porcini.quantize(source, None, mode, 7, inputs, bias_correction=corrects)
        return np.linalg.norm((model.run(inputs)["y"] - judged(source, inputs)).mean(0))

    assert mean_error(True) < mean_error(False) / 10


def test_bias_correction_of_a_grouped_convolution():
    nodes = [node("Conv", ["x", "w"], ["y"], group=2)]
    source = build(nodes, [value("x", ["n", 6, 9, 9])], [value("y", None)], {"w": weight(8, 3, 3, 3)})
    inputs = {"x": random(20, 6, 9, 9) / 100 + np.arange(6, dtype="f")[:, None, None]}
    errors = [porcini.quantize(source, calibration=inputs, bias_correction=it)[1].error for it in (True, False)]
    assert errors[0] < errors[1] / 10


@pytest.mark.parametrize(
    ("network", "skip", "floats"),
    [
        ("convnet", "stem", {"stem"}),
        ("convnet", "norm", {"stem"}),
        ("convnet", ["head", "*wi*"], {"head", "wide", "depthwise"}),
        ("convnet", "residual", set()),
        ("language", "query", {"query"}),
        ("language", "value", {"query"}),
        ("language", "embed", {"embed"}),
    ],
)
def test_skipping(network, skip, floats):
    source, make = NETWORKS[network]
    _, report = porcini.quantize(source, mode="static", calibration=make(4), skip=skip)
    assert {name for name, precision in precisions(report).items() if precision == "float"} == floats


def test_skipping_everything_changes_nothing():
    model, report = porcini.quantize(convnet(), mode="static", calibration=images(2), skip="*")
    assert_close(model.run(images(2)), reference(convnet(), images(2)))
    assert report.error < 1e-6


def with_a_fragile_layer():
    """The middle layer has huge weights for an input that is always zero, which leave no steps for the others."""
    weights = {f"w{i}": weight(64, 64, seed=i) for i in range(5)}
    weights["w1"][:, ::16], weights["w2"][::16] = 0, 30
    nodes = [node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"], f"layer{i}") for i in range(5)]
    return build(nodes, [value("x0", ["n", 64])], [value("x5", ["n", 64])], weights)


@pytest.mark.parametrize(("mode", "bits", "budget"), [("weights", 4, 0.2), ("dynamic", 8, 0.05), ("static", 8, 0.05)])
def test_the_budget_finds_the_fragile_layer(mode, bits, budget, tmp_path):
    source, inputs = with_a_fragile_layer(), {"x0": random(50, 64)}
    _, report = porcini.quantize(source, None, mode, bits, inputs)
    assert report.layers[0].name == "layer2"
    assert report.error > budget

    _, fitted = porcini.quantize(source, tmp_path / "q.onnx", mode, bits, inputs, max_error=budget)
    assert [name for name, it in precisions(fitted).items() if it != precisions(report)[name]] == ["layer2"]
    actual = np.concatenate([judged(tmp_path / "q.onnx", {"x0": row[None]}) for row in inputs["x0"]])
    assert fitted.error == pytest.approx(error(actual, judged(source, inputs)), rel=0.02)
    assert fitted.error <= budget


@pytest.mark.parametrize("budget", [0, 1e-3, 5e-3])
def test_any_budget_is_met(budget):
    model, _ = porcini.quantize(convnet(), mode="static", calibration=images(10), max_error=budget)
    assert error(model.run(images(10))["y"], judged(convnet(), images(10))) <= budget + 1e-5


def test_a_report_without_samples():
    _, report = porcini.quantize(convnet())
    assert (report.samples, len(report.layers)) == (0, 5)
    assert 0 < report.error < 0.02
    assert "generated input" in str(report)

    unranked = build([node("MatMul", ["x", "w"], ["y"])], [value("x", None)], [value("y", None)], {"w": weight(4, 4)})
    _, report = porcini.quantize(unranked)
    assert (report.error, report.seconds, report.layers[0].error) == (None, None, None)
    assert "not measured" in str(report)


@pytest.mark.parametrize("mode", ["weights", "dynamic", "static"])
def test_layers_in_branches(mode, tmp_path):
    proto = onnx.load_from_string(
        parse("""(float[n, 256] x, bool flag) => (float[n, 256] y) {
            y = If(flag) <then_branch = yes () => (float[n, 256] p) { p = MatMul(x, w) },
                          else_branch = no () => (float[n, 256] q) { q = Neg(x) }>
        }""")
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight(256, 256), "w"))
    source, inputs = proto.SerializeToString(), {"x": random(3, 256), "flag": np.array(True)}
    model, _ = porcini.quantize(source, tmp_path / "q.porcini", mode, calibration=inputs)
    model.save(tmp_path / "q.onnx")
    for actual in porcini.load(tmp_path / "q.porcini").run(inputs)["y"], judged(tmp_path / "q.onnx", inputs):
        assert 1e-4 < error(actual, judged(source, inputs)) < 0.02
    assert (tmp_path / "q.porcini").stat().st_size < len(source) / 3


@pytest.mark.parametrize("mode", ["weights", "dynamic", "static"])
def test_a_model_in_half_precision(mode, tmp_path):
    matrix, x = weight(64, 8).astype(np.float16), random(9, 64, dtype="float16")
    model, _ = porcini.quantize(dense(matrix), tmp_path / "q.onnx", mode, calibration=x)
    for actual in model.run({"x": x})["y"], judged(tmp_path / "q.onnx", {"x": x}):
        assert actual.dtype == np.float16
        assert error(actual, x.astype(float) @ matrix) < 0.02


def test_the_forms_of_calibration_data_agree(tmp_path):
    class Lazy(Sequence):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return {"x": x[index][None]}

    x = images(6)["x"]
    np.savez_compressed(tmp_path / "x.npz", x_train=x.astype(float), y_train=np.arange(6))
    np.save(tmp_path / "x.npy", x[:, None])
    (tmp_path / "runs").mkdir()
    np.savez(tmp_path / "runs/a.npz", x=x[:2])
    np.savez(tmp_path / "runs/b.npz", x=x[2:])
    forms = x, {"x": x}, Lazy(), ({"x": row[None]} for row in x), *(tmp_path / it for it in ("x.npz", "x.npy", "runs"))
    first, *others = (porcini.quantize(convnet(), None, "static", 8, it)[0].run({"x": x})["y"] for it in forms)
    assert all(error(other, first) < 1e-3 for other in others)
    assert porcini.quantize(convnet(batch=4), mode="static", calibration=x)[1].samples == 2


def test_users_operators_and_passes():
    registry, seen = porcini.Registry(), []

    @registry.op("lab::Double", inputs=["x"], infer=lambda x, **attrs: x)
    def double(x):
        return x * 2

    @registry.graph_pass("look")
    def look(graph):
        seen.append([n.op for n in graph.nodes])

    registry.schedule("end", ["look"])
    nodes = [node("Double", ["x"], ["h"], domain="lab"), node("MatMul", ["h", "w"], ["y"])]
    matrix, x = weight(32, 8), random(20, 32)
    source = build(nodes, [value("x", ["n", 32])], [value("y", None)], {"w": matrix}, domains=["lab"])
    model, _ = porcini.quantize(source, mode="static", calibration=x, registry=registry)
    assert 1e-4 < error(model.run({"x": x})["y"], 2 * x @ matrix) < 0.02
    assert seen == [["lab::Double", "MatMul"]]

    registry.schedule("end", ["quantize-dynamic", "look"])
    assert error(porcini.load(source, registry=registry).run({"x": x})["y"], 2 * x @ matrix) < 0.02
    assert "MatMulInteger" in seen[-1]


def test_a_protected_model_stays_protected(tmp_path):
    key = bytes(range(32))
    porcini.protect(convnet(), tmp_path / "locked.porcini", key, obfuscate=0.5)
    locked = porcini.load(tmp_path / "locked.porcini", key=key)
    model, _ = porcini.quantize(locked, tmp_path / "q.porcini", bits=4)
    with pytest.raises(porcini.Error, match="key"):
        porcini.load(tmp_path / "q.porcini")
    assert_close(porcini.load(tmp_path / "q.porcini", key=key).run(images(1)), model.run(images(1)))
    with pytest.raises(porcini.Error, match="protected"):
        porcini.quantize(locked, tmp_path / "q.onnx")
    assert not (tmp_path / "q.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "int8"}, "weights, dynamic or static"),
        ({"bits": 1}, "2 to 8 bits"),
        ({"bits": -1}, "bits cannot be -1"),
        ({"bits": "8"}, "wrong type"),
        ({"mode": "dynamic", "bits": 4}, "7 or 8 bits"),
        ({"mode": "static"}, "needs calibration data"),
        ({"max_error": 0.1}, "needs calibration data"),
        ({"max_error": float("nan"), "calibration": images(1)}, "largest error"),
        ({"method": "percentile:5"}, "above 50"),
        ({"block_size": 20}, "multiple of 16"),
        ({"skip": ["stem", "stme"]}, 'cannot skip "stme"'),
        ({"calibration": []}, "empty"),
        ({"calibration": 3}, "calibration must be"),
        ({"calibration": [images(1), {"x": random(1, 3)}]}, "sample 1"),
        ({"calibration": "absent.npz"}, "absent.npz"),
    ],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(porcini.Error, match=message):
        porcini.quantize(convnet(), **arguments)


def test_a_model_with_nothing_to_quantise():
    for model in identity([2]), porcini.quantize(convnet())[0]:
        with pytest.raises(porcini.Error, match="nothing to quantise"):
            porcini.quantize(model)


def test_a_released_file_of_four_bit_weights_opens():
    """It was made of this matrix, whose columns each hold all sixteen steps in every block, and is never made again."""
    matrix, eye = (np.arange(33 * 3).reshape(33, 3) % 16).astype("f"), np.eye(33, dtype="f")
    stored = porcini.load(ROOT / "tests/released/v2.porcini").run({"x": eye})["y"]
    np.testing.assert_allclose(stored, matrix, atol=1e-4)
