"""Fine-tunes a ResNet-18 that knows ImageNet to read handwritten digits, and exports it as ONNX.

    pip install scikit-learn timm onnx
    python examples/finetune.py digits.onnx

PyTorch serves only to turn the hub's weights into an ONNX file. With such a file at hand, Porcini is all that it takes.

The weights are timm's `resnet18.a1_in1k` (Apache 2.0). The data is "Optical Recognition of Handwritten Digits" by
E. Alpaydin and C. Kaynak (1998), from the UCI Machine Learning Repository (https://doi.org/10.24432/C50P49), as
scikit-learn ships it. Its licence is CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/).
"""

import argparse
import io
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import porcini

PRETRAINED = "resnet18.a1_in1k"
SIDE = 32
CLASSES = 10
HELD_OUT = 357
BATCH = 32
EPOCHS = 3
LR = 3e-3
WARMUP = 10
SEED = 0

Samples = tuple[NDArray[Any], NDArray[Any]]


def pretrained() -> bytes:
    """The network as ONNX, with its BatchNorms kept: folded into the convolutions, they could not adapt."""
    file: Any = io.BytesIO()
    torch.onnx.export(
        timm.create_model(PRETRAINED, pretrained=True).eval(),
        (torch.zeros(1, 3, SIDE, SIDE),),
        file,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        do_constant_folding=False,
        dynamo=False,
    )
    return bytes(file.getvalue())


def digits() -> tuple[Samples, Samples]:
    """The samples to train on, and those held out: enlarged, in three channels, and from -1 to 1."""
    data = load_digits()
    images = np.kron(data.images[:, None] / 8 - 1, np.ones((1, 3, SIDE // 8, SIDE // 8))).astype(np.float32)
    held_out, training = np.split(np.random.default_rng(SEED).permutation(len(images)), [HELD_OUT])
    return (images[training], data.target[training]), (images[held_out], data.target[held_out])


def batches(samples: Samples) -> list[Samples]:
    """Those of every epoch, each epoch in an order of its own."""
    (images, labels), rng = samples, np.random.default_rng(SEED)
    orders = (rng.permutation(len(labels)) for _ in range(EPOCHS))
    return [(images[rows], labels[rows]) for order in orders for rows in np.array_split(order, len(order) // BATCH)]


def new_trainer(updates: int) -> porcini.Trainer:
    schedule = porcini.Schedule("cosine", updates, warmup=WARMUP)
    model = porcini.load(pretrained())
    return porcini.Trainer(model, optimizer="adamw", lr=LR, schedule=schedule, head=CLASSES, update_statistics=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a ResNet-18 to read handwritten digits.")
    parser.add_argument("output", type=Path, help="where to save the model, as .onnx or .porcini")
    output = parser.parse_args().output

    training, (images, labels) = digits()
    course = batches(training)
    trainer = new_trainer(len(course))
    for batch_images, batch_labels in course:
        trainer.step({"image": batch_images}, batch_labels)
        if trainer.steps % (len(course) // EPOCHS) == 0:
            loss, outputs = trainer.evaluate({"image": images}, labels)
            accuracy = np.mean(outputs["logits"].argmax(axis=1) == labels)
            print(f"After {trainer.steps} updates: held-out loss {loss:.3f}, accuracy {accuracy:.1%}", flush=True)
    trainer.save(output)


if __name__ == "__main__":
    main()
