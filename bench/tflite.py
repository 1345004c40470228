"""Times TFLite models in Porcini, the same networks exported to ONNX in Porcini, and LiteRT with XNNPACK."""

import argparse
import math
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import porcini
from bench.engines import ENGINES, SUBJECT, Outputs, Run, run_python
from bench.measure import Failure, alone, alternating, relative_error, warm_median_ms
from bench.models import FOLDER, ROOT, SEED, Arrays

# Two larger float models, published by MediaPipe under Apache-2.0.
WHEEL = "mediapipe-0.10.14"
PUBLISHED = ("hand_landmark/hand_landmark_full.tflite", "pose_landmark/pose_landmark_full.tflite")

Timing = tuple[float, Outputs]


def load_litert(path: Path, threads: int, kernels: OpResolverType = OpResolverType.AUTO) -> Run:
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    takes, gives = (
        [detail["index"] for detail in side]
        for side in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def run(inputs: Arrays) -> Outputs:
        for index, value in zip(takes, inputs.values(), strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in gives]

    return run


def default_models() -> dict[str, Path]:
    models = {path.parent.name: path for path in sorted(ROOT.parent.glob("shared/fixtures/tflite/*/model.tflite"))}
    if not any(FOLDER.glob(f"{WHEEL}-*.whl")):
        run_python("-m", "pip", "download", "--no-deps", "--dest", FOLDER, WHEEL.replace("-", "=="))
    with zipfile.ZipFile(next(FOLDER.glob(f"{WHEEL}-*.whl"))) as wheel:
        return models | {
            Path(name).stem: Path(wheel.extract(f"mediapipe/modules/{name}", FOLDER)) for name in PUBLISHED
        }


def noise(model: porcini.Model) -> Arrays:
    rng, inputs = np.random.default_rng(SEED), {}
    for info in model.inputs:
        shape = [size if isinstance(size, int) else 1 for size in info.shape or ()]
        is_float = np.dtype(info.dtype).kind == "f"
        inputs[info.name] = (rng.random(shape) if is_float else rng.integers(0, 256, shape)).astype(info.dtype)
    return inputs


def play(load: Callable[[], Run], inputs: Arrays, seconds: float) -> Timing:
    run = load()
    outputs = run(inputs)  # The first, since LiteRT keeps a recurrent layer's state.
    return warm_median_ms(lambda: run(inputs), seconds), outputs


def load_porcini(path: Path, threads: int) -> Run:
    return ENGINES[SUBJECT].load(path, threads)


def row(path: Path, exported: Path, threads: int, rounds: int, seconds: float) -> list[str]:
    model = porcini.load(path, threads=1)
    model.save(exported)
    inputs = noise(model)
    expected = load_litert(path, 1, OpResolverType.BUILTIN_REF)(inputs)
    loaders = {
        "tflite": partial(load_porcini, path, threads),
        "onnx": partial(load_porcini, exported, threads),
        "litert": partial(load_litert, path, threads),
    }
    best = dict.fromkeys(loaders, math.inf)
    cells: dict[str, str] = {}
    for engine in alternating(list(loaders), rounds):
        result = alone(partial(play, loaders[engine], inputs, seconds), seconds)
        if isinstance(result, Failure):
            cells.setdefault(engine, result.reason)
        elif result[0] < best[engine]:
            best[engine], cells[engine] = result[0], f"{result[0]:.4f} ({relative_error(result[1], expected):.0e})"
    return [
        *(cells[engine] for engine in loaders),
        *(f"{best[peer] / best['tflite']:.2f}" for peer in ("onnx", "litert")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --tflite", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: some published models")
    parser.add_argument("--threads", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in a round; default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")

    print("Milliseconds, with the relative L2 error against LiteRT's reference kernels. Above 1 is faster.\n")
    print("| Model | Porcini | Porcini from ONNX | LiteRT | Against ONNX | Against LiteRT |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in ({str(path): path for path in arguments.files} or default_models()).items():
            cells = row(path, Path(scratch, "model.onnx"), arguments.threads, arguments.rounds, arguments.seconds)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
