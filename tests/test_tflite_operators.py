"""Each TFLite operator agrees with LiteRT's reference kernels."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import porcini
from tflite_models import PLAIN, Net, T, check, const, single, state

rng = np.random.default_rng(7)
CASES = []


def w(*shape):
    return (rng.standard_normal(shape) / 2).astype("f4")


def x(*shape):
    return T(w(*shape) * 4)


def positive(*shape):
    return T(np.abs(w(*shape)) + np.float32(0.1))


def ints(low, high, *shape, dtype="i4"):
    return rng.integers(low, high, shape).astype(dtype)


def flags(*shape):
    return T(rng.random(shape) < 0.5)


def q(*shape, dtype="i1", scale=0.047, zero=-9):
    limits = np.iinfo(dtype)
    return T(ints(limits.min, limits.max + 1, *shape, dtype=dtype), scale, zero + 128 * (dtype == "u1"))


def grid(dtype="i1", scale=0.047, zero=-9):
    return T(dtype, scale, zero + 128 * (dtype == "u1"))


def qw(*shape, axis=None, dtype="i1"):
    """A quantised weight, with a scale for each entry along `axis`."""
    if dtype == "u1":
        return const(ints(0, 256, *shape, dtype=dtype), 0.0031, 121)
    scales = 0.0031 if axis is None else rng.uniform(0.001, 0.004, shape[axis])
    return const(ints(-127, 128, *shape, dtype=dtype), scales, axis=axis or 0)


def weighted(*shape, axis=None, dtype="i1", outputs=None, scale=0.047):
    weight = qw(*shape, axis=axis, dtype=dtype)
    return weight, const(ints(-3000, 3000, outputs or shape[0]), np.multiply(weight.scale, scale))


def case(op, *inputs, steps=0, **options):
    CASES.append(pytest.param(op, inputs, steps, options, id=f"{op}-{len(CASES)}"))


for op in ["ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU"]:
    case(op, x(3, 7))
for op in ["RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"]:
    case(op, x(3, 7))
for op in ["LOG", "RSQRT", "SQRT", "L2_NORMALIZATION", "MATRIX_DIAG"]:
    case(op, positive(3, 7))
for op in ["ADD", "SUB", "MUL", "DIV"]:
    case(op, x(2, 3, 4), x(3, 1), fusedActivationFunction=2)
for op in ["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU", "FLOOR_DIV", "FLOOR_MOD", "POW"]:
    case(op, positive(2, 3, 4) if op == "POW" else x(2, 3, 4), x(3, 4))
for op in ["ADD", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR"]:
    case(op, T(ints(-50, 50, 5, 4)), [3, -4, 7, -1], out="i4")
for op in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
    case(op, T(ints(0, 3, 4, 5)), T(ints(0, 3, 5)), out="?")
case("RIGHT_SHIFT", T(ints(-500, 500, 4)), [0, 1, 3, 7], out="i4")
case("LOGICAL_AND", flags(9), flags(9), out="?")
case("LOGICAL_OR", flags(9), flags(9), out="?")
case("LOGICAL_NOT", flags(9), out="?")
case("ADD_N", x(5), x(5), x(5))
case("ATAN2", x(40), x(40))
case("GELU", x(30), approximate=True)
case("LEAKY_RELU", x(30), alpha=0.3)
case("SOFTMAX", x(3, 7), beta=0.7)
case("FAKE_QUANT", x(30), min=-1.1, max=2.0, numBits=8)
case("CAST", x(9), out="i4")
case("BITCAST", x(9), out="i4")
case("SELECT", flags(3), x(3, 4), x(3, 4))
case("SELECT_V2", flags(4), x(3, 4), x(3, 1))

for padding in (0, 1):
    window = {"padding": padding, "strideH": 2, "strideW": 1, "fusedActivationFunction": 3 * padding}
    dilated = window | {"dilationWFactor": 2}
    case("CONV_2D", x(2, 8, 9, 6), w(4, 3, 2, 6), w(4), **dilated)
    case("CONV_2D", x(2, 8, 9, 6), w(4, 3, 3, 3), w(4), **window)
    case("DEPTHWISE_CONV_2D", x(2, 8, 9, 3), w(1, 3, 2, 6), w(6), depthMultiplier=2, **dilated)
    case("CONV_3D", x(1, 5, 6, 7, 2), w(2, 3, 2, 2, 4), w(4), strideD=3, **dilated)
    case("TRANSPOSE_CONV", [2, 7 + 2 * padding, 5 + padding, 4], w(4, 3, 2, 3), x(2, 4, 5, 3), w(4), **window)
    case("TRANSPOSE_CONV", [2, 8 + 2 * padding, 5 + padding, 4], w(4, 3, 2, 3), x(2, 4, 5, 3), **window)
    late = T(np.array([2, 7 + 3 * padding, 5 + padding, 4], "i4"))
    case("TRANSPOSE_CONV", late, w(4, 3, 2, 3), x(2, 4, 5, 3), w(4), **window)
    sizes = [1, 6, 8 + padding, 5 + padding, 4]
    case("CONV_3D_TRANSPOSE", sizes, w(2, 3, 2, 4, 3), x(1, 3, 4, 5, 3), w(4), strideD=2, **window)
    for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"]:
        case(op, x(2, 8, 9, 3), filterHeight=3, filterWidth=2, **window)
    for dtype, axis in [("i1", None), ("i1", 0), ("u1", None)]:
        image, out = q(2, 12, 13, 8, dtype=dtype), grid(dtype, 0.09)
        case("CONV_2D", image, *weighted(16, 3, 2, 8, axis=axis, dtype=dtype), out=out, **dilated)
        layer = weighted(1, 3, 2, 16, axis=None if axis is None else 3, dtype=dtype, outputs=16)
        case("DEPTHWISE_CONV_2D", image, *layer, out=out, depthMultiplier=2, **dilated)
        weight, bias = weighted(4, 3, 2, 8, axis=axis, dtype=dtype)
        case("TRANSPOSE_CONV", [2, 24 + padding, 13 + padding, 4], weight, image, bias, out=out, **window)
        for op in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]:
            case(op, image, out=grid(dtype), filterHeight=3, filterWidth=2, **window)
    case("CONV_2D", x(2, 8, 9, 6), qw(4, 3, 2, 6, axis=0 if padding else None), w(4), **window)
    case("DEPTHWISE_CONV_2D", x(2, 8, 9, 6), qw(1, 3, 2, 6, axis=3), w(6), depthMultiplier=1, **window)
    case("FULLY_CONNECTED", x(2, 3, 8), w(5, 8), w(5), keepNumDims=padding, fusedActivationFunction=padding)
    case("BATCH_MATMUL", x(2, 1, 4, 4), x(3, 4, 4), adjX=padding, adjY=1 - padding)
    case("BATCH_MATMUL", x(2, 3, 8), qw(8, 5), asymmetricQuantizeInputs=padding)
    for axis in (None, 0):
        case("FULLY_CONNECTED", x(3, 16), qw(8, 16, axis=axis), w(8), asymmetricQuantizeInputs=padding)
        case("FULLY_CONNECTED", q(90, 16), *weighted(40, 16, axis=axis), out=grid(), fusedActivationFunction=padding)
case("FULLY_CONNECTED", x(2, 3, 4), x(5, 6), None)
case("FULLY_CONNECTED", q(90, 16, dtype="u1"), *weighted(40, 16, dtype="u1"), out=grid("u1"))
nibbles = const(ints(0, 256, 8 * 8, dtype="u1"), 0.02, shape=[8, 16], type=17)
case("FULLY_CONNECTED", q(3, 16), nibbles, None, out=grid())
wide = T(ints(-30000, 30000, 3, 16, dtype="i2"), 1e-4)
case("FULLY_CONNECTED", wide, qw(8, 16), const(ints(-9999, 9999, 8, dtype="i8"), 3.1e-7), out=T("i2", 2e-4), steps=1)
case("BATCH_MATMUL", q(2, 30, 8), q(2, 8, 30, zero=4), out=grid(scale=0.6))
for corners, half in [(0, 0), (1, 0), (0, 1)]:
    for op in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
        how = {"alignCorners": corners, "halfPixelCenters": half}
        case(op, x(2, 4, 9, 3), [7, 6], **how)
        case(op, x(1, 4, 3, 2), [8, 12], **how)
        case(op, x(1, 14, 2, 1), [46 - corners, 41], **how)
        case(op, x(1, 14, 2, 1), T(np.array([46 - corners, 41], "i4")), **how)
        case(op, q(1, 9, 8, 3), [67, 5], out=grid(), **how)
        case(op, q(1, 9, 8, 3, dtype="u1"), [67, 5], out=grid("u1"), steps=int("BILINEAR" in op), **how)

for dtype in ("i1", "u1"):
    a, b, out = q(60, 50, dtype=dtype), q(60, 50, dtype=dtype, scale=0.031, zero=17), grid(dtype, 0.071, 5)
    for op in ["ADD", "SUB", "MUL", "PRELU"]:
        case(op, a, b, out=out)
    for op in ["RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH", "QUANTIZE"]:
        case(op, a, out=out)
    case("LEAKY_RELU", a, out=out, alpha=0.2)
    case("QUANTIZE", x(500), out=out)
    case("DEQUANTIZE", a)
    case("LOGISTIC", a, out=grid(dtype, 1 / 256, -128))
    case("TANH", a, out=grid(dtype, 1 / 128, 0))
    case("SOFTMAX", a, out=grid(dtype, 1 / 256, -128), beta=1.0, steps=1)
    case("MEAN", q(2, 7, 7, 300, dtype=dtype), [1, 2], out=grid(dtype, 0.01), keepDims=True)
    case("SUM", a, [1], out=grid(dtype, 0.5))
    case("PAD", a, [[1, 2], [0, 3]], out=grid(dtype))
    case("REDUCE_MAX", a, [1], out=grid(dtype))
    case("ARG_MAX", a, [1], out="i4", outputType=2)
case("SQUARED_DIFFERENCE", q(60, 50), q(50, scale=0.031, zero=17), out=grid(scale=0.3, zero=-128))
case("QUANTIZE", q(300, dtype="u1"), out=grid())
case("CONCATENATION", q(3, 4, dtype="u1"), q(3, 2, dtype="u1", scale=0.02), out=grid("u1"), axis=1)

for op in ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"]:
    case(op, x(2, 3, 4), [0, -1, 2], keepDims=op == "SUM")
case("REDUCE_ANY", flags(9, 2), [1], out="?")
case("REDUCE_ALL", flags(9, 2), [1], out="?")
case("ARG_MIN", x(3, 5), [0], out="i8", outputType=4)
case("CUMSUM", x(3, 5), np.int32(1), exclusive=True, reverse=True)

case("BATCH_TO_SPACE_ND", x(12, 3, 4, 2), [2, 3], [[1, 0], [2, 1]])
case("SPACE_TO_BATCH_ND", x(2, 5, 6, 2), [2, 3], [[1, 0], [2, 1]])
case("SPACE_TO_BATCH_ND", q(2, 5, 2), [2], [[1, 2]], out=grid())
case("DEPTH_TO_SPACE", x(2, 3, 4, 8), blockSize=2)
case("SPACE_TO_DEPTH", x(2, 6, 4, 3), blockSize=2)
case("BROADCAST_ARGS", [3, 1], [2, 1, 4], out="i4")
case("BROADCAST_TO", x(3, 1), [2, 3, 4], version=2)
case("CONCATENATION", x(2, 3), x(2, 1), axis=-1)
case("EXPAND_DIMS", x(2, 3), [-1])
case("FILL", T(np.array([2, 3], "i4")), np.float32(1.5))
for mode in (0, 1):
    case("MIRROR_PAD", x(3, 4), [[1, 2], [3, 0]], mode=mode)
case("PACK", x(2, 3), x(2, 3), valuesCount=2, axis=-1)
case("PAD", x(2, 3), [[1, 0], [2, 3]])
case("PADV2", x(2, 3), T(np.array([[1, 0], [2, 3]], "i4")), np.float32(7))
case("RANGE", T(np.int32(9)), np.int32(1), np.int32(-3), out="i4")
case("RANK", x(2, 3), out="i4")
case("SHAPE", x(2, 3), out="i4", outType=2)
case("RESHAPE", x(2, 6), [3, -1])
case("RESHAPE", x(2, 6), newShape=[4, 3])
case("REVERSE_V2", x(2, 6), [1])
case("SLICE", x(4, 6), [1, 2], [-1, 3])
case("SLICE", x(4, 6), T(np.array([1, 2], "i4")), [2, -1])
case("SPLIT", np.int32(-1), x(2, 6), out=["f4"] * 3, numSplits=3)
case("SPLIT_V", x(2, 6), [1, -1, 2], np.int32(1), out=["f4"] * 3, numSplits=3)
case("SQUEEZE", x(1, 3, 1))
case("SQUEEZE", x(1, 3, 1), squeezeDims=[-1])
for masks in [{}, {"beginMask": 5, "endMask": 6}, {"shrinkAxisMask": 1}, {"newAxisMask": 2}, {"ellipsisMask": 2}]:
    case("STRIDED_SLICE", x(4, 5, 6, 7), [-3, 4, 1], [3, 0, 5], [1, -2, 2], **masks)
    case("STRIDED_SLICE", x(4, 5, 6, 7), T(np.array([-1, 4, 1], "i4")), [4, 0, 5], [1, -2, 2], **masks)
case("STRIDED_SLICE", x(9), [2], [3], [1], offset=True)
case("STRIDED_SLICE", x(5), [-9], [0], [-1], endMask=1)
case("TILE", x(2, 3), [2, 3])
case("TRANSPOSE", x(2, 3, 4), [2, 0, 1])
case("UNPACK", x(2, 3), out=["f4"] * 3, num=3, axis=-1)

case("BUCKETIZE", x(20), out="i4", boundaries=[-1.0, 0.0, 2.0])
case("DYNAMIC_UPDATE_SLICE", x(4, 5, 2), x(2, 3, 2), T(np.array([1, 4, 0], "i4")))
case("EMBEDDING_LOOKUP", T(ints(0, 9, 4)), w(9, 3))
case("EMBEDDING_LOOKUP", T(ints(0, 9, 4)), qw(9, 3))
case("EMBEDDING_LOOKUP", T(ints(0, 9, 4)), qw(9, 3, axis=0))
case("GATHER", x(2, 5, 3), T(ints(0, 5, 2, 4)), axis=1)
case("GATHER", x(2, 3, 5, 2), T(ints(0, 5, 2, 4, 3)), axis=2, batchDims=1)
case("GATHER_ND", x(4, 5, 3), T(ints(0, 4, 6, 2)))
case("MATRIX_SET_DIAG", x(2, 3, 4), x(2, 3))
case("MATRIX_SET_DIAG", x(4, 3), x(3))
case("ONE_HOT", T(ints(-1, 5, 2, 3)), np.int32(4), np.float32(2), np.float32(-1), axis=1)
case("REVERSE_SEQUENCE", x(3, 2, 5), [2, 5, 0], seqDim=2, batchDim=0)
case("SCATTER_ND", T(ints(0, 3, 6, 1)), x(6, 2), [4, 2])
case("SEGMENT_SUM", x(4, 2), [0, 0, 1, 2])
case("SPARSE_TO_DENSE", [[0, 1], [2, 0]], [3, 2], x(2), np.float32(5))
case("TOPK_V2", x(3, 9), np.int32(4), out=["f4", "i4"])
case("UNIQUE", T(ints(0, 5, 12)), out=["i4", "i4"])
for kind in ["MAX", "MIN", "PROD", "SUM"]:
    case(f"UNSORTED_SEGMENT_{kind}", x(5, 2), [2, 0, -1, 1, 2], np.int32(3))
case("WHERE", flags(3, 4), out="i8")
corners = rng.random((20, 2)).astype("f4")
suppression = T(np.hstack([corners, corners + 0.6])), positive(20), np.int32(15), np.float32(0.4), np.float32(0.3)
case("NON_MAX_SUPPRESSION_V4", *suppression, out=["i4", "i4"])
case("NON_MAX_SUPPRESSION_V5", *suppression, np.float32(0), out=["i4", "f4", "i4"])
for is_regular in (False, True):
    settings = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": is_regular}
    settings |= {"nms_score_threshold": 0.2, "nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0}
    custom = flexbuffers.Dumps(settings | {"h_scale": 5.0, "w_scale": 4.0})
    anchors = np.hstack([corners, corners / 4 + 0.3])
    case("TFLite_Detection_PostProcess", x(1, 20, 4), positive(1, 20, 4), anchors, out=["f4"] * 4, custom=custom)


def lstm_weights(weight=w, coupled=False, peepholes=False, outputs=None):
    def gates(make, *shape):
        return [None if coupled else make(*shape), *(make(*shape) for _ in range(3))]

    peeps = gates(w, 4)[:3] if peepholes else [None] * 3
    projection = [weight(outputs, 4), w(outputs)] if outputs else [None] * 2
    return [*gates(weight, 4, 5), *gates(weight, 4, outputs or 4), *peeps, *gates(w, 4), *projection]


def states(count=2):
    return [state((2, 4)) for _ in range(count)]


LSTM, cell = "UNIDIRECTIONAL_SEQUENCE_LSTM", {"fusedActivationFunction": 4, "cellClip": 0.8}
case(LSTM, x(2, 6, 5), *lstm_weights(), *states(), **cell)
case(LSTM, x(6, 2, 5), *lstm_weights(coupled=True, peepholes=True), *states(), timeMajor=True, **cell)
case(LSTM, x(2, 6, 5), *lstm_weights(outputs=3), state((2, 3)), state((2, 4)), projClip=0.3, **cell)
case(LSTM, x(2, 40, 5), *lstm_weights(peepholes=True), *states(), w(4), w(4), w(4), w(4), **cell)
case("LSTM", x(2, 5), *lstm_weights(), *states(), **cell)
for flag in (False, True):
    case(LSTM, x(2, 6, 5), *lstm_weights(qw), *states(), asymmetricQuantizeInputs=flag, **cell)
    both = {"timeMajor": flag, "mergeOutputs": flag, "out": ["f4"] * (2 - flag)}
    sequence = x(40, 2, 5) if flag else x(2, 6, 5)
    operands = [*lstm_weights(), *lstm_weights(), *states(4), *[None] * 9]
    case("BIDIRECTIONAL_SEQUENCE_LSTM", sequence, *operands, **both, **cell)
    forward, backward = ([w(4, 5), w(4, 4), w(4), *states(1)] for _ in range(2))
    case("BIDIRECTIONAL_SEQUENCE_RNN", sequence, *forward, *backward, *[None] * 3, fusedActivationFunction=4, **both)
    case("UNIDIRECTIONAL_SEQUENCE_RNN", sequence, *forward, timeMajor=flag, fusedActivationFunction=1)
case("RNN", x(2, 5), w(4, 5), w(4, 4), w(4), *states(1), fusedActivationFunction=4)
case("SVDF", x(2, 5), w(6, 5), w(6, 4), w(3), state((2, 24)), rank=2, fusedActivationFunction=1)
by_time, bias = const(ints(-9000, 9000, 6, 4, dtype="i2"), 1e-4), const(ints(-999, 999, 6), 1e-7)
memory = state((2, 24), "i2", 1e-3)
case("SVDF", q(2, 8), qw(6, 8), by_time, bias, memory, out=grid(), rank=1, fusedActivationFunction=1, steps=1)


@pytest.mark.parametrize(("op", "inputs", "steps", "options"), CASES)
def test_operator(op, inputs, steps, options):
    net = single(op, *inputs, **options)
    try:
        check(net, steps)
    except ValueError as error:
        if "Didn't find op" not in str(error):
            raise
        check(net, steps, kernels=PLAIN)


@pytest.mark.parametrize("lengths", [[1, 16], [4, 8], [1, 2048]])
def test_fourier_transform(lengths):
    net = Net()
    spectrum = net.op("RFFT2D", x(3, 3, 12), lengths, out="c8")
    rows = net.op("RESHAPE", spectrum, [3, -1], out="c8")
    check(net.gives(net.op("REAL", spectrum), net.op("IMAG", spectrum), net.op("COMPLEX_ABS", rows)))


def test_local_response_norm():
    """The reference kernel leaves out the last neighbour, unlike TensorFlow and the kernel that LiteRT uses."""
    net = single("LOCAL_RESPONSE_NORMALIZATION", x(1, 2, 3, 9), radius=2, bias=1.5, alpha=0.3, beta=0.6)
    check(net, kernels=PLAIN)


def test_padding_joins_its_convolution():
    net = Net()
    padded = net.op("PAD", x(1, 7, 8, 3), [[0, 0], [1, 2], [0, 1], [0, 0]])
    net.gives(net.op("CONV_2D", padded, w(4, 3, 3, 3), w(4), padding=1, strideH=2, strideW=2))
    assert [step.ops for step in check(net).profile(net.feed, 1).steps] == ["Conv"]


def test_integer_lstm():
    biases = [const(ints(-3000, 3000, 4), 0.047 * 0.0031) for _ in range(4)]
    weights = [*(qw(4, 5) for _ in range(4)), *(qw(4, 4) for _ in range(4)), None, None, None, *biases, None, None]
    memory = state((2, 4), "i1", 1 / 128, 0), state((2, 4), "i2", 2**-11)
    net = single(LSTM, q(2, 20, 5), *weights, *memory, out=T("i1", 1 / 128), fusedActivationFunction=4)
    net.graph.operators[0].intermediates = [net.add(T("i1", 1 / 128), "result") for _ in range(5)]
    check(net, steps=1)


def test_deep_integer_model_is_exact_and_has_kernels():
    net, same = Net(), {"strideH": 1, "strideW": 1}
    y = net.add(q(1, 24, 24, 16))
    for _ in range(10):
        wide = net.op("CONV_2D", y, *weighted(48, 1, 1, 16, axis=0), out=grid(), **same)
        wide = net.op("HARD_SWISH", wide, out=grid())
        layer = weighted(1, 3, 3, 48, axis=3, outputs=48)
        wide = net.op("DEPTHWISE_CONV_2D", wide, *layer, out=grid(), fusedActivationFunction=3, **same)
        gate = net.op("MEAN", wide, [1, 2], out=grid(), keepDims=True)
        wide = net.op("MUL", wide, net.op("LOGISTIC", gate, out=grid("i1", 1 / 256, -128)), out=grid())
        wide = net.op("PAD", wide, [[0, 0], [1, 1], [1, 1], [0, 0]], out=grid())
        narrow = net.op("CONV_2D", wide, *weighted(16, 3, 3, 48, axis=0), out=grid(), padding=1, **same)
        y = net.op("ADD", y, narrow, out=grid())
    model = check(net.gives(y))
    assert len(np.unique(next(iter(model.run(net.feed).values())))) > 100
    assert [step.ops for step in model.profile(net.feed, 1).steps if step.kernel == "reference"] == []


def test_atan2_on_the_axes():
    y, x = (np.float32(side).ravel() for side in np.meshgrid(*[[-2, -0.0, 0.0, 3]] * 2))
    net = single("ATAN2", T(y), T(x))
    (angles,) = porcini.load(net.file()).run(net.feed).values()
    np.testing.assert_allclose(angles, np.arctan2(y, x), atol=1e-6)


def test_atan2_has_a_gradient_across_the_axis():
    net = single("ATAN2", T(np.float32([0, 0])), T(np.float32([2, 4])))
    porcini.load(net.file()).check_gradient(net.feed, wrt=net.feed)
