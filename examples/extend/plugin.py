"""Adds an operator, and a pass that fuses a pattern into it. Run it, or name it with `--plugin`."""

import numpy as np
from numpy.typing import NDArray

import porcini


def register(registry: porcini.Registry) -> None:
    @registry.op("lab::Scale", inputs=["x", "gain"], const_inputs=["gain"], infer=lambda x, **attrs: x)
    def scale(x: NDArray[np.float32], *, gain: NDArray[np.float32]) -> NDArray[np.float32]:
        return x * gain

    @registry.graph_pass("fuse-scale")
    def fuse_scale(graph: porcini.Graph) -> None:
        for found in graph.match("Mul(x, const gain)"):
            if found["gain"].ndim == 0:
                graph.replace(found.node, graph.op("lab::Scale", found["x"], found["gain"]))

    registry.schedule("begin", ["fuse-scale"])


if __name__ == "__main__":
    registry = porcini.Registry()
    register(registry)
    graph = porcini.Graph(registry)
    graph.output("y", (graph.input("x", np.float32, ["N"]) * 2).relu())
    model = graph.compile()
    print([node.op for node in model.graph.nodes], "give", model.run({"x": np.array([-1, 0.5, 2], np.float32)})["y"])
