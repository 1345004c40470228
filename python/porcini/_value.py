"""`porcini.Value`: a tensor in a graph. Arithmetic on it adds nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from porcini._errors import ArgumentTypeError, InvalidError, wrong_type
from porcini._porcini import Dim, Type

if TYPE_CHECKING:
    from porcini._graph import Graph, Node

Operand: TypeAlias = "Value | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None

_END = np.iinfo(np.int64).max
_UFUNCS = {
    "absolute": "Abs", "add": "Add", "arccos": "Acos", "arcsin": "Asin", "arctan": "Atan", "ceil": "Ceil",
    "cos": "Cos", "cosh": "Cosh", "divide": "Div", "equal": "Equal", "exp": "Exp", "floor": "Floor", "isnan": "IsNaN",
    "less": "Less", "less_equal": "LessOrEqual", "log": "Log", "logical_and": "And", "logical_not": "Not",
    "logical_or": "Or", "matmul": "MatMul", "maximum": "Max", "minimum": "Min", "multiply": "Mul", "negative": "Neg",
    "power": "Pow", "remainder": "Mod", "sign": "Sign", "sin": "Sin", "sinh": "Sinh", "sqrt": "Sqrt",
    "subtract": "Sub", "tan": "Tan", "tanh": "Tanh",
}  # fmt: skip
_MIRRORED_UFUNCS = {"greater": "Less", "greater_equal": "LessOrEqual"}


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda self: self._apply(op, self)


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self._apply(op, self, other)


def _mirrored(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self._apply(op, other, self)


def _reduction(op: str) -> Callable[..., Value]:
    def reduce(self: Value, axis: Axes = None, keepdims: bool = False) -> Value:
        axes = None if axis is None else np.array(axis, np.int64).reshape(-1)
        return self.graph.op(op, self, axes, keep_dims=keepdims)

    return reduce


class Value:
    """A tensor in a graph. Operators, methods and NumPy's common ufuncs on it add nodes to that graph."""

    __slots__ = ("graph", "number")

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number = graph, number

    @property
    def name(self) -> str:
        """The name that the model's user knows it by, or else a number."""
        return self.graph._editor.value_name(self.number)

    @property
    def type(self) -> Type:
        """What is known of it."""
        return self.graph._editor.value_type(self.number)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int | Dim, ...] | None:
        """Its sizes, or `None` if even its rank is unknown."""
        return self.type.shape

    @property
    def ndim(self) -> int | None:
        return self.type.ndim

    @property
    def value(self) -> NDArray[Any] | None:
        """Its elements, if they are constant. Setting this changes a constant or a weight for all that read it."""
        return self.type.value

    @value.setter
    def value(self, elements: ArrayLike) -> None:
        self.graph._writable().set_constant(self.number, np.asarray(elements, self.dtype))

    @property
    def producer(self) -> Node | None:
        """The node that computes it, if a node does."""
        number = self.graph._editor.producer(self.number)
        return None if number is None else self.graph._node(number)

    @property
    def readers(self) -> list[Node]:
        """The nodes that read it."""
        return [self.graph._node(number) for number in self.graph._editor.readers(self.number)]

    __add__, __radd__ = _binary("Add"), _mirrored("Add")
    __sub__, __rsub__ = _binary("Sub"), _mirrored("Sub")
    __mul__, __rmul__ = _binary("Mul"), _mirrored("Mul")
    __truediv__, __rtruediv__ = _binary("Div"), _mirrored("Div")
    __mod__, __rmod__ = _binary("Mod"), _mirrored("Mod")
    __pow__, __rpow__ = _binary("Pow"), _mirrored("Pow")
    __matmul__, __rmatmul__ = _binary("MatMul"), _mirrored("MatMul")
    __lt__, __gt__ = _binary("Less"), _mirrored("Less")
    __le__, __ge__ = _binary("LessOrEqual"), _mirrored("LessOrEqual")
    __and__, __or__, __xor__, equal = _binary("And"), _binary("Or"), _binary("Xor"), _binary("Equal")
    __neg__, __abs__, __invert__ = _unary("Neg"), _unary("Abs"), _unary("Not")
    exp, log, sqrt, sin, cos = _unary("Exp"), _unary("Log"), _unary("Sqrt"), _unary("Sin"), _unary("Cos")
    tanh, erf, relu, sigmoid = _unary("Tanh"), _unary("Erf"), _unary("Relu"), _unary("Sigmoid")
    sum, mean, prod = _reduction("ReduceSum"), _reduction("ReduceMean"), _reduction("ReduceProd")
    max, min = _reduction("ReduceMax"), _reduction("ReduceMin")

    def softmax(self, axis: int = -1) -> Value:
        return self.graph.op("Softmax", self, axis=axis)

    def astype(self, dtype: DTypeLike) -> Value:
        return self.graph.op("Cast", self, to=np.dtype(dtype))

    def where(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this is true, and `otherwise` elsewhere."""
        return self.graph.op("Where", self, then, otherwise)

    def reshape(self, *shape: int | Sequence[int] | Value) -> Value:
        """The same elements in another shape, in which one size may be -1."""
        sizes = shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape
        return self.graph.op("Reshape", self, sizes if isinstance(sizes, Value) else np.array(sizes, np.int64))

    def transpose(self, *axes: int | Sequence[int]) -> Value:
        """This with its axes in the given order, or else reversed."""
        order = np.array(axes).reshape(-1) if axes else np.arange(self._rank())[::-1]
        return self.graph.op("Transpose", self, perm=[int(axis + self._rank() * (axis < 0)) for axis in order])

    T = property(transpose)

    def __getitem__(self, key: object) -> Value:
        """Indexes with ints, slices, `None` and `...`, as NumPy does."""
        parts, result, axis = key if isinstance(key, tuple) else (key,), self, 0
        for position, part in enumerate(parts):
            if part is Ellipsis:
                axis = result._rank() - len([later for later in parts[position + 1 :] if later is not None])
            elif part is None:
                result, axis = self.graph.op("Unsqueeze", result, [axis]), axis + 1
            elif isinstance(part, slice):
                step = 1 if part.step is None else part.step
                first, last = (0, _END) if step > 0 else (-1, -_END)
                start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
                result, axis = self.graph.op("Slice", result, [start], [stop], [axis], [step]), axis + 1
            elif isinstance(part, int | np.integer):
                result = self.graph.op("Gather", result, int(part), axis=axis)
            else:
                raise wrong_type("an index must be an int, a slice, None or ...", part)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: object) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if op := _MIRRORED_UFUNCS.get(ufunc.__name__):
            return self._apply(op, *reversed(operands))
        return self._apply(op, *operands) if (op := _UFUNCS.get(ufunc.__name__)) else NotImplemented

    def __bool__(self) -> NoReturn:
        raise ArgumentTypeError("a value has no truth until the model runs; compare it with None, or use its `where`")

    def __iter__(self) -> NoReturn:
        raise ArgumentTypeError("a value cannot be iterated; index it")

    def __float__(self) -> float:
        if (elements := self.value) is None:
            raise InvalidError(f"{self.name} is not a constant, so it has no number until the model runs")
        return float(elements.item())

    def __eq__(self, other: object) -> bool:
        """Whether the two are one value of one graph, or `other` is this one's name. `equal` compares elements."""
        if isinstance(other, str):
            return self.name == other
        return isinstance(other, Value) and (self.graph, self.number) == (other.graph, other.number)

    def __hash__(self) -> int:
        # A name stays the same only in a graph that cannot change.
        return hash(self.name if self.graph._frozen else self.number)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<porcini.Value {self.name}: {self.type}>"

    def _apply(self, op: str, *operands: Operand) -> Value:
        """Applies an operator whose operands all have this one's element type."""
        return self.graph.op(op, *(x if isinstance(x, Value) else _as_kind(x, self.dtype) for x in operands))

    def _rank(self) -> int:
        if (rank := self.ndim) is None:
            raise InvalidError(f"the rank of {self.name} is unknown")
        return rank


def _as_kind(elements: ArrayLike, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The elements as `dtype`, unless that would drop their fractions, in which case the operator will refuse them."""
    array = np.asarray(elements)
    if array.dtype.kind == "f" and dtype.kind in "biu":
        return array
    converted = array.astype(dtype)
    if array.dtype.kind in "iu" and dtype.kind in "iu" and (converted != array).any():
        raise InvalidError(f"{array} does not fit in {dtype}; cast the value with `astype` first")
    return converted
