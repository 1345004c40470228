"""Batch inference on Ray Data: `python examples/cluster/infer.py`."""

from pathlib import Path
from typing import Any

import numpy as np
from local_cluster import WORKERS, local_cluster
from numpy.typing import NDArray

import porcini

DIGITS = Path(__file__).parent.parent / "digits"

Batch = dict[str, NDArray[Any]]


def infer(model: porcini.Model, images: NDArray[Any]) -> NDArray[Any]:
    """The model's probabilities for each image, in order."""
    import ray.data

    class Classifier:
        """Each worker unpickles the model once, and keeps it for all of its batches."""

        def __init__(self, model: porcini.Model) -> None:
            self.model = model

        def __call__(self, batch: Batch) -> Batch:
            return {"row": batch["row"], **self.model.run({"image": batch["image"]})}

    rows = [{"row": row, "image": image} for row, image in enumerate(images)]
    results = ray.data.from_items(rows, override_num_blocks=2 * WORKERS).map_batches(
        Classifier, fn_constructor_args=[model], compute=ray.data.ActorPoolStrategy(size=WORKERS), batch_size=64
    )
    return np.stack([result["probabilities"] for result in sorted(results.take_all(), key=lambda it: it["row"])])


if __name__ == "__main__":
    # Ray gives each worker one CPU.
    digits = porcini.load(DIGITS / "model.onnx", threads=1)
    with local_cluster():
        print(infer(digits, np.load(DIGITS / "samples.npz")["image"]).argmax(axis=1))
