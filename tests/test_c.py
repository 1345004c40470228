"""The C API, from programs that are compiled against its header and linked against its libraries."""

import subprocess

import numpy as np
import pytest
from onnx.helper import make_node as node

import porcini
from models import DIGITS, ROOT, build, value

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT / 'include'}"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shared(built):
    return [f"-L{built}", f"-Wl,-rpath,{built}", "-lporcini_c", "-lpthread"]


def static(built):
    return [built / "libporcini_c.a", "-lm", "-lpthread", "-ldl"]


def output_of(source, libraries, *args):
    subprocess.run(["cc", "-std=c99", *STRICT, ROOT / source, *libraries, "-o", "program"], check=True)
    return subprocess.check_output(["./program", *args], text=True, timeout=60).splitlines()


@pytest.mark.parametrize("library", [shared, static])
def test_the_example(library, built):
    assert output_of("examples/c/digits.c", library(built), DIGITS / "model.onnx", "tuned.porcini") == [
        "image: batch 1 8 8",
        "probabilities: batch 10",
        "It reads 7.",
        "After 20 steps it reads 1.",
    ]


def test_right_and_wrong_calls(built, tmp_path):
    ports = [value("x", ["N", 2])], [value("y", ["N", 2])]
    add = build([node("Add", ["x", "w"], ["y"])], *ports, {"w": np.float32([10, 20])})
    scale = node("Scale", ["x", "gain"], ["y"], domain="lab")
    (tmp_path / "add.onnx").write_bytes(add)
    (tmp_path / "scale.onnx").write_bytes(build([scale], *ports, {"gain": np.float32(3)}, domains=["lab"]))
    porcini.protect(add, "add.porcini", key=b"\0\1".ljust(32, b"\0"))
    subprocess.run(
        ["cc", "-shared", "-fPIC", STRICT[-1], ROOT / "examples/extend/plugin.c", "-o", "scale.so"], check=True
    )
    files = ["add.onnx", "add.porcini", "scale.so", "scale.onnx"]
    assert output_of("tests/embed.c", shared(built), *files) == [porcini.__version__]


def test_cpp_links(built):
    source = '#include "porcini.h"\nint main() { return porcini_save(nullptr, "") != PORCINI_ERROR_INVALID; }'
    subprocess.run(["c++", *STRICT, "-xc++", "-", *shared(built), "-o", "program"], input=source, text=True, check=True)
    subprocess.run(["./program"], check=True)
