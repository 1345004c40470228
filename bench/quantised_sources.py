"""Quantises benchmark models with ONNX Runtime's tools. `python -m bench.quantised_sources NAME FILE` makes one."""

import sys
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench.models import MODELS
from bench.samples import Reader, data

# The defaults are signed activations, and one scale for a layer. Unsigned ones are what ONNX Runtime runs fastest.
BY_CHANNEL = {"per_channel": True, "activation_type": QuantType.QUInt8}


def make(name: str, path: Path) -> None:
    source, form, *options = name.split("-")
    draft, floats = path.with_suffix(".draft"), MODELS[source].fetch()
    if form == "qdq":
        samples = Reader(data(source)[0])
        quantize_static(floats, draft, samples, **({} if options else BY_CHANNEL))
    else:
        level = 4 if options == ["int8"] else None  # It lets an engine quantise the activations.
        quantiser = MatMulNBitsQuantizer(onnx.load(floats), block_size=32, is_symmetric=True, accuracy_level=level)
        quantiser.process()
        onnx.save(quantiser.model.model, draft, format="protobuf")
    draft.replace(path)


if __name__ == "__main__":
    make(sys.argv[1], Path(sys.argv[2]))
