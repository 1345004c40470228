"""Compares Porcini with onnxslim as a simplifier: the nodes left, the time from file to file, and the error."""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxslim

from bench.engines import ENGINES, REFERENCE, Outputs
from bench.measure import relative_error
from bench.models import MODELS, SUITES, Arrays
from porcini._porcini import run_command


def compile_to_onnx(source: Path, target: Path) -> None:
    """The command, in this process, so that neither side's time includes starting Python."""
    if run_command(["compile", str(source), "-o", str(target)]):
        raise RuntimeError(f"Porcini could not export {source.name}")


SIMPLIFIERS: dict[str, Callable[[Path, Path], object]] = {
    "porcini": compile_to_onnx,
    # Given the target, it would also spend time on a report.
    "onnxslim": lambda source, target: onnx.save(onnxslim.slim(str(source)), target),
}


@dataclass(frozen=True)
class Result:
    nodes: int
    seconds: float
    error: float


def count_nodes(graph: onnx.GraphProto) -> int:
    """Those in subgraphs count too."""
    subgraphs = (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g"))
    return len(graph.node) + sum(map(count_nodes, subgraphs))


def nodes_in(path: Path) -> int:
    return count_nodes(onnx.load(path, load_external_data=False).graph)


def run(path: Path, inputs: Arrays) -> Outputs:
    return ENGINES[REFERENCE].load(path, threads=2)(inputs)


def measure(name: str, source: Path, inputs: Arrays, expected: Outputs, rounds: int) -> Result:
    times = []
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch) / source.name
        for _ in range(rounds):
            target.unlink(missing_ok=True)
            start = time.perf_counter()
            SIMPLIFIERS[name](source, target)
            times.append(time.perf_counter() - start)
        if name == "porcini":
            onnx.checker.check_model(target, full_check=True)
        return Result(nodes_in(target), min(times), relative_error(run(target, inputs), expected))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --simplify", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"or a suite: {', '.join(SUITES)}; default: main")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts; default: %(default)s")
    arguments = parser.parse_args()
    names = [model for name in arguments.models or ["main"] for model in SUITES.get(name, [name])]
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    print("Each pair is Porcini / onnxslim. The error is relative L2, against the source, both in ONNX Runtime.\n")
    print("| Model | Source nodes | Nodes left | Seconds | Time ratio | Error |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for model in {MODELS[name].source: MODELS[name] for name in names}.values():
        source, inputs = model.fetch(), model.inputs()
        expected = run(source, inputs)
        ours, theirs = (measure(name, source, inputs, expected, arguments.rounds) for name in SIMPLIFIERS)
        print(
            f"| {model.source} | {nodes_in(source)} | {ours.nodes} / {theirs.nodes} "
            f"| {ours.seconds:.3f} / {theirs.seconds:.3f} | {ours.seconds / theirs.seconds:.2f} "
            f"| {ours.error:.1e} / {theirs.error:.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
