"""A model in a process that lives long, meets many shapes, forks, or sees its file replaced."""

import subprocess
import sys

import numpy as np
import pytest
from onnx.helper import make_node as node

import porcini
from models import DIGITS, ROOT, assert_same, build, random, value

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's records of a process")

PRELUDE = f"""
import os, re, threading
import numpy as np, porcini

model = porcini.load({str(DIGITS / "model.onnx")!r}, threads=2)
images = np.random.default_rng(0).random((500, 1, 8, 8), "float32")

def run(batch):
    return model.run({{"image": images[:batch]}})["probabilities"]
"""


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True, timeout=60).split()


def test_memory_does_not_grow_with_the_number_of_shapes():
    script = """
def resident():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])

run(500)
before = resident()
for batch in range(1, 501):
    run(batch)
print(resident() - before)
"""
    assert int(*output_of(script)) < 5 << 10


def test_a_forked_child_runs_even_if_its_parent_was_running():
    script = """
expected, stop = run(500), threading.Event()

def keep_running():
    while not stop.is_set():
        run(500)

threading.Thread(target=keep_running).start()
for _ in range(20):
    child = os.fork()
    if child == 0:
        os._exit(int(not all(np.array_equal(run(500), expected) for _ in range(3))))
    print(os.waitpid(child, 0)[1], flush=True)
stop.set()
"""
    assert output_of(script) == ["0"] * 20


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_replaced_file_never_gives_a_wrong_answer(is_in_place, tmp_path):
    path, x, w = tmp_path / "model.onnx", random(8, 1024), random(1024, 1100)
    nodes = [node("MatMul", ["x", "w"], ["y"])]
    path.write_bytes(build(nodes, [value("x", [8, 1024])], [value("y", [8, 1100])], {"w": w}))
    model = porcini.load(path, precision="fast")
    before = model.run({"x": x})["y"]
    if not is_in_place:
        path.unlink()
    path.write_bytes(b"another model")

    assert_same(model.run({"x": x})["y"], before)
    x[0, 0] = np.nan
    if is_in_place:
        with pytest.raises(porcini.Error, match="rewritten"):
            model.run({"x": x})
    else:
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ w, atol=1e-3)


def test_a_short_soak():
    subprocess.run([sys.executable, ROOT / "tests" / "soak.py", "8"], check=True, timeout=120)
