"""The networks of the training jobs. `python -m bench.train_sources NAME FILE.onnx` makes one, and its `.pt`."""

import sys
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import timm
import torch
import transformers
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from bench.models import SEED
from bench.sources import TOKEN_AXES, export
from bench.train_jobs import JOBS


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10))


def lenet5() -> nn.Module:
    features = nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
    head = nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)
    return nn.Sequential(*features, nn.Flatten(), *head)


def folded(name: str) -> nn.Module:
    """A pretrained network with each BatchNorm folded into its convolution, so both engines train the same weights."""
    network: nn.Module = timm.create_model(name, pretrained=True).eval()
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's may hold the activation.
    assert not any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    return network.requires_grad_()  # A bias that folding makes is frozen.


def minilm() -> nn.Module:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    network: nn.Module = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    return network


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mlp": mlp,
    "lenet5": lenet5,
    "resnet18": lambda: folded("resnet18.a1_in1k"),
    "mobilenetv2": lambda: folded("mobilenetv2_100.ra_in1k"),
    "minilm": minilm,
}


def make(name: str, path: Path) -> None:
    """The ONNX file appears last, and whole, so that it marks a finished pair."""
    torch.manual_seed(SEED)
    job, network = JOBS[name], NETWORKS[name]().eval()  # Evaluation mode is what switches dropout off.
    inputs, _ = job.batches()[0]
    if job.is_text:
        inputs["attention_mask"][0, -1] = 0  # Padded, so that the trace cannot skip the mask.
    axes = dict.fromkeys(inputs, TOKEN_AXES if job.is_text else {0: "batch"}) | {"logits": {0: "batch"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(network, path.with_suffix(".pt"))
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        export(network, inputs, ["logits"], Path(scratch, path.name), axes)
        Path(scratch, path.name).replace(path)


if __name__ == "__main__":
    make(sys.argv[1], Path(sys.argv[2]))
