"""Exports networks and single operators with MindSpore, and records its outputs. It runs in MindSpore's environment.

Each case is a folder with `model.mindir`, `inputs.npz` and `outputs.npz`, or with `refused.txt` for the outputs
if MindSpore itself cannot run it on a CPU. Folders that exist are left alone.
"""

import argparse
import hashlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from numpy.typing import NDArray

from bench.mindspore_networks import NETWORKS

Case = tuple[Any, list[NDArray[Any]], list[Any]]
random = np.random.default_rng(0)


def normal(*shape: int) -> NDArray[Any]:
    return random.standard_normal(shape, dtype=np.float32)


VARIABLES = {
    "x": normal(3, 4, 6),
    "y": normal(3, 4, 6),
    "p": random.uniform(0.1, 0.9, (3, 4, 6)).astype(np.float32),
    "q": random.uniform(0.1, 0.9, (3, 4, 6)).astype(np.float32),
    "b": normal(3, 4, 6) > 0,
    "m": normal(4, 6),
    "v": normal(6),
    "i": np.array([[0, 5, 2], [3, 2, 1]], np.int32),
    "labels": np.array([4, 1, 0, 5], np.int32),
    "lengths": np.array([3, 1, 2, 3], np.int32),
    "seq": normal(2, 4, 9),
    "img": normal(2, 4, 9, 8),
    "vol": normal(2, 4, 5, 6, 4),
}

# MindSpore compiles a cell from its source, which must be in a file.
CELL = """
import mindspore as ms
from mindspore import mint, nn, ops

class Case(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = {layer}

    def construct(self, {names}):
        return {result}
"""


def expressions() -> list[str]:
    lines = Path(__file__).with_name("mindspore_sweep.txt").read_text().splitlines()
    return [text for line in lines if line and not line.startswith("#") for text in line.split(" ; ")]


def single(text: str, folder: Path) -> Case:
    layer, arguments = text.split(" @ ") if ") @ " in text else (None, text)
    names = [name for name in VARIABLES if re.search(rf"(?<![\w.]){name}\b", arguments)]
    source = folder / "case.py"
    result = f"self.layer({arguments})" if layer else text
    source.write_text(CELL.format(layer=layer, names=", ".join(names), result=result))
    spec = importlib.util.spec_from_file_location(f"case_{folder.name}", source)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    inputs = [VARIABLES[name] for name in names]
    return module.Case(), inputs, [ms.Tensor(array) for array in inputs]


def network(name: str, _folder: Path) -> Case:
    build, shapes = NETWORKS[name]
    inputs, declared = [], []
    for shape in shapes:
        sizes = [size for size in shape if size is not int]
        actual = [abs(size) for size in sizes]
        inputs.append(random.integers(4, 50, actual, np.int32) if int in shape else normal(*actual))
        tensor, opened = ms.Tensor(inputs[-1]), [None if size < 0 else size for size in sizes]
        declared.append(ms.Tensor(shape=opened, dtype=tensor.dtype) if None in opened else tensor)
    return build(), inputs, declared


def randomise(cell: Any) -> None:
    """A new layer's zeros and ones would hide mistakes."""
    for name, weight in cell.parameters_and_names():
        if weight.ndim > 1:
            values = normal(*weight.shape) / np.sqrt(weight.size / weight.shape[0])
        else:
            values = random.uniform(0.5, 1.5, weight.shape) - (0 if name.endswith(("variance", "gamma")) else 1)
        weight.set_data(ms.Tensor(values, weight.dtype))


def leaves(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield value.asnumpy() if isinstance(value, ms.Tensor) else np.asarray(value)


def record(title: str, folder: Path, make: Callable[[Path], Case]) -> None:
    folder.mkdir(parents=True)
    (folder / "title.txt").write_text(title)
    (folder / "refused.txt").write_text("MindSpore ended while it ran this")
    try:
        cell, inputs, declared = make(folder)
        randomise(cell.set_train(False))
        ms.export(cell, *declared, file_name=str(folder / "model"), file_format="MINDIR")
        np.savez(folder / "inputs.npz", *inputs)
        np.savez(folder / "outputs.npz", *leaves(cell(*map(ms.Tensor, inputs))))
        (folder / "refused.txt").unlink()
    except Exception as error:  # noqa: BLE001 - MindSpore raises many kinds.
        (folder / "refused.txt").write_text(str(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("networks", nargs="*", help="default: all of them, and the single operators")
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    cases = [(name, name, partial(network, name)) for name in arguments.networks or NETWORKS]
    for text in [] if arguments.networks else expressions():
        cases.append((text, hashlib.sha256(text.encode()).hexdigest()[:12], partial(single, text)))
    for title, name, make in cases:
        if not (arguments.folder / name).exists():
            record(title, arguments.folder / name, make)


if __name__ == "__main__":
    main()
