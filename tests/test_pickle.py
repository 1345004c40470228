"""Models as pickles and as bytes."""

import copy
import pickle

import numpy as np
import pytest

import porcini
from models import DIGITS, MLP_WEIGHTS, assert_same, mlp, random

KEY = bytes(range(100, 132))
IMAGES = {"image": np.load(DIGITS / "samples.npz")["image"]}
X = {"x": random(5, 4)}


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("PORCINI_KEY", raising=False)
    monkeypatch.delenv("PORCINI_PASSPHRASE", raising=False)


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


def assert_all_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name in expected:
        assert_same(actual[name], expected[name])


@pytest.mark.parametrize("options", [{}, {"precision": "fast", "threads": 3}, {"shapes": {"image": [10, 1, 8, 8]}}])
def test_a_copy_runs_and_trains_in_the_same_way(options):
    model = porcini.load(DIGITS / "model.onnx", **options)
    twin = through_pickle(model)
    assert (repr(twin), twin.threads, twin.metadata) == (repr(model), model.threads, model.metadata)
    assert [node.op for node in twin.graph.nodes] == [node.op for node in model.graph.nodes]
    assert_all_same(twin.run(IMAGES), model.run(IMAGES))
    assert_all_same(twin.parameters, model.parameters)
    assert_all_same(*(porcini.Trainer(each).gradients(IMAGES, np.arange(10))[1] for each in (twin, model)))


def test_models_that_have_no_file(tmp_path):
    model = porcini.load(mlp(), registry=porcini.Registry())
    trainer = porcini.Trainer(model, lr=0.5)
    trainer.step(X, [0, 1, 2, 0, 1])
    model.save(tmp_path / "gone.porcini")
    saved = porcini.load(tmp_path / "gone.porcini")
    (tmp_path / "gone.porcini").unlink()
    for each in (trainer.model, model.edit().compile(), saved):
        assert_all_same(through_pickle(each).run(X), each.run(X))
    gradient, inputs = model.grad(outputs="scores"), X | {"d_scores": random(5, 3)}
    assert_all_same(through_pickle(gradient).run(inputs), gradient.run(inputs))


def test_a_session():
    session = porcini.InferenceSession(mlp())
    assert_same(through_pickle(session).run(None, {"x": X["x"].tolist()})[0], session.run(None, X)[0])


@pytest.mark.parametrize("how", [{}, {"obfuscate": 1.0}, {"obfuscate": 1.0, "encrypt": False}])
def test_a_protected_model_has_neither_its_key_nor_its_weights_in_a_pickle(how, tmp_path, monkeypatch):
    porcini.protect(mlp(), tmp_path / "m.porcini", key=KEY, **how)
    model = porcini.load(tmp_path / "m.porcini", key=KEY)
    weight = MLP_WEIGHTS["w1"].tobytes()
    assert weight in pickle.dumps(porcini.load(mlp()))
    for each in (porcini.Trainer(model).model, model.grad(), model):
        pickled = pickle.dumps(each)
        assert not any(secret in pickled for secret in (KEY, KEY.hex().encode(), weight))
        with pytest.raises(porcini.InvalidError, match="PORCINI_KEY"):
            pickle.loads(pickled)
    assert copy.deepcopy(model) is copy.copy(model) is model

    monkeypatch.setenv("PORCINI_KEY", "00" * 32)
    with pytest.raises(porcini.InvalidError, match="key"):
        pickle.loads(pickled)
    monkeypatch.setenv("PORCINI_KEY", KEY.hex())
    twin = pickle.loads(pickled)
    assert_all_same(twin.run(X), model.run(X))
    with pytest.raises(porcini.InvalidError, match="protected"):
        twin.save(tmp_path / "clear.onnx")


def test_a_passphrase(tmp_path, monkeypatch):
    porcini.protect(mlp(), tmp_path / "m.porcini", passphrase="forest floor")
    model = porcini.load(tmp_path / "m.porcini", key="forest floor")
    monkeypatch.setenv("PORCINI_PASSPHRASE", "forest floor")
    assert b"forest" not in pickle.dumps(model)
    assert_all_same(through_pickle(model).run(X), model.run(X))


def test_another_format_that_was_given_a_key_is_refused():
    with pytest.raises(porcini.InvalidError, match="loaded with a key"):
        pickle.dumps(porcini.Trainer(porcini.load(mlp(), key=KEY)).model)
    assert through_pickle(porcini.load(mlp(), key=KEY, in_the_clear=True)).run(X)["scores"].shape == (5, 3)


def test_a_registry_is_never_dropped_silently():
    registry = porcini.Registry()
    registry.kernel("Relu", replace=True)(lambda x: np.abs(x))
    model = porcini.load(mlp(), registry=registry)
    with pytest.raises(porcini.UnsupportedError, match="to_bytes"):
        pickle.dumps(model)
    assert_all_same(porcini.load(model.to_bytes(), registry=registry).run(X), model.run(X))
