"""Data-parallel fine-tuning on Ray: `python examples/cluster/data_parallel.py`.

Each worker has a trainer, and takes the gradient of its share of a batch. All apply the mean, and so stay the same.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from local_cluster import WORKERS, local_cluster
from numpy.typing import NDArray

import porcini

DIGITS = Path(__file__).parent.parent / "digits"

Arrays = dict[str, NDArray[Any]]
Batch = tuple[NDArray[Any], NDArray[Any]]


def fine_tune(model: porcini.Model, batches: Iterable[Batch], **options: Any) -> tuple[porcini.Model, list[float]]:
    """The trained model, and the loss of each batch of images and labels. The options are those of `Trainer`."""
    import ray

    class Worker:
        def __init__(self, model: porcini.Model) -> None:
            self.trainer = porcini.Trainer(model, **options)

        def gradients(self, images: NDArray[Any], labels: NDArray[Any]) -> tuple[float, Arrays]:
            return self.trainer.gradients({"image": images}, labels)

        def apply(self, gradients: Arrays) -> None:
            self.trainer.apply(gradients)

        def model(self) -> porcini.Model:
            return self.trainer.model

    pickled_once, losses = ray.put(model), []
    workers: list[Any] = [ray.remote(num_cpus=1)(Worker).remote(pickled_once) for _ in range(WORKERS)]
    for images, labels in batches:
        shares = [rows for rows in np.array_split(np.arange(len(labels)), WORKERS) if rows.size]
        jobs = [
            worker.gradients.remote(images[rows], labels[rows]) for worker, rows in zip(workers, shares, strict=False)
        ]
        # Each gives a mean over its own rows, and some may have more rows than others.
        weighted = list(zip([rows.size / len(labels) for rows in shares], ray.get(jobs), strict=True))
        losses.append(sum(weight * loss for weight, (loss, _) in weighted))
        names = weighted[0][1][1]
        mean = ray.put({name: sum(weight * own[name] for weight, (_, own) in weighted) for name in names})
        ray.get([worker.apply.remote(mean) for worker in workers])
    return ray.get(workers[0].model.remote()), losses


if __name__ == "__main__":
    digits = porcini.load(DIGITS / "model.onnx", threads=1)
    mirrored = np.load(DIGITS / "samples.npz")["image"][..., ::-1], np.load(DIGITS / "labels.npy")
    with local_cluster():
        _, history = fine_tune(digits, [mirrored] * 20, optimizer="momentum", lr=1e-3)
    print(f"On mirrored digits the loss fell from {history[0]:.2f} to {history[-1]:.2f}.")
