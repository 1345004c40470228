"""The `porcini` command."""

import os
import re
import signal
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import models
import porcini
from models import DIGITS, assert_close, assert_same, build, node, random, reference, value


def rows(text):
    """The cells of each line of a table."""
    return [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]


def test_the_package_installs_the_command():
    command = Path(sysconfig.get_path("scripts"), "porcini")
    assert subprocess.check_output([command, "--version"], text=True) == f"porcini {porcini.__version__}\n"


def test_run_saves_every_output(cli):
    x = random(5, 4)
    np.save("x.npy", x)
    options = ["--threads", 1, "--precision", "f32", "--isa", "portable"]
    listing = cli.output("run", cli.model(models.mlp()), "-i", "x.npy", "-o", "out.npz", *options)
    assert listing == "scores: f32[5,3]\nhidden: f32[5,8]\n"
    assert_close(np.load("out.npz"), reference(models.mlp(), {"x": x}))


@pytest.mark.parametrize("inputs", [["b=b.npy", "a=a.npy"], ["both.npz"], ["a=a.npy", "lr=0.1.npz"]])
def test_run_takes_inputs_singly_or_together(inputs, cli):
    a, b = random(2, 3), random(2, 3, seed=1)
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("both.npz", b=b, a=a)
    np.savez("lr=0.1.npz", b=b)
    cli.output("run", cli.model(models.subtract()), *(f"--input={argument}" for argument in inputs), "-o", "out.npz")
    assert_same(np.load("out.npz")["y"], a - b)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (np.float32([[1.5, -20], [1e-7, np.nan]]), "y: f32[2,2] 1.5000 -20.0000 1.00e-7 NaN"),
        (np.arange(100) + 2**62, "y: i64[100] " + " ".join(str(2**62 + i) for i in range(3)) + " ..."),
        (np.array(True), "y: bool[] true"),
        (np.zeros((0, 3), "uint8"), "y: u8[0,3]"),
    ],
)
def test_run_previews_outputs(x, expected, cli):
    np.save("x.npy", x)
    preview = cli.output("run", cli.model(models.identity(x.shape, x.dtype)), "-i", "x.npy")
    assert " ".join(preview.split()).startswith(expected)


@pytest.mark.parametrize("inputs", [[], ["good.npy"], ["c=good.npy"], ["a=good.npy", "b=f64.npy"], ["a=wide.npy"]])
def test_a_wrong_input_shows_what_the_model_takes_and_saves_nothing(inputs, cli):
    for name, array in {"good": random(2, 3), "f64": random(2, 3, dtype="float64"), "wide": random(2, 4)}.items():
        np.save(name, array)
    message = cli.error("run", cli.model(models.subtract()), *(f"-i{argument}" for argument in inputs), "-o", "out.npz")
    assert "a: f32[rows,3]" in message
    assert "b: f32[rows,3]" in message
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    "call",
    [
        "",
        "fly",
        "run",
        "run model.onnx --threads 0",
        "run model.onnx --precision f7",
        "run model.onnx --isa mmx",
        "run model.onnx -i x.npy -i x=x.npy",
        "run model.onnx -i x.npy -o ./model.onnx",
        "bench model.onnx --dim batch",
        "bench model.onnx --dim batch=2 -i x.npy",
    ],
)
def test_a_wrong_call_exits_with_2(call, cli):
    cli.model(models.mlp())
    np.save("x.npy", random(1, 4))
    assert cli.error(*call.split(), code=2)


def test_a_missing_file_is_named(cli):
    assert "absent.onnx" in cli.error("inspect", "absent.onnx")
    assert "absent.npy" in cli.error("run", cli.model(models.mlp()), "-i", "x=absent.npy")


def test_inspect_summarises(cli):
    nodes = [node("Mul", ["x", "w"], ["a"]), node("Exp", ["x"], ["unused"]), node("Tanh", ["a"], ["y"])]
    model = cli.model(build(nodes, [value("x", ["n", 6])], [value("y", ["n", 6])], {"w": random(6)}))
    summary = rows(cli.output("inspect", model))
    assert summary[:4] == [["Inputs"], ["x: f32[n,6]"], ["Outputs"], ["y: f32[n,6]"]]
    assert ["values: 6, tensors: 1, size: 24 B"] in summary
    assert summary[-4:] == [["Exp", "1", "0"], ["Mul", "1", "1"], ["Tanh", "1", "1"], ["Total", "3", "2"]]
    assert cli.output("inspect", model, "--ir").strip() == str(porcini.load(model).graph).strip()


def test_bench_generates_valid_inputs(cli):
    report = rows(cli.output("bench", cli.model(models.embedding()), "--dim", "batch=3", "--runs", 7))
    assert report[:2] == [["Input", "input_ids: i64[3,128]"], ["Input", "token_type_ids: i64[3,128]"]]
    assert dict(report)["Runs"] == "7"
    for label in ("Load", "First run", "Median", "Min", "P90"):
        assert re.fullmatch(r"[\d.]+ [µm]?s", dict(report)[label])


def test_bench_sizes_generated_inputs_to_match_given_ones(cli):
    np.save("a.npy", random(9, 3))
    assert "b: f32[9,3]" in cli.output("bench", cli.model(models.subtract()), "-i", "a=a.npy", "--runs", 1)


def test_bench_refuses_what_it_cannot_generate(cli):
    assert "x: f32[batch,4]" in cli.error("bench", cli.model(models.mlp()), "--dim", "bacth=2")
    assert "over the limit" in cli.error("bench", cli.model(models.mlp()), "--dim", f"batch={2**60}")
    assert "no rank" in cli.error("bench", cli.model(models.identity(None)))


def test_a_profile_accounts_for_the_whole_run(cli):
    _, nodes, kernels, peak = cli.output("bench", DIGITS / "model.onnx", "--profile", "--runs", 3).split("\n\n")
    header, *steps = rows(nodes)
    assert header == ["Node", "Operators", "Kernel", "Result", "Time", "Share", "Gflop/s", "Of peak", "GB/s"]
    assert sum("Conv" in step[1] for step in steps) == 2
    shares = [float(next(cell for cell in step if cell.endswith("%"))[:-1]) for step in steps]
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(steps))
    assert rows(kernels)[-1][:2] == ["Total", str(len(steps))]
    assert peak.startswith("Peak")


def test_ops_lists_and_describes(cli):
    listing = cli.output("ops").splitlines()
    call_form, _, doc, *_ = cli.output("ops", "softmax").splitlines()
    assert re.fullmatch(r"Softmax\(x\) \{axis = -1\} -> \w+", call_form)
    assert call_form in listing
    assert doc
    assert "Frobnicate" in cli.error("ops", "Frobnicate")


def test_passes_lists_each_with_its_purpose(cli):
    passes = rows(cli.output("passes"))
    assert any("fold" in name for name, _, _ in passes)


def test_control_characters_in_names_are_escaped(cli):
    name = "\x1b[2J\x07\r\x9b\u202e"
    inputs, outputs = [value(f"x{name}", [f"n{name}"])], [value(f"y{name}", [f"n{name}"])]
    model = cli.model(build([node("Relu", [f"x{name}"], [f"y{name}"], name)], inputs, outputs))
    np.save("x.npy", random(2))
    for text in (
        cli.output("run", model, "-i", "x.npy"),
        cli.output("inspect", model),
        cli.output("inspect", model, "--ir"),
        cli.output("bench", model, "--profile", "--runs", 1),
        cli.error("run", model),
    ):
        assert "[2J" in text
        assert text.replace("\n", "").isprintable()


def test_a_closed_pipe_ends_the_command_quietly(cli):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        result = subprocess.run([*cli.argv, "ops"], stdout=closed, stderr=subprocess.PIPE, check=False)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_command(cli, request):
    # A job in the background ignores Ctrl-C, and the command would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))

    call = [*cli.argv, "bench", cli.model(models.matrix_power(20)), "--runs", str(10**9)]
    with subprocess.Popen(call, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline().startswith(b"Timing")
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == -signal.SIGINT
        finally:
            process.kill()


@pytest.mark.parametrize(
    "call", ["run -o", "inspect --html -o", "bench --profile --trace", "quantize -o q.porcini --report"]
)
def test_no_report_replaces_the_model(cli, call):
    path = cli.model(models.mlp())
    assert "would replace the model" in cli.error(*call.split(), f"./{path}", path, code=2)
    assert Path(path).read_bytes() == models.mlp()
