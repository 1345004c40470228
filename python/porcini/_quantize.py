"""`porcini.quantize`."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from porcini import _porcini
from porcini._errors import ArgumentTypeError, InvalidError, wrong_type
from porcini._load import loaded

if TYPE_CHECKING:
    from porcini._registry import Registry

Arrays = Mapping[str, ArrayLike]


@dataclass(frozen=True)
class QuantizedLayer:
    """What became of one layer."""

    name: str
    precision: str
    weights: int
    rounding_error: float
    """The relative L2 error of rounding its weights and, for a static layer, its input."""
    error: float | None
    """The model's error if this layer alone is quantised. In a large model only the worst rounded are tried."""


@dataclass(frozen=True)
class QuantizationReport:
    """What quantising cost and saved. Each pair is before and after. `print` shows it as the command does."""

    weight_bytes: tuple[int, int]
    seconds: tuple[float, float] | None
    error: float | None
    """The relative L2 error of the worst output: on the samples, or with none on a generated input."""
    samples: int
    layers: list[QuantizedLayer]
    """Those that hurt most come first."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def quantize(
    model: str | os.PathLike[str] | bytes | _porcini.Model,
    target: str | os.PathLike[str] | None = None,
    mode: str = "weights",
    bits: int = 8,
    calibration: str | os.PathLike[str] | NDArray[Any] | Arrays | Iterable[Arrays] | None = None,
    *,
    method: str = "mse",
    max_error: float | None = None,
    skip: str | Iterable[str] = (),
    block_size: int | None = None,
    per_channel: bool = True,
    bias_correction: bool = True,
    mean: float | Sequence[float] = (),
    std: float | Sequence[float] = (),
    image_size: int | tuple[int, int] | None = None,
    registry: "Registry | None" = None,
) -> tuple[_porcini.Model, QuantizationReport]:
    """Quantises a model, and returns the new one with a report of its size, speed and error.

    Args:
        model: A model, or its file's path or contents.
        target: A `.porcini` or `.onnx` file to save it in.
        mode: "weights", "dynamic" or "static".
        bits: The bits of a weight: 2 to 8 for "weights", and otherwise 7 or 8.
        calibration: Samples of real inputs, which "static" and `max_error` need. A path as the command takes, an array
            or a dict of arrays with a row for each sample, or dicts that each hold one run's inputs. A sequence of
            those is read as it is needed; any other iterable is first made a list.
        method: How static ranges are chosen: "mse", "minmax", "kl", "percentile" or "percentile:P".
        max_error: Layers get more precision until no output's relative L2 error on the samples is above this.
        skip: The nodes to leave in floats, by their names in the source file. `*` stands for any text.
        block_size: How many weights share a scale: a multiple of 16, or 0 for a whole channel.
        per_channel: Whether each output channel has scales of its own.
        bias_correction: Whether biases make up for the mean error of the weights on the samples.
        mean: For a folder of images, what to subtract from pixels that run from 0 to 1.
        std: What to divide them by then.
        image_size: Their side, or their height and width, for a model that takes any.
        registry: The operators and passes. A loaded model has its own.
    """
    try:
        settings = {
            "mode": str(mode),
            "bits": _count("bits", bits, 2**8),
            "block_size": None if block_size is None else _count("block_size", block_size, 2**32),
            "per_channel": bool(per_channel),
            "method": str(method),
            "bias_correction": bool(bias_correction),
            "skip": [skip] if isinstance(skip, str) else list(map(str, skip)),
            "max_error": None if max_error is None else float(max_error),
            "mean": np.ravel(mean).astype(float).tolist(),
            "std": np.ravel(std).astype(float).tolist(),
            "image_size": None if image_size is None else _sides(image_size),
        }
    except InvalidError:
        raise
    except (TypeError, ValueError) as fault:
        raise ArgumentTypeError(f"an argument of quantize has the wrong type: {fault}") from None
    if not isinstance(target, str | os.PathLike | None):
        raise wrong_type("the target must be a path or None", target)
    model = loaded(model, registry)

    quantised, (sizes, seconds, error, samples, layers, text) = _porcini.quantize(model, _data(calibration), settings)
    if target is not None:
        quantised.save(target)
    return quantised, QuantizationReport(sizes, seconds, error, samples, [QuantizedLayer(*it) for it in layers], text)


def _count(name: str, value: Any, limit: int) -> int:
    if not 0 <= (count := operator.index(value)) < limit:
        raise InvalidError(f"{name} cannot be {count}")
    return count


def _sides(image_size: int | tuple[int, int]) -> list[int]:
    return [_count("image_size", side, 2**32) for side in np.broadcast_to(image_size, 2)]


def _data(calibration: object) -> object:
    if isinstance(calibration, np.ndarray):
        return {"x": calibration}
    if isinstance(calibration, str | os.PathLike | Mapping | Sequence | None):
        return calibration
    if isinstance(calibration, Iterable):
        return list(calibration)
    raise wrong_type("calibration must be a path, arrays or dicts of them", calibration)
