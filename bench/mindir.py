"""Times MindIR models in Porcini, beside the same networks as ONNX, and beside MindSpore."""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import porcini
from bench.engines import ENGINES, SUBJECT, Outputs
from bench.measure import Failure, alone, alternating, relative_error, warm_median_ms
from bench.mindspore_cases import CACHE, arrays, command, environment, export
from bench.models import Arrays

Timing = tuple[float, Outputs]


def play(path: Path, inputs: Arrays, threads: int, seconds: float) -> Timing:
    run = ENGINES[SUBJECT].load(path, threads)
    return warm_median_ms(lambda: run(inputs), seconds), run(inputs)


def play_mindspore(folder: Path, scratch: Path, threads: int, seconds: float) -> Timing:
    call = command("mindspore_run", folder, "outputs.npz", "--threads", threads, "--seconds", seconds)
    printed = subprocess.check_output(call, cwd=scratch, env=environment(), text=True)
    return float(printed.split()[-1]), arrays(scratch / "outputs.npz")


def row(folder: Path, scratch: Path, threads: int, rounds: int, seconds: float) -> list[str]:
    paths = {"mindir": folder / "model.mindir", "onnx": scratch / "model.onnx"}
    model = porcini.load(paths["mindir"], threads=1)
    model.save(paths["onnx"])
    inputs = dict(zip((info.name for info in model.inputs), arrays(folder / "inputs.npz"), strict=True))
    timings: dict[str, list[Timing]] = {source: [] for source in paths}
    for source in alternating(list(paths), rounds):
        result = alone(partial(play, paths[source], inputs, threads, seconds), seconds)
        if isinstance(result, Failure):
            raise SystemExit(f"{folder.name} from {source}: {result.reason}")
        timings[source].append(result)
    best = [min(found, key=lambda timing: timing[0]) for found in timings.values()]
    best.append(play_mindspore(folder, scratch, threads, rounds * seconds))
    expected = arrays(folder / "outputs.npz")
    cells = [f"{time:.3f} ({relative_error(outputs, expected):.0e})" for time, outputs in best]
    return cells + [f"{time / best[0][0]:.2f}" for time, _ in best[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --mindir", description=__doc__)
    parser.add_argument("networks", nargs="*", default=["resnet50", "mobilenet-v3", "vit"], help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each engine in a round; default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    export(*arguments.networks)
    print("Milliseconds, with the relative L2 error against MindSpore's recorded outputs. Above 1 is faster.\n")
    print("| Model | Porcini | Porcini from ONNX | MindSpore | Against ONNX | Against MindSpore |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name in arguments.networks:
        with tempfile.TemporaryDirectory() as scratch:
            cells = row(CACHE / name, Path(scratch), arguments.threads, arguments.rounds, arguments.seconds)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
