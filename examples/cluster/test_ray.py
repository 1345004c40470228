"""The examples give one process's results on two workers. `scripts/test-ray` runs this."""

import ipaddress
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from data_parallel import fine_tune
from infer import DIGITS, infer
from local_cluster import local_cluster

import porcini

KEY = bytes(range(32))
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def cluster():
    with mock.patch.dict(os.environ, PORCINI_KEY=KEY.hex()), local_cluster():
        yield


@pytest.fixture(params=["plain", "protected"])
def model(request, tmp_path):
    if request.param == "plain":
        return porcini.load(DIGITS / "model.onnx", threads=1)
    porcini.protect(DIGITS / "model.onnx", tmp_path / "m.porcini", key=KEY)
    return porcini.load(tmp_path / "m.porcini", threads=1, key=KEY)


@pytest.mark.parametrize(("script", "result"), [("infer.py", "[4 6 2 7 3 5 9 0 8 1]"), ("data_parallel.py", "fell")])
def test_as_a_script(script, result):
    assert result in subprocess.check_output([sys.executable, Path(__file__).with_name(script)], text=True, timeout=300)


def test_inference(cluster, model):
    images = RANDOM.random((1001, 1, 8, 8), "float32")
    np.testing.assert_allclose(infer(model, images), model.run({"image": images})["probabilities"], atol=1e-5)


def test_fine_tuning(cluster, model):
    batches = [(RANDOM.random((n, 1, 8, 8), "float32"), RANDOM.integers(10, size=n)) for n in (32, 7, 1, 32)]
    alone = porcini.Trainer(model, optimizer="momentum", lr=1e-3)
    tuned, losses = fine_tune(model, batches, optimizer="momentum", lr=1e-3)
    np.testing.assert_allclose(losses, [alone.step({"image": images}, labels) for images, labels in batches], rtol=1e-4)
    for name, weight in alone.parameters.items():
        assert not np.array_equal(weight, model.parameters[name])
        np.testing.assert_allclose(tuned.parameters[name], weight, atol=1e-6)


def test_every_socket_is_on_loopback(cluster):
    import psutil  # Ray brings its own.

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {process.pid for process in processes}
    ends = {end.ip for it in psutil.net_connections() if it.pid in pids for end in (it.laddr, it.raddr) if end}
    assert ends
    assert all(ipaddress.ip_address(end.removeprefix("::ffff:")).is_loopback for end in ends), ends
