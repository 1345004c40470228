"""`porcini.InferenceSession`, which stands in for onnxruntime's class of that name."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from porcini._errors import InputError
from porcini._load import load
from porcini._porcini import Model, TensorInfo
from porcini._session_options import PROVIDER, RunOptions, SessionOptions

_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string", "float8_e8m0fnu": "float8e8m0"}
_ONNX_NAMES |= {f"float{name}fn": f"float{name}".replace("_", "") for name in ("4_e2m1", "6_e2m3", "6_e3m2")}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Its `type` is spelled as in ONNX, such as "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs a model through onnxruntime's interface, always on the CPU. `model` is the `porcini.Model` behind it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self.set_providers(providers)
        self._adopt(load(path_or_bytes, threads=max(self._options.intra_op_num_threads, 0) or None))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_inputs"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(state["model"])

    def _adopt(self, model: Model) -> None:
        self.model = model
        self._inputs = {info.name: info for info in self.model.inputs + self.model.overridable}
        self._output_names = [info.name for info in self.model.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The outputs with these names, or else all of them. A nested list takes its input's element type."""
        feed = {name: x if type(x) is np.ndarray else self._convert(name, x) for name, x in input_feed.items()}
        outputs = self.model.run(feed)
        try:
            return [outputs[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InputError(f"there is no output {error}; the model gives {self._output_names}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.model.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self.model.metadata
        return ModelMetadata(custom_metadata_map=metadata.pop("custom"), **metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warns if the CPU is not among the providers, as it is used anyway."""
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
        if names and PROVIDER not in names:
            warnings.warn(f"Porcini has none of the providers {names}, and runs on the CPU", stacklevel=2)

    def _convert(self, name: str, value: Any) -> Any:
        try:
            return _as_declared(value, self._inputs[name]) if name in self._inputs else value
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f'input "{name}": {error}') from None


def _as_declared(value: Any, info: TensorInfo) -> Any:
    """The value, with arrays for the lists that stand for tensors."""
    if not isinstance(value, list | tuple):
        return value
    match info.kind:
        case "tensor":
            return np.array(value, info.dtype)
        case "optional":
            return _as_declared(value, info.items[0])
        case "sequence":
            return [_as_declared(item, info.items[0]) for item in value]
        case _:
            return value


def _node_arg(info: TensorInfo) -> NodeArg:
    holder = info.items[0] if info.kind == "optional" else info
    return NodeArg(info.name, _type_name(info), (holder.kind == "tensor" and holder.named_shape) or [])


def _type_name(info: TensorInfo) -> str:
    match info.kind:
        case "tensor":
            return f"tensor({_element_name(info)})"
        case "map":
            return f"map({_element_name(info.items[0])},{_type_name(info.items[1])})"
        case "sequence":
            return f"seq({_type_name(info.items[0])})"
        case _:
            return f"optional({_type_name(info.items[0])})"


def _element_name(info: TensorInfo) -> str:
    return _ONNX_NAMES.get(info.dtype.name, info.dtype.name.replace("_", ""))
