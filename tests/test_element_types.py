"""The unusual numbers and strings, through files and through Python."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import porcini
from models import build, node, parse, random, value

UNUSUAL = [
    *["bfloat16", "int2", "uint2", "int4", "uint4", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"],
    *["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"],
]
WORDS = [["cèpe", ""], ["松茸", "porcini"]]
ECHO = build([node("Identity", ["x"], ["y"])], [value("x", [2, 2], "object")], [value("y", [2, 2], "object")])


@pytest.mark.parametrize("storage", ["raw", "typed"])
@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_number_is_read_and_passed_both_ways(name, storage):
    dtype = np.dtype(getattr(ml_dtypes, name))
    x = np.array([1, -2, 0.5, 1, -1, 1, -2], np.float32)
    x = (abs(x) if name.startswith("u") or "e8m0" in name else x).astype(dtype)
    nodes = [node("Concat", ["w", "x"], ["y"], axis=0)]
    model = onnx.load_from_string(build(nodes, [value("x", [7], dtype)], [value("y", [14], dtype)], {"w": x}))
    if storage == "typed":
        model.graph.initializer[0].CopyFrom(helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(dtype), [7], x))
    y = porcini.load(model.SerializeToString()).run({"x": x})["y"]
    assert y.dtype == dtype
    assert y.astype(np.float32).tolist() == x.astype(np.float32).tolist() * 2


@pytest.mark.parametrize(
    "x", [np.array(WORDS, object), np.array(WORDS), np.char.encode(WORDS, "utf-8"), np.asfortranarray(WORDS)]
)
def test_strings_go_in_as_any_kind_of_array_and_come_out_as_objects(x):
    y = porcini.load(ECHO).run({"x": x})["y"]
    assert (y.dtype, y.tolist()) == (object, WORDS)


def test_an_object_that_is_no_string_is_refused():
    with pytest.raises(porcini.ArgumentTypeError, match="must hold strings, not int"):
        porcini.load(ECHO).run({"x": np.array([["a", 1], ["b", "c"]], object)})


@pytest.mark.parametrize("x", [np.array(WORDS, ">U9"), np.char.encode(WORDS, "utf-8"), np.asfortranarray(WORDS)])
def test_strings_in_numpy_files(x, cli):
    np.save("x.npy", x)
    cli.output("run", cli.model(ECHO), "-i", "x.npy", "-o", "out.npz")
    assert np.load("out.npz")["y"].tolist() == WORDS


@pytest.mark.parametrize(
    "first",
    [
        "a = Constant<value_ints = [0, 2]>() t = ReduceMean(x, a)",
        "t = Conv<group = 3>(x, w)",
        "t = LayerNormalization<axis = 1>(x, w3)",
    ],
    ids=["reduction", "convolution", "norm"],
)
def test_a_half_precision_result_that_the_back_end_rewrites_is_read_on(first):
    header = "(float16[2,3,4,5] x, float16[3,1,1,1] w, float16[5] w3) => (y)"
    text = f"{header} {{ {first} y = Neg(t) }}"
    inputs = {"x": random(2, 3, 4, 5), "w": random(3, 1, 1, 1), "w3": random(5)}
    halves = {name: x.astype(np.float16) for name, x in inputs.items()}
    floats = {name: x.astype(np.float32) for name, x in halves.items()}
    wide = porcini.load(parse(text.replace("float16", "float"))).run(floats)
    np.testing.assert_allclose(porcini.load(parse(text)).run(halves)["y"], wide["y"], rtol=1e-3, atol=1e-6)
