"""Writes MindSpore Lite files. A table has its fields by slot: None, a NumPy scalar or array, text or tables."""

import flatbuffers
import numpy as np

TAGS = {"Activation": 2, "AddFusion": 5, "ArgMaxFusion": 11, "AvgPoolFusion": 17, "BatchNorm": 19, "Cast": 28}
TAGS |= {"Clip": 30, "Concat": 31, "Conv2DFusion": 35, "Conv2dTransposeFusion": 36, "Crop": 39, "ExpFusion": 55}
TAGS |= {"Flatten": 61, "FullConnection": 67, "FusedBatchNorm": 68, "Gather": 69, "InstanceNorm": 74, "Less": 77}
TAGS |= {"LayerNormFusion": 75, "LRN": 85, "LSTM": 87, "L2NormalizeFusion": 88, "MatMulFusion": 89, "Mfcc": 95}
TAGS |= {"MaxPoolFusion": 92, "MulFusion": 99, "OneHot": 105, "PadFusion": 107, "PartialFusion": 108, "PowFusion": 110}
TAGS |= {"PReLUFusion": 112, "QuantDTypeCast": 113, "ReduceFusion": 118, "Reshape": 119, "Resize": 120, "Rfft": 123}
TAGS |= {"ScaleFusion": 127, "SliceFusion": 135, "SpaceToBatchND": 141, "Split": 145, "Squeeze": 147, "Switch": 154}
TAGS |= {"StridedSlice": 151, "TileFusion": 160, "TopKFusion": 161, "Where": 168, "Call": 190, "Custom": 191}
TAGS |= {"Stack": 150}
TYPES = {"bool": 30, "int8": 32, "int32": 34, "float16": 42, "float32": 43}


class Table:
    def __init__(self, *fields):
        self.fields = fields


def write(builder, item):
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item.ravel())
    if isinstance(item, list):
        tables = [write(builder, table) for table in item]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    given = {slot: field for slot, field in enumerate(item.fields) if field is not None}
    offsets = {slot: write(builder, field) for slot, field in given.items() if not isinstance(field, np.generic)}
    builder.StartObject(len(item.fields))
    for slot, field in given.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"Prepend{field.dtype.name.capitalize()}Slot")(slot, field.item(), None)
    return builder.EndObject()


def field(value):
    """Python's numbers and tuples stand for the usual widths."""
    kinds = {bool: np.bool_, int: np.int64, float: np.float32, tuple: lambda items: np.array(items, np.int64)}
    return kinds.get(type(value), lambda same: same)(value)


class Lite:
    def __init__(self):
        self.tensors, self.nodes, self.subgraphs, self.pending = [], [], [], []

    def tensor(self, name="", shape=(), dtype="float32", data=None, scales=(), zero=0):
        scales = [Table(np.float64(scale), np.int32(zero), *[None] * 4, np.True_) for scale in scales]
        data = None if data is None else np.frombuffer(data.tobytes(), np.uint8)
        head = None, np.int32(TYPES[str(dtype)]), np.array(shape, np.int32), np.int32(1), None, None
        self.tensors.append(Table(*head, data, scales, None, name))
        return len(self.tensors) - 1

    def constant(self, array, name="", **quantisation):
        array = array if isinstance(array, np.ndarray | np.generic) else np.int32(array)
        return self.tensor(name, array.shape, array.dtype, array, **quantisation)

    def node(self, op, inputs, *fields, outputs=None):
        """An input is a tensor's number, or else a constant's value."""
        inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        outputs = [self.tensor()] if outputs is None else outputs
        primitive = Table(np.uint8(TAGS[op]), Table(*map(field, fields)))
        self.pending.append(len(self.nodes))
        self.nodes.append(Table(f"n{len(self.nodes)}", None, primitive, np.uint32(inputs), np.uint32(outputs)))
        return outputs[0]

    def subgraph(self, inputs, outputs=()):
        """Closes one, with the nodes since the last."""
        self.subgraphs.append(Table("", np.uint32(inputs), np.uint32(outputs), np.uint32(self.pending)))
        self.pending = []

    def jump(self, to, arguments):
        self.node("Call", [self.node("PartialFusion", arguments, to)])

    def choose(self, condition, then, otherwise, arguments):
        ways = [self.node("PartialFusion", arguments, to) for to in (then, otherwise)]
        self.node("Call", [self.node("Switch", [condition, *ways])])

    def file(self, inputs, outputs):
        builder = flatbuffers.Builder()
        lists = np.uint32(inputs), np.uint32(outputs), None, self.nodes, self.tensors, self.subgraphs
        builder.Finish(write(builder, Table("", "", None, *lists)), b"MSL2")
        return bytes(builder.Output())
