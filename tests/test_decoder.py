"""Decoding with a cache that stays in place, against ONNX Runtime fed its own copies of it."""

import subprocess
import sys

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import porcini
from models import ROOT, assert_close, build, mlp, node, random, reference, value

WORDS, HEADS, SIZE = 11, 4, 8


def language_model(shared_heads=2, is_plain=True):
    """One layer of grouped attention. Unless it is plain, an extra step keeps attention from being recognised."""
    nodes = [node("Gather", ["table", "input_ids"], ["x"])]
    for part in "qkv":
        nodes += [
            node("MatMul", ["x", f"w{part}"], [f"{part}_rows"]),
            node("Reshape", [f"{part}_rows", "split"], [f"{part}_split"]),
            node("Transpose", [f"{part}_split"], [part], perm=[0, 2, 1, 3]),
        ]
    for part in "kv":
        nodes += [
            node("Concat", [f"past_{part}", part], [f"present_{part}"], axis=-2),
            node("Unsqueeze", [f"present_{part}", "two"], [f"{part}_groups"]),
            node("Expand", [f"{part}_groups", "repeat"], [f"{part}_repeated"]),
            node("Shape", [f"present_{part}"], [f"{part}_batch"], end=1),
            node("Shape", [f"present_{part}"], [f"{part}_rest"], start=2),
            node("Concat", [f"{part}_batch", "heads", f"{part}_rest"], [f"{part}_shape"], axis=0),
            node("Reshape", [f"{part}_repeated", f"{part}_shape"], [f"{part}_all"]),
        ]
    nodes += [
        node("Transpose", ["k_all"], ["columns"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", "columns"], ["products"]),
        node("Identity" if is_plain else "Tanh", ["products"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=-1),
        node("MatMul", ["weights", "v_all"], ["attended"]),
        node("Transpose", ["attended"], ["by_token"], perm=[0, 2, 1, 3]),
        node("Reshape", ["by_token", "merge"], ["hidden"]),
        node("MatMul", ["hidden", "head"], ["logits"]),
    ]
    weights = {
        "table": random(WORDS, 16),
        "wq": random(16, HEADS * SIZE, seed=1) / 8,
        "wk": random(16, shared_heads * SIZE, seed=2) / 4,
        "wv": random(16, shared_heads * SIZE, seed=3) / 4,
        "head": np.round(random(HEADS * SIZE, WORDS, seed=4) * 16) / 64,  # These fit a bf16, and are kept so.
        "split": [0, 0, -1, SIZE],
        "merge": [0, 0, HEADS * SIZE],
        "two": [2],
        "heads": [HEADS],
        "repeat": [1, 1, HEADS // shared_heads, 1, 1],
    }
    inputs = [value("input_ids", ["batch", "new"], "int64")]
    inputs += [value(f"past_{part}", ["batch", shared_heads, "past", SIZE]) for part in "kv"]
    outputs = [value(name, None) for name in ("present_k", "logits", "present_v")]
    return build(nodes, inputs, outputs, weights)


def steps(model, batches, shared_heads=2):
    """ONNX Runtime's logits for each batch of tokens in turn."""
    cache = {f"past_{part}": np.zeros((len(batches[0]), shared_heads, 0, SIZE), np.float32) for part in "kv"}
    for ids in batches:
        outputs = reference(model, {"input_ids": ids} | cache)
        cache = {f"past_{part}": outputs[f"present_{part}"] for part in "kv"}
        yield {"logits": outputs["logits"]}


def tokens(batch, *lengths):
    return [np.random.default_rng(seed).integers(0, WORDS, (batch, length)) for seed, length in enumerate(lengths)]


@pytest.mark.parametrize(("batch", "shared_heads", "is_plain"), [(1, 2, True), (3, 4, True), (2, 1, False)])
def test_steps_agree_as_the_cache_outgrows_its_room(batch, shared_heads, is_plain):
    model, batches = language_model(shared_heads, is_plain), tokens(batch, 5, 1, 1, 248, 1, 1, 2, 900, 1)
    decoder = porcini.load(model).decoder()
    assert [[info.name for info in side] for side in (decoder.inputs, decoder.outputs)] == [["input_ids"], ["logits"]]
    for ids, expected in zip(batches, steps(model, batches, shared_heads), strict=True):
        assert_close(decoder.step({"input_ids": ids}), expected)
    assert decoder.length == 1160


def test_a_copy_and_a_truncation_go_their_own_ways(tmp_path):
    model, (prompt, left, right) = language_model(), tokens(1, 6, 2, 3)
    porcini.load(model).save(tmp_path / "m.porcini")
    decoder = porcini.load(tmp_path / "m.porcini").decoder()
    decoder.step({"input_ids": prompt})
    other = decoder.copy()
    decoder.step({"input_ids": left})
    *_, expected = steps(model, [prompt, right])
    assert_close(other.step({"input_ids": right}), expected)
    decoder.truncate(6)
    assert_close(decoder.step({"input_ids": right}), expected)
    decoder.truncate()
    assert_close(decoder.step({"input_ids": tokens(2, 4)[0]}), next(steps(model, tokens(2, 4))))


def test_a_refused_step_leaves_the_cache_as_it_was():
    model, batches = language_model(), tokens(1, 3, 1)
    decoder = porcini.load(model).decoder()
    decoder.step({"input_ids": batches[0]})
    for bad in ({"input_ids": np.array([[WORDS]])}, {"input_ids": tokens(2, 1)[0]}, {}):
        with pytest.raises(porcini.Error):
            decoder.step(bad)
    assert_close(decoder.step({"input_ids": batches[1]}), list(steps(model, batches))[1])


def test_a_model_without_a_cache_is_refused():
    with pytest.raises(porcini.UnsupportedError, match="no key-value cache"):
        porcini.load(mlp()).decoder()


def test_the_example_generates_the_likeliest_words(tmp_path):
    model, words = language_model(), [f"w{index}" for index in range(WORDS)]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "model.onnx").write_bytes(model)
    batches = [np.array([[3, 7]])]
    for _ in range(5):
        batches.append(list(steps(model, batches))[-1]["logits"][:, -1:].argmax(-1))
    call = [sys.executable, ROOT / "examples/generate.py", "model.onnx", "tokenizer.json", "w3 w7", "--tokens=5"]
    text = subprocess.run(call, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert text.split() == [words[index] for index in np.hstack(batches)[0]]
