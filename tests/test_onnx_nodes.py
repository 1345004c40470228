"""The ONNX standard's own node tests. A case passes, unless it is among the clear refusals or the near misses."""

import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import porcini
from models import random, reference

REFUSALS = (Path(__file__).parent / "onnx_refusals.txt").read_text().split()
MOST_REFUSALS = 17

# Their expected outputs are one draw from NumPy's generator.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")

# The cases that miss their tolerance by one rounding of a larger number, and why.
MISSES = {
    r"test_dft_inverse(_opset19)?": "it expects NumPy's rounding error, 1.9e-7, where the answer is 0",
}

with warnings.catch_warnings():
    # The suite overflows on purpose while it works out its answers.
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases(None) if not RANDOM.fullmatch(case.name)}


def value(stored):
    """What a case stores, as Porcini takes and gives it."""
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    if isinstance(stored, list):
        return [value(item) for item in stored]
    return np.asarray(stored) if isinstance(stored, np.generic) else stored


def run(case, inputs):
    feed = {declared.name: value(stored) for declared, stored in zip(case.model.graph.input, inputs, strict=False)}
    return list(porcini.load(case.model.SerializeToString(), threads=1).run(feed).values())


def check(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for item, expected_item in zip(actual, expected, strict=True):
            check(item, expected_item, case)
    elif expected.dtype.kind in "OU":
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    elif expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        # The suite's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


def marked(name):
    reasons = [reason for pattern, reason in MISSES.items() if re.fullmatch(pattern, name)]
    return pytest.param(name, marks=[pytest.mark.xfail(reason=r, raises=AssertionError, strict=True) for r in reasons])


@pytest.mark.parametrize("name", [marked(name) for name in CASES if name not in REFUSALS])
def test_passes(name):
    case = CASES[name]
    for inputs, outputs in case.data_sets:
        check(run(case, inputs), value(list(outputs)), case)


@pytest.mark.parametrize("name", REFUSALS)
def test_is_refused(name):
    with pytest.raises(porcini.UnsupportedError):
        run(CASES[name], CASES[name].data_sets[0][0])


def test_the_refusals_only_shrink():
    assert len(REFUSALS) <= MOST_REFUSALS


# An infinite slope, a place that only NaNs surround, chance, or an operand that is a count.
NO_SLOPE = re.compile(
    r"test_.*(special_values|edge_cases|near_negative_one|zero_variance|onehot|unique|range_|training_dropout).*"
)
SETTINGS = {"scales", "roi"}


def is_float(x):
    return isinstance(x, np.ndarray) and x.dtype in (np.float32, np.float64)


def gradient_cases():
    """The first and the last case of each operator that takes and gives floats, or with `ALL_GRADIENTS` set, all."""
    by_operator = {}
    for name, case in CASES.items():
        has_floats = all(any(is_float(value(x)) for x in side) for side in case.data_sets[0])
        if has_floats and name not in REFUSALS and "_expanded" not in name and not NO_SLOPE.fullmatch(name):
            by_operator.setdefault(case.model.graph.node[-1].op_type, []).append(name)
    chosen = (names if "ALL_GRADIENTS" in os.environ else {names[0], names[-1]} for names in by_operator.values())
    return sorted(name for names in chosen for name in names)


@pytest.mark.parametrize("name", gradient_cases())
def test_gradients_agree_with_differences_and_export(name, tmp_path):
    case, rng = CASES[name], np.random.default_rng(0)
    model = porcini.load(case.model.SerializeToString(), threads=1)
    feed = {x.name: value(stored) for x, stored in zip(case.model.graph.input, case.data_sets[0][0], strict=False)}
    wrt = [x.name for x in model.inputs if x.kind == "tensor" and is_float(feed[x.name]) and x.name not in SETTINGS]
    # The suite's round numbers lie on kinks.
    feed |= {key: np.array(feed[key] + rng.uniform(0.01, 0.02, feed[key].shape), feed[key].dtype) for key in wrt}
    model.check_gradient(feed, wrt)

    cotangents = {key: y for key, y in model.run(feed).items() if is_float(y)}
    gradient = model.grad(wrt, list(cotangents))
    feed |= {f"d_{key}": random(*y.shape, dtype=y.dtype) for key, y in cotangents.items()}
    gradient.save(tmp_path / "gradient.onnx")
    # ONNX Runtime lacks many operators in other types.
    if wrt and all(getattr(x, "dtype", None) in (np.float32, np.int64, np.int32, bool) for x in feed.values()):
        for actual, expected in zip(
            reference(tmp_path / "gradient.onnx", feed).values(), gradient.run(feed).values(), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max(initial=1), strict=True)
