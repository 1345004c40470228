"""The command as scripts and terminals meet it: JSON, completions, progress bars and config files."""

import contextlib
import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest

import models
import porcini
from models import DIGITS

MODEL = DIGITS / "model.onnx"


def document(cli, *arguments):
    return json.loads(cli.output(*arguments, "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("x", "dtype", "values"),
    [
        (np.float32([[0.1, np.nan], [np.inf, -np.inf]]), "f32", [float(np.float32(0.1)), "NaN", "inf", "-inf"]),
        (np.uint64([2**64 - 1]), "u64", [2**64 - 1]),
        (np.array(True), "bool", [True]),
        (np.zeros((2, 0), np.int8), "i8", []),
    ],
)
def test_run(x, dtype, values, cli):
    np.save("x.npy", x)
    call = "run", cli.model(models.identity(x.shape, x.dtype)), "-i", "x.npy"
    described = {"name": "y", "dtype": dtype, "shape": list(x.shape)}
    assert document(cli, *call)["outputs"] == [{**described, "values": values}]
    assert document(cli, *call, "-o", "out.npz")["outputs"] == [described]


def test_inspect(cli):
    summary = document(cli, "inspect", cli.model(models.mlp()))
    assert summary["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 4]}]
    assert summary["parameters"] == {"tensors": 3, "values": 64, "bytes": 256}
    assert summary["operators"]["MatMul"]["imported"] == 2


def test_bench(cli):
    result = document(cli, "bench", MODEL, "--runs", 7, "--threads", 1, "--dim", "batch=2", "--profile")
    assert (result["runs"], result["threads"], result["inputs"][0]["shape"]) == (7, 1, [2, 1, 8, 8])
    assert 0 < result["seconds"]["min"] <= result["seconds"]["median"] <= result["seconds"]["p90"]
    assert any("Conv" in step["ops"] for step in result["profile"]["steps"])


def test_check_gives_every_verdict_and_fails(cli):
    result = subprocess.run([*cli.argv, "check", MODEL, "absent.onnx", "--json"], capture_output=True, check=False)
    good, bad = json.loads(result.stdout)
    assert (result.returncode, good, bad["ok"]) == (1, {"path": str(MODEL), "ok": True, "fault": None}, False)


def test_ops_and_passes(cli):
    softmax = document(cli, "ops", "Softmax")
    assert softmax["attrs"]["axis"] == "-1"
    assert softmax in document(cli, "ops")
    passes = document(cli, "passes", "--disable", "transposes")
    assert [row["name"] for row in passes] == [line.split()[0] for line in cli.output("passes").splitlines()]
    assert {row["name"] for row in passes if row["disabled"]} == {"transposes"}


def test_quantize(cli):
    report = document(cli, "quantize", MODEL, "-o", "small.porcini", "--report", "report.json")
    assert report == json.loads(Path("report.json").read_bytes())
    assert report["file_bytes"] == [MODEL.stat().st_size, Path("small.porcini").stat().st_size]


def test_completions(cli):
    ask = 'COMP_WORDS=(porcini run --lab); COMP_CWORD=2; _porcini porcini --lab run; echo "${COMPREPLY[@]}"'
    assert (
        subprocess.check_output(["bash"], input=f"{cli.output('completions', 'bash')}\n{ask}", text=True)
        == "--labels\n"
    )
    for shell in ("zsh", "fish", "powershell", "elvish"):
        assert "image-size" in cli.output("completions", shell)


@pytest.mark.parametrize(
    ("call", "label"),
    [(["bench", MODEL], "Runs"), (["check", MODEL], "Checking"), (["quantize", MODEL, "-o", "q"], "Quantising")],
)
def test_progress_is_drawn_only_on_a_terminal(call, label, cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert label not in cli.progress(*call)
    screen, terminal = pty.openpty()
    with subprocess.Popen([*cli.argv, *call, "--json"], stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        drawn = b""
        with open(screen, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while part := screen.read(4096):
                drawn += part
        assert json.load(process.stdout)
    assert label.encode() in drawn


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_config_file_as_people_save_it(encoding, end, cli):
    Path("a.cfg").write_bytes(
        end.join(["# Настройки", "", " [Compile] ", "DISABLE = transposes ", ""]).encode(encoding)
    )
    assert cli.output("passes", "--config", "a.cfg") == cli.output("passes", "--disable", "transposes")


def test_nothing_lists_a_protected_models_steps(cli, monkeypatch):
    porcini.protect(MODEL, "m.porcini", key=bytes(32))
    monkeypatch.setenv("PORCINI_KEY", "00" * 32)
    assert "protected" in cli.error("bench", "m.porcini", "--profile")
    assert "protected" in cli.error("quantize", "m.porcini", "-o", "q.porcini", "--json")
    inputs, model = dict(np.load(DIGITS / "samples.npz")), porcini.load("m.porcini", key=bytes(32))
    with pytest.raises(porcini.Error, match="protected"):
        model.profile(inputs)
    with pytest.raises(porcini.Error, match="protected"):
        porcini.Trainer(model).profile(inputs, np.load(DIGITS / "labels.npy"))
    assert porcini.load("m.porcini", key=bytes(32), in_the_clear=True).profile(inputs).steps


def test_protect_changes_a_key(cli, monkeypatch):
    cli.output("protect", MODEL, "-o", "old.porcini", "--generate-key", "old.key")
    call = "protect", "old.porcini", "-o", "new.porcini", "--generate-key"
    assert "--source-key-file" in cli.error(*call, "new.key")
    cli.output(*call, "new.key", "--source-key-file", "old.key")
    run = "run", "-i", DIGITS / "samples.npz"
    assert cli.output(*run, "new.porcini", "--key-file", "new.key") == cli.output(*run, MODEL)
    cli.error(*run, "new.porcini", "--key-file", "old.key")
    monkeypatch.setenv("PORCINI_KEY", Path("old.key").read_text().strip())
    cli.output(*call, "newer.key")
    assert cli.output(*run, "new.porcini", "--key-file", "newer.key") == cli.output(*run, MODEL)
