"""`porcini.load`, which checks its arguments here so that a wrong one raises a `porcini.Error` too."""

import operator
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from numpy.typing import ArrayLike, NDArray

from porcini import _porcini
from porcini._errors import InvalidError, wrong_type

if TYPE_CHECKING:
    from porcini._registry import Registry

Key = bytes | bytearray | memoryview | str


def load(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    threads: SupportsIndex | None = None,
    precision: str = "f32",
    key: Key | None = None,
    registry: "Registry | None" = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    isa: str | None = None,
    in_the_clear: bool = False,
    weights: str | os.PathLike[str] | Mapping[str, ArrayLike] | None = None,
    partial_weights: bool = False,
) -> _porcini.Model:
    """Loads and compiles a model. Its format is told from its contents.

    Args:
        path_or_bytes: The path of a model file, the file's contents, or `hf://OWNER/NAME[@REVISION]/FILE` on the
            Hugging Face hub.
        threads: How many threads a run computes on. By default, as many as this process may use.
        precision: The arithmetic to compute in.
        key: The key or the passphrase of an encrypted file. Text stands for its UTF-8 bytes.
        registry: The operators and passes. By default, the built-ins.
        shapes: Inputs whose shapes are fixed while loading, by name.
        isa: The instruction set: "portable", "avx2" or "avx512". By default, the one that the environment variable
            `PORCINI_ISA` names, or else the best that this CPU has.
        in_the_clear: Whether what is saved of a protected model may be unprotected.
        weights: A `.ckpt` or safetensors file, or arrays by name, to replace the model's weights of the same names.
        partial_weights: Whether a weight that is not among those keeps its value. Otherwise that is an error.
    """
    tables = getattr(registry, "_tables", registry)
    if not isinstance(tables, _porcini.Registry | None):
        raise wrong_type("registry must be a porcini.Registry or None", registry)
    if isinstance(weights, str | os.PathLike):
        weights = read_weights(weights, key)
    source, clear, partial = _source(path_or_bytes), bool(in_the_clear), bool(partial_weights)
    return compile_source(source, tables, threads, precision, isa, shapes, key, clear, weights, partial)


def loaded(model: str | os.PathLike[str] | bytes | _porcini.Model, registry: "Registry | None") -> _porcini.Model:
    """The model that a function is given, or else the one in a file."""
    if not isinstance(model, _porcini.Model):
        return load(model, registry=registry)
    if registry is not None:
        raise InvalidError("a loaded model keeps the registry that it was loaded with")
    return model


def read_weights(path: str | os.PathLike[str], key: Key | None = None) -> dict[str, NDArray[Any]]:
    """The arrays in a safetensors file, or in a MindSpore `.ckpt` file, which may be encrypted."""
    if not isinstance(path, str | os.PathLike):
        raise wrong_type("the weights must be a path", path)
    return _porcini.read_weights(os.fsdecode(path), key_bytes(key))


def unpickle(contents: bytes, threads: int | None, precision: str, is_protected: bool) -> _porcini.Model:
    """What a pickled model calls, so its name and its arguments are a stored format."""
    if not is_protected:
        return load(contents, threads, precision)
    key = os.environ.get("PORCINI_KEY") or os.environ.get("PORCINI_PASSPHRASE")
    if not key:
        raise InvalidError("this pickled model is protected; set PORCINI_KEY or PORCINI_PASSPHRASE where it is loaded")
    return load(contents, threads, precision, key)


def compile_source(
    source: str | bytes | _porcini.Editor,
    tables: _porcini.Registry | None,
    threads: object,
    precision: object,
    isa: object,
    shapes: object = None,
    key: object = None,
    in_the_clear: bool = False,
    weights: object = None,
    partial: bool = False,
) -> _porcini.Model:
    if not isinstance(precision, str):
        raise wrong_type("precision must be a str", precision)
    if not isinstance(isa, str | None):
        raise wrong_type("isa must be a str or None", isa)
    count, fixed = _thread_count(threads), _shapes(shapes)
    return _porcini.load(source, count, precision, isa, tables, fixed, key_bytes(key), in_the_clear, weights, partial)


def key_bytes(key: object) -> bytes | None:
    if isinstance(key, bytes | bytearray | memoryview):
        return bytes(key)
    if not isinstance(key, str | None):
        raise wrong_type("key must be bytes, a str or None", key)
    return None if key is None else key.encode(errors="surrogateescape")


def _source(path_or_bytes: object) -> str | bytes:
    if isinstance(path_or_bytes, bytes | bytearray | memoryview):
        return bytes(path_or_bytes)
    if isinstance(path_or_bytes, str | os.PathLike):
        return _porcini.local_path(os.fsdecode(path_or_bytes))
    raise wrong_type("the model must be a path or bytes", path_or_bytes)


def _shapes(shapes: object) -> list[tuple[str, list[int]]]:
    try:
        fixed = [(str(name), list(map(operator.index, shape))) for name, shape in dict(shapes or {}).items()]  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise wrong_type("shapes must be a dict of lists of ints by name", shapes) from None
    if not all(0 <= size <= sys.maxsize for _, shape in fixed for size in shape):
        raise InvalidError(f"a size is out of range in {shapes}")
    return fixed


def _thread_count(threads: object) -> int | None:
    if threads is None:
        return None
    if not isinstance(threads, SupportsIndex):
        raise wrong_type("threads must be an int or None", threads)
    if not 1 <= (count := int(threads)) <= sys.maxsize:
        raise InvalidError(f"cannot compute on {count} threads")
    return count
