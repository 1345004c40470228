"""The training jobs, their seeded batches, and the engines that train on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.models import FOLDER, SEED, Arrays, fetch

STEPS = 20

Batch = tuple[Arrays, NDArray[np.int64]]
Step = Callable[[Arrays, NDArray[np.int64]], float]


@dataclass(frozen=True)
class Job:
    """Plain SGD on all of a network's weights, under cross-entropy."""

    name: str
    shape: tuple[int, ...]
    classes: int
    # Low enough that rounding errors do not snowball within `STEPS`, so that the engines can be compared.
    lr: float
    is_text: bool = False

    def fetch(self) -> Path:
        """The ONNX file. The same network for PyTorch lies beside it, as `.pt`."""
        return fetch(FOLDER.with_name("train") / f"{self.name}.onnx", "bench.train_sources")

    def batches(self) -> list[Batch]:
        rng = np.random.default_rng(SEED)
        return [(self.inputs(rng), rng.integers(0, self.classes, self.shape[0])) for _ in range(STEPS)]

    def inputs(self, rng: np.random.Generator) -> Arrays:
        if not self.is_text:
            return {"x": rng.standard_normal(self.shape, dtype=np.float32)}
        ids = rng.integers(1000, 30000, self.shape)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


JOBS = {
    job.name: job
    for job in [
        Job("mlp", (32, 784), 10, 1e-1),
        Job("lenet5", (32, 1, 32, 32), 10, 1e-1),
        Job("resnet18", (16, 3, 96, 96), 1000, 1e-6),
        Job("mobilenetv2", (16, 3, 96, 96), 1000, 3e-7),
        Job("minilm", (8, 64), 2, 5e-2, is_text=True),
    ]
}


def start_porcini(job: Job, threads: int, precision: str = "f32") -> Step:
    import porcini

    model = porcini.load(job.fetch(), threads=threads, precision=precision)
    return porcini.Trainer(model, loss="cross_entropy", optimizer="sgd", lr=job.lr).step


def start_pytorch(job: Job, threads: int, fused: bool = False, channels_last: bool = False) -> Step:
    import torch

    torch.set_num_threads(threads)
    network = torch.load(job.fetch().with_suffix(".pt"), weights_only=False)  # We wrote it.
    if channels_last:
        network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), lr=job.lr, fused=fused, foreach=not fused)

    def step(inputs: Arrays, labels: NDArray[np.int64]) -> float:
        tensors = [torch.from_numpy(array) for array in inputs.values()]
        if channels_last:
            tensors = [tensor.contiguous(memory_format=torch.channels_last) for tensor in tensors]
        output = network(*tensors)
        loss = torch.nn.functional.cross_entropy(output.logits if job.is_text else output, torch.from_numpy(labels))
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        return float(loss.item())

    return step


@dataclass(frozen=True)
class Learner:
    """The modules that an engine imports, which count towards neither its time nor its memory, and how it starts."""

    modules: tuple[str, ...]
    start: Callable[[Job, int], Step]
    needs_images: bool = False

    def suits(self, job: Job) -> bool:
        return len(job.shape) == 4 or not self.needs_images


# The optimiser imports the compiler when it is first used.
PYTORCH_MODULES = ("torch", "torch._dynamo", "timm", "transformers.models.bert.modeling_bert")

SUBJECTS = {
    "porcini": Learner(("porcini",), start_porcini),
    "porcini-fast": Learner(("porcini",), partial(start_porcini, precision="fast")),
}

# Eager mode, in each of the ways that can be its fastest. The first gives the reference losses.
PEERS = {
    "pytorch": Learner(PYTORCH_MODULES, start_pytorch),
    "pytorch-fused": Learner(PYTORCH_MODULES, partial(start_pytorch, fused=True)),
    "pytorch-channels-last": Learner(PYTORCH_MODULES, partial(start_pytorch, channels_last=True), needs_images=True),
}

LEARNERS = SUBJECTS | PEERS
