"""Trains the demo model, a small CNN that reads handwritten digits, and writes it beside this script.

    pip install torch onnx pillow scikit-learn
    python examples/digits/train.py

`model.onnx` takes `image`, float32 [batch, 1, 8, 8] from 0 (paper) to 1 (ink), and gives `probabilities`,
float32 [batch, 10]. `samples.npz` holds ten held-out images as `image`, and `labels.npy` their true digits.
`three.png` is one of them as a picture.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from the UCI Machine
Learning Repository (https://doi.org/10.24432/C50P49), as scikit-learn ships it. Its licence is CC BY 4.0
(https://creativecommons.org/licenses/by/4.0/). The samples are taken from it, with their values divided by 16.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).parent
SEED = 0
HELD_OUT = 360
EPOCHS = 30
BATCH = 32


def block(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


def train(images: Tensor, labels: Tensor) -> nn.Module:
    network = nn.Sequential(*block(1, 16), *block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(images)), BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(images[batch]), labels[batch]))
            optimizer.step()
        schedule.step()
    return network.append(nn.Softmax(dim=1)).eval()


def save_model(network: nn.Module, example: Tensor) -> None:
    torch.onnx.export(
        network,
        (example,),
        FOLDER / "model.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        do_constant_folding=False,  # Keeps the batch norms, for Porcini to fold.
        dynamo=False,  # The newer exporter stores stack traces, with their paths, in the file.
    )


def save_samples(images: Tensor, labels: Tensor) -> None:
    """The first image of each digit, in shuffled order. The model has no say in the choice."""
    chosen = [labels.tolist().index(digit) for digit in np.random.default_rng(SEED).permutation(10)]
    np.savez(FOLDER / "samples.npz", image=images[chosen].numpy())
    np.save(FOLDER / "labels.npy", labels[chosen].numpy())
    three = images[labels.tolist().index(3), 0]
    Image.fromarray((three * 255).round().byte().numpy()).save(FOLDER / "three.png")


def main() -> None:
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # The order of sums, and so the weights, would vary with the number of cores.
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target, dtype=torch.int64)
    order = torch.randperm(len(images))
    held_out, training = order[:HELD_OUT], order[HELD_OUT:]

    network = train(images[training], labels[training])
    correct = int((network(images[held_out]).argmax(dim=1) == labels[held_out]).sum())
    print(f"Held-out accuracy: {correct / HELD_OUT:.1%} ({correct} of {HELD_OUT})")

    save_model(network, images[:1])
    save_samples(images[held_out], labels[held_out])


if __name__ == "__main__":
    main()
