"""Quantises benchmark models with ONNX Runtime's tools. `python -m bench.quantised_sources NAME FILE` makes one."""

import sys
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.models import MODELS, Arrays
from bench.photographs import photographs


class Samples:
    """A reader of calibration data."""

    def __init__(self, samples: list[Arrays]) -> None:
        self.rest = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self.rest, None)


def make(name: str, path: Path) -> None:
    """Unsigned activations and signed weights are what ONNX Runtime runs fastest."""
    source, form, *options = name.split("-")
    draft, floats = path.with_suffix(".draft"), MODELS[source].fetch()
    if form == "qdq":
        samples = Samples([{"pixel_values": image[None]} for image in photographs()[:-1]])
        quantize_static(floats, draft, samples, per_channel=not options, activation_type=QuantType.QUInt8)
    else:
        level = 4 if options == ["int8"] else None  # It lets an engine quantise the activations.
        quantiser = MatMulNBitsQuantizer(onnx.load(floats), block_size=32, is_symmetric=True, accuracy_level=level)
        quantiser.process()
        onnx.save(quantiser.model.model, draft, format="protobuf")
    draft.replace(path)


if __name__ == "__main__":
    make(sys.argv[1], Path(sys.argv[2]))
