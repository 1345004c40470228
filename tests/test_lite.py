"""MindSpore Lite's `.ms` files and `porcini convert`, against recorded outputs, NumPy and ONNX Runtime."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import porcini
from lite_models import Lite, Table
from models import ROOT, build, mlp, node, random, reference, value

FIXTURES = ROOT.parent / "shared" / "fixtures" / "ms-lite"
needs_fixtures = pytest.mark.skipif(not FIXTURES.is_dir(), reason="the published Lite models are not here")
X, C, D = random(2, 5, 7, 4), random(4, seed=1), random(4, seed=2)
W, BIAS = random(6, 3, 2, 2, seed=3), random(6, seed=4)
mode = np.int8


def run(contents, *arrays, **options):
    model = porcini.load(contents, **options)
    return list(model.run({info.name: array for info, array in zip(model.inputs, arrays, strict=True)}).values())


def assert_near(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


def in_onnx(op, *weights, **attrs):
    """An ONNX operator on X, with the channels first meanwhile."""
    weights = {f"w{index}": np.ascontiguousarray(weight) for index, weight in enumerate(weights)}
    model = build([node(op, ["x", *weights], ["y"], **attrs)], [value("x", None)], [value("y", None)], weights)
    return reference(model, {"x": X.transpose(0, 3, 1, 2).copy()})["y"].transpose(0, 2, 3, 1)


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-3)


@needs_fixtures
@pytest.mark.parametrize("name", ["face_isface", "lenet_infer", "parallel"])
def test_published_models_give_their_outputs_and_export(name, tmp_path):
    model, x = porcini.load(FIXTURES / name / "model.ms"), np.load(FIXTURES / name / "input_0.npy")
    inputs = {model.inputs[0].name: x}
    model.save(tmp_path / "m.onnx")
    for outputs in model.run(inputs), reference((tmp_path / "m.onnx").read_bytes(), inputs):
        for index, actual in enumerate(outputs.values()):
            expected = np.load(FIXTURES / name / f"output_{index}.npy")
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(), strict=True)
    assert "reference" not in {step.kernel for step in model.profile(inputs, 1).steps}


@needs_fixtures
@pytest.mark.parametrize(("name", "shape"), [("lenet_train", (2, 10)), ("conv_train_model", (4, 160))])
def test_a_training_model_gives_its_predictions_and_trains(name, shape):
    model = porcini.load(FIXTURES / "training" / f"{name}.ms")
    (image,) = model.inputs
    batch, labels = {image.name: random(*image.shape)}, np.arange(shape[0])
    assert [y.shape for y in model.run(batch).values()] == [shape]
    trainer = porcini.Trainer(model, lr=0.1)
    losses = [trainer.step(batch, labels) for _ in range(3)]
    assert losses[2] < losses[0]


CASES = [
    (
        "Conv2DFusion",
        [W, BIAS],
        [None, (3, 2), (2, 1), (1, 2), mode(0), (1, 0, 2, 1), *[None] * 4, mode(3)],
        lambda: in_onnx(
            "Conv", W.transpose(0, 3, 1, 2), BIAS, group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 2, 0, 1]
        ).clip(0, 6),
    ),
    (
        "Conv2dTransposeFusion",
        [W[:4], BIAS[:2]],
        [None, (3, 2), (2, 2), (1, 1), mode(0), None, (1, 0, 0, 1), None, 1, None, None, mode(0), (1, 0)],
        lambda: in_onnx(
            "ConvTranspose",
            W[:4].transpose(0, 3, 1, 2),
            BIAS[:2],
            strides=[2, 2],
            pads=[1, 0, 0, 1],
            output_padding=[1, 0],
        ),
    ),
    (
        "Conv2dTransposeFusion",
        [W[:4]],
        [None, (3, 2), (2, 2), (1, 1), mode(1), None, None, None, 1],
        lambda: in_onnx("ConvTranspose", W[:4].transpose(0, 3, 1, 2), strides=[2, 2], auto_pad="SAME_UPPER"),
    ),
    (
        "AvgPoolFusion",
        [],
        [(2, 3), (2, 2), None, mode(1)],
        lambda: in_onnx("AveragePool", kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    ),
    (
        "MaxPoolFusion",
        [],
        [(2, 2), (2, 2), (0, 0, 0, 0), mode(0), mode(1)],
        lambda: in_onnx("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    ),
    ("MaxPoolFusion", [], [*[None] * 6, True], lambda: X.max((1, 2), keepdims=True)),
    ("LRN", [], [1, 2.0, 0.25, 0.5], lambda: in_onnx("LRN", size=3, bias=2.0, alpha=0.75, beta=0.5)),
    ("Resize", [np.float32([1, 2, 3, 1])], [None, mode(1)], lambda: X.repeat(2, 1).repeat(3, 2)),
    ("Resize", [], [None, mode(0), 3, 4, None, mode(1)], lambda: X[:, ::2, ::2]),
    ("Activation", [], [mode(5), 0.25], lambda: np.where(X < 0, X / 4, X)),
    ("Activation", [], [mode(13)], lambda: (X + 3).clip(0, 6) / 6),
    ("Activation", [], [mode(16), None, -0.5, 0.25], lambda: X.clip(-0.5, 0.25)),
    ("Clip", [], [0.5, -0.25], lambda: X.clip(-0.25, 0.5)),
    ("PReLUFusion", [C], [], lambda: np.where(X < 0, X * C, X)),
    ("PowFusion", [np.float32(2)], [3.0, 1.0], lambda: (3 * X + 1) ** 2),
    ("ExpFusion", [], [2.0, 0.5, 1.0], lambda: 2 ** (X / 2 + 1)),
    ("MulFusion", [C.astype(np.float16)], [mode(1)], lambda: (X * C.astype(np.float16)).clip(0)),
    ("ScaleFusion", [BIAS[:5], BIAS[1:]], [1], lambda: X * BIAS[:5, None, None] + BIAS[1:, None, None]),
    ("BatchNorm", [C, D * D], [1e-3], lambda: (X - C) / np.sqrt(D * D + 1e-3)),
    ("FusedBatchNorm", [D, C, C, D * D], [1e-3], lambda: (X - C) / np.sqrt(D * D + 1e-3) * D + C),
    ("InstanceNorm", [C, D], [1e-3], lambda: normalised(X, (1, 2)) * C + D),
    ("LayerNormFusion", [C, D], [3, 1e-3, True, 3], lambda: normalised(X, 3) * C + D),
    ("L2NormalizeFusion", [], [(3,), 1e-6], lambda: X / np.linalg.norm(X, axis=3, keepdims=True)),
    ("FullConnection", [W.reshape(18, 4)], [False, True, 3], lambda: X @ W.reshape(18, 4).T),
    ("FullConnection", [W.reshape(18, 4)], [], lambda: X.reshape(-1, 4) @ W.reshape(18, 4).T),
    ("ReduceFusion", [[1, -1]], [True, mode(8)], lambda: np.sqrt((X * X).sum((1, 3), keepdims=True))),
    ("ReduceFusion", [[2]], [False, mode(6), True, 0.5], lambda: np.abs(X).sum((2, 3)) / 2),
    ("ArgMaxFusion", [], [2], lambda: X.argmax(2).astype(np.int32)),
    ("ArgMaxFusion", [], [2, 1, True, True], lambda: X.max(2, keepdims=True)),
    ("TopKFusion", [[2]], [], lambda: -np.sort(-X)[..., :2]),
    ("Cast", [[34]], [], lambda: X.astype(np.int32)),
    ("Gather", [[2, 0], [1]], [], lambda: X[:, [2, 0]]),
    ("Reshape", [[0, -1, 2]], [], lambda: X.reshape(2, -1, 2)),
    ("Flatten", [], [], lambda: X.reshape(2, -1)),
    ("Split", [], [2, (-1, 2), 2], lambda: X[:, :, :5]),
    ("Crop", [X[:, :2, :3]], [1, (1, 2, 0)], lambda: X[:, 1:3, 2:5]),
    ("SliceFusion", [[1, 2], [-1, 3]], [(1, 2)], lambda: X[:, 1:, 2:5]),
    ("StridedSlice", [[1, 4], [2, 0], [1, -2]], [0, 2, 0, 0, 1], lambda: X[1, 4::-2]),
    ("StridedSlice", [[1], [6], [2], [2]], [], lambda: X[:, :, 1:6:2]),
    ("TileFusion", [[2]], [(1,)], lambda: np.tile(X, (1, 2, 1, 1))),
    (
        "PadFusion",
        [[0, 0, 1, 2, 0, 1, 0, 0]],
        [None, mode(2)],
        lambda: np.pad(X, [(0, 0), (1, 2), (0, 1), (0, 0)], "symmetric"),
    ),
    (
        "PadFusion",
        [],
        [Table([Table(np.int64([1, 0]))] * 4), mode(0), 2.0],
        lambda: np.pad(X, (1, 0), constant_values=2),
    ),
    ("Where", [], [], lambda: np.argwhere(X).astype(np.int32)),
]


@pytest.mark.parametrize(("op", "operands", "fields", "expected"), CASES, ids=[case[0] for case in CASES])
def test_operators(op, operands, fields, expected):
    lite = Lite()
    x, outputs = lite.tensor("x", X.shape), [lite.tensor() for _ in range(2 if op in ("Split", "TopKFusion") else 1)]
    y = lite.node(op, [x, *operands], *fields, outputs=outputs)
    assert_near(run(lite.file([x], [y]), X)[0], expected())


def test_a_bidirectional_lstm():
    weights = {"w": random(2, 12, 4), "r": random(2, 12, 3, seed=1), "b": random(2, 24, seed=2)}
    weights |= {"h": random(2, 7, 3, seed=3), "c": random(2, 7, 3, seed=4)}
    layer = node("LSTM", ["x", "w", "r", "b", "", "h", "c"], ["y"], direction="bidirectional", hidden_size=3)
    expected = reference(build([layer], [value("x", None)], [value("y", None)], weights), {"x": X[0]})["y"]
    lite = Lite()
    x = lite.tensor("x", [-1, 7, 4])
    assert_near(run(lite.file([x], [lite.node("LSTM", [x, *weights.values()], True)]), X[0])[0], expected)


def test_quantised_tensors_stand_for_their_scales():
    lite, weights, scales = Lite(), (W.reshape(4, 18) * 20).astype(np.int8), np.linspace(0.01, 0.03, 18)
    x = lite.tensor("x", X.shape)
    q = lite.node("QuantDTypeCast", [x], outputs=[lite.tensor(dtype="int8", scales=[0.125], zero=3)])
    y = lite.node("MatMulFusion", [q, lite.constant(weights, scales=scales, zero=-2)])
    expected = np.round(X * 8) / 8 @ ((weights + 2.0) * scales)
    assert_near(run(lite.file([x], [y]), X)[0], expected.astype(np.float32))


def test_a_loop_with_a_choice_inside():
    """While i < n, it doubles x if i < 2 and else adds one to it; at the end it adds 100."""
    lite = Lite()

    def block():
        return [lite.tensor(), lite.tensor(dtype="int32"), lite.tensor(dtype="int32")]

    inputs = [lite.tensor("x", [4]), lite.tensor("n", [], "int32")]
    lite.jump(1, [inputs[0], np.int32(0), inputs[1]])
    lite.subgraph(inputs)
    lite.choose(lite.node("Less", (state := block())[1:]), 2, 6, state)
    lite.subgraph(state)
    lite.choose(lite.node("Less", [(state := block())[1], np.int32(2)]), 3, 4, state)
    lite.subgraph(state)
    for op, operand in ("MulFusion", 2), ("AddFusion", 1):
        lite.jump(5, [lite.node(op, [(state := block())[0], np.float32(operand)]), *state[1:]])
        lite.subgraph(state)
    lite.jump(1, [(state := block())[0], lite.node("AddFusion", [state[1], np.int32(1)]), state[2]])
    lite.subgraph(state)
    y = lite.node("AddFusion", [(state := block())[0], np.float32(100)])
    lite.subgraph(state, [y])
    for n, expected in (0, C), (1, 2 * C), (5, 4 * C + 3):
        assert_near(run(lite.file(inputs, [y]), C, np.array(n, np.int32))[0], expected + 100)


def test_unknown_operators_are_listed_and_a_user_can_add_one():
    lite = Lite()
    x = lite.tensor("x", [4])
    y = lite.node("Custom", [x], "Shift", [Table("by", np.frombuffer(b"1.5", np.uint8))])
    registry = porcini.Registry()
    registry.op("Shift", inputs=["x"], infer=lambda x, **attrs: x)(lambda x, *, by: x + float(by))
    assert_near(run(lite.file([x], [y]), C, registry=registry)[0], C + 1.5)
    with pytest.raises(porcini.Error, match=r"unsupported operators: Mfcc .* Rfft .* Shift"):
        porcini.load(lite.file([x], [lite.node("Mfcc", [lite.node("Rfft", [y])])]))


def test_a_stack_of_nothing_is_an_error():
    lite = Lite()
    x = lite.tensor("x", [4])
    with pytest.raises(porcini.Error, match="at least one tensor"):
        porcini.load(lite.file([x], [lite.node("Stack", [])]))


def test_damage_is_an_error():
    lite, rng = Lite(), np.random.default_rng(0)
    x = lite.tensor("x", X.shape)
    y = lite.node("Conv2DFusion", [x, W, BIAS], *CASES[0][2])
    contents = lite.file([x], [lite.node("Reshape", [lite.node("MaxPoolFusion", [y], (2, 2), (1, 1)), [2, -1]])])
    for length in range(8, len(contents) - 8, 37):
        with pytest.raises(porcini.Error, match="cut short"):
            porcini.load(contents[:length])
    for _ in range(1000):
        damaged = bytearray(contents)
        damaged[rng.integers(8, len(contents))] = rng.choice([0, 1, 2, 127, 255])
        with contextlib.suppress(porcini.InvalidError, porcini.UnsupportedError, porcini.LimitError):
            porcini.load(bytes(damaged))


def test_convert_takes_the_converter_s_flags(cli):
    source, x = cli.model(mlp()), random(2, 4)
    Path("lite.cfg").write_text("[registry]\ndisable_fusion=on\n")
    flags = [
        "--fmk=onnx",
        f"--modelFile={source}",
        "--outputFile=net.v1",
        "--inputShape=x:2,4",
        "--configFile=lite.cfg",
    ]
    assert "--fp16 cannot be honoured" in cli.progress("convert", *flags, "--fp16=on", "--inputDataFormat=NCHW")
    model = porcini.load("net.v1.porcini")
    assert list(model.inputs[0].shape) == [2, 4]
    assert_near(next(iter(model.run({"x": x}).values())), next(iter(reference(mlp(), {"x": x}).values())))

    message = cli.error("convert", *flags, "--inputDataFormat=NHWC", "--encryptKey=c0ffee")
    assert "--inputDataFormat cannot" in message
    assert "--encryptKey cannot" in message
    assert "c0ffee" not in message
    assert "tf2onnx" in cli.error("convert", "--fmk=TF", *flags[1:])


@needs_fixtures
def test_convert_opens_an_encrypted_model_with_its_key(cli):
    source = f"--modelFile={FIXTURES / 'legacy_mindir' / 'add_encrypted.mindir'}"
    assert "encrypted" in cli.error("convert", "--fmk=MINDIR", source, "--outputFile=add")
    cli.progress("convert", source, "--outputFile=add", f"--decryptKey={b'0123456789ABCDEF'.hex()}")
    x = C.reshape(2, 2)
    assert_near(run(Path("add.porcini"), x, 2 * x)[0], 3 * x)


@pytest.mark.parametrize(
    ("contents", "remedy"),
    [
        (b'name: "net"\nlayer {\n  name: "conv1"\n  type: "Convolution"\n  bottom: "data"\n}\n', "caffe2onnx"),
        (b"\x0a\x03net\xa2\x06\x14\x0a\x05conv1\x12\x0bConvolution", "caffe2onnx"),
        (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "tf2onnx"),
        (b"\x08\x01\x12\x14\x12\x12\x0a\x10\x0a\x01w\x12\x0bVarHandleOp", "tf2onnx"),
    ],
)
def test_caffe_and_tensorflow_files_are_recognised(contents, remedy):
    with pytest.raises(porcini.Error, match=remedy):
        porcini.load(contents)
