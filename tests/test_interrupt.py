"""Ctrl-C and other signals stop long work, and leave the model and the trainer usable."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import porcini
from models import assert_same, matrix_power, parse

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

FOREVER = 2**62


def looping(step):
    return parse(f"""(float[N, 2] x, int64 n) => (float[N, 2] y) <float[2] w = {{0.5, 2}}> {{
        start = Mul(x, w)
        y = Loop(n, , start) <body = body (int64 i, bool go, float[N, 2] a) => (bool next, float[N, 2] b) {{
            next = Identity(go)
            b = {step}(a)
        }}>
    }}""")


def inputs(trips):
    return {"x": np.ones((1, 2), "float32"), "n": np.array(trips)}


@contextmanager
def signalled(handler=signal.default_int_handler):
    """Another process sends SIGINT soon, as a terminal would, and ends this one if the work never stops."""
    earlier = signal.signal(signal.SIGINT, handler)
    script = f"import os, time; time.sleep(0.3); os.kill({os.getpid()}, 2); time.sleep(30); os.kill({os.getpid()}, 9)"
    sender = subprocess.Popen([sys.executable, "-c", script])
    try:
        yield
    finally:
        sender.kill()
        sender.wait()
        signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("step", ["Identity", "Sin"])
@pytest.mark.parametrize("method", ["run", "profile", "trace_non_finite", "vjp"])
def test_an_endless_loop(step, method):
    model = porcini.load(looping(step))
    expected, cotangents = model.run(inputs(3))["y"], [{"y": inputs(0)["x"]}] * (method == "vjp")
    with pytest.raises(KeyboardInterrupt), signalled():
        getattr(model, method)(inputs(FOREVER), *cotangents)
    assert_same(model.run(inputs(3))["y"], expected)


def test_a_long_run_ends_with_the_exception_of_any_handler():
    def time_out(*_):
        raise TimeoutError

    model, x = porcini.load(matrix_power(2000)), np.eye(2048, dtype="float32")
    with pytest.raises(TimeoutError), signalled(time_out):
        model.run({"x": x})


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_stopped_step_changes_nothing(accumulate):
    model, labels = porcini.load(looping("Sin")), np.zeros((1, 2), "float32")
    stopped, left_alone = (porcini.Trainer(model, "mse", "adam", 0.1, accumulate=accumulate) for _ in range(2))
    for step in range(6):
        if step == 3:
            with pytest.raises(KeyboardInterrupt), signalled():
                stopped.step(inputs(FOREVER), labels)
        assert stopped.step(inputs(2), labels) == left_alone.step(inputs(2), labels)
    assert_same(stopped.parameters["w"], left_alone.parameters["w"])


def test_a_handler_may_use_the_trainer():
    trainer, seen, trips = porcini.Trainer(porcini.load(looping("Sin")), "mse"), [], 1000
    with signalled(lambda *_: seen.append(trainer.steps)):
        while not seen:
            trips *= 4
            trainer.evaluate(inputs(trips), np.zeros((1, 2), "float32"))
    assert seen == [0]
