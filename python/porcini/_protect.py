"""`porcini.protect`."""

import numbers
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from porcini import _porcini
from porcini._errors import InvalidError, wrong_type
from porcini._load import key_bytes, loaded

if TYPE_CHECKING:
    from porcini._registry import Registry


def protect(
    model: str | os.PathLike[str] | bytes | _porcini.Model,
    target: str | os.PathLike[str],
    key: bytes | bytearray | memoryview | str | None = None,
    obfuscate: float | str | None = None,
    encrypt: bool = True,
    *,
    passphrase: str | bytes | None = None,
    predicates: str | Iterable[str] = (),
    registry: "Registry | None" = None,
) -> None:
    """Writes a protected `.porcini` file, which `load` opens with the same `key=` and `registry=`.

    Args:
        model: A model, or its file's path or contents.
        target: Where to write it, whole or not at all.
        key: 32 random bytes, or their 64 hexadecimal digits.
        obfuscate: The share of the layers to hide among decoys: a number up to 1, "small", "medium" or "large".
        encrypt: Whether to encrypt the file.
        passphrase: Any text, in place of a key. `load` takes it as `key=`.
        predicates: The names of registered functions, whose answers become part of the secret.
        registry: The operators and the predicates. A loaded model has its own.
    """
    if key is not None and passphrase is not None:
        raise InvalidError("give a key or a passphrase, not both")
    if isinstance(obfuscate, bool) or not isinstance(obfuscate, numbers.Real | str | None):
        raise wrong_type("obfuscate must be a number, a str or None", obfuscate)
    model = loaded(model, registry)
    names = [predicates] if isinstance(predicates, str) else list(map(str, predicates))
    ratio = None if obfuscate is None else str(obfuscate)
    _porcini.protect(model, target, key_bytes(key), key_bytes(passphrase), bool(encrypt), ratio, names)
