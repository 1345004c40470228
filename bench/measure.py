"""Times the engines on one model, each alone in a fresh process, in alternating rounds."""

import math
import multiprocessing
import os
import resource
import signal
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar

import numpy as np

from bench.engines import ENGINES, REFERENCE, Outputs
from bench.models import FOLDER, Arrays

MIN_RUNS = 5
PATIENCE_SECONDS = 300

Result = TypeVar("Result")


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    seconds: float
    batch: int
    isa: str | None


@dataclass(frozen=True)
class Trial:
    """What one process is to time."""

    engine: str
    path: Path
    inputs: Arrays
    threads: int
    seconds: float


@dataclass(frozen=True)
class Figures:
    """One engine on one model: the best of each figure over the rounds, and the worst error."""

    run_ms: float
    first_result_ms: float
    memory_mb: float
    error: float


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(frozen=True)
class Round:
    run_ms: float
    first_result_ms: float
    memory_mb: float
    outputs: Outputs


Row = dict[str, Figures | Failure]


def compare(source: Path, inputs: Arrays, engines: list[str], settings: Settings, truth: Path | None = None) -> Row:
    """Errors are against the reference engine's outputs, from the file `truth` if there is one."""

    def play_on(path: Path | Failure, engine: str, seconds: float) -> Round | Failure:
        if isinstance(path, Failure):
            return path
        return alone(partial(play, Trial(engine, path, inputs, settings.threads, seconds)), seconds)

    played: dict[str, list[Round | Failure]] = {engine: [] for engine in engines}
    with TemporaryDirectory(dir=FOLDER) as scratch:  # Every engine's file is on the same file system.
        paths = {engine: prepare(engine, source, Path(scratch)) for engine in engines}
        for engine in alternating(engines, settings.rounds):
            played[engine].append(play_on(paths[engine], engine, settings.seconds))
    reference = played[REFERENCE][0] if REFERENCE in played and not truth else play_on(truth or source, REFERENCE, 0)
    return {engine: summarise(results, reference) for engine, results in played.items()}


def alternating(engines: list[str], rounds: int) -> list[str]:
    """Every engine once a round, in an order that turns around so that a drifting machine favours none."""
    return [engine for number in range(rounds) for engine in (engines[::-1] if number % 2 else engines)]


def prepare(engine: str, source: Path, scratch: Path) -> Path | Failure:
    """The file that an engine loads, in the page cache so that it does not pay for the disk."""
    convert = ENGINES[engine].convert
    try:
        path = convert(source, scratch) if convert else source
    except RuntimeError as error:
        return Failure(str(error))
    path.read_bytes()
    return path


def summarise(results: list[Round | Failure], reference: Round | Failure) -> Figures | Failure:
    rounds = []
    for result in results:
        if isinstance(result, Failure):
            return result
        rounds.append(result)
    errors = [relative_error(r.outputs, reference.outputs) for r in rounds] if isinstance(reference, Round) else []
    return Figures(
        run_ms=min(r.run_ms for r in rounds),
        first_result_ms=min(r.first_result_ms for r in rounds),
        memory_mb=min(r.memory_mb for r in rounds),
        error=max(errors, default=math.nan),
    )


def relative_error(actual: Outputs, expected: Outputs) -> float:
    """The relative L2 error of the worst output; infinite for a wrong count, shape or type, or for a NaN."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return math.inf
    pairs = zip(actual, expected, strict=True)
    worst = float(np.max([np.linalg.norm(a.astype(np.float64) - e) / np.linalg.norm(e) for a, e in pairs]))
    return math.inf if math.isnan(worst) else worst


def alone(work: Callable[[], Result], seconds: float) -> Result | Failure:
    """Does `work`, which times something for `seconds`, in a process of its own."""
    # A spawned process would inherit our peak RSS; one forked from the small server starts from its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        try:
            return process.submit(guarded, work, seconds).result()
        except BrokenProcessPool:
            return Failure("the process crashed or hung")


def guarded(work: Callable[[], Result], seconds: float) -> Result | Failure:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # MNN prints, and standard output is for the report.
    signal.alarm(PATIENCE_SECONDS + math.ceil(2 * seconds))  # Ends the process even inside native code.
    try:
        return work()
    except BaseException as error:  # noqa: BLE001 - A Rust panic is no `Exception`.
        return Failure(f"{type(error).__name__}: {error}")


def play(trial: Trial) -> Round:
    engine, inputs, seconds = ENGINES[trial.engine], trial.inputs, trial.seconds
    import_module(engine.package)  # The import counts towards neither the time nor the memory.
    memory_before, start = peak_memory_mb(), perf_counter()
    run = engine.load(trial.path, trial.threads)
    run(inputs)
    first_result_ms = (perf_counter() - start) * 1e3
    memory_mb = peak_memory_mb() - memory_before  # Read now: the list of timings would count later.

    return Round(warm_median_ms(lambda: run(inputs), seconds), first_result_ms, memory_mb, run(inputs))


def warm_median_ms(run: Callable[[], object], seconds: float) -> float:
    """The median time of a run, after a quarter as long again of warming up."""
    time_runs(run, seconds / 4, at_least=1)
    return statistics.median(time_runs(run, seconds, at_least=MIN_RUNS))


def time_runs(run: Callable[[], object], seconds: float, at_least: int) -> list[float]:
    """The milliseconds that each run took."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < at_least or perf_counter() < deadline:
        start = perf_counter()
        run()
        times.append((perf_counter() - start) * 1e3)
    return times


def peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
