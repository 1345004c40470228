"""`porcini.Trainer`, against a network, its gradients and the optimisers written out in NumPy."""

import numpy as np
import pytest

import porcini
from models import DIGITS, assert_close, assert_same, build, node, random, reference, value

WEIGHTS = {"a.weight": random(4, 6, seed=1), "a.bias": random(6, seed=2), "b.weight": random(3, 6, seed=3)}
WEIGHTS["b.bias"] = random(3, seed=4)
X, CLASSES = random(8, 4, seed=5), np.arange(8) % 3
BATCH = {"x": X}


def network(last=None):
    nodes = [
        node("MatMul", ["x", "a.weight"], ["product"], "/a/MatMul"),
        node("Add", ["product", "a.bias"], ["sum"], "/a/Add"),
        node("Tanh", ["sum"], ["hidden"]),
        node("Gemm", ["hidden", "b.weight", "b.bias"], ["logits"], "/b/Gemm", transB=1),
        node(last or "Identity", ["logits"], ["y"]),
    ]
    return porcini.load(build(nodes, [value("x", ["N", 4])], [value("y", ["N", 3])], WEIGHTS))


def cross_entropy(logits, classes=CLASSES):
    logarithms = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return -logarithms[np.arange(len(classes)), classes].mean(), (np.exp(logarithms) - np.eye(3)[classes]) / len(logits)


def by_hand(weights, loss=cross_entropy):
    hidden = np.tanh(X.astype(float) @ weights["a.weight"] + weights["a.bias"])
    mean, dy = loss(hidden @ weights["b.weight"].T + weights["b.bias"])
    dh = dy @ weights["b.weight"] * (1 - hidden**2)
    return mean, {"a.weight": X.T @ dh, "a.bias": dh.sum(0), "b.weight": dy.T @ hidden, "b.bias": dy.sum(0)}


def assert_near(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-4, atol=2e-5, err_msg=name)


def sgd(w, g, state, lr, step, momentum=0.0, nesterov=False, weight_decay=0.0):
    g = g + weight_decay * w
    state["v"] = momentum * state.get("v", 0) + g
    return w - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adam(w, g, state, lr, step, weight_decay=0.0):
    g = g + weight_decay * w
    state["m"], state["v"] = 0.9 * state.get("m", 0) + 0.1 * g, 0.999 * state.get("v", 0) + 0.001 * g * g
    return w - lr * state["m"] / (1 - 0.9**step) / (np.sqrt(state["v"] / (1 - 0.999**step)) + 1e-8)


def adamw(w, g, state, lr, step, weight_decay=0.01):
    return adam(w * (1 - lr * weight_decay), g, state, lr, step)


@pytest.mark.parametrize(
    ("update", "settings"),
    [
        (sgd, {}),
        (sgd, {"momentum": 0.9, "weight_decay": 0.1}),
        (sgd, {"momentum": 0.5, "nesterov": True}),
        (adam, {"weight_decay": 0.1}),
        (adamw, {}),
    ],
)
@pytest.mark.parametrize("clip_norm", [None, 0.3])
def test_updates_follow_the_formulas(update, settings, clip_norm):
    model, schedule = network(), porcini.Schedule("cosine", steps=6, warmup=2)
    trainer = porcini.Trainer(
        model, "cross_entropy", update.__name__, 0.1, schedule=schedule, clip_norm=clip_norm, **settings
    )
    weights, states = WEIGHTS, {name: {} for name in WEIGHTS}
    for step, factor in enumerate([0.5, 1, 1, (1 + 0.5**0.5) / 2, 0.5], 1):
        loss, gradients = by_hand(weights)
        norm = np.sqrt(sum((g**2).sum() for g in gradients.values()))
        scale = min(1, clip_norm / norm) if clip_norm else 1
        weights = {
            n: update(weights[n], g * scale, states[n], 0.1 * factor, step, **settings) for n, g in gradients.items()
        }
        assert trainer.step(BATCH, CLASSES) == pytest.approx(loss, rel=1e-4)
    assert_near(trainer.parameters, weights)
    assert_near(trainer.model.parameters, weights)
    assert_near(model.parameters, WEIGHTS)


TARGETS = np.abs(np.tanh(random(8, 3, seed=6)))


def binary(y):
    p = 1 / (1 + np.exp(-y))
    return -(TARGETS * np.log(p) + (1 - TARGETS) * np.log(1 - p)).mean(), (p - TARGETS) / y.size


def ignoring(y):
    loss, dy = cross_entropy(y[:5], CLASSES[:5])
    return loss, np.pad(dy, [(0, 3), (0, 0)])


@pytest.mark.parametrize(
    ("loss", "last", "labels", "expected"),
    [
        ("cross_entropy", "Softmax", CLASSES.astype(np.int32), cross_entropy),
        ("cross_entropy", "LogSoftmax", CLASSES[:, None], cross_entropy),
        ("cross_entropy", None, np.eye(3)[CLASSES], cross_entropy),
        ("cross_entropy", None, [*CLASSES[:5], -100, -100, -100], ignoring),
        ("binary_cross_entropy", None, TARGETS, binary),
        ("binary_cross_entropy", "Sigmoid", TARGETS, binary),
        ("mse", None, TARGETS, lambda y: (((y - TARGETS) ** 2).mean(), 2 * (y - TARGETS) / y.size)),
        (lambda y, t: abs(y - t), None, TARGETS, lambda y: (abs(y - TARGETS).mean(), np.sign(y - TARGETS) / y.size)),
        (lambda y, _: y.sum(), None, None, lambda y: (y.sum(), np.ones_like(y))),
    ],
)
def test_losses(loss, last, labels, expected):
    trainer, (mean, gradients) = porcini.Trainer(network(last), loss), by_hand(WEIGHTS, expected)
    actual = trainer.gradients(BATCH, labels)
    assert actual[0] == pytest.approx(mean, rel=1e-5) == trainer.evaluate(BATCH, labels)[0]
    assert_near(actual[1], gradients)


@pytest.mark.parametrize(
    ("loss", "labels", "message"),
    [
        ("cross_entropy", CLASSES + 1, "label 3 is not one of the 3"),
        ("cross_entropy", CLASSES - 1, "label -1"),
        ("cross_entropy", CLASSES[:5], "labels.*N = 8"),
        ("cross_entropy", None, "needs labels"),
        ("mse", TARGETS[:, 0], r"labels.*\[8,1\]"),
        ("binary_cross_entropy", TARGETS + 1, "from 0 to 1"),
    ],
)
def test_wrong_labels_are_refused_and_change_nothing(loss, labels, message):
    trainer = porcini.Trainer(network(), loss)
    with pytest.raises(porcini.InputError, match=message):
        trainer.step(BATCH, labels)
    assert_close(trainer.parameters, WEIGHTS)


@pytest.mark.parametrize(
    "wrong",
    [
        {"lr": -1},
        {"lr": "1"},
        {"train": "c.*"},
        {"optimizer": "lion"},
        {"loss": 3},
        {"accumulate": -1},
        {"betas": (0, 0)},
    ],
)
def test_wrong_options_are_refused(wrong):
    with pytest.raises(porcini.Error):
        porcini.Trainer(network(), **wrong)


def test_accumulating_and_applying_equal_one_large_step():
    whole, summed, applied = (porcini.Trainer(network(), optimizer="adam", lr=0.1, accumulate=k) for k in (1, 2, 1))
    halves = [({"x": X[part]}, CLASSES[part]) for part in (slice(4), slice(4, 8))]
    for _ in range(3):
        whole.step(BATCH, CLASSES)
        for half in halves:
            summed.step(*half)
        first, second = (applied.gradients(*half)[1] for half in halves)
        applied.apply({name: (first[name] + second[name]) / 2 for name in first})
    assert whole.steps == summed.steps == applied.steps == 3
    assert_near(summed.parameters, whole.parameters)
    assert_near(applied.parameters, whole.parameters)


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"train": "b"}, ["b.weight", "b.bias"]),
        ({"train": ["*.bias"]}, ["a.bias", "b.bias"]),
        ({"train": "/a/MatMul"}, ["a.weight"]),
        ({"freeze": "*weight"}, ["a.bias", "b.bias"]),
    ],
)
def test_only_the_chosen_weights_change(choice, names):
    trainer = porcini.Trainer(network(), lr=0.1, **choice)
    trainer.step(BATCH, CLASSES)
    gradients = by_hand(WEIGHTS)[1]
    assert_near(trainer.model.parameters, {n: w - 0.1 * gradients[n] * (n in names) for n, w in WEIGHTS.items()})


def normalised():
    weights = {"w": random(3, 2, 3, 3), "g": random(3), "b": random(3), "m": random(3), "v": np.float32([1, 2, 3])}
    literals = {
        "k": np.float32(0.5),
        "e": np.float32([1e-3]),
        "keep": np.float32([1, 0, 1]),
        "no": np.float32([0, 0, -1e4]),
    }
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("BatchNormalization", ["c", "g", "b", "m", "v"], ["n"]),
        node("ReduceMax", ["n"], ["r"], axes=[2, 3], keepdims=0),
        node("Mul", ["r", "k"], ["s"]),
        node("Add", ["s", "e"], ["t"]),
        node("Mul", ["t", "keep"], ["u"]),
        node("Add", ["u", "no"], ["y"]),
    ]
    return build(nodes, [value("x", ["N", 2, 5, 5])], [value("y", ["N", 3])], weights | literals), {
        "x": random(8, 2, 5, 5)
    }


def test_statistics_and_literals_are_not_weights_even_once_saved(tmp_path):
    source, batch = normalised()
    assert list(porcini.Trainer(porcini.load(source)).parameters) == ["w", "g", "b"]
    porcini.load(source).save(tmp_path / "m.porcini")
    trainer = porcini.Trainer(porcini.load(tmp_path / "m.porcini"), lr=0.01)
    assert sorted(w.shape for w in trainer.parameters.values()) == [(3,), (3, 2, 3, 3)]
    assert trainer.step(batch, CLASSES % 2) > trainer.step(batch, CLASSES % 2)


def test_statistics_follow_the_batches_when_asked():
    source, batch = normalised()
    trainer = porcini.Trainer(porcini.load(source), update_statistics=True)
    before = trainer.parameters
    trainer.step(batch, CLASSES % 2)
    windows = np.lib.stride_tricks.sliding_window_view(batch["x"], (3, 3), (2, 3))
    sums = np.einsum("nihwab,oiab->onhw", windows, before["w"]).reshape(3, -1)
    expected = {"m": 0.9 * before["m"] + 0.1 * sums.mean(1), "v": 0.9 * before["v"] + 0.1 * sums.var(1, ddof=1)}
    assert_near({name: trainer.model.parameters[name] for name in "mv"}, expected)


def test_a_norm_that_is_applied_twice_moves_its_statistics_twice():
    graph = porcini.Graph()
    x, stored = graph.input("x", "float32", ["N", 4]), [graph.parameter(name, np.ones(4, "f")) for name in "gbmv"]
    graph.output("y", graph.op("BatchNormalization", x, *stored) + graph.op("BatchNormalization", x * 2, *stored))
    trainer = porcini.Trainer(graph.compile(), loss="mse", update_statistics=True)
    loss = trainer.step(BATCH, np.zeros_like(X))
    assert loss == pytest.approx(np.mean((2 * (X - X.mean(0)) / X.std(0) + 2) ** 2), rel=1e-3)
    mean = variance = 1
    for seen in (X, 2 * X):
        mean, variance = 0.9 * mean + 0.1 * seen.mean(0), 0.9 * variance + 0.1 * seen.var(0, ddof=1)
    assert_near({name: trainer.model.parameters[name] for name in "mv"}, {"m": mean, "v": variance})


@pytest.mark.parametrize(
    ("names", "options", "trained"),
    [
        (["w", "w"], {}, ["w", "w_"]),
        (["w", "head.weight"], {"head": 4}, ["w", "head.weight", "head_.weight", "head.bias"]),
        (["w", "w.lora_a"], {"lora": 2, "freeze": ["w.lora_a"]}, ["w_.lora_a", "w.lora_b"]),
    ],
)
def test_weights_that_would_share_a_name_are_kept_apart(names, options, trained):
    graph = porcini.Graph()
    y = graph.input("x", "float32", ["N", 4])
    for seed, name in enumerate(names):
        y = (y @ graph.parameter(name, random(4, 4, seed=seed))).tanh()
    graph.output("y", y)
    model = graph.compile()
    assert len(model.parameters) == 2
    trainer = porcini.Trainer(model, lr=0.1, **options)
    trainer.step(BATCH, CLASSES)
    assert list(trainer.parameters) == trained
    assert_close(trainer.model.run(BATCH), trainer.evaluate(BATCH, CLASSES)[1])


@pytest.mark.parametrize("last", ["Softmax", "Relu"])
def test_a_new_head_and_lora_export_what_they_computed(last, tmp_path):
    trainer, labels = porcini.Trainer(network(last), optimizer="adam", lr=0.05, head=5, lora=2), np.arange(8) % 5
    head = ["b.weight", "b.bias"] if last == "Softmax" else ["head.weight", "head.bias"]
    assert list(trainer.parameters)[-2:] == head
    assert trainer.parameters["a.weight.lora_a"].shape == (4, 2)
    losses = [trainer.step(BATCH, labels) for _ in range(40)]
    assert losses[-1] < losses[0] * 0.7
    trainer.save(tmp_path / "m.onnx")
    assert_close(reference(tmp_path / "m.onnx", BATCH), trainer.evaluate(BATCH, labels)[1])
    merged = trainer.model.parameters
    assert not [name for name in merged if "lora" in name]
    assert np.linalg.matrix_rank(merged["a.weight"] - WEIGHTS["a.weight"], 1e-4) == 2


def test_a_loss_that_is_not_finite_keeps_the_last_good_weights():
    trainer = porcini.Trainer(network(), "mse", lr=0.1)
    trainer.step(BATCH, TARGETS)
    good = trainer.parameters
    with pytest.raises(porcini.NotFiniteError):
        trainer.step({"x": X * np.nan}, TARGETS)
    assert_close(trainer.parameters, good)
    trainer.lr = 1e30
    trainer.step(BATCH, TARGETS)
    with pytest.raises(porcini.NotFiniteError, match="after 1 updates"):
        trainer.step(BATCH, TARGETS)
    for name, weight in good.items():
        assert_same(trainer.parameters[name], weight)


def test_dropout_draws_from_the_seed():
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Dropout", ["h", "ratio", "on"], ["y"])]
    weights = {"w": random(4, 3), "ratio": np.float32(0.5), "on": np.True_}
    model = porcini.load(build(nodes, [value("x", ["N", 4])], [value("y", ["N", 3])], weights))
    trainers = [porcini.Trainer(model, lr=0, seed=seed) for seed in (1, 1, 2)]
    first, again, other = ([trainer.step(BATCH, CLASSES) for _ in range(3)] for trainer in trainers)
    assert first == again
    assert len({*first, *other}) == 6


@pytest.mark.parametrize("precision", ["f32", "fast"])
def test_a_convolutional_model_learns_new_labels(precision):
    batch, labels = dict(np.load(DIGITS / "samples.npz")), np.load(DIGITS / "labels.npy")[::-1]
    trainer = porcini.Trainer(
        porcini.load(DIGITS / "model.onnx", precision=precision), optimizer="adam", lr=0.01, recompute=True
    )
    for _ in range(60):
        trainer.step(batch, labels)
    assert_same(trainer.model.run(batch)["probabilities"].argmax(1), labels.astype(np.int64))


def test_an_embedding_table_is_updated_by_its_rows_and_can_go_back():
    table, ids, labels = random(5, 3, seed=6), np.array([1, -1, 1, 3]), np.array([0, 1, 2, 0])
    nodes = [node("Gather", ["table", "ids"], ["y"])]
    model = porcini.load(build(nodes, [value("ids", ["N"], np.int64)], [value("y", ["N", 3])], {"table": table}))
    trainer, expected = porcini.Trainer(model, lr=0.5), table.astype(float)
    for _ in range(3):
        trainer.step({"ids": ids}, labels)
        np.subtract.at(expected, ids, 0.5 * cross_entropy(expected[ids], labels)[1])
        assert_near(trainer.parameters, {"table": expected})

    trainer = porcini.Trainer(model, loss="mse", lr=1e38)
    trainer.step({"ids": ids}, np.full((4, 3), 1e5, np.float32))
    assert_same(trainer.parameters["table"], table)
    with pytest.raises(porcini.NotFiniteError, match="after 0 updates"):
        trainer.step({"ids": ids}, np.zeros((4, 3), np.float32))
    assert_same(trainer.parameters["table"], table)
    assert_same(model.run({"ids": ids})["y"], table[ids])
