"""Checkpoints: resuming exactly, what is refused, and agreement with the `safetensors` package."""

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import porcini
from models import DIGITS, ROOT, assert_same, build, node, value

RELEASED = ROOT / "tests" / "released" / "v1.checkpoint.safetensors"
ADAMW = {"optimizer": "adamw", "lr": 0.05, "schedule": porcini.Schedule("cosine", 9, warmup=2), "accumulate": 3}


def ramp(*shape, start=0):
    """Numbers that are the same with any NumPy, as the released checkpoint needs."""
    return ((np.arange(start, start + np.prod(shape)) * 7 % 17 - 8) / 16).astype("float32").reshape(shape)


def network(first=None, classes=3, dropout=0.25):
    nodes = [
        node("MatMul", ["x", "first"], ["product"]),
        node("Tanh", ["product"], ["hidden"]),
        node("Dropout", ["hidden", "ratio", "on"], ["thinned"]),
        node("Gemm", ["thinned", "last", "bias"], ["y"]),
    ]
    weights = {"first": ramp(4, 6) if first is None else first, "last": ramp(6, classes), "bias": ramp(classes)}
    weights |= {"ratio": np.float32(dropout), "on": np.True_}
    return porcini.load(build(nodes, [value("x", ["N", 4])], [value("y", ["N", classes])], weights))


def train(trainer, batches):
    return [trainer.step({"x": ramp(5, 4, start=batch)}, (np.arange(5) + batch) % 3) for batch in batches]


def assert_same_weights(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("stop", [0, 4, 6])
@pytest.mark.parametrize(
    "options",
    [{}, ADAMW, {"optimizer": "momentum", "clip_norm": 0.1, "freeze": "first"}, {"lora": 2, "head": 5, "lr": 0.1}],
    ids=["sgd", "adamw", "frozen", "lora"],
)
def test_resuming_continues_bit_for_bit(path, options, stop):
    whole, rest = porcini.Trainer(network(), **options, seed=7), porcini.Trainer(network(), **options)
    train(whole, range(stop))
    whole.lr = 0.02
    whole.save_checkpoint(path, {"place": "é"})
    assert rest.resume(path) == {"place": "é"}
    assert train(rest, range(stop, 12)) == train(whole, range(stop, 12))
    assert (rest.steps, rest.lr) == (whole.steps, whole.lr)
    assert_same_weights(rest.model.parameters, whole.model.parameters)


def test_convolutions_and_statistics_resume_and_are_stored_as_the_model_has_them(path):
    model, batch = porcini.load(DIGITS / "model.onnx"), (dict(np.load(DIGITS / "samples.npz")), np.arange(10))
    whole, rest = (porcini.Trainer(model, optimizer="adam", update_statistics=True) for _ in range(2))
    whole.step(*batch)
    whole.save_checkpoint(path)
    stored = load_file(path)
    assert_same_weights({name: stored[name] for name in model.parameters}, whole.model.parameters)
    rest.resume(path)
    assert [rest.step(*batch) for _ in range(3)] == [whole.step(*batch) for _ in range(3)]
    assert_same_weights(rest.parameters, whole.parameters)


def test_a_file_that_the_safetensors_package_rewrote_resumes(path):
    first, second = (porcini.Trainer(network(), **ADAMW) for _ in range(2))
    train(first, range(4))
    first.save_checkpoint(path)
    save_file(load_file(path), path.with_name("copy"), safe_open(path, "numpy").metadata())
    second.resume(path.with_name("copy"))
    assert_same_weights(second.parameters, first.parameters)


def test_the_released_version_resumes():
    fresh, resumed = (porcini.Trainer(network(dropout=0), **ADAMW, freeze="first") for _ in range(2))
    assert resumed.resume(RELEASED) == {"batches": "4"}
    np.testing.assert_allclose(train(resumed, range(4, 12)), train(fresh, range(12))[4:], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ({}, {"optimizer": "adam"}, r"optimizer was sgd\(momentum=0, nesterov=false\), and is now adam\("),
        ({}, {"accumulate": 2, "clip_norm": 1}, "clip_norm was none, and is now 1; accumulate was 1, and is now 2"),
        ({}, {"schedule": porcini.Schedule("linear", 5)}, r"is now linear\(steps=5, warmup=0\)"),
        ({}, {"freeze": ()}, 'it lacks "first"'),
        ({}, {"freeze": ["first", "bias"]}, "other weights were trained"),
        ({"first": -ramp(4, 6)}, {}, "the weights that are not trained differ"),
        ({"classes": 4}, {}, r"is f32\[(6,)?4\], but is given f32\[(6,)?3\]"),
    ],
)
def test_another_model_or_other_options_are_refused(path, model, options, words):
    first = porcini.Trainer(network(), lr=0.5, freeze="first")
    train(first, range(2))
    first.save_checkpoint(path)
    other = porcini.Trainer(network(**model), **{"freeze": "first"} | options)
    before = other.parameters, other.lr
    with pytest.raises(porcini.Error, match=f"run.safetensors: .*{words}"):
        other.resume(path)
    assert (other.steps, other.lr) == (0, before[1])
    assert_same_weights(other.parameters, before[0])


def test_damage_anywhere_is_refused(path):
    trainer, whole = porcini.Trainer(network(dropout=0), **ADAMW, freeze="first"), RELEASED.read_bytes()
    for at in range(0, len(whole), 5):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(porcini.Error, match=r"run\.safetensors: "):
            trainer.resume(path)


@pytest.mark.parametrize(
    ("metadata", "words"), [(None, "is no checkpoint"), ({"porcini.checkpoint": "2"}, 'of version "2"')]
)
def test_other_safetensors_files_are_refused(path, metadata, words):
    save_file({"first": ramp(4, 6)}, path, metadata)
    with pytest.raises(porcini.Error, match=words):
        porcini.Trainer(network()).resume(path)


def test_a_missing_checkpoint_is_a_missing_file(path):
    with pytest.raises(FileNotFoundError):
        porcini.Trainer(network()).resume(path)


@pytest.mark.parametrize("extra", [{"porcini.lr": "1"}, {"epoch": 1}])
def test_bad_extras_write_nothing(path, extra):
    with pytest.raises(porcini.Error):
        porcini.Trainer(network()).save_checkpoint(path, extra)
    assert not list(path.parent.iterdir())
