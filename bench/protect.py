"""Times protected models beside the plain ones, and an encrypted model's first result beside the peers'."""

import argparse
import math
import secrets
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import porcini
from bench.engines import F32_PEERS
from bench.measure import MIN_RUNS, Failure, Settings, alone, alternating, compare, relative_error, time_runs
from bench.models import FOLDER, MAIN, MODELS, Arrays
from bench.report import milliseconds, table

KEY = secrets.token_bytes(32)
THREADS = 2
LOADED = "resnet50"
MODES: dict[str, dict[str, Any]] = {
    "key": {"key": KEY, "obfuscate": "medium"},
    "predicates": {"predicates": "licence", "obfuscate": "medium", "encrypt": False},
}


def overheads(name: str, scratch: Path, rounds: int, seconds: float) -> list[str]:
    """The plain model's time, and for each mode the median over the rounds of its time over that, with its error."""
    registry, inputs = porcini.Registry(), MODELS[name].inputs()
    registry.predicate("licence")(lambda a, b: math.sin(a * 12.9 + b * 78.2) > 0)
    models = {"plain": porcini.load(MODELS[name].fetch(), THREADS, registry=registry)}
    for mode, arguments in MODES.items():
        porcini.protect(models["plain"], scratch / mode, **arguments)
        models[mode] = porcini.load(scratch / mode, THREADS, key=KEY, registry=registry)
    outputs = {mode: list(model.run(inputs).values()) for mode, model in models.items()}
    times: dict[str, list[float]] = {mode: [] for mode in models}
    for mode in alternating(list(models), rounds):
        times[mode].append(statistics.median(time_runs(partial(models[mode].run, inputs), seconds, MIN_RUNS)))

    def cell(mode: str) -> str:
        ratio = statistics.median(ours / plain for ours, plain in zip(times[mode], times["plain"], strict=True))
        return f"{ratio - 1:+.1%} ({relative_error(outputs[mode], outputs['plain']):.1e})"

    return [name, milliseconds(statistics.median(times["plain"])), *map(cell, MODES)]


def first_result_ms(path: Path, key: bytes, inputs: Arrays) -> float:
    start = perf_counter()
    porcini.load(path, THREADS, key=key).run(inputs)
    return (perf_counter() - start) * 1e3


def first_results(scratch: Path) -> str:
    source, inputs, path = MODELS[LOADED].fetch(), MODELS[LOADED].inputs(), scratch / "encrypted"
    porcini.protect(source, path, KEY)
    ours = [alone(partial(first_result_ms, path, KEY, inputs), 0) for _ in range(2)]
    cells = {"porcini, encrypted": min((time for time in ours if not isinstance(time, Failure)), default=math.nan)}
    for peer, figures in compare(source, inputs, list(F32_PEERS), Settings(THREADS, 2, 0, 1, None)).items():
        cells[peer] = math.nan if isinstance(figures, Failure) else figures.first_result_ms
    return table(list(cells), [list(map(milliseconds, cells.values()))])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --protect", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: the main suite")
    parser.add_argument("--rounds", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.05, help="timed in each round; default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in MODELS]:
        parser.error(f"no model named {', '.join(unknown)}")
    with TemporaryDirectory(dir=FOLDER) as scratch:
        rows = [
            overheads(name, Path(scratch), arguments.rounds, arguments.seconds) for name in arguments.models or MAIN
        ]
        print("Milliseconds a run, and what protection adds (relative difference of the outputs).\n")
        print(table(["model", "plain", *MODES], rows))
        print(f"\nMilliseconds to the first result of {LOADED}.\n\n{first_results(Path(scratch))}")


if __name__ == "__main__":
    main()
