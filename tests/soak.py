"""Eight threads run one model on changing shapes, while models load and unload. `scripts/soak` runs this.

Each result must equal that of a run alone, bit for bit, and memory, threads and open files must stay flat.
"""

import argparse
import itertools
import os
import pickle
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from onnx.helper import make_node as node

import porcini
from models import assert_close, assert_same, build, random, reference, value

THREADS = 8
SAMPLES = 40
KEY = bytes(32)
MAX_GROWTH = {"MiB": 16, "threads": 4, "files": 4}

# Far more than the cache of plans holds.
SHAPES = list(itertools.product([1, 2, 3], [3], range(4, 25, 2), range(5, 26, 2)))


def network():
    """A convolution, attention over its pixels, a layer so large that its file is mapped, and a size from the data."""
    nodes = [
        node("Conv", ["x", "filters"], ["maps"], pads=[1] * 4),
        node("Relu", ["maps"], ["active"]),
        node("Reshape", ["active", "flat"], ["keys"]),
        node("Transpose", ["keys"], ["pixels"], perm=[0, 2, 1]),
        node("MatMul", ["pixels", "keys"], ["scores"]),
        node("Softmax", ["scores"], ["shares"]),
        node("MatMul", ["shares", "pixels"], ["mixed"]),
        node("ReduceMean", ["mixed"], ["pooled"], axes=[1], keepdims=0),
        node("MatMul", ["pooled", "head"], ["y"]),
        node("Relu", ["x"], ["positive"]),
        node("NonZero", ["positive"], ["places"]),
    ]
    weights = {"filters": random(128, 3, 3, 3) / 20, "flat": np.int64([0, 0, -1]), "head": random(128, 8200) / 20}
    outputs = [value("y", ["N", 8200]), value("places", [4, None], "int64")]
    return build(nodes, [value("x", ["N", 3, "H", "W"])], outputs, weights)


def usage():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    return {"MiB": resident, "threads": len(os.listdir("/proc/self/task")), "files": len(os.listdir("/proc/self/fd"))}


class Soak:
    def __init__(self, folder):
        self.folder, self.contents, self.stop = folder, network(), threading.Event()
        self.model = porcini.load(self.contents, threads=2)
        self.cases = [(inputs, self.model.run(inputs)) for inputs in ({"x": random(*shape)} for shape in SHAPES)]
        assert_close(self.cases[-1][1], reference(self.contents, self.cases[-1][0]))
        self.model.save(folder / "saved.porcini")
        porcini.protect(self.model, folder / "protected.porcini", key=KEY)

    def load(self, turn):
        match turn % 5:
            case 0:
                return porcini.load(self.contents, threads=2)
            case 1:
                return porcini.load(self.folder / "saved.porcini", threads=2)
            case 2:
                return porcini.load(self.folder / "protected.porcini", threads=2, key=KEY)
            case 3:
                return pickle.loads(pickle.dumps(self.model))
            case _:
                return porcini.Trainer(self.model).model

    def keep_running(self, model_for, seed):
        """Returns how many runs it made."""
        choices = np.random.default_rng(seed)
        for turn in itertools.count():
            if self.stop.is_set():
                return turn
            inputs, expected = self.cases[choices.integers(len(self.cases))]
            for name, result in model_for(turn).run(inputs).items():
                assert_same(result, expected[name])

    def run(self, seconds):
        """Returns the samples of what the process used."""
        with ThreadPoolExecutor(THREADS + 1) as pool:
            sources = [lambda _: self.model] * THREADS + [self.load]
            jobs = [pool.submit(self.keep_running, source, seed) for seed, source in enumerate(sources)]
            samples = []
            try:
                while len(samples) < SAMPLES and not any(job.done() for job in jobs):
                    time.sleep(seconds / SAMPLES)
                    samples.append(usage())
            finally:
                self.stop.set()
        *runs, loads = (job.result() for job in jobs)
        print(f"{sum(runs)} runs on {len(SHAPES)} shapes and {loads} loads gave the same results.")
        assert all([*runs, loads])
        return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    with tempfile.TemporaryDirectory() as folder:
        samples = Soak(Path(folder)).run(parser.parse_args().seconds)
    for name, limit in MAX_GROWTH.items():
        quarters = [statistics.median(part) for part in np.split(np.array([it[name] for it in samples]), 4)]
        print(f"{name} in each quarter:", *(f"{quarter:.0f}" for quarter in quarters))
        # The first quarter is for each thread to meet its largest shape.
        assert quarters[-1] - max(quarters[1:-1]) <= limit, f"{name} grew"


if __name__ == "__main__":
    main()
