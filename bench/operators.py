"""Times each common operator alone, at several shapes, beside ONNX Runtime. The slowest against it come first."""

import argparse
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from bench.engines import ENGINES, REFERENCE, SUBJECT
from bench.measure import MIN_RUNS, alternating, relative_error, time_runs
from bench.models import SEED

Array = NDArray[Any]
RNG = np.random.default_rng(SEED)

# A few tokens, many tokens, an early feature map and a late one.
SHAPES = [(1, 16, 384), (8, 256, 768), (1, 64, 56, 56), (4, 509, 7, 7)]
IMAGES = [shape for shape in SHAPES if len(shape) == 4] + [(1, 3, 223, 225)]

UNARY = """Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round
Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh"""
BINARY = "Add Div Equal Greater Max Min Mul Pow PRelu Sub"
REDUCTIONS = "ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"


@dataclass(frozen=True)
class Case:
    """A node. The operands in `fed` are inputs, and those in `constant`, which follow them, are weights."""

    op: str
    fed: list[Array]
    constant: list[Any] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    results: int = 1

    def __str__(self) -> str:
        arrays = [*self.fed, *(np.asarray(x) for x in self.constant if x is not None)]
        operands = (str(x.tolist()) if x.size <= 8 else f"{x.dtype}{list(x.shape)}" for x in arrays)
        return " ".join([self.op, *operands, *(f"{name}={value}" for name, value in self.attrs.items())])

    def save(self, path: Path) -> None:
        fed = {f"x{index}": x for index, x in enumerate(self.fed)}
        names = ["" if x is None else f"w{index}" for index, x in enumerate(self.constant)]
        weights = [
            numpy_helper.from_array(np.asarray(x), name) for name, x in zip(names, self.constant, strict=True) if name
        ]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ]
        outputs = [f"y{index}" for index in range(self.results)]
        node = helper.make_node(self.op, [*fed, *names], outputs, **self.attrs)
        graph = helper.make_graph(
            [node], self.op, inputs, [helper.make_empty_tensor_value_info(y) for y in outputs], weights
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def floats(*shape: int) -> Array:
    """Positive, so that every function takes them, and near one, so that a product of them stays finite."""
    return RNG.uniform(0.8, 1.2, shape).astype(np.float32)


def elementwise(shape: tuple[int, ...]) -> Iterator[Case]:
    x, row, column = floats(*shape), floats(shape[-1]), floats(shape[1], *[1] * (len(shape) - 2))
    yield from (Case(op, [x]) for op in UNARY.split())
    yield from (Case(op, [x, other]) for op in BINARY.split() for other in (floats(*shape), row, column))
    yield Case("Clip", [x], [np.float32(0.9), np.float32(1.1)])
    yield Case("Where", [x > 1, x, floats(*shape)])
    yield from (Case(op, [x > 1, floats(*shape) > 1]) for op in ("And", "Or", "Xor"))
    yield Case("Not", [x > 1])
    for dtype in ("int64", "int32"):
        whole = (x * 100).astype(dtype)
        yield from (Case(op, [whole, whole[::-1].copy()]) for op in ("Add", "Mul", "Div", "Equal", "BitwiseAnd"))
    for dtype in ("float16", "int64", "int32", "int16", "uint8", "bool"):
        yield Case("Cast", [x], attrs={"to": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))})
        yield Case("Cast", [x.astype(dtype)], attrs={"to": onnx.TensorProto.FLOAT})
    yield Case("QuantizeLinear", [x], [np.float32(0.01), np.uint8(3)])
    yield Case("DequantizeLinear", [(x * 100).astype(np.uint8)], [np.float32(0.01), np.uint8(3)])
    yield Case("DynamicQuantizeLinear", [x], results=3)


def along_axes(shape: tuple[int, ...]) -> Iterator[Case]:
    x = floats(*shape)
    for axis in (1, -1):
        yield from (Case(op, [x], [[axis]]) for op in REDUCTIONS.split())
        yield from (Case(op, [x], attrs={"axis": axis}) for op in ("Softmax", "LogSoftmax", "ArgMax"))
        yield Case("CumSum", [x], [axis])
        yield Case("TopK", [x], [[5]], {"axis": axis}, results=2)
        yield Case("Concat", [x, floats(*shape)], attrs={"axis": axis})
        yield Case("Split", [x], attrs={"axis": axis, "num_outputs": 2}, results=2)
        yield from (Case("Slice", [x], [[1], [1 << 30], [axis], [step]]) for step in (1, 2))
        yield Case("Gather", [x, RNG.integers(shape[axis], size=shape[axis])], attrs={"axis": axis})
        places = RNG.random(shape).argsort(axis)
        yield Case("GatherElements", [x, places], attrs={"axis": axis})
        yield Case("ScatterElements", [x, places, floats(*shape)], attrs={"axis": axis})
    yield Case("LayerNormalization", [x], [floats(shape[-1]), floats(shape[-1])])
    rank = len(shape)
    for perm in ([0, *range(2, rank), 1], [0, 2, 1, *range(3, rank)], [*range(rank)][::-1]):
        yield Case("Transpose", [x], attrs={"perm": perm})
    yield from (Case("Pad", [x], [([0] * (rank - 2) + [1, 2]) * 2], {"mode": mode}) for mode in ("constant", "reflect"))
    yield Case("Tile", [x], [[1] * (rank - 1) + [2]])
    yield Case("Expand", [x[..., :1].copy()], [list(shape)])
    yield Case("Trilu", [x])


def on_images(shape: tuple[int, ...]) -> Iterator[Case]:
    x, channels = floats(*shape), shape[1]
    for size, stride in ((1, 1), (3, 1), (3, 2)):
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2}
        yield Case("Conv", [x], [floats(64, channels, size, size)], window)
        yield Case("Conv", [x], [floats(channels, 1, size, size)], window | {"group": channels})
    yield Case("ConvTranspose", [x], [floats(channels, 32, 2, 2)], {"strides": [2, 2]})
    for op in ("MaxPool", "AveragePool"):
        yield from (Case(op, [x], attrs={"kernel_shape": [size] * 2, "strides": [2, 2]}) for size in (2, 3))
        yield Case(f"Global{op}", [x])
    yield Case("BatchNormalization", [x], [floats(channels) for _ in range(4)])
    yield Case("InstanceNormalization", [x], [floats(channels) for _ in range(2)])
    yield from (
        Case("Resize", [x], [None, np.array([1, 1, 2, 2], np.float32)], {"mode": mode})
        for mode in ("nearest", "linear")
    )


def products() -> Iterator[Case]:
    for m, k, n in ((1, 768, 3072), (7, 33, 19), (128, 768, 768), (3000, 64, 10)):
        yield Case("MatMul", [floats(m, k)], [floats(k, n)])
        yield Case("MatMul", [floats(m, k), floats(k, n)])
        yield Case("Gemm", [floats(m, k)], [floats(n, k), floats(n)], {"transB": 1})
    yield Case("MatMul", [floats(12, 128, 64), floats(12, 64, 128)])
    for op, gates in (("LSTM", 4), ("GRU", 3)):
        weights = [floats(1, gates * 128, 128) / 128 for _ in range(2)]
        yield from (Case(op, [floats(50, batch, 128)], weights, {"hidden_size": 128}) for batch in (1, 16))


def cases() -> Iterator[Case]:
    for shape in SHAPES:
        yield from elementwise(shape)
        yield from along_axes(shape)
    for shape in IMAGES:
        yield from on_images(shape)
    yield from products()


def measure(case: Case, path: Path, threads: int, seconds: float) -> tuple[float, float, float]:
    """Our milliseconds, ONNX Runtime's, and our error. One engine is loaded at a time, since idle threads spin."""
    case.save(path)
    inputs, outputs = {f"x{index}": x for index, x in enumerate(case.fed)}, {}
    times: dict[str, float] = {}
    for engine in alternating([SUBJECT, REFERENCE], 2):
        run = partial(ENGINES[engine].load(path, threads), inputs)
        outputs[engine], median = run(), statistics.median(time_runs(run, seconds, at_least=MIN_RUNS))
        times[engine] = min(median, times.get(engine, median))
        del run
    same = all(np.array_equal(a, b) for a, b in zip(outputs[SUBJECT], outputs[REFERENCE], strict=True))
    return times[SUBJECT], times[REFERENCE], 0 if same else relative_error(outputs[SUBJECT], outputs[REFERENCE])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --operators", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OPERATOR", help="default: all")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.02, help="for each engine, twice; default: %(default)s")
    arguments = parser.parse_args()

    with TemporaryDirectory() as scratch:
        chosen = (case for case in cases() if case.op in (arguments.ops or [case.op]))
        rows = [
            (str(case), *measure(case, Path(scratch, "m.onnx"), arguments.threads, arguments.seconds))
            for case in chosen
        ]
    if not rows:
        parser.error("there is no case for those operators")
    ratios = [theirs / ours for _, ours, theirs, _ in rows]
    print(f"{len(rows)} cases, at a mean of {statistics.geometric_mean(ratios):.2f} times ONNX Runtime's speed.")
    print(f"{sum(ratio < 1 / 1.5 for ratio in ratios)} take over 1.5 times as long.\n")
    print("| Case | Porcini, ms (error) | ONNX Runtime | Ratio |\n| --- | ---: | ---: | ---: |")
    for ratio, (name, ours, theirs, error) in sorted(zip(ratios, rows, strict=True)):
        print(f"| {name} | {ours:.4f} ({error:.0e}) | {theirs:.4f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
