"""TFLite files as a whole: published ones, their encodings, subgraphs, users' operators and damage."""

import contextlib
import resource

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import OpResolverType
from flatbuffers import flexbuffers

import porcini
from models import ROOT
from tflite_models import PLAIN, Net, T, assert_agree, check, const, litert, single, state, table

FIXTURES = sorted(ROOT.parent.glob("shared/fixtures/tflite/*/model.tflite"))
published = pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.parent.name)
rng = np.random.default_rng(11)


def w(*shape):
    return rng.standard_normal(shape).astype("f4")


def recorded(path, model):
    feed = {info.name: np.load(path.with_name(f"input_{i}.npy")) for i, info in enumerate(model.inputs)}
    return feed, [np.load(output) for output in sorted(path.parent.glob("output_*.npy"))]


@published
def test_published_model_runs_on_kernels_without_transposing(path):
    model = porcini.load(path)
    feed, expected = recorded(path, model)
    assert_agree(model.run(feed).values(), expected, steps=1)
    steps = model.profile(feed, 1).steps
    assert [step.ops for step in steps if step.kernel == "reference"] == []
    assert [step.ops for step in steps if "Transpose" in step.ops] == []


@published
def test_published_model_saves_and_exports(path, tmp_path):
    model = porcini.load(path)
    feed, expected = recorded(path, model)
    model.save(tmp_path / "m.porcini")
    assert_agree(porcini.load(tmp_path / "m.porcini").run(feed).values(), expected, steps=1)
    model.save(tmp_path / "m.onnx")
    assert_agree(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed), expected, steps=1)


def classifier(dtype="f4"):
    net, same = Net(), {"strideH": 1, "strideW": 1}

    def weight(name, *shape):
        stored = const((w(*shape) / 3).astype(dtype), name=name)
        return stored if dtype == "f4" else net.op("DEQUANTIZE", stored)

    y = net.add(T(w(4, 6, 6, 3), name="image", shapeSignature=[-1, -1, 6, 3]))
    y = net.op("CONV_2D", y, weight("conv", 4, 3, 3, 3), weight("conv/b", 4), fusedActivationFunction=1, **same)
    y = net.op("DEPTHWISE_CONV_2D", y, weight("depthwise", 1, 3, 3, 4), weight("depthwise/b", 4), **same)
    y = net.op("MEAN", y, [1, 2])
    return net.gives(net.op("FULLY_CONNECTED", y, weight("dense", 3, 4), weight("dense/b", 3), out=T("f4", name="y")))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_weights_train_under_their_names(dtype):
    net = classifier(dtype)
    model = check(net)
    gradients = model.vjp(net.feed, {"y": np.ones((4, 3), "f4")})
    assert set(gradients) == {"image", "conv", "conv/b", "depthwise", "depthwise/b", "dense", "dense/b"}
    assert gradients["depthwise"].shape == model.parameters["depthwise"].shape == (1, 3, 3, 4)
    np.testing.assert_allclose(gradients["dense/b"], 4)
    trainer, labels = porcini.Trainer(model, lr=0.05), np.array([0, 0, 2, 0])
    losses = [trainer.step(net.feed, labels) for _ in range(10)]
    assert losses[-1] < 0.9 * losses[0]


def test_mediapipe_transposed_convolution():
    options = np.array([1, 2, 2], "<i4").tobytes()
    net = single(
        "Convolution2DTransposeBias", T(w(1, 4, 5, 3)), w(2, 2, 2, 3), w(2), out=T(w(1, 8, 10, 2)), custom=options
    )
    check(net, kernels=OpResolverType.AUTO)  # XNNPACK alone has it.


def test_open_sizes_and_signature_names():
    net = classifier()
    inputs, outputs = ([table("TensorMap", name=n, tensorIndex=at)] for n, at in [("x", 0), ("z", *net.graph.outputs)])
    net.model.signatureDefs = [table("SignatureDef", signatureKey="serving_default", inputs=inputs, outputs=outputs)]
    model, image = porcini.load(net.file()), w(2, 9, 6, 3)
    assert (model.inputs[0].name, list(model.inputs[0].shape)) == ("x", ["batch", "input0_axis1", 6, 3])
    assert_agree([model.run({"x": image})["z"]], litert(net.file(), [[image]]))


def test_shape_arithmetic_decides_a_transposed_convolution():
    net = Net()
    x = net.add(T(w(2, 5, 4, 3), shapeSignature=[-1, -1, -1, 3]))
    shape = net.op("SHAPE", x, out="i4", outType=2)
    sizes = [net.op("STRIDED_SLICE", shape, [i], [i + 1], [1], out="i4", shrinkAxisMask=1) for i in range(3)]
    sizes[1:] = [net.op("MUL", size, np.int32(2), out="i4") for size in sizes[1:]]
    sizes = net.op("PACK", *sizes, np.int32(4), out="i4", valuesCount=4)
    check(net.gives(net.op("TRANSPOSE_CONV", sizes, w(4, 3, 3, 3), x, strideH=2, strideW=2)))


def test_buffers_after_the_flatbuffer():
    net, start, tail = classifier(), 8192, b""
    expected = litert(net.file(), [list(net.feed.values())])
    for buffer in net.model.buffers[1:]:
        buffer.offset, buffer.size, tail = start + len(tail), len(buffer.data), tail + buffer.data.tobytes()
        buffer.data = None
    contents = net.file().ljust(start, b"\0") + tail
    assert_agree(porcini.load(contents).run(net.feed).values(), expected)
    with pytest.raises(porcini.Error, match="cut short"):
        porcini.load(contents[:-1])


def sparse():
    rows = {"arraySegmentsType": 1, "arraySegments": table("Int32Vector", values=[0, 2, 2, 3])}
    columns = {"arrayIndicesType": 3, "arrayIndices": table("Uint8Vector", values=[0, 2, 1])}
    levels = [{"denseSize": 3}, {"format": 1, **rows, **columns}, {"denseSize": 2}]
    levels = [table("DimensionMetadata", **level) for level in levels]
    layout = table("SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels)
    net = Net()
    return net.gives(net.op("ADD", T(w(3, 6)), net.op("DENSIFY", const(w(6), shape=[3, 6], sparsity=layout))))


def branches(flag=True):
    net = Net()
    then, otherwise = Net(net), Net(net)
    then.gives(then.op("MUL", T(w(3)), w(3)))
    otherwise.gives(otherwise.op("TANH", T(w(3))))
    y = net.op("IF", T(np.array([flag])), T(w(3)), thenSubgraphIndex=1, elseSubgraphIndex=2)
    composite = {
        "name": "lab.scale",
        "compositeAttributes": list(flexbuffers.Dumps({})),
        "decompositionSubgraphIndex": 3,
    }
    inner = Net(net)
    inner.gives(inner.op("ADD", T(w(3)), w(3)))
    return net.gives(net.op("STABLEHLO_COMPOSITE", y, out=T(w(3)), **composite))


def loop():
    """One value grows, and a weight is handed on unchanged."""
    net = Net()
    test, body = Net(net), Net(net)
    specs = [T(np.int32(0)), T(w(1, 3), shapeSignature=[-1, 3]), T(w(3, 3))]
    test.gives(test.op("LESS", next(iter([test.add(spec) for spec in specs])), np.int32(3), out="?"))
    i, rows, weight = (body.add(spec) for spec in specs)
    grown = body.op("CONCATENATION", rows, body.op("FULLY_CONNECTED", rows, weight, None))
    body.gives(body.op("ADD", i, np.int32(1), out="i4"), grown, weight)
    results = net.op("WHILE", *specs[:2], w(3, 3), out=["i4", "f4", "f4"], condSubgraphIndex=1, bodySubgraphIndex=2)
    return net.gives(*results[:2])


def accumulator():
    net = Net()
    start = Net(net)
    handle, first = (each.op("VAR_HANDLE", out=T("i4", type=13), sharedName="total") for each in (net, start))
    start.op("ASSIGN_VARIABLE", first, w(3), out=[])
    net.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    total = net.op("ADD", net.op("READ_VARIABLE", handle, out=T(w(3))), T(w(3)))
    net.op("ASSIGN_VARIABLE", handle, total, out=[])
    return net.gives(net.op("NEG", net.op("READ_VARIABLE", handle, out=T(w(3)))))


def variable_in_a_loop():
    net = Net()
    start, test, body = Net(net), Net(net), Net(net)
    own, first, inner = (each.op("VAR_HANDLE", out=T("i4", type=13), sharedName="v") for each in (net, start, body))
    start.op("ASSIGN_VARIABLE", first, w(3), out=[])
    test.gives(test.op("LESS", T(np.int32(0)), np.int32(3), out="?"))
    body.op("ASSIGN_VARIABLE", inner, body.op("MUL", body.op("READ_VARIABLE", inner, out=T(w(3))), w(3)), out=[])
    body.gives(body.op("ADD", T(np.int32(0)), np.int32(1), out="i4"))
    net.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    turns = net.op("WHILE", T(np.int32(0)), out="i4", condSubgraphIndex=2, bodySubgraphIndex=3)
    return net.gives(turns, net.op("NEG", net.op("READ_VARIABLE", own, out=T(w(3)))))


def remembering():
    memory = state((2, 24))
    memory.fields["name"] = "total"
    return single("SVDF", T(w(2, 5)), w(6, 5), w(6, 4), w(3), memory, rank=2)


@pytest.mark.parametrize("build", [sparse, branches, lambda: branches(False), loop, accumulator, variable_in_a_loop])
def test_agrees_with_litert(build):
    check(build(), kernels=PLAIN)


@pytest.mark.parametrize(("build", "first"), [(accumulator, None), (remembering, np.zeros((2, 24), "f4"))])
def test_a_run_can_be_given_its_states(build, first):
    net = build()
    model, feed = porcini.load(net.file()), list(net.feed.values())
    memory = net.model.buffers[1].data.view("f4") if first is None else first
    for runs in (1, 2, 3):
        y, memory = model.run(net.feed | {"total": memory}).values()
        assert_agree([y], litert(net.file(), [feed] * runs, PLAIN))
    assert_agree(model.run(net.feed).values(), litert(net.file(), [feed], PLAIN))


def scaled():
    options = {"gain": 1.5, "label": "é", "sizes": [1, -300], "on": True}
    return single("Scale", T(w(3)), custom=flexbuffers.Dumps(options))


def test_custom_operators_bind_to_rules_and_operators():
    net, by_rule, by_name, seen = scaled(), porcini.Registry(), porcini.Registry(), {}

    @by_rule.importer("Scale", format="tflite")
    def read(node, x):
        seen.update(node.attrs)
        return x * node.attrs["gain"]

    @by_name.op(
        "Scale", inputs=["x"], attrs={"gain": 1.0, "label": "", "sizes": [0], "on": False}, infer=lambda x, **_: x
    )
    def scale(x, *, gain, **_):
        return x * np.float32(gain)

    for registry in (by_rule, by_name):
        actual = porcini.load(net.file(), registry=registry).run(net.feed).values()
        assert_agree(actual, [x * np.float32(1.5) for x in net.feed.values()])
    assert seen == {"gain": 1.5, "label": "é", "sizes": [1, -300], "on": True}


def test_builtin_operator_is_replaced_only_explicitly():
    net, registry = single("TANH", T(w(3))), porcini.Registry()
    with pytest.raises(porcini.Error, match="replace it explicitly"):
        registry.importer("TANH", format="tflite")(lambda node, x: -x)
    registry.importer("TANH", format="tflite", replace=True)(lambda node, x: -x)
    assert_agree(porcini.load(net.file(), registry=registry).run(net.feed).values(), [-x for x in net.feed.values()])


def test_unknown_operators_are_listed_at_once():
    net = scaled()
    net.op("SKIP_GRAM", net.op("SKIP_GRAM", 0))
    with pytest.raises(porcini.Error, match=r'unsupported operators: SKIP_GRAM \(2 nodes.*Scale \(node "t0_1"'):
        porcini.load(net.file())


@pytest.mark.parametrize("is_recursive", [False, True])
def test_subgraphs_cannot_blow_up(is_recursive):
    nets = [Net()]
    nets += [Net(nets[0]) for _ in range(12)]
    for net in nets:
        y = net.add(T(w(1)))
        for _ in range(8 * (net is not nets[-1])):
            y = net.op("STABLEHLO_COMPOSITE", y, decompositionSubgraphIndex=0 if is_recursive else net.index + 1)
        net.gives(y)
    with pytest.raises(porcini.Error, match="nest more than" if is_recursive else "far more than it holds"):
        porcini.load(nets[0].file())


@pytest.mark.parametrize("build", [classifier, sparse, branches, loop, accumulator, remembering, scaled])
def test_damage_gives_errors(build):
    """A panic is no `porcini.Error`, so it fails the test."""
    contents, random = build().file(), np.random.default_rng(3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for length in range(0, len(contents) - 32, 13):
        with pytest.raises(porcini.Error):
            porcini.load(contents[:length])
    for _ in range(400):
        damaged = np.frombuffer(contents, "u1").copy()
        damaged[random.integers(8, len(damaged), 2)] = random.choice([0, 1, 2, 3, 8, 64, 127, 128, 255], 2)
        with contextlib.suppress(porcini.Error):
            porcini.load(damaged.tobytes(), threads=1)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * peak + 200_000
