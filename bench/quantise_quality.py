"""Compares Porcini's quantiser with ONNX Runtime's: the error on data that neither has seen, and the file's size."""

import argparse
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import version_converter
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import porcini
from bench.models import MODELS, Arrays
from bench.samples import SAMPLES, Reader, data

OPSET = 21

Quantiser = Callable[[Path, Path, list[Arrays]], object]


def their_static(method: str, source: Path, target: Path, samples: list[Arrays]) -> None:
    # The percentile calibrator stacks its samples, so they must have one shape.
    length = min(x.shape[-1] for sample in samples for x in sample.values())
    alike = [{name: x[..., :length] for name, x in sample.items()} for sample in samples]
    quantization.quantize_static(
        source,
        target,
        Reader(samples if method == "MinMax" else alike),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
        op_types_to_quantize=["MatMul", "Gather"] if "input_ids" in samples[0] else None,
        extra_options={"MatMulConstBOnly": True},
    )


def their_dynamic(source: Path, target: Path, _: list[Arrays]) -> None:
    quantization.quantize_dynamic(source, target, per_channel=True)


def their_weights(
    bits: int, block_size: int, operators: tuple[str, ...], source: Path, target: Path, _: list[Arrays]
) -> None:
    quantiser = MatMulNBitsQuantizer(
        onnx.load(source), bits=bits, block_size=block_size, op_types_to_quantize=operators
    )
    quantiser.process()
    onnx.save(quantiser.model.model, target)


# Each mode's arguments for Porcini, and ONNX Runtime's ways to do the same. It has none for a convolution's weights.
MODES: dict[str, tuple[str, int, dict[str, Quantiser]]] = {
    "static": ("static", 8, {method: partial(their_static, method) for method in ("MinMax", "Percentile")}),
    "dynamic": ("dynamic", 8, {"per channel": their_dynamic}),
    "weights-8": ("weights", 8, {"blocks of 128, float embeddings": partial(their_weights, 8, 128, ("MatMul",))}),
    "weights-4": (
        "weights",
        4,
        {
            "blocks of 32": partial(their_weights, 4, 32, ("MatMul", "Gather")),
            "blocks of 128, float embeddings": partial(their_weights, 4, 128, ("MatMul",)),
        },
    ),
}


def outputs(path: Path, samples: list[Arrays]) -> np.ndarray:
    """ONNX Runtime runs every file, with the options that keep its own shortcuts out of the error."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, sample)[0].ravel() for sample in samples]).astype(np.float64)


def rows(name: str, modes: list[str], scratch: Path) -> Iterator[list[str]]:
    source = next(model for model in MODELS.values() if model.source == name).fetch()
    (seen, held_out), target = data(name), scratch / "quantised.onnx"
    expected = outputs(source, held_out)
    # ONNX Runtime's quantiser keeps a file's opset, and its finer scales need a later one than the files have.
    upgraded = scratch / "upgraded.onnx"
    onnx.save(version_converter.convert_version(onnx.load(source), OPSET), upgraded)

    def error(actual: np.ndarray) -> str:
        return f"{np.linalg.norm(actual - expected) / np.linalg.norm(expected):.4f}"

    def shrinkage(path: Path) -> str:
        return f"{source.stat().st_size / path.stat().st_size:.2f}"

    for label in modes:
        mode, bits, peers = MODES[label]
        model, _ = porcini.quantize(source, target, mode, bits, seen if mode == "static" else None)
        onnx.checker.check_model(target, full_check=True)
        model.save(scratch / "quantised.porcini")
        own = np.concatenate([next(iter(model.run(sample).values())).ravel() for sample in held_out])
        sizes = f"{shrinkage(target)} / {shrinkage(scratch / 'quantised.porcini')}"
        yield [name, label, "Porcini", f"{error(outputs(target, held_out))} / {error(own)}", sizes]
        for peer, quantise in peers.items() if mode != "weights" or name == "minilm" else ():
            with redirect_stdout(sys.stderr):
                quantise(upgraded, target, seen)
            yield [name, label, f"ONNX Runtime, {peer}", error(outputs(target, held_out)), shrinkage(target)]


def main() -> None:
    names = ["resnet18", "resnet50", "mobilenetv2", "minilm"]
    parser = argparse.ArgumentParser(prog="bench/run --quantise", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {' '.join(names)}")
    parser.add_argument("--mode", action="append", choices=MODES, help="default: all")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in names]:
        parser.error(f"no model named {', '.join(unknown)}; choose from {', '.join(names)}")
    logging.disable(logging.WARNING)

    print(f"The error is relative L2, against the float model, on {SAMPLES} held-out samples.")
    print("For Porcini it is given as run by ONNX Runtime / by Porcini, and the size for .onnx / .porcini.\n")
    print("| Model | Mode | Quantiser | Error | Times smaller |\n| --- | --- | --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.models or names:
            for row in rows(name, arguments.mode or list(MODES), Path(scratch)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
