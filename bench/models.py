"""The benchmark models and their seeded inputs. To add one, list it here and give `sources` its recipe."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".cache" / "bench" / "models"
SEED = 0


@dataclass(frozen=True)
class Model:
    """A file, which several models may share, and what to feed it."""

    source: str
    inputs: Callable[[], Arrays]

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.source}.onnx"

    def fetch(self) -> Path:
        return fetch(self.path, "bench.sources")

    def batched(self, size: int) -> Arrays | None:
        """The inputs, repeated along the first one's first axis, or `None` if the file fixes that."""
        inputs = self.inputs()
        if size == 1:
            return inputs
        axes, _ = signature(self.fetch())
        if not (batch := next(iter(axes.values()))[0]):
            return None
        return {name: np.tile(x, [size if axis == batch else 1 for axis in axes[name]]) for name, x in inputs.items()}


def fetch(path: Path, maker: str) -> Path:
    """Has the module `maker` make a file that is missing, in another process so that PyTorch never enters this one."""
    if not path.exists():
        print(f"Making {path.name}", file=sys.stderr)
        install = ["pip", "install", "--quiet", "--requirement", "bench/requirements-export.txt"]
        for command in install, [maker, path.stem, str(path)]:
            subprocess.run([sys.executable, "-m", *command], cwd=ROOT, stdout=sys.__stderr__, check=True)
    return path


def signature(path: Path) -> tuple[dict[str, list[str]], list[str]]:
    """A file's inputs, with a name for each axis that is empty if its size is fixed, and its outputs."""
    import onnx  # Only here, to keep it out of the processes that are measured.

    graph = onnx.load(path, load_external_data=False).graph
    weights = {weight.name for weight in graph.initializer}
    inputs = {x.name: [axis.dim_param for axis in x.type.tensor_type.shape.dim] for x in graph.input}
    return {name: axes for name, axes in inputs.items() if name not in weights}, [y.name for y in graph.output]


def noise(name: str, *shape: int) -> Arrays:
    return {name: np.random.default_rng(SEED).standard_normal(shape, dtype=np.float32)}


def image() -> Arrays:
    return noise("pixel_values", 1, 3, 224, 224)


def tokens(*lengths: int) -> Arrays:
    """A batch with one row of ordinary words for each length, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return {"input_ids": np.random.default_rng(SEED).integers(1000, 30000, mask.shape) * mask, "attention_mask": mask}


def typed_tokens(*lengths: int) -> Arrays:
    batch = tokens(*lengths)
    return batch | {"token_type_ids": np.zeros_like(batch["input_ids"])}


def phonemes(length: int) -> Arrays:
    return {
        "input": np.random.default_rng(SEED).integers(1, 130, (1, length)),
        "input_lengths": np.array([length], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # No noise, so that the engines can be compared.
    }


def text_step(layers: int, heads: int, new: int = 1, past: int = 77) -> Arrays:
    """Some new tokens for a decoder, with a key-value cache of `past` earlier ones."""
    rng = np.random.default_rng(SEED)
    return {
        "input_ids": rng.integers(1000, 30000, (1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
        **{f"past.{i}": rng.standard_normal((1, heads, past, 64), dtype=np.float32) for i in range(2 * layers)},
    }


def whisper_step() -> Arrays:
    return {"input_ids": np.random.default_rng(SEED).integers(1000, 30000, (1, 9))} | noise("audio", 1, 1500, 384)


def kokoro_phonemes(length: int) -> Arrays:
    ids = np.random.default_rng(SEED).integers(16, 150, (1, length))
    return {"input_ids": ids, "style": noise("style", 1, 256)["style"] / 10, "speed": np.ones(1, np.float32)}


def silero_files() -> list[Path]:
    """The models in the `silero-vad` package, the main one first."""
    return sorted(Path(str(file.locate())) for file in metadata.files("silero-vad") or [] if file.suffix == ".onnx")


def speech_frame() -> Arrays:
    return noise("input", 1, 576) | {"state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


# The timm architecture, and the height and width that it is given: odd ones, where it allows them.
FAMILIES = {
    "efficientnet": ("efficientnet_b0", 237, 251),
    "mobilenetv3": ("mobilenetv3_large_100", 201, 233),
    "regnet": ("regnety_008", 217, 229),
    "convnext": ("convnext_nano", 228, 196),
    "densenet": ("densenet121", 211, 227),
    "inception": ("inception_v3", 299, 283),
    "resnext": ("resnext26ts", 231, 215),
    "vgg": ("vgg11_bn", 224, 224),
    "swin": ("swin_tiny_patch4_window7_224", 224, 224),
    "mobilevit": ("mobilevit_xs", 256, 256),
    "poolformer": ("poolformer_s12", 205, 221),
    "mixer": ("mixer_s16_224", 224, 224),
}


def picture(height: int, width: int) -> Callable[[], Arrays]:
    return lambda: noise("pixel_values", 1, 3, height, width)


# The models that the speed was tuned on.
MAIN = {
    "mlp": Model("mlp", lambda: noise("x", 1, 32)),
    "resnet18": Model("resnet18", image),
    "resnet50": Model("resnet50", image),
    "mobilenetv2": Model("mobilenetv2", image),
    "minilm-16": Model("minilm", lambda: typed_tokens(16)),
    "minilm-128": Model("minilm", lambda: typed_tokens(128)),
    "minilm-int8": Model("minilm-int8", lambda: typed_tokens(128)),
    "distilbert": Model("distilbert", lambda: tokens(128)),
    "vit": Model("vit", image),
    "whisper-encoder": Model("whisper-encoder", lambda: noise("input_features", 1, 80, 3000)),
    "piper": Model("piper", lambda: phonemes(80)),
}

# Other families, which show whether it carries over.
WIDE = {
    **{family: Model(family, picture(*size)) for family, (_, *size) in FAMILIES.items()},
    "detr": Model("detr", picture(333, 417)),
    "kokoro": Model("kokoro", lambda: kokoro_phonemes(23)),
    "silero-vad": Model("silero-vad", speech_frame),
    "whisper-decoder": Model("whisper-decoder", whisper_step),
    "distilgpt2": Model("distilgpt2", lambda: text_step(6, 12)),
    "smollm2": Model("smollm2", lambda: text_step(30, 3)),
}

# The same vision families through PyTorch's newer exporter.
DYNAMO = {f"{family}-dynamo": Model(f"{family}-dynamo", WIDE[family].inputs) for family in FAMILIES}

SUITES = {"main": MAIN, "wide": WIDE, "dynamo": DYNAMO}
MODELS = MAIN | WIDE | DYNAMO
