"""A model cannot make Porcini take all of memory, or read outside its folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import porcini
from models import build, node, parse, sparse_model, value

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
import porcini
try:
    porcini.load(sys.stdin.buffer.read(), threads=1)
except porcini.Error as error:
    print(type(error).__name__, error)
"""


def declaring(*dims, dtype=onnx.TensorProto.FLOAT):
    model = onnx.load_from_string(parse("() => (w) { }"))
    model.graph.initializer.add(name="w", dims=dims, data_type=dtype, raw_data=b"1234")
    return model.SerializeToString()


def nested(depth):
    """Branches within branches, encoded by hand since protobuf's own writers stop short of such depths."""

    def field(tag, contents):
        size, head = len(contents), bytearray([tag << 3 | 2])
        while size > 127:
            head.append(size & 127 | 128)
            size >>= 7
        return bytes([*head, size]) + contents

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return b"\x08\x09" + field(7, graph) + field(8, b"\x10\x12")


HOSTILE = {
    "a huge initializer": (declaring(1 << 20, 1 << 20), "LimitError"),
    "a large initializer with no data": (declaring(1 << 30), "needs 4294967296 bytes"),
    "a large packed initializer": (declaring(1 << 33, dtype=onnx.TensorProto.INT4), "needs 4294967296 bytes"),
    "a huge sparse initializer": (sparse_model([0, 1], [1 << 30]), "LimitError"),
    "a huge input": (parse("(float[1000000,1000000] x) => (y) { y = Neg(x) }"), "LimitError"),
    "a huge constant": (parse("() => (y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }"), "LimitError"),
    "deep nesting": (nested(40), "LimitError"),
    "very deep nesting": (nested(5000), "LimitError"),
    "a cycle": (parse("(float[1] x) => (b) { a = Add(x, b)  b = Neg(a) }"), "cycle"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("case", HOSTILE)
def test_refused_under_a_memory_cap(case):
    contents, words = HOSTILE[case]
    result = subprocess.run([sys.executable, "-c", CAPPED], input=contents, capture_output=True, timeout=60, check=True)
    assert words in result.stdout.decode()
    assert "out of memory" not in result.stdout.decode()


WEIGHTS = np.arange(2 << 20, dtype=np.float32)


def save(model_path, location, data_path):
    """Writes a model whose weights are said to be at `location`, and the weights themselves."""
    nodes = [node("Gather", ["w", "i"], ["y"])]
    model = onnx.load_from_string(build(nodes, [value("i", [], "int64")], [value("y", [])]))
    weight = model.graph.initializer.add(name="w", dims=WEIGHTS.shape, data_type=1, data_location="EXTERNAL")
    weight.external_data.add(key="location", value=str(location))
    for path, contents in [(model_path, model.SerializeToString()), (data_path, WEIGHTS.tobytes())]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return model_path


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's list of mappings")
def test_external_data_is_mapped(tmp_path):
    model = porcini.load(save(tmp_path / "m.onnx", "data/w.bin", tmp_path / "data/w.bin"))
    assert model.run({"i": np.array(7)})["y"] == 7
    (mapping,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line]
    assert model.parameters["w"].ctypes.data == int(mapping.split("-")[0], 16)


@pytest.mark.parametrize("location", ["../w.bin", "data/../../w.bin", "absolute", "link", "up/w.bin"])
def test_external_data_cannot_leave_the_folder(location, tmp_path):
    data = tmp_path / "w.bin"
    path = save(tmp_path / "model/m.onnx", data if location == "absolute" else location, data)
    (tmp_path / "model/link").symlink_to(data)
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(porcini.InvalidError, match="model's folder"):
        porcini.load(path)


def test_a_hugging_face_cache_with_shared_blobs_loads(tmp_path):
    save(tmp_path / "models--a--b/blobs/aa", "m.onnx_data", tmp_path / "blobs/bb/bbcc")
    snapshot = tmp_path / "models--a--b/snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/aa")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/bb/bbcc")
    with pytest.raises(porcini.InvalidError, match="model's folder"):
        porcini.load(snapshot / "m.onnx")
    (tmp_path / "blobs/.huggingface-shared-blobs").touch()
    assert porcini.load(snapshot / "m.onnx").run({"i": np.array(7)})["y"] == 7


def test_a_hugging_face_cache_loads(tmp_path):
    save(tmp_path / "blobs/aa", "m.onnx_data", tmp_path / "blobs/bb")
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "m.onnx_data").symlink_to("../../../blobs/bb")
    assert porcini.load(snapshot / "m.onnx").run({"i": np.array(7)})["y"] == 7
