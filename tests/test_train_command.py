"""`porcini train`, against softmax regression written out in NumPy, and images as Pillow reads them."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import porcini
from models import assert_same, build, node, random, reference, value

X = random(50, 4)
Y = (X @ random(4, 3, seed=1)).argmax(1)
W = random(4, 3, seed=2)
CALL = ("train", "model.onnx", "data.npz", "-o", "out.onnx")
ONE_STEP = ("--epochs", 1, "--optimizer", "sgd", "--lr", 1)


def dense(batch="N", weight=W, last="Identity"):
    nodes = [node("MatMul", ["x", "w"], ["logits"]), node(last, ["logits"], ["scores"])]
    return build(nodes, [value("x", [batch, len(weight)])], [value("scores", [batch, weight.shape[1]])], {"w": weight})


def viewer(shape, classes=2):
    """From zero weights, one step of SGD leaves in them the difference between two classes' images."""
    nodes = [node("Flatten", ["image"], ["flat"]), node("MatMul", ["flat", "w"], ["scores"])]
    weights = {"w": np.zeros((np.prod(shape), classes), "float32")}
    return build(nodes, [value("image", ["N", *shape])], [value("scores", ["N", classes])], weights)


def by_hand(weight, x=X, y=Y):
    """The loss, its gradient, and the accuracy in percent."""
    chances = np.exp(x.astype(float) @ weight)
    chances /= chances.sum(1, keepdims=True)
    gradient = x.T @ (chances - np.eye(3)[y]) / len(x)
    return -np.log(chances[np.arange(len(y)), y]).mean(), gradient, 100 * (chances.argmax(1) == y).mean()


def weight(path="out.onnx"):
    (only,) = porcini.load(path).parameters.values()
    return only


def figures(line):
    return [float(number) for number in re.findall(r"\d+\.\d+(?:e-?\d+)?", line)]


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


@pytest.fixture
def job(cli):
    cli.model(dense())
    np.savez("data.npz", x=X, y=Y)
    return cli


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X, "y": Y},
        {"X": X.astype(float), "Labels": Y.astype("uint8"), "names": np.array(["a", "b", "c"])},
        {"train_images": X.reshape(50, 2, 2), "train_labels": Y[:, None].astype(float)},
        {"x_train": X[:, None], "y_train": np.eye(3, dtype=int)[Y], "test_size": 0.2},
        {"x": X, "species": np.array(["ant", "bee", "cat"])[Y]},
        {"measurements": X, "scores": np.eye(3)[Y]},
    ],
    ids=",".join,
)
def test_the_usual_spellings_give_the_same_step(job, arrays):
    np.savez("data.npz", **arrays)
    loss, gradient, _ = by_hand(W)
    assert job.output(*CALL, *ONE_STEP, "--batch-size", 64) == f"epoch 1/1: loss {loss:.4f}\n"
    np.testing.assert_allclose(weight(), W - gradient, atol=1e-5)
    assert set(os.listdir()) - {"out.classes.json"} == {"model.onnx", "data.npz", "out.onnx"}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"arr_0": X, "arr_1": Y}, "with --labels; the file holds arr_0: f32[50,4], arr_1: i64[50]"),
        ({"x": X, "y": Y, "labels": Y}, "cannot tell which array holds the labels"),
        ({"x": X, "y": Y[1:]}, "differ in their numbers of samples"),
        ({"x": X[:, :3], "y": Y}, "x: f32[50,3] does not fit the model's input x: f32[N,4]"),
        ({"x": X[:0], "y": Y[:0]}, "holds no samples"),
        ({"x": X, "y": Y + 2}, "need 5 outputs, and the model gives scores: f32[N,3]; --new-head"),
        ({"x": X, "y": Y - 1}, "the label -1 is not one of the 3 classes"),
        ({"x_test": X, "y_test": Y}, "no part to train on"),
    ],
)
def test_unclear_data_is_refused_and_nothing_is_written(job, arrays, words):
    np.savez("data.npz", **arrays)
    assert words in job.error(*CALL)
    assert sorted(os.listdir()) == ["data.npz", "model.onnx"]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--validation", "1.5"], 2),
        (["--mean", "0.5"], 2),
        (["--momentum", "0.5"], 2),
        (["--lr", "nan"], 2),
        (["--plot", "loss.png"], 2),
        (["--checkpoint", "model.onnx"], 2),
        (["--checkpoint", "./out.onnx"], 2),
        (["--plot", "missing/loss.svg"], 1),
    ],
)
def test_wrong_calls(job, flags, code):
    job.error(*CALL, *flags, code=code)
    assert sorted(os.listdir()) == ["data.npz", "model.onnx"]


def test_named_labels_and_a_new_head(job):
    np.savez("data.npz", X, Y + 2)
    job.output(*CALL, "--labels", "arr_1", "--new-head", "--lr", 0.3, "--epochs", 30)
    scores = reference("out.onnx", {"x": X})["scores"]
    assert scores.shape == (50, 5)
    assert (scores.argmax(1) == Y + 2).mean() > 0.9


@pytest.mark.parametrize("batch", ["N", 1, 5])
def test_batches_accumulate_and_validation_counts_each_sample_once(job, batch):
    job.model(dense(batch))
    np.savez("data.npz", x_train=X, y_train=Y, x_val=X[:13], y_val=Y[:13], x_test=X[20:], y_test=Y[20:])
    line = job.output(*CALL, *ONE_STEP, "--batch-size", 10, "--accumulate", 5)
    loss, gradient, _ = by_hand(W)
    np.testing.assert_allclose(weight(), W - gradient, atol=1e-5)
    held_out_loss, _, accuracy = by_hand(W - gradient, X[:13], Y[:13])
    assert figures(line) == pytest.approx([loss, held_out_loss, accuracy], rel=2e-4)


def test_a_short_last_batch_and_a_held_out_fraction(job):
    np.savez("other.npz", x=X[:7], y=Y[:7])
    still = (*CALL, "--epochs", 1, "--lr", 0, "--batch-size", 16, "--validation")
    assert figures(job.output(*still, "other.npz"))[:2] == pytest.approx(
        [by_hand(W)[0], by_hand(W, X[:7], Y[:7])[0]], abs=1e-4
    )
    training, held_out, _ = figures(job.output(*still, 0.2))
    assert training != held_out
    assert 0.8 * training + 0.2 * held_out == pytest.approx(by_hand(W)[0], abs=1e-4)


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_binary_accuracy(job, last):
    job.model(dense(weight=W[:, :1], last=last))
    np.savez("data.npz", x=X, y=Y == 0)
    assert "binary_cross_entropy" in job.error(*CALL)
    line = job.output(*CALL, "--loss", "binary_cross_entropy", "--lr", 0, "--epochs", 1, "--validation", "data.npz")
    assert figures(line)[2] == pytest.approx(100 * ((X @ W[:, 0] > 0) == (Y == 0)).mean())


def test_the_flags_reach_the_trainer(job):
    flags = "--loss mse --optimizer adamw --lr 0.1 --betas 0.8,0.9 --epsilon 0.01 --weight-decay 0.2 --clip-norm 1"
    flags += " --schedule cosine --warmup 2 --lora 2 --lora-alpha 4 --train w --seed 3 --epochs 6 --batch-size 50"
    np.savez("data.npz", x=X, y=X[:, :3])
    job.output(*CALL[:-1], "out.porcini", *flags.split())
    options = {"betas": (0.8, 0.9), "epsilon": 0.01, "weight_decay": 0.2, "clip_norm": 1, "lora": 2, "lora_alpha": 4}
    schedule = porcini.Schedule("cosine", 6, warmup=2)
    trainer = porcini.Trainer(porcini.load("model.onnx"), "mse", "adamw", 0.1, schedule=schedule, seed=3, **options)
    for _ in range(6):
        trainer.step({"x": X}, X[:, :3])
    np.testing.assert_allclose(weight("out.porcini"), trainer.model.parameters["w"], atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 6), (4, 6, 3), (1, 4, 6)], ids=str)
def test_images_are_turned_resized_and_normalised(cli, shape):
    cli.model(viewer(shape))
    shades = np.add.outer(np.arange(24) * 8, np.arange(16) * 3).astype("uint8")
    pixels = np.dstack([shades, shades // 2, 255 - shades] if 3 in shape else [shades] * 3)
    turned = Image.Exif()
    turned[0x0112] = 6
    save_image("photos/10/deeper/A.JPG", pixels, exif=turned, quality=100, subsampling=0)
    save_image("photos/9/misnamed.jpg", np.zeros((5, 5, 4), "uint8"), format="png")
    for stray in "photos/.cache/x.png", "photos/9/._misnamed.jpg", "photos/9/notes.txt", "photos/README":
        Path(stray).parent.mkdir(exist_ok=True)
        Path(stray).write_text("no image")
    std = np.array([0.5, 1, 2] if 3 in shape else [0.5])
    flags = "--mean", 0.25, "--std", ",".join(map(str, std))
    assert "left out, as no PNG or JPEG of a class: 2," in cli.progress(
        *CALL[:2], "photos", *CALL[3:], *ONE_STEP, *flags
    )
    assert json.loads(Path("out.classes.json").read_text()) == ["9", "10"]

    upright = ImageOps.exif_transpose(Image.open("photos/10/deeper/A.JPG")).resize((6, 4), Image.Resampling.BILINEAR)
    expected = np.array(upright)[..., : len(std)] / 255 / std
    expected = expected if shape[-1] == 3 else expected.transpose(2, 0, 1)
    np.testing.assert_allclose(4 * weight()[:, 1].reshape(shape), expected, atol=0.02)


def test_a_folder_with_splits_and_other_classes(cli):
    cli.model(viewer((1, 2, 2), classes=5))
    for split, name, column in [("train", "left", 0), ("train", "right", 1), ("Val", "right", 1)]:
        save_image(f"photos/{split}/{name}/0.png", np.tile(255 * np.eye(2, dtype="uint8")[column], (2, 1)))
    call = *CALL[:2], "photos", *CALL[3:], "--lr", 0.2
    assert "need 2 outputs (left, right)" in cli.error(*call)
    assert cli.output(*call, "--new-head").endswith("accuracy 100.00%\n")

    Path("photos/Val/right/cut.png").write_bytes(b"\x89PNG")
    assert "cut.png: cannot read this image" in cli.error(*call)
    Path("photos/train/empty").mkdir()
    assert "empty: this class has no PNG or JPEG images" in cli.error(*call)


def test_the_plot_keeps_names_as_text(job):
    job.output(
        *CALL[:-1], "<b>&\x1b.onnx", "--plot", "loss.svg", "--epochs", 30, "--batch-size", 1, "--validation", 0.2
    )
    plot = ElementTree.parse("loss.svg")
    assert {"Loss of <b>&\\u{1b}.onnx", "validation"} <= {text.text for text in plot.findall("{*}text")}
    assert len(plot.findall("{*}circle")) == 60


def test_the_bar_shows_only_on_a_terminal(job):
    assert job.progress(*CALL) == ""
    terminal, child_end = pty.openpty()
    subprocess.run(
        [*job.argv, *CALL, "--epochs", "1"], stderr=child_end, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"epoch 1/1" in os.read(terminal, 1 << 16)


def test_a_reader_that_leaves_does_not_cost_the_model(job):
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*job.argv, *CALL], stdout=writer, check=True)
    assert weight().shape == W.shape


@pytest.mark.parametrize("epochs", [50, 2])
def test_a_loss_that_is_not_finite_keeps_the_last_good_weights(job, epochs):
    np.savez("data.npz", x=X, y=X[:, :3])
    flags = "--loss", "mse", "--optimizer", "sgd", "--lr", "1e12", "--batch-size", "50", "--checkpoint", "run"
    result = subprocess.run(
        [*job.argv, *CALL, *flags, f"--epochs={epochs}"], capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "the loss is not finite; the weights are those after 1 updates" in result.stderr
    np.testing.assert_allclose(weight(), W - 1e12 * 2 * X.T @ (X @ W - X[:, :3]) / 150, rtol=1e-3)
    assert_same(load_file("run")["w"], weight())


def test_resuming_is_asked_for_and_checked(job):
    call = *CALL, "--checkpoint", "run", "--batch-size", 8
    whole = job.output(*call[:-4], *call[-2:], "--epochs", 4), weight()
    assert "from the beginning" in job.progress(*call, "--epochs", 2, "--resume")
    assert "add --resume" in job.error(*call)
    assert "--lr was 0.001, and is now 0.1" in job.error(*call, "--resume", "--lr", 0.1)
    assert "optimizer was adam(" in job.error(*call, "--resume", "--optimizer", "sgd")
    assert "already past --epochs 1" in job.error(*call, "--resume", "--epochs", 1)
    assert job.output(*call, "--resume", "--epochs", 4).splitlines() == whole[0].splitlines()[2:]
    assert_same(weight(), whole[1])
    np.savez("data.npz", x=-X, y=Y)
    assert "the data was 50 samples" in job.error(*call, "--resume")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_run_that_is_stopped_again_and_again_ends_with_the_same_weights(job, stop):
    flags = "--epochs 300 --batch-size 4 --accumulate 3 --schedule cosine --validation 0.1 --plot loss.svg"
    call, checkpoint = [*CALL, *flags.split()], Path("out.checkpoint.safetensors")
    whole = job.output(*call), weight(), Path("loss.svg").read_text()
    os.remove("out.onnx")
    for delay in 0, 0.001, 0.003, 0.007, 0.02:
        earlier = checkpoint.exists() and checkpoint.read_bytes()
        # It spends nearly all of its time on writing checkpoints, so that is where most signals fall.
        argv = [*job.argv, *call, "--resume", "--checkpoint-every=0"]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            while process.poll() is None and (checkpoint.exists() and checkpoint.read_bytes()) == earlier:
                time.sleep(0.001)
            time.sleep(delay)
            process.send_signal(stop)
            assert stop == signal.SIGKILL or "the same command with --resume" in process.stderr.read()
        assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
        assert not Path("out.onnx").exists()
    assert whole[0].endswith(job.output(*call, "--resume"))
    assert_same(weight(), whole[1])
    assert Path("loss.svg").read_text() == whole[2]
    assert not [path for path in Path().glob(".*") if path.stat().st_size]
