"""`porcini.Graph` and `porcini.Node`: for reading a model, for passes and rules, and for building from nothing."""

from __future__ import annotations

import threading
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from porcini import _porcini
from porcini._errors import InvalidError, wrong_type
from porcini._load import compile_source
from porcini._value import Operand, Value

if TYPE_CHECKING:
    from typing_extensions import Self

    from porcini._registry import Registry


class _Scope(threading.local):
    """What one thread's new nodes are stamped with."""

    def __init__(self) -> None:
        self.name: str | None = None
        self.primal_attrs: dict[str, Any] = {}


class Graph:
    """A computation. A new one is empty; `model.graph` is read-only. `str` gives the text form.

    Edits may come in any order. When they end, the nodes are sorted and those that nothing reads are dropped.
    """

    __module__ = "porcini"

    def __init__(self, registry: Registry | None = None) -> None:
        tables = _porcini.Registry() if registry is None else registry._tables.copy()
        self._open(tables.empty_graph(), tables)

    @classmethod
    def _over(cls, editor: _porcini.Editor, tables: _porcini.Registry | None = None, frozen: bool = False) -> Graph:
        graph = cls.__new__(cls)
        graph._open(editor, tables, frozen)
        return graph

    def _open(self, editor: _porcini.Editor, tables: _porcini.Registry | None, frozen: bool = False) -> None:
        self._editor, self._tables, self._frozen, self._scope = editor, tables, frozen, _Scope()
        self._frozen_nodes: tuple[Node, ...] | None = None

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes, each after those that it reads from, and then any that were added."""
        nodes = self._frozen_nodes or tuple(map(self._node, self._editor.nodes()))
        self._frozen_nodes = nodes if self._frozen else None
        return nodes

    @property
    def inputs(self) -> list[Value]:
        return [Value(self, number) for number in self._editor.inputs()]

    @property
    def outputs(self) -> dict[str, Value]:
        """The outputs by name. Assign to this to change them all."""
        return {name: Value(self, number) for name, number in self._editor.outputs()}

    @outputs.setter
    def outputs(self, outputs: dict[str, Value]) -> None:
        self._writable().set_outputs([(name, self._number(value)) for name, value in outputs.items()])

    @property
    def parameters(self) -> dict[str, Value]:
        """The weights by name."""
        return {value.name: value for value in (Value(self, number) for number in self._editor.parameters())}

    def match(self, pattern: str) -> Iterator[Match]:
        """Finds a pattern, such as `Mul(x, const gain)`, in order. Each match sees the edits made for earlier ones."""
        nodes, position = self._editor.nodes(), 0
        while found := self._editor.find(pattern, nodes, position):
            position, captures = found
            yield Match(self._node(nodes[position - 1]), {name: Value(self, number) for name, number in captures})

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | None] | None) -> Value:
        """Adds an input. Sizes with the same name are equal."""
        return Value(self, self._writable().add_input(name, _porcini.Type(dtype, shape)))

    def parameter(self, name: str, elements: ArrayLike) -> Value:
        """Adds a named weight, which can be trained."""
        return Value(self, self._writable().add_literal(_array(elements, None), name))

    def constant(self, elements: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Adds a literal. Python's floats become float32, and an array keeps its type."""
        return Value(self, self._writable().add_literal(_array(elements, dtype), None))

    def output(self, name: str, value: Value) -> None:
        """Adds an output."""
        if name in self.outputs:
            raise InvalidError(f"there is an output {name!r} already")
        self._writable().set_outputs([*self._editor.outputs(), (name, self._number(value))])

    def op(self, op: str, /, *inputs: Operand | None, **attrs: Any) -> Value:
        """Adds a node, and gives its first result. Inputs may be named too, and attributes have their defaults."""
        results = self.add(op, *inputs, **attrs).outputs
        if not results:
            raise InvalidError(f"{op} has no result; use `add`")
        return results[0]

    def add(self, op: str, /, *inputs: Operand | None, regions: Sequence[Graph] = (), **attrs: Any) -> Node:
        """Adds a node as `op` does, and gives the node. `regions` are the branches or the body of control flow."""
        operator, operands = self._editor.operator(op), list(inputs)
        for index, port in enumerate(operator.inputs):
            if port in attrs:
                operands += [None] * (index + 1 - len(operands))
                if operands[index] is not None:
                    raise InvalidError(f"{op}: the input `{port}` is given twice")
                operands[index] = attrs.pop(port)
        numbers = self._operands(operands, operator.is_elementwise)
        editors, scope = [region._editor for region in regions], self._scope
        return self._node(self._writable().add_node(op, numbers, attrs, editors, scope.name, scope.primal_attrs))

    def replace(self, old: Node | Value, new: Node | Value | Sequence[Value]) -> None:
        """Makes whatever read `old` read `new`, which may itself be computed from `old`."""
        olds, news = _results(old), _results(new)
        if len(olds) != len(news):
            raise InvalidError(f"{old!r} has {len(olds)} results, but is replaced by {len(news)}")
        for was, now in zip(olds, news, strict=True):
            self._writable().replace(self._number(was), self._number(now))

    def remove(self, node: Node) -> None:
        """Removes a node, even a stateful one. Nothing may read its results when the edits end."""
        self._writable().remove(self._number(node))

    @contextmanager
    def scope(self, name: str | None = None, /, **primal_attrs: Any) -> Iterator[None]:
        """Gives the nodes that this thread adds a name and primal attributes, over those of any scope around it."""
        scope = self._scope
        outer = scope.name, scope.primal_attrs
        scope.name = "/".join(filter(None, [scope.name, name])) or None
        scope.primal_attrs = scope.primal_attrs | primal_attrs
        try:
            yield
        finally:
            scope.name, scope.primal_attrs = outer

    def compile(self, threads: int | None = None, precision: str = "f32", *, isa: str | None = None) -> _porcini.Model:
        """Makes a model of the graph as it is now. The arguments are those of `porcini.load`."""
        if self._tables is None:
            raise InvalidError("a graph that is lent to a pass or a rule cannot be compiled")
        return compile_source(self._editor, self._tables, threads, precision, isa)

    def __str__(self) -> str:
        return self._editor.text()

    def __repr__(self) -> str:
        return f"<porcini.Graph of {len(self.nodes)} nodes>"

    def _writable(self) -> _porcini.Editor:
        if self._frozen:
            raise InvalidError("a model's graph is read-only; change a copy from `model.edit()`, or write a pass")
        return self._editor

    def _node(self, number: int) -> Node:
        return Node(self, number)

    def _number(self, member: Node | Value) -> int:
        if not isinstance(member, Node | Value):
            raise wrong_type("expected a value or a node of the graph", member)
        if member.graph is not self:
            raise InvalidError("this value or node belongs to another graph")
        return member.number

    def _operands(self, operands: Sequence[Operand | None], is_elementwise: bool) -> list[int | None]:
        """Python's numbers have no element type, so they take that of a value beside them where it suits."""
        dtypes = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != bool]

        def number(x: Operand) -> int:
            if isinstance(x, Value):
                return self._number(x)
            kind = "" if isinstance(x, np.ndarray | np.generic) else np.asarray(x).dtype.kind
            suits = [d for d in dtypes if (kind == "i" and is_elementwise) or (kind == "f" and d.kind not in "iu")]
            return self.constant(x, suits[0] if suits else None).number

        return [None if x is None else number(x) for x in operands]


def _array(elements: ArrayLike, dtype: DTypeLike | None) -> np.ndarray[Any, Any]:
    array = np.asarray(elements, dtype)
    is_untyped = dtype is None and not isinstance(elements, np.ndarray | np.generic)
    return array.astype(np.float32 if array.size else np.int64) if is_untyped and array.dtype == float else array


def _results(member: Node | Value | Sequence[Value]) -> Sequence[Value]:
    if isinstance(member, Node):
        return member.outputs
    return member if isinstance(member, Sequence) else [member]


@dataclass(frozen=True, repr=False)
class Node:
    """One application of an operator."""

    graph: Graph
    number: int

    @property
    def name(self) -> str:
        """The name of the source file's node that this one stands for."""
        return self.graph._editor.node_name(self.number)

    @property
    def op(self) -> str:
        """The operator, as `porcini ops` names it."""
        return self.graph._editor.node_op(self.number)

    @property
    def inputs(self) -> list[Value | None]:
        """Its operands. `None` stands for one that was left out or has become an attribute."""
        return [None if x is None else Value(self.graph, x) for x in self.graph._editor.node_inputs(self.number)]

    @property
    def outputs(self) -> list[Value]:
        return [Value(self.graph, number) for number in self.graph._editor.node_outputs(self.number)]

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The operator's attributes, and any constant inputs that have become attributes."""
        return _Attrs(self, primal=False)

    @property
    def primal_attrs(self) -> MutableMapping[str, Any]:
        """What is said of this node rather than of its operator. Rewrites and gradients hand it on."""
        return _Attrs(self, primal=True)

    @property
    def regions(self) -> list[Graph]:
        """Read-only copies of its branches or its body. A pass is run on each of those too."""
        return [Graph._over(editor, frozen=True) for editor in self.graph._editor.node_regions(self.number)]

    def set_input(self, index: int, value: Value | None) -> None:
        """Changes or clears one operand."""
        self.graph._writable().set_input(self.number, index, None if value is None else self.graph._number(value))

    def rename(self, name: str) -> None:
        self.graph._writable().set_name(self.number, name)

    def __repr__(self) -> str:
        return f"<porcini.Node {self.name} ({self.op})>" if self.name else f"<porcini.Node {self.op}>"


class _Attrs(dict[str, Any]):
    """A node's attributes, as a dict whose changes reach the node."""

    def __init__(self, node: Node, primal: bool) -> None:
        super().__init__(node.graph._editor.node_attrs(node.number, primal))
        self._node, self._primal = node, primal

    def __setitem__(self, name: str, value: Any) -> None:
        self._node.graph._writable().set_attr(self._node.number, self._primal, name, value)
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        self[name] = None
        super().__delitem__(name)

    # `dict`'s own versions of these would not call the two above.
    update, setdefault, clear = MutableMapping.update, MutableMapping.setdefault, MutableMapping.clear
    popitem = MutableMapping.popitem

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc, override]
        self.update(other)
        return self

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._node.graph._writable().set_attr(self._node.number, self._primal, name, None)
        return super().pop(name, *default)


@dataclass(frozen=True)
class Match:
    """Where a pattern was found. Index it by the pattern's names."""

    node: Node
    """The node of the outermost operator."""
    captures: dict[str, Value]

    def __getitem__(self, name: str) -> Value:
        return self.captures[name]
