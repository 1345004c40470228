"""Protected files: they give the plain model's outputs with their secret, and nothing without it."""

import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import porcini
from models import DIGITS, MLP_WEIGHTS, ROOT, assert_close, build, embedding, mlp, node, parse, random, reference, value

KEY, OTHER = bytes(range(32)), bytes(32)
X = {"x": random(5, 4)}
CHUNK, TAG = 1 << 20, 16

FLOW = parse("""(float[n, 2] x, int64 trips) => (float[n, 2] y) <float[2, 2] outer = {0.5, -1, 0.25, 2}> {
    y = Loop(trips, "", x) <body = step (int64 i, bool more, float[n, 2] a) => (bool again, float[n, 2] c) {
        again = Identity(more)
        total = ReduceSum <keepdims = 0> (a)
        zero = Constant <value = float {0}> ()
        positive = Greater(total, zero)
        b = If(positive) <
            then_branch = yes () => (float[n, 2] p) { p = MatMul(a, outer) },
            else_branch = no () => (float[n, 2] q) <float[2] inner = {3, -0.5}> { q = Mul(a, inner) }>
        c = Tanh(b)
    }>
}""")
MODELS = {
    "mlp": (mlp(), X),
    "digits": ((DIGITS / "model.onnx").read_bytes(), {"image": np.load(DIGITS / "samples.npz")["image"]}),
    "embedding": (embedding(), {"input_ids": np.array([[4, 0, 2]]), "token_type_ids": np.zeros((1, 3), np.int64)}),
    "flow": (FLOW, {"x": random(3, 2), "trips": np.array(4)}),
}
MODES = [
    {"key": KEY},
    {"key": KEY, "obfuscate": "medium"},
    {"key": KEY, "obfuscate": 1, "encrypt": False},
    {"key": KEY, "predicates": ["licence"]},
    {"predicates": "licence", "obfuscate": 0.6, "encrypt": False},
]


def licence(a, b):
    return math.sin(a * 12.9 + b * 78.2) > 0


def registry_of(**functions):
    registry = porcini.Registry()
    for name, function in functions.items():
        registry.predicate(name)(function)
    return registry


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.porcini"


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "-".join(mode))
@pytest.mark.parametrize("name", MODELS)
def test_the_secret_gives_the_model(name, mode, path):
    (source, inputs), registry = MODELS[name], registry_of(licence=licence)
    porcini.protect(source, path, registry=registry, **mode)
    model = porcini.load(path, key=mode.get("key"), registry=registry)
    assert_close(model.run(inputs), reference(source, inputs))
    assert repr(model) == repr(porcini.load(source))


def test_a_wrong_or_missing_secret_is_an_error(path):
    porcini.protect(mlp(), path, KEY.hex(), 0.5, predicates="licence", registry=registry_of(licence=licence))
    for key, function, message in [
        (None, licence, "give its key"),
        (OTHER, licence, "key is wrong"),
        (KEY[:16], licence, "32 bytes"),
        (KEY, lambda a, b: licence(b, a), "do not answer as they did"),
    ]:
        with pytest.raises(porcini.InvalidError, match=message):
            porcini.load(path, key=key, registry=registry_of(licence=function))
    with pytest.raises(porcini.InvalidError, match=r'\["licence"\] are not registered'):
        porcini.load(path, key=KEY)


def test_a_passphrase(path):
    porcini.protect(mlp(), path, passphrase="grüne Pilze")
    assert_close(porcini.load(path, key="grüne Pilze\r\n").run(X), reference(mlp(), X))
    with pytest.raises(porcini.InvalidError, match="passphrase is wrong"):
        porcini.load(path, key="grüne pilze")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a key"),
        ({"key": "hunter2"}, "32 bytes"),
        ({"passphrase": ""}, "empty"),
        ({"key": KEY, "encrypt": False}, "would not be protected"),
        ({"key": KEY, "obfuscate": 0}, "above 0"),
        ({"key": KEY, "obfuscate": math.nan}, "above 0"),
        ({"key": KEY, "obfuscate": "huge"}, "small, medium or large"),
        ({"obfuscate": 1, "encrypt": False}, "needs a key"),
        ({"obfuscate": 1, "encrypt": False, "predicates": "always"}, "too little secret"),
        ({"obfuscate": 1, "encrypt": False, "predicates": "rarely"}, "too little secret"),
        ({"key": KEY, "predicates": "fickle"}, "two answers"),
    ],
)
def test_what_would_not_protect_writes_nothing(arguments, message, path):
    coin = np.random.default_rng(0).random
    registry = registry_of(always=lambda a, b: True, rarely=lambda a, b: a > 127, fickle=lambda a, b: coin() < 0.5)
    assert registry.predicates == ["always", "rarely", "fickle"]
    with pytest.raises(porcini.InvalidError, match=message):
        porcini.protect(mlp(), path, registry=registry, **arguments)
    assert not path.exists()


@pytest.mark.parametrize("granted", [licence, lambda a, b: True])
def test_a_predicate_can_withdraw_its_consent(granted, path):
    state = {"valid": True}
    registry = registry_of(licence=lambda a, b: state["valid"] and granted(a, b))
    porcini.protect(mlp(), path, KEY, "large", predicates="licence", registry=registry)
    model = porcini.load(path, key=KEY, registry=registry)
    with ThreadPoolExecutor(4) as threads:
        for outputs in threads.map(model.run, [X] * 40):
            assert_close(outputs, reference(mlp(), X))
    trainer, state["valid"] = porcini.Trainer(model, output="scores"), False
    for use in lambda: model.run(X), lambda: trainer.step(X, np.arange(5) % 3), lambda: model.save(path):
        with pytest.raises(porcini.InvalidError, match="changed its answer"):
            use()
    state["valid"] = True
    model.run(X)


@pytest.mark.parametrize("encrypt", [True, False])
def test_any_change_is_refused(encrypt, path):
    def refused(contents):
        with pytest.raises(porcini.Error):
            porcini.load(bytes(contents), key=KEY)

    porcini.protect(mlp(), path, KEY, 1, encrypt)
    whole = path.read_bytes()
    for at in [*range(256), *range(256, len(whole), 61), len(whole) - 1]:
        refused(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        refused(whole[:at])
    refused(whole + b"\0")

    large = build(
        [node("MatMul", ["x", "w"], ["y"])], [value("x", [1, 900])], [value("y", None)], {"w": random(900, 900)}
    )
    porcini.protect(large, path, KEY, 1, encrypt)
    whole = path.read_bytes()
    length = int.from_bytes(whole[20:28], "little")
    count = -(-length // CHUNK)
    head, body, tail = (
        whole[: -length - count * TAG],
        whole[-length - count * TAG : -count * TAG],
        whole[-count * TAG :],
    )

    def arranged(order):
        chunks, tags = (
            b"".join(part[i * size : (i + 1) * size] for i in order) for part, size in [(body, CHUNK), (tail, TAG)]
        )
        return head[:20] + len(chunks).to_bytes(8, "little") + head[28:] + chunks + tags

    porcini.load(arranged(range(count)), key=KEY)
    for order in [0, 2, 1, *range(3, count)], [0, *range(2, count)], range(count - 1):
        refused(arranged(order))


@pytest.mark.parametrize("mode", [{}, {"obfuscate": 1, "encrypt": False}])
def test_a_file_shows_no_inner_name_key_or_weight(mode, path):
    porcini.load(mlp()).save(path)
    secrets = [b"second", b"logits", MLP_WEIGHTS["w1"].tobytes()[8:16], MLP_WEIGHTS["b1"].tobytes()[:8]]
    assert all(secret in path.read_bytes() for secret in secrets)
    porcini.protect(mlp(), path, KEY, **mode)
    first = path.read_bytes()
    assert not any(secret in first for secret in [*secrets, KEY[:8], KEY.hex().encode()[:16]])
    assert (b"scores" in first) == bool(mode)
    porcini.protect(mlp(), path, KEY, **mode)
    assert path.read_bytes()[-64:] != first[-64:]


def test_what_is_derived_is_protected_too(path, tmp_path):
    porcini.protect(mlp(), path, KEY, 1)
    model, labels = porcini.load(path, key=KEY), np.arange(5) % 3
    trainer, again = (porcini.Trainer(model, output="scores", optimizer="adam") for _ in range(2))
    trainer.step(X, labels)
    trainer.save_checkpoint(tmp_path / "checkpoint")
    assert b"porcini.state" not in (tmp_path / "checkpoint").read_bytes()
    again.resume(tmp_path / "checkpoint")
    assert again.step(X, labels) == trainer.step(X, labels)

    for derived in model, model.grad(), trainer.model:
        derived.save(tmp_path / "copy.porcini")
        porcini.load(tmp_path / "copy.porcini", key=KEY)
        with pytest.raises(porcini.InvalidError, match="give its key"):
            porcini.load(tmp_path / "copy.porcini")
        for leak in lambda it: it.save(tmp_path / "m.onnx"), lambda it: it.graph, lambda it: it.edit():
            with pytest.raises(porcini.InvalidError, match="in_the_clear"):
                leak(derived)
    porcini.load(path, key=KEY, in_the_clear=True).save(tmp_path / "m.onnx")
    assert_close(reference((tmp_path / "m.onnx").read_bytes(), X), reference(mlp(), X))


def test_the_command(cli, monkeypatch):
    # Fixing its shape gives a pass something to dump.
    original = parse("""(float[n, 4] x) => (float[n, 4] y) <float[4] w = {1, 2, 3, 4}> {
        size = Size(x) count = Cast <to = 1> (size) share = Div(x, count) y = Mul(share, w)
    }""")
    source = cli.model(original)
    assert "--generate-key" in cli.error("protect", source, "-o", "m.porcini", code=2)
    cli.progress("protect", source, "-o", "m.porcini", "--generate-key", "m.key", "--obfuscate", "small")
    key = Path("m.key").read_text()
    assert Path("m.key").stat().st_mode & 0o077 == 0
    assert "exists" in cli.error("protect", source, "-o", "m.porcini", "--generate-key", "m.key")
    assert "replace a key" in cli.error("protect", source, "-o", "m.key", "--key-file", "m.key", code=2)
    assert Path("m.key").read_text() == key
    assert_close(porcini.load("m.porcini", key=bytes.fromhex(key)).run(X), reference(original, X))

    monkeypatch.setenv("PORCINI_KEY", key)
    for leak in (
        ["inspect", "--ir"],
        ["compile", "-o", "m.onnx"],
        ["compile", "-o", "c.porcini", "--shape=x=1,4", "--dump-ir=ir"],
    ):
        assert "--in-the-clear" in cli.error(*leak, "m.porcini")
        assert not Path("ir").exists()
        cli.progress(*leak, "m.porcini", "--in-the-clear")


def test_a_plugin_s_predicate(cli):
    source = """#include "porcini_plugin.h"
    static int ask(void *data, float a, float b) { return ((int)(a * 7) ^ (int)(b * 3)) & *(int *)data; }
    static int bit = 4;
    static int load(PorciniContext *cx) { cx->api->add_predicate(cx, "dongle", ask, &bit); return 0; }
    PORCINI_PLUGIN(load)"""
    command = ["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", "-xc", "-", "-o", "dongle.so"]
    subprocess.run(command, input=source, text=True, check=True)
    flags = ["--plugin=dongle.so", "--predicate=dongle", "--obfuscate=1", "--no-encrypt"]
    cli.progress("protect", cli.model(mlp()), "-o", "m.porcini", *flags)
    registry = registry_of(dongle=lambda a, b: (int(np.float32(a) * 7) ^ int(np.float32(b) * 3)) & 4)
    assert_close(porcini.load("m.porcini", registry=registry).run(X), reference(mlp(), X))


def test_the_released_version_opens():
    source = parse("(float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 0.5, 3}> { y = MatMul(x, w) }")
    registry, inputs = registry_of(licence=lambda a, b: a > b), {"x": random(3, 2)}
    model = porcini.load(ROOT / "tests" / "released" / "v1.protected.porcini", key="porcini", registry=registry)
    assert_close(model.run(inputs), reference(source, inputs))


def test_a_stateful_node_stays_in_its_chain(path):
    registry, seen = porcini.Registry(), []
    registry.host_function("app.log")(lambda x: seen.append(x.copy()) or x)
    graph = porcini.Graph(registry)
    graph.output("y", graph.op("app.log", graph.input("x", np.float32, ["n", 4]) @ MLP_WEIGHTS["w1"]).relu())
    porcini.protect(graph.compile(), path, KEY, 1, encrypt=False)
    porcini.load(path, key=KEY, registry=registry).run(X)
    np.testing.assert_allclose(seen, [X["x"] @ MLP_WEIGHTS["w1"]], rtol=1e-5)
