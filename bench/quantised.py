"""Times models that ONNX Runtime's tools quantised, and decoding with a key-value cache. Every engine gets one file."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

from bench.engines import REFERENCE, SUBJECT, Outputs
from bench.measure import Failure, Figures, Settings, alone, alternating, compare, relative_error
from bench.models import FOLDER, MODELS, SEED, Arrays, fetch, text_step

# Each file, with the float model that its errors are measured against.
CLASSIFIERS = {f"{name}-qdq{grain}": name for name in ("resnet50", "mobilenetv2") for grain in ("", "-default")}
ENCODERS = {"minilm-int8": "minilm-128"}
DECODERS = ("smollm2", "smollm2-q4", "smollm2-q4-int8")
PROMPT, GENERATED = 32, 128

Step = Callable[[Arrays], Outputs]


def file_of(name: str) -> Path:
    return MODELS[name].fetch() if name in MODELS else fetch(FOLDER / f"{name}.onnx", "bench.quantised_sources")


def porcini_steps(path: Path, threads: int) -> Step:
    import porcini

    decoder = porcini.load(path, threads=threads).decoder()
    return lambda inputs: list(decoder.step(inputs).values())


def onnxruntime_steps(path: Path, threads: int) -> Step:
    """The cache goes from one run's outputs to the next one's inputs without passing through NumPy."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session, wrap = onnxruntime.InferenceSession(path, options), onnxruntime.OrtValue.ortvalue_from_numpy
    cache = {name: wrap(empty) for name, empty in text_step(30, 3, past=0).items() if name.startswith("past")}

    def step(inputs: Arrays) -> Outputs:
        logits, *present = session.run_with_ort_values(None, {name: wrap(x) for name, x in inputs.items()} | cache)
        cache.update(zip(list(cache), present, strict=True))
        return [logits.numpy()]

    return step


def decode(load: Callable[[], Step]) -> tuple[float, Outputs]:
    """The median milliseconds for a token, and the last one's logits. All engines are fed the same tokens."""
    step, times, logits = load(), [], []
    ids = np.random.default_rng(SEED).integers(1000, 30000, (1, PROMPT + GENERATED))
    for first, end in [(0, PROMPT), *((end, end + 1) for end in range(PROMPT, PROMPT + GENERATED))]:
        mask, positions = np.ones((1, end), np.int64), np.arange(first, end)[None]
        start = perf_counter()
        logits = step({"input_ids": ids[:, first:end], "attention_mask": mask, "position_ids": positions})
        times.append((perf_counter() - start) * 1e3)
    return statistics.median(times[1:]), logits


def decoding(name: str, settings: Settings) -> dict[str, tuple[float, float]]:
    """Errors are against ONNX Runtime's logits from the same weights and float activations."""
    loaders = {SUBJECT: porcini_steps, REFERENCE: onnxruntime_steps}

    def play(engine: str, name: str) -> tuple[float, Outputs]:
        result = alone(partial(decode, partial(loaders[engine], file_of(name), settings.threads)), 0)
        if isinstance(result, Failure):
            raise SystemExit(f"{engine}: {result.reason}")
        return result

    _, expected = play(REFERENCE, name.removesuffix("-int8"))
    rounds = [(engine, *play(engine, name)) for engine in alternating(list(loaders), settings.rounds)]
    rounds.sort(key=lambda result: -result[1])
    return {engine: (time, relative_error(logits, expected)) for engine, time, logits in rounds}


def running(name: str, settings: Settings) -> dict[str, tuple[float, float]]:
    from bench.samples import data  # Only here, to keep ONNX Runtime out of the other engines' processes.

    floats = MODELS[(CLASSIFIERS | ENCODERS)[name]]
    inputs = data(floats.source)[1][0] if name in CLASSIFIERS else floats.inputs()
    row = compare(file_of(name), inputs, [SUBJECT, REFERENCE, "openvino"], settings, truth=floats.fetch())
    return {engine: (it.run_ms, it.error) for engine, it in row.items() if isinstance(it, Figures)}


def main() -> None:
    names = [*ENCODERS, *CLASSIFIERS, *DECODERS]
    parser = argparse.ArgumentParser(prog="bench/run --quantised", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(names)}")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts; default: %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(names):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")

    settings = Settings(arguments.threads, arguments.rounds, seconds=1.0, batch=1, isa=None)
    print("Milliseconds for a run or a token, with the relative L2 error. Above 1 is faster.\n")
    print("| Model | Porcini | ONNX Runtime | OpenVINO | Against the better |\n| --- | ---: | ---: | ---: | ---: |")
    for name in arguments.models or names:
        row = (decoding if name in DECODERS else running)(name, settings)
        cells = ["{:.2f} ({:.1e})".format(*row[it]) if it in row else "" for it in (SUBJECT, REFERENCE, "openvino")]
        ours, _ = row.pop(SUBJECT)
        print(f"| {name} | {' | '.join(cells)} | {min(row.values())[0] / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
