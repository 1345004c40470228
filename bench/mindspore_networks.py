"""Whole networks, written with MindSpore's layers. Only MindSpore's own environment can import this."""

# mypy: disable-error-code="misc"

from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops

Tensor = Any


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, then: Any = nn.ReLU) -> Any:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, "pad", kernel // 2, group=groups)
    return nn.SequentialCell(conv, nn.BatchNorm2d(outputs), then())


def classifier(channels: int, classes: int = 10) -> Any:
    return nn.SequentialCell(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(channels, classes))


class Residual(nn.Cell):
    def __init__(self, *layers: Any, shortcut: Any = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.SequentialCell(*layers), shortcut or nn.Identity()

    def construct(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Branches(nn.Cell):
    def __init__(self, *branches: Any) -> None:
        super().__init__()
        self.branches = nn.CellList(list(branches))

    def construct(self, x: Tensor) -> Tensor:
        return ops.cat([branch(x) for branch in self.branches], 1)


class Excite(nn.Cell):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(channels, 8, 1, has_bias=True), nn.Conv2d(8, channels, 1, has_bias=True)

    def construct(self, x: Tensor) -> Tensor:
        return x * ops.hardsigmoid(self.up(ops.relu(self.down(x.mean((2, 3), True)))))


class Permute(nn.Cell):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def construct(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


def resnet50() -> Any:
    layers, inputs = [unit(3, 64, 7, 2), nn.MaxPool2d(3, 2, "same")], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for index in range(count):
            stride, outputs = 2 if index == 0 and width > 64 else 1, 4 * width
            shortcut = None if index else unit(inputs, outputs, 1, stride, then=nn.Identity)
            body = unit(inputs, width, 1), unit(width, width, 3, stride), unit(width, outputs, 1, then=nn.Identity)
            layers += [Residual(*body, shortcut=shortcut), nn.ReLU()]
            inputs = outputs
    return nn.SequentialCell(*layers, classifier(inputs, 1000))


def mobilenet_v3() -> Any:
    layers, inputs = [unit(3, 16, 3, 2, then=nn.HSwish)], 16
    for outputs, kernel, stride in [(24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1), (96, 5, 2), (96, 5, 1)]:
        wide = 4 * inputs
        body = [unit(inputs, wide, 1, then=nn.HSwish), unit(wide, wide, kernel, stride, wide, nn.HSwish), Excite(wide)]
        body.append(unit(wide, outputs, 1, then=nn.Identity))
        layers += [Residual(*body)] if stride == 1 else body
        inputs = outputs
    return nn.SequentialCell(*layers, classifier(inputs))


def densenet() -> Any:
    grown = [Branches(nn.Identity(), unit(channels, 8, 3)) for channels in range(16, 48, 8)]
    return nn.SequentialCell(unit(3, 16, 3), *grown, unit(48, 24, 1), nn.AvgPool2d(2, 2), classifier(24))


def inception() -> Any:
    factored = nn.SequentialCell(nn.Conv2d(16, 8, (1, 7)), nn.ReLU(), nn.Conv2d(8, 8, (7, 1)))
    mixed = Branches(unit(16, 8, 1), unit(16, 8, 5), factored, nn.AvgPool2d(3, 1, "same"))
    return nn.SequentialCell(unit(3, 16, 3, 2), mixed, nn.ChannelShuffle(4), nn.MaxPool2d(3, 2), classifier(40))


def convnext() -> Any:
    def block() -> Any:
        mix = nn.LayerNorm((24,)), nn.Dense(24, 96), nn.GELU(False), nn.Dense(96, 24)
        return Residual(nn.Conv2d(24, 24, 7, group=24, has_bias=True), Permute(0, 2, 3, 1), *mix, Permute(0, 3, 1, 2))

    return nn.SequentialCell(nn.Conv2d(3, 24, 4, 4, has_bias=True), block(), block(), classifier(24))


def generator() -> Any:
    first = nn.Conv2dTranspose(16, 32, 4, 1, "valid"), nn.GroupNorm(4, 32), nn.LeakyReLU()
    second = nn.Conv2dTranspose(32, 16, 4, 2, "pad", 1), nn.BatchNorm2d(16), nn.PReLU(16)
    return nn.SequentialCell(*first, *second, nn.Conv2d(16, 12, 3), nn.PixelShuffle(2), nn.Tanh())


def video() -> Any:
    first = nn.Conv3d(3, 8, 3, has_bias=True), nn.BatchNorm3d(8), nn.ReLU(), nn.MaxPool3d(2, 2)
    return nn.SequentialCell(*first, nn.Conv3d(8, 8, 3), nn.ELU(), nn.AvgPool3d(2, 2), nn.Flatten(), nn.Dense(256, 5))


class VisionTransformer(nn.Cell):
    def __init__(self, width: int = 192) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, 16, 16, has_bias=True), nn.Dense(width, 10)
        self.token, self.places = (ms.Parameter(np.ones((1, count, width), np.float32)) for count in (1, 197))
        settings = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.SequentialCell([nn.TransformerEncoderLayer(width, 3, 4 * width, **settings) for _ in range(4)])

    def construct(self, image: Tensor) -> Tensor:
        x = self.patches(image).flatten(start_dim=2).swapaxes(1, 2)
        x = ops.cat([ops.tile(self.token, (x.shape[0], 1, 1)), x], 1) + self.places
        return self.head(self.layers(x)[:, 0])


class Decoder(nn.Cell):
    """A language model's layer: RMS norm, rotary positions, causal attention and a gated unit."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.qkv = nn.Embedding(50, 32), mint.nn.Linear(32, 96, bias=False)
        self.up, self.down = mint.nn.Linear(32, 128), mint.nn.Linear(64, 32)

    def norm(self, x: Tensor) -> Tensor:
        return x * mint.rsqrt(mint.mean(x * x, -1, True) + 1e-6)

    def rotate(self, x: Tensor) -> Tensor:
        angles = ops.arange(x.shape[2]).float()[:, None] * 0.1 ** ops.arange(4).float()
        a, b = x[..., :4], x[..., 4:]
        return mint.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)

    def construct(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens)
        batch, length, _ = x.shape
        q, k, v = ops.unstack(self.qkv(self.norm(x)).reshape(batch, length, 3, 4, 8).transpose(2, 0, 3, 1, 4))
        scores = mint.matmul(self.rotate(q), self.rotate(k).swapaxes(2, 3)) / 8**0.5
        scores = scores.masked_fill(ops.triu(ops.ones((length, length)), 1).bool(), -1e9)
        x = x + mint.matmul(ops.softmax(scores), v).swapaxes(1, 2).reshape(batch, length, 32)
        gate, value = ops.chunk(self.up(self.norm(x)), 2, -1)
        return ops.matmul(x + self.down(ops.silu(gate) * value), self.words.embedding_table.T)


class Speech(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.SequentialCell(nn.Conv1d(8, 16, 5, 2), nn.BatchNorm1d(16), nn.Hardtanh())
        self.gru, self.lstm, self.head = nn.GRU(16, 12, bidirectional=True), nn.LSTM(24, 12), nn.Dense(12, 9)

    def construct(self, sound: Tensor) -> Tensor:
        return ops.log_softmax(self.head(self.lstm(self.gru(self.front(sound).transpose(2, 0, 1))[0])[0]))


class Refiner(nn.Cell):
    """Loops inside loops, with branches, a `break` and a Python counter."""

    def __init__(self) -> None:
        super().__init__()
        self.even, self.odd = nn.Dense(6, 6), nn.Dense(6, 6)

    def construct(self, x: Tensor, steps: Tensor) -> Tensor:
        step, total = ops.zeros_like(steps), ops.zeros_like(x)
        while step < steps:
            x = ops.tanh(self.even(x)) if step % 2 == 0 else self.odd(x)
            while x.abs().max() > 0.5:
                x = x * 0.7
            total = total + x
            if total.abs().sum() > 1000:
                break
            step = step + 1
        if total.sum() > 0:
            return total, x
        return -total, x * 2


class Assigner(nn.Cell):
    """Writes into its own tensors."""

    def construct(self, x: Tensor) -> Tensor:
        y = x * 2
        y[0] = 1.0
        y[:, 1:3] = x[:, :2]
        y += x
        y[y > 1] = 0.5
        return y


class Sizes(nn.Cell):
    """Arithmetic on sizes that only the run knows."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.up = nn.Conv2d(3, 4, 3, 2), nn.Conv2dTranspose(4, 4, 3, 2)

    def construct(self, image: Tensor) -> Tensor:
        x = ops.ResizeBilinearV2()(self.up(self.conv(image)), image.shape[2:])
        batch, channels, height, width = x.shape
        rows = x.reshape(batch, channels, height * width)[:, :, : width // 2 + 1] / height
        if height > width:
            rows = rows + ops.ones((batch, 1, 1))
        return rows, ops.arange(width), x.flatten(start_dim=1), x[:, -1, 1:].mean(-1)


# Each input's shape. A negative size is left open in the export, and a leading `int` asks for integers.
NETWORKS: dict[str, tuple[Callable[[], Any], list[tuple[Any, ...]]]] = {
    "resnet50": (resnet50, [(1, 3, 224, 224)]),
    "mobilenet-v3": (mobilenet_v3, [(1, 3, 224, 224)]),
    "vit": (VisionTransformer, [(1, 3, 224, 224)]),
    "densenet": (densenet, [(2, 3, 32, 32)]),
    "inception": (inception, [(2, 3, 35, 35)]),
    "convnext": (convnext, [(2, 3, 32, 32)]),
    "generator": (generator, [(2, 16, 1, 1)]),
    "video": (video, [(2, 3, 8, 16, 16)]),
    "decoder": (Decoder, [(int, 2, 7)]),
    "speech": (Speech, [(2, 8, 12)]),
    "refiner": (Refiner, [(3, 6), (int,)]),
    "assigner": (Assigner, [(3, 6)]),
    "sizes": (Sizes, [(-2, 3, -11, -8)]),
    "decoder-any-length": (Decoder, [(int, -2, -7)]),
    "convnext-any-size": (convnext, [(-2, 3, -32, -24)]),
    "speech-any-batch": (Speech, [(-2, 8, 12)]),
}
