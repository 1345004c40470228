"""`porcini.Trainer`, which fine-tunes a loaded model."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from porcini import _porcini
from porcini._errors import ArgumentTypeError, Error, InvalidError, wrong_type
from porcini._graph import Graph
from porcini._registry import building
from porcini._value import Value

Arrays: TypeAlias = Mapping[str, Any]
Patterns: TypeAlias = str | Iterable[str]


@dataclass(frozen=True)
class Schedule:
    """What the learning rate is multiplied by. It first rises evenly to one, over `warmup` updates.

    It then stays "constant", falls to zero at update number `steps` ("linear" or "cosine"), or is multiplied by
    `factor` after every `steps` updates ("step").
    """

    kind: str = "constant"
    steps: int = 0
    warmup: int = 0
    factor: float = 0.1


class Trainer:
    """Trains a copy of a model's weights. The model itself never changes.

    A pattern matches a weight by its own name or by that of a node which reads it. `*` stands for any text and `?`
    for one character, and `fc` matches `fc.weight` too.

    Args:
        loss: "cross_entropy", "binary_cross_entropy" or "mse"; or a function of the output and the labels, as `Value`s,
            whose mean is the loss. If the model has several outputs and `output` names none, it is given a dict.
        optimizer: "sgd", "momentum", "adam" or "adamw".
        lr: The learning rate.
        train: Patterns for the weights to train. By default, all.
        freeze: Patterns for weights to leave as they are.
        output: The output that the loss is of. By default, the first that is a float.
        class_axis: The axis of the classes. By default 1 for images and volumes, and else the last.
        momentum, nesterov: For SGD.
        betas, epsilon: For Adam and AdamW.
        weight_decay: By default 0.01 for AdamW, and else none.
        schedule: How the learning rate changes.
        clip_norm: The L2 norm, of all the gradients together, that a larger one is scaled down to.
        accumulate: How many calls of `step` have their gradients averaged for each update.
        head: The number of outputs of a new last layer, which is always trained.
        lora: The rank of updates to the chosen dense layers, which are trained in place of their weights.
        lora_alpha: What scales those updates, over their rank. By default, the rank.
        recompute: Patterns for the nodes that are computed again for the gradient to save memory, or `True` for all.
        update_statistics: Whether BatchNorm uses each batch's statistics, and updates its stored ones.
        seed: What new weights and the model's random numbers are drawn from.
    """

    __module__ = "porcini"

    def __init__(
        self,
        model: _porcini.Model,
        loss: str | Callable[..., Value] = "cross_entropy",
        optimizer: str = "sgd",
        lr: float = 1e-3,
        train: Patterns | None = None,
        *,
        freeze: Patterns = (),
        output: str | None = None,
        class_axis: int | None = None,
        momentum: float | None = None,
        nesterov: bool = False,
        betas: tuple[float, float] | None = None,
        epsilon: float | None = None,
        weight_decay: float | None = None,
        schedule: Schedule | None = None,
        clip_norm: float | None = None,
        accumulate: int = 1,
        head: int | None = None,
        lora: int | None = None,
        lora_alpha: float | None = None,
        recompute: Patterns | bool = False,
        update_statistics: bool = False,
        seed: int = 0,
    ) -> None:
        given = dict(locals())
        if not isinstance(loss, str) and not callable(loss):
            raise wrong_type("loss must be a name or a function", loss)
        try:
            schedule = schedule or Schedule()
            converted = {
                "loss": loss if isinstance(loss, str) else _custom(loss, output),
                "train": None if train is None else _patterns(train),
                "freeze": _patterns(freeze),
                "recompute": ["*"] * recompute if isinstance(recompute, bool) else _patterns(recompute),
                "schedule": (schedule.kind, schedule.warmup, schedule.steps, schedule.factor),
                "lora": None if lora is None else (lora, lora if lora_alpha is None else lora_alpha),
            }
            self._engine = _porcini.Trainer(model, SimpleNamespace(**given | converted))
        except Error:
            raise
        except (TypeError, AttributeError) as fault:
            kind = InvalidError if isinstance(fault.__cause__, OverflowError) else ArgumentTypeError
            raise kind(f"an argument of Trainer is wrong: {fault}") from fault

    def step(self, inputs: Arrays, labels: ArrayLike | None = None) -> float:
        """Trains on one batch, and returns its mean loss from before the update.

        A loss that is not finite raises `NotFiniteError`, and leaves the last good weights.
        """
        return self._engine.step(inputs, _labels(labels))

    def evaluate(self, inputs: Arrays, labels: ArrayLike | None = None) -> tuple[float, dict[str, Any]]:
        """The mean loss of a batch and the model's outputs, with nothing changed."""
        return self._engine.evaluate(inputs, _labels(labels))

    def gradients(self, inputs: Arrays, labels: ArrayLike | None = None) -> tuple[float, dict[str, NDArray[Any]]]:
        """The mean loss of a batch, and its gradient by each trained weight. No weight changes."""
        return self._engine.gradients(inputs, _labels(labels))

    def profile(self, inputs: Arrays, labels: ArrayLike | None = None, runs: int = 10) -> _porcini.Profile:
        """Times each kernel of a step on this batch, with nothing changed."""
        return self._engine.profile(inputs, _labels(labels), runs)

    def apply(self, gradients: Arrays) -> None:
        """Makes one update from a gradient for each trained weight."""
        self._engine.apply(gradients)

    @property
    def parameters(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained weights. Assign a dict to replace some of them."""
        return self._engine.parameters()

    @parameters.setter
    def parameters(self, values: Arrays) -> None:
        self._engine.set_parameters(values)

    @property
    def model(self) -> _porcini.Model:
        """A new model with the weights as they are now, and any low-rank updates merged. Each read compiles one."""
        return self._engine.model()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves `model`, as ONNX or as a `.porcini` file."""
        self.model.save(path)

    def save_checkpoint(self, path: str | os.PathLike[str], extra: dict[str, str] | None = None) -> None:
        """Writes all that training has changed as a safetensors file, whole or not at all.

        `extra` is for anything of your own, such as a place in the data.
        """
        self._engine.save_checkpoint(path, {} if extra is None else extra)

    def resume(self, path: str | os.PathLike[str]) -> dict[str, str]:
        """Goes on exactly where the trainer that wrote a checkpoint stood, and returns its `extra`.

        The model and the options must be the same, but the learning rate and the seed are taken from the file.
        """
        return self._engine.resume(path)

    @property
    def steps(self) -> int:
        """How many updates there have been."""
        return self._engine.steps()

    @property
    def lr(self) -> float:
        """The learning rate of the next update. Setting it sets the rate that the schedule multiplies."""
        return self._engine.lr()

    @lr.setter
    def lr(self, lr: float) -> None:
        self._engine.set_lr(lr)


def _patterns(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def _labels(labels: ArrayLike | None) -> NDArray[Any] | None:
    return None if labels is None else np.asarray(labels)


def _custom(loss: Callable[..., Value], output: str | None) -> Callable[..., Any]:
    def build(_: Graph, operands: list[Value | None], __: object, names: list[str]) -> list[Value]:
        outputs = dict(zip(names, operands, strict=False))
        return [loss(outputs[output] if output else outputs if len(names) > 1 else operands[0], operands[-1])]

    return building(build)
