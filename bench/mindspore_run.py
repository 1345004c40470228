"""Runs an exported network in MindSpore, in its own environment, and prints the median time in milliseconds."""

import argparse
import statistics
import time
from pathlib import Path

import mindspore as ms
import numpy as np

from bench.mindspore_export import leaves
from bench.mindspore_networks import NETWORKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("outputs", type=Path, help="where to save the outputs")
    parser.add_argument("--weights", help="build the network from its source, and give it this checkpoint")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.0)
    arguments = parser.parse_args()
    ms.set_context(mode=ms.GRAPH_MODE)
    ms.device_context.cpu.op_tuning.threads_num(arguments.threads)
    if arguments.weights:
        cell = NETWORKS[arguments.folder.name][0]().set_train(False)
        assert ms.load_param_into_net(cell, ms.load_checkpoint(arguments.weights), strict_load=True) == ([], [])
    else:
        cell = ms.nn.GraphCell(ms.load(str(arguments.folder / "model.mindir")))
    inputs = [ms.Tensor(array) for array in np.load(arguments.folder / "inputs.npz").values()]
    np.savez(arguments.outputs, *leaves(cell(*inputs)))
    times: list[float] = []
    while len(times) < 5 or sum(times) < arguments.seconds:
        start = time.perf_counter()
        list(leaves(cell(*inputs)))  # Reading a result is what waits for it.
        times.append(time.perf_counter() - start)
    print(1e3 * statistics.median(times))


if __name__ == "__main__":
    main()
