"""Porcini compiles a trained neural network and runs it on this machine's CPU.

`load` gives a `Model`, and `Model.run` takes and returns dictionaries of NumPy arrays.
"""

from porcini._errors import (
    ArgumentTypeError,
    CallbackError,
    Error,
    FileError,
    GradientError,
    InputError,
    InternalError,
    InvalidError,
    LimitError,
    MissingFileError,
    NotFiniteError,
    UnsupportedError,
)
from porcini._graph import Graph, Match, Node
from porcini._load import load, read_weights
from porcini._porcini import (
    Decoder,
    Dim,
    Model,
    NonFinite,
    Operator,
    Profile,
    StepProfile,
    TensorInfo,
    Type,
    __version__,
)
from porcini._protect import protect
from porcini._quantize import QuantizationReport, QuantizedLayer, quantize
from porcini._registry import ForwardNode, Registry, SourceNode
from porcini._session import InferenceSession, ModelMetadata, NodeArg
from porcini._session_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from porcini._trainer import Schedule, Trainer
from porcini._value import Value

__all__ = [
    "ArgumentTypeError",
    "CallbackError",
    "Decoder",
    "Dim",
    "Error",
    "ExecutionMode",
    "FileError",
    "ForwardNode",
    "GradientError",
    "Graph",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "InternalError",
    "InvalidError",
    "LimitError",
    "Match",
    "MissingFileError",
    "Model",
    "ModelMetadata",
    "Node",
    "NodeArg",
    "NonFinite",
    "NotFiniteError",
    "Operator",
    "Profile",
    "QuantizationReport",
    "QuantizedLayer",
    "Registry",
    "RunOptions",
    "Schedule",
    "SessionOptions",
    "SourceNode",
    "StepProfile",
    "TensorInfo",
    "Trainer",
    "Type",
    "UnsupportedError",
    "Value",
    "__version__",
    "get_available_providers",
    "get_device",
    "load",
    "protect",
    "quantize",
    "read_weights",
    "set_default_logger_severity",
]
