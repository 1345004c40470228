"""`porcini inspect --html` and `porcini bench --trace`."""

import html
import itertools
import json
import re
import shutil
import subprocess

import pytest
from onnx.helper import make_node as node

import porcini
from models import DIGITS, build, parse, value

MARKUP = '</script><!--<img src=x onerror="document.body.remove()">&amp;{data}'


def data_of(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])


def marked_up():
    nodes = [node("Relu", [MARKUP], ["y"], MARKUP)]
    return build(nodes, [value(MARKUP, [MARKUP])], [value("y", [MARKUP])])


def test_the_page_has_shapes_fusions_and_times(cli):
    page = cli.output("inspect", DIGITS / "model.onnx", "--html", "--profile", "--dim", "batch=3")
    data = data_of(page)
    assert (data["title"], data["graph"][0]["outputs"][0]["type"]) == ("model.onnx", "f32[batch,1,8,8]")
    first = next(step for step in data["steps"] if step["ops"].startswith("Conv+Relu"))
    conv = data["graph"][first["owner"]]
    assert (conv["op"], conv["inputs"][0]["from"]) == ("Conv", 0)
    assert conv["merged"]
    assert first["seconds"] > 0
    assert str(DIGITS) not in page


def test_regions(cli):
    model = parse("""(bool c, float[2] x) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] r) { r = Sin(x) }, else_branch = b () => (float[2] s) { s = Cos(x) }>
    }""")
    cli.output("inspect", cli.model(model), "--html", "-o", "page.html")
    branch = data_of((cli.folder / "page.html").read_text(encoding="utf-8"))["graph"][2]
    assert [region[-2]["op"] for region in branch["regions"]] == ["Sin", "Cos"]


def test_names_stay_text(cli):
    page = cli.output("inspect", cli.model(marked_up()), "--html")
    assert "<img" not in page
    assert data_of(page)["graph"][1]["name"] == MARKUP


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_names_as_text(cli):
    cli.output("inspect", cli.model(marked_up()), "--html", "-o", "page.html")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        f"--user-data-dir={cli.folder}/profile",
        *offline,
        "--dump-dom",
    ]
    drawn = subprocess.check_output([*browser, (cli.folder / "page.html").as_uri()], encoding="utf-8", timeout=120)
    assert f'Relu</b><small class="">{html.escape(MARKUP, quote=False)}</small>' in drawn
    assert "<img" not in drawn


def test_a_trace_has_each_step_in_turn(cli):
    table = cli.output("bench", DIGITS / "model.onnx", "--runs", 3, "--profile", "--trace", "trace.json")
    events = json.loads((cli.folder / "trace.json").read_text(encoding="utf-8"))["traceEvents"]
    assert len(events) > 3
    assert all(event["ph"] == "X" and event["name"] in table and event["args"]["node"] in table for event in events)
    assert all(b["ts"] == pytest.approx(a["ts"] + a["dur"]) for a, b in itertools.pairwise(events))


@pytest.mark.parametrize("call", [["inspect", "--html", "-o"], ["bench", "--runs", 1, "--profile", "--trace"]])
def test_a_protected_model_is_refused(cli, call, monkeypatch):
    porcini.protect(DIGITS / "model.onnx", "m.porcini", key=bytes(32))
    monkeypatch.setenv("PORCINI_KEY", "00" * 32)
    assert "protected" in cli.error(*call, "out", "m.porcini")
    assert not (cli.folder / "out").exists()
    cli.output(*call, "out", "m.porcini", "--in-the-clear")
