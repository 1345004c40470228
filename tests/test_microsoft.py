"""The `com.microsoft` operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import porcini
from models import assert_close, build, node, random, reference, value

SIZES = {3: "batch", 5: "length", 7: "past"}
X = random(3, 5, 32)
SCALE, ZERO = np.float32(0.02), np.uint8(120)


def single(op, operands, outputs=1, fed=(0,), **attrs):
    """A model of one node, and its inputs. In those, the sizes 3, 5 and 7 are symbolic."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    inputs = {name: x for name, x in given.items() if int(name[1:]) in fed}
    weights = {name: x for name, x in given.items() if name not in inputs}
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    declared = [value(name, [SIZES.get(size, size) for size in x.shape], x.dtype) for name, x in inputs.items()]
    untyped = [value(name, None) for name in results if name]
    for output in untyped:
        output.ClearField("type")
    nodes = [node(op, names, results, domain=domain, **attrs)]
    return build(nodes, declared, untyped, weights, domains=["com.microsoft"]), inputs


def check(*args, **attrs):
    model, inputs = single(*args, **attrs)
    actual, expected = porcini.load(model).run(inputs), reference(model, inputs)
    if expected["y0"].dtype.itemsize > 1:
        assert_close(actual, expected)
        return
    # A number that is halfway between two steps may go either way.
    assert (actual["y0"].dtype, actual["y0"].shape) == (expected["y0"].dtype, expected["y0"].shape)
    steps = np.abs(actual["y0"].astype(int) - expected["y0"])
    assert steps.max() <= 1
    assert steps.mean() < 0.05


def weight(*shape, seed=1):
    return random(*shape, seed=seed) / 4


def codes(*shape, seed=0):
    return random(*shape, dtype="uint8", seed=seed)


def small(*shape, seed=1):
    """Signed weights whose products ONNX Runtime cannot saturate."""
    return random(*shape, dtype="int8", seed=seed) // 4


def scales(*shape):
    return np.abs(random(*shape, seed=4)) / 100 + np.float32(0.001)


def keep(*shape):
    mask = random(*shape, dtype="bool").astype("int32")
    mask[..., 0] = 1
    return mask


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", [None, np.int32([5, 2, 4]), np.int32([5, 3, 4, 0, 0, 0]), keep(3, 5), keep(3, 5, 5)])
def test_attention_masks(mask, unidirectional):
    check("Attention", [X, weight(32, 96), weight(96), mask], fed=(0, 3), num_heads=2, unidirectional=unidirectional)


def test_attention_variants():
    layer = [X, weight(32, 96), weight(96)]
    check("Attention", [*layer, np.int32([5, 3, 4, 1, 2, 0])], fed=(0, 3), num_heads=2)
    check("Attention", [*layer, keep(3, 12), random(2, 3, 2, 7, 16)], 2, (0, 3, 4), num_heads=2, unidirectional=1)
    check("Attention", [*layer, keep(3, 5), None, random(1, 2, 5, 5)], num_heads=2, scale=0.1, mask_filter_value=-2.0)
    check("Attention", layer, num_heads=2, qkv_hidden_sizes=[24, 24, 48])
    check("QAttention", [codes(3, 5, 32), small(32, 96), weight(96), SCALE, scales(96), keep(3, 5), ZERO], num_heads=2)


def test_multi_head_attention():
    op, bias, fed = "MultiHeadAttention", weight(96), (0, 1, 2, 4, 6, 7)
    own, other = ([random(3, length, 32, seed=seed) for seed in (1, 2)] for length in (5, 7))
    past = [random(3, 2, 7, 16, seed=seed) for seed in (3, 4)]
    check(op, [X, *other, bias, keep(3, 7), random(3, 1, 5, 7)], fed=fed, num_heads=2)
    check(op, [X, *other, None, np.int32([7, 2, 4])], fed=fed, num_heads=2)
    check(op, [X, *own, bias, keep(3, 12), None, *past], 3, fed, num_heads=2, unidirectional=1)
    check(op, [X, *past, bias], fed=fed, num_heads=2)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5, "scale": 0.4},
        {"smooth_softmax": 1},
    ],
)
@pytest.mark.parametrize(
    ("new", "past", "lengths"), [(5, 0, [5, 5, 5]), (1, 7, [8, 8, 8]), (1, 7, [8, 2, 6]), (5, 7, [12]), (1, 7, [4])]
)
def test_group_query_attention(new, past, lengths, attrs, packed):
    batch = len(lengths)
    parts = [random(batch, new, width, seed=seed) for seed, width in enumerate([128, 64, 64])]
    parts = [np.concatenate(parts, -1), None, None] if packed else parts
    cache = [random(batch, 2, past, 32, seed=seed) for seed in (3, 4)]
    tables = [np.cos(random(16, 8)), np.sin(random(16, 8))] if "do_rotary" in attrs else []
    operands = [*parts, *cache, np.int32(lengths) - 1, np.int32(max(lengths)), *tables]
    check("GroupQueryAttention", operands, 3, range(7), num_heads=4, kv_num_heads=2, **attrs)


def test_group_query_attention_with_positions_a_bias_and_sinks():
    cache = [random(3, 2, 7, 16, seed=seed) for seed in (3, 4)]
    step = [random(3, 1, 128), None, None, *cache, np.int32([7, 7, 7]), np.int32(8), weight(16, 8), random(16, 8)]
    extras = [np.int64([[2], [9], [4]]), random(3, 1, 1, 8), random(4)]
    check("GroupQueryAttention", [*step, *extras], 3, range(6), num_heads=4, kv_num_heads=2, do_rotary=1)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([2]), codes(3, 5).astype("int64") % 16])
def test_rotary_embedding(positions, interleaved):
    rest = [positions, random(16, 4, seed=1), random(16, 4, seed=2)]
    check("RotaryEmbedding", [X, *rest], fed=(0, 1), interleaved=interleaved)
    check("RotaryEmbedding", [X, *rest], fed=(0, 1), interleaved=interleaved, num_heads=2, rotary_embedding_dim=8)
    check("RotaryEmbedding", [random(3, 2, 5, 8), *rest], fed=(0, 1), interleaved=interleaved)


def test_norms():
    scale, shift, bias = (random(32, seed=seed) for seed in (1, 2, 3))
    with_sum = ["y0", "", "", "y3"]
    check("SkipLayerNormalization", [X, weight(3, 5, 32), scale, shift, bias], with_sum, (0, 1))
    check("SkipLayerNormalization", [X, weight(5, 32), scale], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", [X, weight(3, 5, 32), scale, bias], with_sum, (0, 1))
    check("SimplifiedLayerNormalization", [X, scale], 2, epsilon=0.1)
    ids, tables = codes(3, 5).astype("int32") % 8, [random(8, 32, seed=seed) for seed in (4, 5, 6)]
    mask = np.int32(np.arange(5) < [[5], [2], [3]])
    check("EmbedLayerNormalization", [ids, ids % 2, *tables, scale, shift, mask], 3, (0, 1, 7))
    check("EmbedLayerNormalization", [ids, None, *tables[:2], None, scale, shift, None, 7 - ids], 2, (0, 8))


def test_gelus():
    for op, rest in [("Gelu", []), ("BiasGelu", [random(32)]), ("FastGelu", [random(32)]), ("QuickGelu", [])]:
        check(op, [X, *rest])


def test_fused_products():
    conv = [random(3, 4, 5, 5), weight(6, 4, 3, 3), weight(6)]
    for name, parameters in [("Clip", [0.0, 0.5]), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4])]:
        check("FusedConv", conv, activation=name, activation_params=parameters)
    check("FusedConv", [*conv, random(3, 6, 5, 5)], activation="Relu", pads=[1] * 4)
    gemm = [random(3, 32), weight(8, 32), weight(8)]
    check("FusedGemm", gemm, transB=1, alpha=0.5, activation="Tanh")
    check("FusedGemm", gemm, transB=1, activation="LeakyRelu", activation_alpha=0.2)
    check("FusedMatMul", [X, weight(3, 8, 32)], transB=1, alpha=0.5)
    check("FusedMatMul", [random(4, 3, 2, 5), weight(4, 3, 2, 6)], transA=1, transBatchA=1, transBatchB=1)


@pytest.mark.parametrize("depth", [96, 72])
@pytest.mark.parametrize(
    ("bits", "zeros"), [(bits, zeros) for bits in (2, 4, 8) for zeros in (None, "packed")] + [(4, "float")]
)
def test_matmul_n_bits(bits, zeros, depth):
    zeros = {None: None, "packed": codes(6, -(-3 * bits // 8), seed=2), "float": random(6, 3) + 8}[zeros]
    operands = [weight(3, 5, depth), codes(6, 3, 4 * bits), scales(6, 3), zeros, None, weight(6)]
    check("MatMulNBits", operands, K=depth, N=6, bits=bits, block_size=32)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_large_packed_weights_stay_narrow(bits):
    operands = [random(3, 1024), codes(2048, 32, 4 * bits), scales(2048, 32)]
    model, _ = single("MatMulNBits", operands, K=1024, N=2048, bits=bits, block_size=32)
    assert [step.op for step in porcini.load(model).graph.nodes] == ["DequantizeLinear", "MatMul"]


def test_gather_block_quantized():
    op, ids = "GatherBlockQuantized", codes(3, 5).astype("int64") % 32 - 8
    for bits in (4, 8):
        for zeros in (None, codes(32, bits // 2, seed=1)):
            check(op, [codes(32, 8 * bits), ids, scales(32, 4), zeros], fed=(1,), bits=bits, block_size=16)
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        table, zeros = codes(32, 40).astype(dtype), codes(32, 3).astype(dtype)
        check(op, [table, ids, scales(32, 3), zeros], fed=(1,), block_size=16)
        check(op, [table, ids, scales(2, 40)], fed=(1,), block_size=16, quantize_axis=0)


def test_integer_products():
    a, b = codes(3, 32), small(32, 8)
    check("DynamicQuantizeMatMul", [X, b, scales(8), small(8) // 4, weight(8)])
    check("MatMulIntegerToFloat", [a, b, SCALE, scales(8), ZERO, None, weight(8)])
    gemm = [a, SCALE, ZERO, b.T, scales(8), np.zeros(8, "int8"), small(8).astype("int32") * 50]
    check("QGemm", gemm, transB=1, alpha=0.5)
    check("QGemm", [*gemm, SCALE, ZERO], transB=1)
    check("QuantizeLinear", [X, SCALE, ZERO])
    check("DequantizeLinear", [a, scales(32), codes(32)], axis=1)


@pytest.mark.parametrize("shape", [(2,), (2, 32)])
def test_dynamic_lstm(shape):
    """ONNX Runtime rounds the input and the state to 8 bits, and Porcini does not."""
    narrow = [scales(*shape) / 2, np.zeros(shape, "int8")]
    operands = [X, small(2, 32, 32), small(2, 8, 32), weight(2, 64), *[None] * 4, *narrow, *narrow]
    model, inputs = single("DynamicQuantizeLSTM", operands, 3, hidden_size=8, direction="bidirectional")
    actual = porcini.load(model).run(inputs)
    for name, expected in reference(model, inputs).items():
        assert np.linalg.norm(actual[name] - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qlinear_family(dtype):
    zero = np.array(100 if dtype == "uint8" else -9, dtype)
    a, b = ([random(3, 4, 6, 4, dtype=dtype, seed=i), np.float32(0.0213 * i), zero] for i in (1, 2))
    y = [np.float32(0.0371), zero]
    check("QLinearAdd", [*a, *b, *y])
    check("QLinearMul", [*a, *b, *y])
    check("QLinearSigmoid", [*a, *y])
    check("QLinearLeakyRelu", [*a, *y], alpha=0.2)
    check("QLinearConcat", [*y, *a, *b], fed=(2, 5), axis=1)
    check("QLinearWhere", [random(3, 4, 6, 4, dtype="bool"), *a, *b, *y])
    for opset in (11, 13):
        check("QLinearSoftmax", [*a, np.float32(1 / 256), np.array(np.iinfo(dtype).min, dtype)], axis=2, opset=opset)
    for last in (0, 1):
        check("QLinearGlobalAveragePool", [*a, *y], channels_last=last)
        check("QLinearAveragePool", [*a, *y], channels_last=last, kernel_shape=[3, 3], pads=[1] * 4)
        check("QLinearConv", [*a, small(6, 4, 3, 3), scales(6), np.zeros(6, "int8"), *y], channels_last=last)


def test_qlinear_reduce_mean():
    """ONNX Runtime defines this operator and has no kernel for it."""
    x = codes(3, 5, 9)
    model, inputs = single("QLinearReduceMean", [x, SCALE, ZERO, SCALE, ZERO], axes=[2], keepdims=0)
    np.testing.assert_array_equal(porcini.load(model).run(inputs)["y0"], x.mean(2).round())


def test_what_is_not_honoured_is_refused():
    with pytest.raises(porcini.Error, match="do_rotary"):
        porcini.load(single("Attention", [X, weight(32, 96), weight(96)], num_heads=2, do_rotary=1)[0])
    operands = [X, codes(6, 1, 16), scales(6, 1), None, np.zeros(32, "int32")]
    with pytest.raises(porcini.Error, match="g_idx"):
        porcini.load(single("MatMulNBits", operands, K=32, N=6, block_size=32)[0])


@pytest.mark.parametrize("past", [None, 0, 7])
@pytest.mark.parametrize("positions", [None, np.arange(15).reshape(3, 5)[:, ::-1].copy()])
def test_a_padded_first_prompt(past, positions):
    cache = [None if past is None else np.zeros((3, 2, past, 16), "float32")] * 2
    prompt = [random(3, 5, 128), None, None, *cache, np.int32([4, 1, 3]), np.int32(5), weight(32, 8), random(32, 8)]
    check("GroupQueryAttention", [*prompt, positions], 3, range(7), num_heads=4, kv_num_heads=2, do_rotary=1)
