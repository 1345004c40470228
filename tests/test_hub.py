"""Models named on the Hugging Face hub, which a server on loopback stands in for."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import onnx
import pytest

import models
from models import DIGITS, ROOT, assert_close, random, reference
from test_docs import BLOCK

FIRST, SECOND = "a" * 40, "b" * 40
NAME = "hf://lab/net/onnx/model.onnx"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.branches = {"main": FIRST}
        self.commits = {FIRST: {"onnx/model.onnx": (DIGITS / "model.onnx").read_bytes()}}
        self.token = None
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path))
        revision, _, path = map(unquote, self.path.partition("/resolve/")[2].partition("/"))
        commit = hub.branches.get(revision, revision)
        contents = hub.commits.get(commit, {}).get(path)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            status, contents, headers = 401, b"", {"X-Error-Code": "RepoNotFound"}
        elif contents is None:
            status, contents, headers = 404, b"", {"X-Error-Code": "EntryNotFound"}
        else:
            status, headers = 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(contents).hexdigest()}"'}
        self.send_response(status)
        for header in {**headers, "Content-Length": len(contents)}.items():
            self.send_header(*header)
        self.end_headers()
        return contents

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(cli, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
        monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(cli.folder / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def python(code):
    """The client reads its variables once, so it needs a process of its own."""
    return subprocess.check_output([sys.executable, "-c", code], encoding="utf-8", timeout=120)


def test_every_command_takes_a_name_and_the_file_comes_once(hub, cli):
    assert cli.output("inspect", NAME) == cli.output("inspect", DIGITS / "model.onnx")
    np.savez("data.npz", image=np.load(DIGITS / "samples.npz")["image"], labels=np.load(DIGITS / "labels.npy"))
    cli.output("run", NAME, "-i", DIGITS / "samples.npz")
    cli.output("bench", NAME, "--runs", 1)
    cli.output("check", NAME)
    cli.output("compile", NAME, "-o", "compiled.porcini")
    cli.output("convert", f"--modelFile={NAME}", "--outputFile=converted")
    cli.output("quantize", NAME, "-o", "small.porcini")
    cli.output("protect", NAME, "-o", "locked.porcini", "--generate-key", "key")
    cli.output("train", NAME, "data.npz", "-o", "tuned.porcini", "--epochs", 1)
    assert [method for method, _ in hub.requests].count("GET") == 1


def test_external_data_comes_from_the_models_own_commit(hub, cli):
    Path("files").mkdir()
    external = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(onnx.load_from_string(models.mlp()), "files/model.onnx", **external)
    hub.branches["refs/pr/1"] = SECOND
    hub.commits[SECOND] = {f"onnx/{path.name}": path.read_bytes() for path in Path("files").iterdir()}
    np.save("x.npy", x := random(2, 4))
    cli.output("run", "hf://lab/net@refs%2Fpr%2F1/onnx/model.onnx", "-i", "x.npy", "-o", "out.npz")
    assert_close(np.load("out.npz"), reference(models.mlp(), {"x": x}))
    assert ("GET", f"/lab/net/resolve/{SECOND}/onnx/w1") in hub.requests


def test_external_data_is_found_in_regions_and_stays_in_the_folder(hub, cli):
    text = """(bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Constant<value = float[2] {1, 2}>() },
        else_branch = b () => (float[2] q) { q = Constant<value = float[2] {3, 4}>() }> }"""
    model, files = onnx.load_from_string(models.parse(text)), hub.commits[FIRST]
    tensor = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    entry = tensor.external_data.add(key="location", value="./data/p")
    files.update({"onnx/model.onnx": model.SerializeToString(), "onnx/data/p": np.float32([5, 6]).tobytes()})
    entry.value = "../p"
    files["onnx/leaves.onnx"] = model.SerializeToString()
    np.save("c.npy", True)
    assert "5.0000  6.0000" in cli.output("run", NAME, "-i", "c.npy")
    hub.requests.clear()
    assert "leaves the model's folder" in cli.error("run", "hf://lab/net/onnx/leaves.onnx", "-i", "c.npy")
    assert all(path.endswith("leaves.onnx") for _, path in hub.requests)


def test_a_branch_is_followed_and_offline_mode_uses_the_cache(hub, cli, monkeypatch):
    assert "image" in cli.output("inspect", NAME)
    hub.branches["main"], hub.commits[SECOND] = SECOND, {"onnx/model.onnx": models.mlp()}
    assert "hidden" in cli.output("inspect", NAME)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "hidden" in cli.output("inspect", NAME)
    assert "hf://lab/other/model.onnx" in cli.error("inspect", "hf://lab/other/model.onnx")
    assert hub.requests == []


def test_a_private_model_needs_the_token(hub, cli, monkeypatch):
    hub.token = "hf_made_up"
    assert "401" in cli.error("inspect", NAME)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert hub.token not in cli.progress("inspect", NAME)


@pytest.mark.parametrize("name", ["lab/net/onnx/model.onnx", "hf:/lab/net/m", "hf://lab/net", "hf://lab/net/../m"])
def test_no_other_name_goes_to_the_network(name, hub, cli):
    assert name in cli.error("inspect", name)
    assert hub.requests == []


def test_python_raises_its_own_error_and_imports_the_client_only_when_needed(hub):
    code = f"""
import porcini, sys
porcini.load({str(DIGITS / "model.onnx")!r})
assert "huggingface_hub" not in sys.modules
try:
    porcini.load("hf://lab/net/absent.onnx")
except porcini.FileError as error:
    print(error)
"""
    assert python(code).startswith("hf://lab/net/absent.onnx: 404")


def test_labels_come_from_the_hub_too(hub, cli):
    hub.commits[FIRST]["labels.txt"] = "\n".join("abcdefghij").encode()
    arguments = "-i", DIGITS / "three.png", "--labels", "hf://lab/net/labels.txt"
    assert cli.output("run", NAME, *arguments).splitlines()[1].split()[0] == "d"


def test_the_command_that_cargo_builds(hub, cli, built, monkeypatch):
    subprocess.run(["cargo", "build", "--quiet", "--workspace", "--lib", "--examples", "--bins"], cwd=ROOT, check=True)
    cli.argv = [built / "porcini"]
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"))
    assert cli.output("inspect", NAME) == cli.output("inspect", DIGITS / "model.onnx")
    assert "absent.onnx" in cli.error("inspect", "hf://lab/net/absent.onnx")
    monkeypatch.setenv("PATH", str(cli.folder))
    assert "pip install huggingface_hub" in cli.error("inspect", NAME)


def test_the_examples_in_the_docs(hub, cli):
    shell, code = (block["code"] for block in BLOCK.finditer((ROOT / "docs/hub.md").read_text(encoding="utf-8")))
    for line in shell.splitlines():
        cli.output(*line.split()[1:])
    assert python(f"{code}print(model.inputs[0].name)") == "image\n"
