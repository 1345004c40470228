"""Models that MindSpore exported give its recorded outputs and gradients."""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

import porcini

FIXTURES = Path(__file__).resolve().parents[2] / "shared" / "fixtures"
MINDIR, LEGACY = FIXTURES / "mindir", FIXTURES / "ms-lite" / "legacy_mindir"
pytestmark = pytest.mark.skipif(not MINDIR.is_dir(), reason="MindSpore's recorded models are not here")

KEY = b"fixture-key-0001"
ROUNDS = 150
CIPHERS = ["model.mindir", "model_aes_cbc.mindir", "model_sm4_cbc.mindir"]


def cases(mark):
    return pytest.mark.parametrize("case", sorted(str(path.parent.relative_to(MINDIR)) for path in MINDIR.rglob(mark)))


def load(case, **options):
    return porcini.load(next((MINDIR / Path(case).parts[0]).glob("model*.mindir")), key=KEY, **options)


def inputs(model, case):
    return {info.name: np.load(MINDIR / case / f"input_{index}.npy") for index, info in enumerate(model.inputs)}


def check(outputs, case):
    assert len(outputs) == len(list((MINDIR / case).glob("output_*.npy")))
    for index, actual in enumerate(outputs):
        expected = np.load(MINDIR / case / f"output_{index}.npy")
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def check_model(model, case):
    check(list(model.run(inputs(model, case)).values()), case)


@cases("output_0.npy")
def test_outputs(case):
    check_model(load(case), case)


@cases("grads.safetensors")
def test_gradients(case):
    model = load(case)
    actual = model.vjp(inputs(model, case), {"output_0": np.load(MINDIR / case / "cotangent.npy")})
    for name, expected in load_file(MINDIR / case / "grads.safetensors").items():
        np.testing.assert_allclose(actual[name], expected, 0, 1e-3 * np.abs(expected).max() + 1e-5, err_msg=name)


@cases("grads.safetensors")
def test_training_changes_the_weights_that_mindspore_trains(case):
    model = load(case)
    feed, trainer = inputs(model, case), porcini.Trainer(model, loss="mse", lr=1e-2, output="output_0")
    trainer.step(feed, np.load(MINDIR / case / "cotangent.npy"))
    changed = {name for name, now in trainer.parameters.items() if not np.array_equal(now, model.parameters[name])}
    gradients = load_file(MINDIR / case / "grads.safetensors")
    assert {name for name, it in gradients.items() if np.abs(it).max() > 1e-4} <= changed <= set(gradients)


@cases("output_0.npy")
def test_exports(case, tmp_path):
    model = load(case)
    model.save(tmp_path / "m.onnx")
    check(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs(model, case)), case)
    model.save(tmp_path / "m.porcini")
    check_model(porcini.load(tmp_path / "m.porcini"), case)


def test_the_first_encoding():
    x, y = np.float32([[1, -2], [-3, 4]]), np.float32([[5, 6], [7, 8]])
    for name, key in [("add", None), ("add_encrypted", "0123456789ABCDEF")]:
        model = porcini.load(LEGACY / f"{name}.mindir", key=key)
        [total] = model.run({info.name: it for info, it in zip(model.inputs, (x, y), strict=True)}).values()
        np.testing.assert_array_equal(total, x + y)
    model = porcini.load(LEGACY / "relu.mindir")
    np.testing.assert_array_equal(model.run({model.inputs[0].name: x[None, None]})["output_0"], [[np.maximum(x, 0)]])


@pytest.mark.parametrize("name", CIPHERS)
def test_ciphers(name):
    path = MINDIR / "encrypted" / name
    for key in [KEY, KEY.decode(), KEY + b"\r\n", KEY.hex() + "\n"]:
        check_model(porcini.load(path.read_bytes(), None, "f32", key), "encrypted")
    with pytest.raises(porcini.Error, match=r"encrypted with (AES|SM4)-.*give its key"):
        porcini.load(path)
    with pytest.raises(porcini.Error, match="the key has the wrong length"):
        porcini.load(path, key=b"short")
    with pytest.raises(porcini.Error, match="cut short"):
        porcini.load(path.read_bytes()[:-1], key=KEY)


@pytest.mark.parametrize("path", [*(MINDIR / "encrypted" / name for name in CIPHERS), LEGACY / "add_encrypted.mindir"])
def test_a_wrong_key_is_called_one(path):
    # About one key in 256 leaves a valid padding.
    for seed in range(600):
        with pytest.raises(porcini.Error, match="the key is wrong"):
            porcini.load(path, 1, key=random.Random(seed).randbytes(16))


def test_the_command_takes_the_key_from_a_file_or_the_environment(cli, monkeypatch):
    path = MINDIR / "encrypted" / "model.mindir"
    assert "PORCINI_KEY" in cli.error("inspect", path)
    cli.output("compile", path, "-o", "m.onnx", "--key-file", path.with_name("key.txt"))
    check_model(porcini.load("m.onnx"), "encrypted")
    monkeypatch.setenv("PORCINI_KEY", KEY.hex())
    assert "output_0" in cli.output("inspect", path)


def test_split_weights_stay_inside_the_folder(tmp_path):
    path = Path(shutil.copytree(MINDIR / "split_weights", tmp_path / "model")) / "model_graph.mindir"
    escaping = path.with_name("escaping.mindir")
    escaping.write_bytes(path.read_bytes().replace(b"model_variables/", b"../../variables/"))
    with pytest.raises(porcini.Error, match="leaves the model's folder"):
        porcini.load(escaping)
    with pytest.raises(porcini.Error, match="must be loaded from its path"):
        porcini.load(path.read_bytes())


@pytest.mark.parametrize("case", ["while_loop", "if_branch", "const_inputs", "lstm", "mint_api", "unet_small"])
def test_damage_gives_errors(case):
    contents, generator = (MINDIR / case / "model.mindir").read_bytes(), random.Random(case)
    for length in generator.sample(range(len(contents) * 9 // 10), 30):
        with pytest.raises(porcini.Error):
            porcini.load(contents[:length], 1)
    # Weights and names make up most of a file, and damage to them tests little.
    places = [index for index, byte in enumerate(contents) if byte < 0x20 or byte in b"P8"]
    for _ in range(ROUNDS):
        damaged = bytearray(contents)
        for place in generator.sample(places, generator.randint(1, 2)):
            damaged[min(place + generator.randint(0, 1), len(contents) - 1)] = generator.choice(
                [0, 1, 2, 3, 7, 64, 127]
            )
        # A panic would be an `InternalError`.
        with suppress(porcini.InvalidError, porcini.UnsupportedError, porcini.LimitError, porcini.InputError):
            porcini.load(damaged, 1)


CHECKPOINTS = MINDIR / "checkpoint"


@pytest.mark.parametrize("name", ["model.ckpt", "model_crc.ckpt", "model_aes_gcm.ckpt", "expected.safetensors"])
def test_checkpoints(name):
    key, expected = (CHECKPOINTS / "key.txt").read_bytes(), load_file(CHECKPOINTS / "expected.safetensors")
    weights = porcini.read_weights(CHECKPOINTS / name, key)
    for own, array in expected.items():
        np.testing.assert_array_equal(weights[own], array, strict=True)
    check_model(porcini.load(CHECKPOINTS / "model.mindir", key=key, weights=CHECKPOINTS / name), "checkpoint")


def test_a_written_checkpoint_has_mindspores_bytes_in_some_order(tmp_path):
    load("checkpoint").save(tmp_path / "m.ckpt")
    assert sorted((tmp_path / "m.ckpt").read_bytes()) == sorted((CHECKPOINTS / "model.ckpt").read_bytes())


def test_damaged_checkpoints(tmp_path):
    contents, path = (CHECKPOINTS / "model_crc.ckpt").read_bytes(), tmp_path / "m.ckpt"
    for damaged, message in [(contents[:99] + b"?" + contents[100:], "checksum"), (contents[:99], "cut short")]:
        path.write_bytes(damaged)
        with pytest.raises(porcini.Error, match=message):
            porcini.read_weights(path)
    with pytest.raises(porcini.Error, match="a MindSpore checkpoint, which holds weights but no graph"):
        porcini.load(contents)
