"""Fills a folder with seeds for each target: the models that the tests load, and what Porcini makes of them."""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import porcini

ROOT = Path(__file__).resolve().parent.parent
TESTS = ["classical", "control_flow", "element_types", "graph", "lite", "microsoft", "mindir", "mindir_fixtures"]
TESTS += ["onnx_operators", "quantised_models", "tflite", "tflite_operators"]
CHOSEN = "not published and not test_convert and not command"
MAX_LEN = 1 << 14
# `src/targets.rs` has the same key, and the same options for training.
KEY = b"k" * 32
TRAINING = {"optimizer": "adamw", "accumulate": 3}
TAG_LEN = 16
TYPE = r": \w+\[[^]]*]"
CONFIGS = [
    '\ufeff[compile]\r\nbegin = cse, "fold" # first\r\nend = dce\r\ndisable = simplify\r\nno_fusion = on\r\n',
    "[registry]\nfusion_blacklists = ConvBatchNormFusion; OtherFusion\ndisable_fusion = off\nplugin_path = a.so\n",
    (
        "[common_quant_param]\nquant_type = WEIGHT_QUANT\nbit_num = 8\nmin_quant_weight_size = 0\n"
        "min_quant_weight_channel = 1\nskip_quant_node = first\n"
    ),
    (
        "[common_quant_param]\nquant_type = FULL_QUANT\n[data_preprocess_param]\ncalibrate_path = x:samples\n"
        "calibrate_size = 1\ninput_type = BIN\n[full_quant_param]\nactivation_quant_method = MAX_MIN\n"
    ),
]
# The tests' own quantised models are mostly too large to mutate well.
GRID = "float s = {0.5}, uint8 z = {3}, float[2] ws = {0.1, 2}, int8[2] wz = {0, 1}, int32[2] b = {7, -9}"
FILTERS, MATRIX = "int8[2, 2, 1, 2] w = {1, -2, 3, 4, -128, 6, 7, 127}", "int8[3, 2] w = {1, -2, 3, 4, -128, 127}"
WINDOW = "<strides = [1, 2], pads = [1, 0, 0, 1], dilations = [1, 1], group = 1>"
QUANTISED = [
    f"(uint8[n, 2, 4, 5] x) => (int32 y) <{GRID}, {FILTERS}> {{ y = ConvInteger {WINDOW} (x, w, z, wz) }}",
    f"(uint8[n, 2, 4, 5] x) => (uint8 y) <{GRID}, {FILTERS}> {{ y = QLinearConv {WINDOW} (x,s,z,w,ws,wz,s,z,b) }}",
    f"(uint8[n, 3] x) => (int32 y) <{GRID}, {MATRIX}> {{ y = MatMulInteger(x, w, z, wz) }}",
    f"(uint8[n, 3] x) => (uint8 y) <{GRID}, {MATRIX}> {{ y = QLinearMatMul(x, s, z, w, ws, wz, s, z) }}",
    f"""(uint8[1, 2, 4, 5] x) => (uint8 y) <{GRID}, {FILTERS}> {{
        f = DequantizeLinear(x, s, z)  v = DequantizeLinear <axis = 0> (w, ws, wz)  c = Conv {WINDOW} (f, v)
        q = QuantizeLinear(c, s, z)  g = DequantizeLinear(q, s, z)  p = AveragePool <kernel_shape = [2, 2]> (g)
        y = QuantizeLinear(p, s, z) }}""",
    f"""(uint8[n, 4] x) => (uint8 y) <{GRID}> {{
        f = DequantizeLinear(x, s, z)  a = Add(f, f)  r = Relu(a)  y = QuantizeLinear(r, s, z) }}""",
    """(float[n, 12] x) => (float y) <uint4[12, 1] w = {1, 2, 3, 4, 5, 6}, float[2, 1] s = {1, 2}> {
        v = DequantizeLinear <axis = 0, block_size = 8> (w, s)  y = MatMul(x, v) }""",
    """(float[2, 4] x) => (float y) <float[2, 2] s = {1, 2, 3, 4}, int4[2, 2] z = {1, 2}> {
        q = QuantizeLinear <block_size = 2> (x, s, z)  y = DequantizeLinear <block_size = 2> (q, s, z) }""",
]


def add(target: str, contents: bytes) -> None:
    if len(contents) <= MAX_LEN:
        (WORK / "corpus" / target).mkdir(parents=True, exist_ok=True)
        (WORK / "corpus" / target / hashlib.sha1(contents).hexdigest()).write_bytes(contents)


def models_of_the_tests() -> set[bytes]:
    """Each test ends at its first model, since running it would only take time."""
    found = set()

    def record(source: bytes | str | Path, *_: Any, **__: Any) -> None:
        found.add(source if isinstance(source, bytes) else Path(source).read_bytes())
        pytest.skip()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(porcini, "load", record)
        pytest.main(["-qq", "--tb=no", "-k", CHOSEN, *(f"{ROOT}/tests/test_{name}.py" for name in TESTS)])
    return {model for model in found if len(model) <= MAX_LEN}


def add_model(contents: bytes) -> None:
    signatures = {b"MSL2": "lite", b"TFL3": "tflite"}
    add(signatures.get(contents[4:8], "onnx" if contents.startswith(b"\x08") else "mindir"), contents)
    with suppress(porcini.Error):
        model = porcini.load(contents, threads=1)
        # Without the results' types, which few mutations would leave true.
        add("text", re.sub(r"(?m)^ +%.*? = ", lambda names: re.sub(TYPE, "", names[0]), str(model.graph)).encode())
        model.save(SCRATCH)
        add("porcini", SCRATCH.read_bytes())
        porcini.protect(contents, SCRATCH, key=KEY, obfuscate=0.5, encrypt=False)
        add("protected", SCRATCH.read_bytes()[:-TAG_LEN])


def graphs() -> Iterator[str]:
    """The cases of the compiler's own tests."""
    cases = ROOT / "crates" / "porcini" / "tests" / "compiler"
    for path in cases.glob("passes/*.txt"):
        yield from re.findall(r"^graph\(.*?^}", path.read_text(), re.MULTILINE | re.DOTALL)
    pattern = r"^(?:reference )?(\w[\w ]*?)(?: => (\d+))? \| (.*?)(?: \| (.*))?$"
    for ops, count, listed, rest in re.findall(pattern, (cases / "operators.txt").read_text(), re.MULTILINE):
        operands = [("_" if ty == "_" else f"%x{index}", ty) for index, ty in enumerate(listed.split("; "))]
        inputs = ", ".join(f"{name}: {ty}" for name, ty in operands if ty[-1] not in "_)")
        constants = " ".join(f"{name} = const {ty}" for name, ty in operands if ty[-1] == ")")
        names, results = ", ".join(name for name, _ in operands), ", ".join(f"%y{i}" for i in range(int(count or 1)))
        for op in ops.split():
            yield f"graph({inputs}) {{ {constants} {results} = {op}({names}) {rest} return {results} }}"


def add_arrays(model: bytes) -> None:
    for dtype in ("?", "u1", ">i2", "<i8", "f2", "f4", ">f8", "U3", "S2"):
        array = np.arange(6).reshape(2, 3).astype(dtype)
        for write, value in ((np.save, array), (np.save, array.T), (np.savez, array), (np.savez_compressed, array)):
            with SCRATCH.open("wb") as file:
                write(file, value)
            add("npy", SCRATCH.read_bytes())
    trainer = porcini.Trainer(porcini.load(model), **TRAINING)
    for _ in range(5):
        trainer.save_checkpoint(SCRATCH)
        add("checkpoint", SCRATCH.read_bytes())
        trainer.step({"x": np.ones((2, 4), "f4")}, np.arange(2))
    for target in ("ckpt", "safetensors"):
        path = SCRATCH.with_suffix(f".{target}")
        porcini.load(model).save(path)
        add(target, path.read_bytes())


if __name__ == "__main__":
    WORK = Path(sys.argv[1])
    SCRATCH = WORK / "scratch.porcini"
    sys.path.insert(0, str(ROOT / "tests"))
    from models import mlp, parse

    (WORK / "samples").mkdir(parents=True, exist_ok=True)
    np.ones(4, "f4").tofile(WORK / "samples" / "0.bin")
    reported = {path.read_bytes() for path in ROOT.glob("tests/reported/*/*.onnx")}
    for contents in models_of_the_tests() | reported | {parse(text, opset=21) for text in QUANTISED}:
        add_model(contents)
    for target, texts in (("text", graphs()), ("config", CONFIGS)):
        for text in texts:
            add(target, text.encode())
    add_arrays(mlp())
    # Written last, so it shows that the seeds are complete.
    (WORK / "model.onnx").write_bytes(mlp())
