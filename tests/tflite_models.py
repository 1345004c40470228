"""Builds TFLite models with LiteRT's schema, and runs them in its reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import porcini

# These have the newer operators, which the reference kernels lack.
PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
ALIASES = {"AVERAGE_POOL_2D": "Pool2D", "MAX_POOL_2D": "Pool2D", "L2_POOL_2D": "Pool2D", "L2_NORMALIZATION": "L2Norm"}
ALIASES |= {"UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN", "CONV_3D_TRANSPOSE": "Conv3D"}
ALIASES |= dict.fromkeys(
    ["MEAN", "SUM", *(f"REDUCE_{kind}" for kind in ["MAX", "MIN", "PROD", "ANY", "ALL"])], "Reducer"
)
OPTIONS = {name.lower(): name for name in [*vars(schema.BuiltinOptions), *vars(schema.BuiltinOptions2)]}


def table(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for field, value in fields.items():
        assert hasattr(made, field), f"{name} has no {field}"
        setattr(made, field, value)
    return made


class T:
    """A tensor: an input's sample, a constant or a state, or else just an element type."""

    def __init__(self, value, scale=None, zero=0, axis=0, role="input", **fields):
        self.value = np.zeros((), value) if isinstance(value, str) else np.asarray(value)
        self.scale, self.zero, self.axis, self.role, self.fields = scale, zero, axis, role, fields


def const(value, *args, **kwargs):
    return T(value, *args, role="const", **kwargs)


def state(shape, dtype="f4", *args):
    return T(np.zeros(shape, dtype), *args, role="state", isVariable=True)


class Net:
    """One subgraph. Tensors are numbers; a `T` adds one, as does an array, or a list of integers, as a constant."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else table("Model", version=3, subgraphs=[], operatorCodes=[])
        self.model.buffers = self.model.buffers or [table("Buffer")]
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index, self.feed = len(self.model.subgraphs), {}
        self.model.subgraphs.append(self.graph)

    def add(self, spec, role=None):
        if spec is None or type(spec) is int:
            return -1 if spec is None else spec
        if not isinstance(spec, T):
            spec = const(np.array(spec, "i4") if isinstance(spec, list) else spec)
        at, value, role = len(self.graph.tensors), spec.value, role or spec.role
        kind = getattr(schema.TensorType, value.dtype.name.upper())
        fields = {"name": f"t{self.index}_{at}", "shape": list(value.shape), "type": kind} | spec.fields
        tensor = table("Tensor", **fields)
        if spec.scale is not None:
            scales = np.atleast_1d(spec.scale).tolist()
            zeros = [spec.zero] * len(scales)
            tensor.quantization = table(
                "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=spec.axis
            )
        if role == "const":
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(value.tobytes(), "u1")))
        if role == "input":
            self.graph.inputs.append(at)
            self.feed[tensor.name] = value
        self.graph.tensors.append(tensor)
        return at

    def op(self, op, *inputs, out="f4", custom=None, version=1, **options):
        """`out` is a type or a `T`, or a list of them for a list of results."""
        code = schema.BuiltinOperator.CUSTOM if custom is not None else getattr(schema.BuiltinOperator, op)
        operator = table("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=[self.add(x) for x in inputs])
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
        )
        specs = [x if isinstance(x, T) else T(x) for x in (out if isinstance(out, list) else [out])]
        operator.outputs = [self.add(spec, "result") for spec in specs]
        if custom is not None:
            self.model.operatorCodes[-1].customCode, operator.customOptions = op, list(custom)
        elif name := OPTIONS.get(ALIASES.get(op, op).replace("_", "").lower() + "options"):
            second = "" if hasattr(schema.BuiltinOptions, name) else "2"
            setattr(operator, f"builtinOptions{second}Type", getattr(getattr(schema, f"BuiltinOptions{second}"), name))
            setattr(operator, f"builtinOptions{second}", table(name, **options))
        self.graph.operators.append(operator)
        return operator.outputs if isinstance(out, list) else operator.outputs[0]

    def gives(self, *outputs):
        self.graph.outputs = list(outputs)
        return self

    def file(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def single(op, *inputs, **options):
    net = Net()
    results = net.op(op, *inputs, **options)
    return net.gives(*(results if isinstance(results, list) else [results]))


def litert(contents, feeds, kernels=OpResolverType.BUILTIN_REF):
    """The outputs of the last of some runs on one interpreter. Each feed lists the inputs in order."""
    interpreter = Interpreter(model_content=contents, experimental_op_resolver_type=kernels)
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    for index, value in zip(inputs, feeds[0], strict=True):
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()
    for feed in feeds:
        for index, value in zip(inputs, feed, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_agree(actual, expected, steps=0):
    """Floats within 1e-4 relative L2 error, and integers within some steps."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        difference = ours.astype("f8") - theirs.astype("f8")
        if ours.dtype.kind == "f":
            assert np.linalg.norm(difference) <= 1e-4 * np.linalg.norm(theirs.astype("f8"))
        else:
            assert np.abs(difference).max(initial=0) <= steps


def check(net, steps=0, **options):
    model = porcini.load(net.file())
    assert_agree(model.run(net.feed).values(), litert(net.file(), [list(net.feed.values())], **options), steps)
    return model
