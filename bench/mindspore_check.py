"""Porcini agrees with MindSpore on whole networks and on single operators. Run it with `bench/run --mindir-check`."""

import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

import porcini
from bench.engines import Outputs
from bench.mindspore_cases import CACHE, arrays, command, environment

CASES = {(path.parent / "title.txt").read_text(): path.parent for path in sorted(CACHE.glob("*/inputs.npz"))}


def from_pytorch(expression: str, inputs: dict[str, Any]) -> Outputs:
    """MindSpore exports some operators that it cannot run on a CPU. `mint` is defined to act as PyTorch does."""
    import torch

    ops = SimpleNamespace(roll=torch.roll, einsum=torch.einsum)
    ops.rms_norm = lambda x, scale: [torch.nn.functional.rms_norm(x, scale.shape, scale, 1e-6)]
    names = {"mint": torch, "nn": torch.nn, "ops": ops} | {name: torch.tensor(x) for name, x in inputs.items()}
    layer, _, arguments = expression.partition(") @ ")
    result = eval(f"{layer})({arguments})" if arguments else expression, names)
    return [tensor.numpy() for tensor in (result if isinstance(result, tuple) else [result])]


@pytest.mark.parametrize("title", CASES)
def test_agrees(title: str) -> None:
    folder = CASES[title]
    model = porcini.load(folder / "model.mindir")
    inputs = dict(zip((info.name for info in model.inputs), arrays(folder / "inputs.npz"), strict=True))
    recorded = folder / "outputs.npz"
    expected = arrays(recorded) if recorded.exists() else from_pytorch(title, inputs)
    for actual, wanted in zip(model.run(inputs).values(), expected, strict=True):
        tolerance = {"float16": 2e-3, "float32": 1e-4}.get(wanted.dtype.name, 0)
        scale = max(1.0, float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance * scale, strict=True)


def test_mindspore_loads_trained_weights(tmp_path: Path) -> None:
    folder = CASES["speech"]
    model = porcini.load(folder / "model.mindir")
    inputs, trainer = {"sound": arrays(folder / "inputs.npz")[0]}, porcini.Trainer(model, loss="mse", lr=0.1)
    before = model.run(inputs)["output_0"]
    trainer.step(inputs, np.zeros_like(before))
    trainer.save(tmp_path / "trained.ckpt")
    call = command("mindspore_run", folder, "outputs.npz", "--weights", "trained.ckpt")
    subprocess.run(call, cwd=tmp_path, env=environment(), check=True)
    [theirs] = arrays(tmp_path / "outputs.npz")
    np.testing.assert_allclose(trainer.model.run(inputs)["output_0"], theirs, 1e-4, 1e-4)
    assert np.abs(theirs - before).max() > 1e-2
