"""Times a training step beside PyTorch's: the same weights, batches and threads, each engine alone in its process."""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module, metadata
from itertools import cycle

import numpy as np
from cpuinfo import get_cpu_info

from bench.measure import MIN_RUNS, Failure, alone, alternating, peak_memory_mb, time_runs
from bench.report import milliseconds, table, times
from bench.train_jobs import JOBS, LEARNERS, PEERS, STEPS, SUBJECTS, Job

REFERENCE = next(iter(PEERS))


@dataclass(frozen=True)
class Round:
    step_ms: float
    memory_mb: float
    losses: list[float]


Row = dict[str, Round | Failure]


def play(engine: str, job: Job, threads: int, seconds: float) -> Round:
    learner, batches = LEARNERS[engine], job.batches()
    for module in learner.modules:
        import_module(module)
    memory_before = peak_memory_mb()
    step = learner.start(job, threads)
    losses = [step(*batch) for batch in batches]
    memory_mb = peak_memory_mb() - memory_before

    again = cycle(batches)
    time_runs(lambda: step(*next(again)), seconds / 4, at_least=0)  # More warm-up, for the small jobs.
    return Round(statistics.median(time_runs(lambda: step(*next(again)), seconds, MIN_RUNS)), memory_mb, losses)


def compare(job: Job, engines: list[str], threads: int, rounds: int, seconds: float) -> Row:
    """Each engine's best figures over the rounds."""
    row: Row = {}
    for engine in alternating([engine for engine in engines if LEARNERS[engine].suits(job)], rounds):
        result = alone(partial(play, engine, job, threads, seconds), seconds)
        best = row.setdefault(engine, result)
        if isinstance(result, Failure):
            row[engine] = result
        elif isinstance(best, Round):
            row[engine] = Round(min(best.step_ms, result.step_ms), min(best.memory_mb, result.memory_mb), best.losses)
    return row


def loss_difference(actual: list[float], expected: list[float]) -> float:
    """The largest relative difference."""
    return float(np.max(np.abs(np.divide(actual, expected) - 1)))


def figures(rows: dict[str, Row], engines: list[str]) -> str:
    def cell(row: Row, engine: str) -> str:
        result, reference = row.get(engine), row.get(REFERENCE)
        if not isinstance(result, Round):
            return "fails" if result else ""
        difference = ""
        if isinstance(reference, Round) and engine != REFERENCE:
            difference = f", {loss_difference(result.losses, reference.losses):.1e}"
        return f"{milliseconds(result.step_ms)} ({result.memory_mb:.0f} MB{difference})"

    return table(["job", *engines], [[job, *(cell(row, engine) for engine in engines)] for job, row in rows.items()])


def ratios(rows: dict[str, Row]) -> str:
    def column(engine: str, figure: Callable[[Round], float]) -> list[str]:
        found = {}
        for job, row in rows.items():
            peers = [figure(result) for peer in PEERS if isinstance(result := row.get(peer), Round)]
            if peers and isinstance(ours := row.get(engine), Round) and figure(ours):
                found[job] = min(peers) / figure(ours)
        mean = statistics.geometric_mean(found.values()) if len(found) == len(rows) else None
        return [*(times(found.get(job)) for job in rows), times(mean)]

    columns = {"job": [*rows, "geometric mean"]}
    columns |= {f"{engine} speed": column(engine, lambda result: result.step_ms) for engine in SUBJECTS}
    columns |= {f"{engine} memory": column(engine, lambda result: result.memory_mb) for engine in SUBJECTS}
    return table(list(columns), [list(line) for line in zip(*columns.values(), strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run --train", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; default: all")
    parser.add_argument("--engines", nargs="+", choices=LEARNERS, default=list(LEARNERS), help="default: all")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="timed in each round; default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.jobs if name not in JOBS]:
        parser.error(f"no job named {', '.join(unknown)}; choose from {', '.join(JOBS)}")
    if min(arguments.threads, arguments.rounds) < 1 or arguments.seconds < 0:
        parser.error("--threads and --rounds must be at least 1, and --seconds at least 0")
    jobs, engines = [JOBS[name] for name in arguments.jobs or JOBS], list(dict.fromkeys(arguments.engines))
    for job in jobs:
        job.fetch()  # A failed download shows now, not minutes later.

    rows = {}
    for job in jobs:
        print(f"Timing {job.name}", file=sys.stderr)
        rows[job.name] = compare(job, engines, arguments.threads, arguments.rounds, arguments.seconds)
    cpu = get_cpu_info().get("brand_raw", "Unknown CPU")
    print(f"{cpu}; threads: {arguments.threads}; rounds: {arguments.rounds}; PyTorch {metadata.version('torch')}.\n")
    print(f"Milliseconds a step (growth of peak RSS, largest relative difference from {REFERENCE}'s {STEPS} losses).\n")
    print(f"{figures(rows, engines)}\n\nPyTorch's best figure over Porcini's.\n\n{ratios(rows)}")
    for name, row in rows.items():
        for engine, result in row.items():
            if isinstance(result, Failure):
                print(f"\n- {engine} fails on {name}: {' '.join(result.reason.split())}")


if __name__ == "__main__":
    main()
