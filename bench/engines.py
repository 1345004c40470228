"""The engines under test. To add one, write its loader and list it in `ENGINES`."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.models import Arrays, signature

Outputs = list[NDArray[Any]]
Run = Callable[[Arrays], Outputs]

SUBJECT = "porcini"
REFERENCE = "onnxruntime"
F32_PEERS = ("onnxruntime", "openvino", "mnn")

# What holds engines to AVX2. OpenVINO obeys oneDNN's variable; ONNX Runtime and MNN are left as they are.
AVX2_ENVIRONMENT = {"PORCINI_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


@dataclass(frozen=True)
class Engine:
    """A package, imported only by the process that runs it, and how to load a file on some threads with it."""

    package: str
    loader: Callable[[ModuleType, Path, int], Run]
    # Given the ONNX file and a scratch folder, makes the file to load. It is not timed.
    convert: Callable[[Path, Path], Path] | None = None

    def load(self, path: Path, threads: int) -> Run:
        return self.loader(import_module(self.package), path, threads)


def load_porcini(porcini: ModuleType, path: Path, threads: int, precision: str = "f32") -> Run:
    model = porcini.load(str(path), threads=threads, precision=precision)
    return lambda inputs: list(model.run(inputs).values())


def convert_to_porcini(source: Path, scratch: Path) -> Path:
    """Never cached, since the build under test must be the one that packed the weights."""
    path = scratch / f"{source.stem}.porcini"
    run_python("-m", "porcini", "compile", source, "-o", path)
    return path


def load_onnxruntime(onnxruntime: ModuleType, path: Path, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: list(session.run(None, inputs))


def load_openvino(openvino: ModuleType, path: Path, threads: int, precision: str = "f32") -> Run:
    settings = {
        "INFERENCE_PRECISION_HINT": precision,  # Left alone, it picks bf16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(inputs, share_inputs=True).values())


def load_mnn(mnn: ModuleType, path: Path, threads: int) -> Run:
    expr, (input_names, output_names) = mnn.expr, json.loads(path.with_suffix(".json").read_text())
    runtime = mnn.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    module = mnn.nn.load_module_from_file(str(path), input_names, output_names, runtime_manager=runtime)

    def variable(array: NDArray[Any]) -> Any:
        dtype, kind = (np.float32, expr.float) if array.dtype.kind == "f" else (np.int32, expr.int)
        return expr.const(array.astype(dtype, copy=False), list(array.shape), expr.NCHW, kind)

    def run(inputs: Arrays) -> Outputs:
        outputs = module.forward([variable(inputs[name]) for name in input_names])
        return [np.array(expr.convert(output, expr.NCHW).read()) for output in outputs]

    return run


def convert_to_mnn(source: Path, _scratch: Path) -> Path:
    path = source.with_suffix(".mnn")
    names = path.with_suffix(".json")  # Written last, so that it marks a finished conversion.
    if not names.exists():
        # The `mnnconvert` command wraps this call in one that sends a usage report.
        script = "import sys, _tools; _tools.mnnconvert(sys.argv)"
        run_python("-c", script, "-f", "ONNX", "--modelFile", source, "--MNNModel", path, "--bizCode", "bench")
        if not path.exists():
            raise RuntimeError("MNN could not convert it")
        names.write_text(json.dumps([list(side) for side in signature(source)]))
    return path


def run_python(*arguments: str | Path) -> None:
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr[-300:] or f"the converter exited with {result.returncode}")


ENGINES = {
    "porcini": Engine("porcini", load_porcini),
    "porcini-saved": Engine("porcini", load_porcini, convert_to_porcini),
    "porcini-fast": Engine("porcini", partial(load_porcini, precision="fast")),
    "onnxruntime": Engine("onnxruntime", load_onnxruntime),
    "openvino": Engine("openvino", load_openvino),
    "mnn": Engine("MNN", load_mnn, convert_to_mnn),
    "openvino-bf16": Engine("openvino", partial(load_openvino, precision="bf16")),
}
