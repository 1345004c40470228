"""Real photographs and text, to calibrate a quantiser on and to measure it by."""

from importlib import metadata
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image
from tokenizers import Tokenizer

from bench.models import SEED, Arrays

SAMPLES = 32

# No photograph is in both parts. They come with scikit-image and scikit-learn, whose documentation credits them.
PHOTOGRAPHS = (
    ["astronaut.png", "coffee.png", "china.jpg", "ihc.png", "camera.png", "grass.png", "hubble_deep_field.jpg"],
    ["chelsea.png", "flower.jpg", "motorcycle_left.png", "rocket.jpg", "coins.png", "brick.png", "retina.jpg"],
)


def crops(names: list[str]) -> list[Arrays]:
    """Squares from the photographs, prepared as for ImageNet."""
    files = {file.name: file for package in ("scikit-image", "scikit-learn") for file in metadata.files(package) or []}
    rng, samples = np.random.default_rng(SEED), []
    for index in range(SAMPLES):
        image = Image.open(str(files[names[index % len(names)]].locate())).convert("RGB")
        side = int(min(image.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in image.size)
        pixels = np.asarray(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        scaled = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        samples.append({"pixel_values": np.ascontiguousarray(scaled.transpose(2, 0, 1)[None], np.float32)})
    return samples


def paragraphs(names: list[str]) -> list[Arrays]:
    """Paragraphs of Python's language reference, as tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)
    texts = sorted({text for name in names for text in topics[name].split("\n\n") if len(text.split()) > 25})
    chosen = np.random.default_rng(SEED).choice(len(texts), SAMPLES, replace=False)
    rows = (np.array([tokenizer.encode(texts[index]).ids], np.int64) for index in chosen)
    return [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in rows]


def data(name: str) -> tuple[list[Arrays], list[Arrays]]:
    """The samples to calibrate on, and those that are held out."""
    if name == "minilm":
        return paragraphs(["types", "compound"]), paragraphs(["formatstrings", "debugger", "execmodel"])
    return crops(PHOTOGRAPHS[0]), crops(PHOTOGRAPHS[1])


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc, unused-ignore]
    def __init__(self, samples: list[Arrays]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self.samples, None)
