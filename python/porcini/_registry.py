"""`porcini.Registry`: the built-in operators and passes, and those that a user adds."""

import dataclasses
import inspect
import os
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from porcini import _porcini
from porcini._calling import Parameters, as_list
from porcini._errors import ArgumentTypeError, InvalidError, MissingFileError, wrong_type
from porcini._graph import Graph
from porcini._porcini import Operator
from porcini._value import Value

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)
Ports: TypeAlias = str | int | Iterable[str | int]
Target: TypeAlias = str | Operator | Function


@dataclass(frozen=True)
class SourceNode:
    """A node as its file has it."""

    graph: Graph
    """Where its translation is built."""
    op: str
    version: int
    """The version of its operator set."""
    attrs: dict[str, Any]
    output_count: int


@dataclass(frozen=True)
class ForwardNode:
    """The node that a gradient rule differentiates."""

    graph: Graph
    """Where the gradient is built."""
    name: str
    op: str
    attrs: dict[str, Any]
    """Its attributes, and its constant inputs: an array where one is constant, and else a `Value`."""
    primal_attrs: dict[str, Any]


@dataclass(frozen=True)
class _Definition:
    """An operator as the engine takes it."""

    name: str
    inputs: list[str]
    outputs: list[str]
    const_inputs: list[str | int]
    attrs: dict[str, Any]
    stateful: bool
    any_attrs: bool = False
    doc: str = ""
    infer: Function | None = None
    expansion: Function | None = None
    reference: tuple[Any, ...] | None = None

    def ports(self) -> tuple[list[str], list[str]]:
        """The plain names of the inputs, and of those that become attributes."""
        names = [name.rstrip("?.") for name in self.inputs]
        return names, [name for index, name in enumerate(names) if {index, name} & set(self.const_inputs)]

    def inferring(self, infer: Function | None) -> "_Definition":
        if infer is None:
            return self
        parameters = Parameters(infer)
        return dataclasses.replace(self, infer=lambda types, attrs: parameters.call(*self.ports(), types, attrs))


class Registry:
    """The built-in operators and passes, plus what you add. A model keeps the entries that it was loaded with.

    A name that is taken is an error, unless `replace=True` is given.
    """

    __module__ = "porcini"

    def __init__(self) -> None:
        self._tables = _porcini.Registry()
        self._types: list[tuple[Function, Operator]] = []

    @property
    def operators(self) -> list[str]:
        """The names of the operators and host functions."""
        return self._tables.operator_names()

    @property
    def pipeline(self) -> list[str]:
        """The names of the passes, in the order that they run."""
        return self._tables.pipeline()

    def operator(self, name: str) -> Operator:
        """The operator with this name."""
        return self._tables.operator(_text(name))

    def op(
        self,
        name: str,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] = ("y",),
        *,
        const_inputs: Ports = (),
        attrs: Mapping[str, Any] | None = None,
        infer: Function | None = None,
        stateful: bool = False,
        replace: bool = False,
    ) -> Callable[[F], F]:
        """Adds an operator whose reference implementation is the decorated function, on NumPy arrays.

        Args:
            name: `domain::Name` binds it to that operator of an ONNX custom domain.
            inputs: Their names, ending in `?` if optional and `...` if variadic. By default, the function's own.
            outputs: Their names.
            const_inputs: The inputs that become attributes when they are constant, by name or by position.
            attrs: Attributes with their defaults, besides the function's keyword parameters.
            infer: Takes a `Type` for each input, and the attributes. Gives a `Type` for each output, or an array
                where it knows the value. By default each output is like the first input.
            stateful: Whether it has an effect, or may give another answer each time.
            replace: Whether it may take the place of another of that name.
        """

        def register(function: F) -> F:
            parameters = Parameters(function)
            definition = _define(name, parameters, inputs, outputs, const_inputs, attrs, stateful).inferring(infer)
            reference = parameters.for_engine(*definition.ports())
            return self._add(function, dataclasses.replace(definition, reference=reference), replace)

        return register

    def composite(
        self,
        name: str,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] = ("y",),
        *,
        const_inputs: Ports = (),
        attrs: Mapping[str, Any] | None = None,
        stateful: bool = False,
        replace: bool = False,
    ) -> Callable[[F], F]:
        """Adds an operator whose expansion is the decorated function, on `Value`s. The arguments are those of `op`."""

        def register(function: F) -> F:
            parameters = Parameters(function)
            definition = _define(name, parameters, inputs, outputs, const_inputs, attrs, stateful)
            expand = building(lambda _, operands, attrs, __: parameters.call(*definition.ports(), operands, attrs))
            return self._add(function, dataclasses.replace(definition, expansion=expand), replace)

        return register

    def declare(
        self,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str] = ("y",),
        *,
        const_inputs: Ports = (),
        attrs: Mapping[str, Any] | None = None,
        infer: Function | None = None,
        stateful: bool = False,
        replace: bool = False,
    ) -> Operator:
        """Adds an operator that has no implementation until a rule gives it one. The arguments are those of `op`."""
        definition = _define(name, Parameters(lambda: None), inputs, outputs, const_inputs, attrs, stateful)
        self._tables.add_op(definition.inferring(infer), replace)
        return self.operator(name)

    def host_function(
        self, name: str, *, infer: Function | None = None, stateful: bool = True, replace: bool = False
    ) -> Callable[[F], F]:
        """Makes the decorated function a node, with any inputs and attributes. A saved model holds only `name`.

        It has one result like its first input, unless `infer` gives others, or `()` for none.
        """
        return self.op(name, ["inputs..."], ["results..."], infer=infer, stateful=stateful, replace=replace)

    def reference(self, op: Target, *, replace: bool = False) -> Callable[[F], F]:
        """Makes the decorated function an operator's reference: its constant folder, and what runs if no kernel does.

        `op` is a name, or a type: an `Operator`, or the function that defined one. The rule for the type wins.
        """
        return _decorator(lambda function: self._tables.add_reference(*self._rule(op, function), replace))

    def kernel(self, op: Target, *, dtype: DTypeLike | None = None, replace: bool = False) -> Callable[[F], F]:
        """Makes the decorated function what runs an operator, or only its nodes whose first input is of `dtype`."""
        return _decorator(lambda function: self._tables.add_kernel(*self._rule(op, function), dtype, replace))

    def grad(self, op: Target, *, replace: bool = False) -> Callable[[F], F]:
        """Makes the decorated function an operator's gradient rule: `(node, *inputs, output, cotangent)`, on `Value`s.

        It gives a gradient, or `None`, for each input. An input that has become an attribute is in `node.attrs`
        instead. For several outputs, `output` and `cotangent` are tuples.
        """

        def register(function: Function) -> None:
            key, operator = self._target(op)
            self._tables.add_gradient(key, building(partial(_differentiate, Parameters(function), operator)), replace)

        return _decorator(register)

    def importer(self, op: str, *, format: str = "onnx", replace: bool = False) -> Callable[[F], F]:
        """Makes the decorated function the reading of a file's operator. It takes a `SourceNode` and its inputs."""

        def register(function: Function) -> None:
            def read(graph: Graph, operands: list[Value | None], attrs: dict[str, Any], facts: Any) -> list[Any]:
                source_op, version, output_count = facts
                return as_list(function(SourceNode(graph, source_op, version, attrs, output_count), *operands))

            self._tables.add_import(_text(format), _text(op), building(read), replace)

        return _decorator(register)

    def graph_pass(self, name: str) -> Callable[[F], F]:
        """Adds the decorated function as a pass, without scheduling it. It edits a `Graph`, and raises to fail."""
        return _decorator(lambda edit: self._tables.add_pass(_text(name), _doc(edit), lambda e: edit(Graph._over(e))))

    def predicate(self, name: str) -> Callable[[F], F]:
        """Adds the decorated function of two floats as an opaque predicate, for `porcini.protect`. It gives a bool."""
        return _decorator(lambda function: self._tables.add_predicate(_text(name), function))

    @property
    def predicates(self) -> list[str]:
        """The names of the opaque predicates, in the order that they were added."""
        return self._tables.predicates()

    def schedule(self, position: str, names: str | Iterable[str]) -> None:
        """Appends passes, yours or built in, to the "begin" or the "end" of the pipeline."""
        self._tables.schedule(_text(position), _texts(names))

    def disable(self, names: str | Iterable[str]) -> None:
        """Switches passes off."""
        self._tables.disable(_texts(names))

    def disable_fusion(self) -> None:
        """Switches off the built-in passes that merge operators."""
        self._tables.disable_fusion()

    def load_plugin(self, path: str | os.PathLike[str]) -> None:
        """Runs a plug-in's code: a shared library, or a Python file that defines `register(registry)`."""
        path = os.fsdecode(path)
        if not path.lower().endswith(".py"):
            return self._tables.load_plugin(path)
        if not os.path.isfile(path):
            raise MissingFileError(f"{path}: there is no such plug-in")
        register = runpy.run_path(path, run_name="porcini_plugin").get("register")
        if not callable(register):
            raise InvalidError(f"{path}: a Python plug-in must define `register(registry)`")
        register(self)

    def _add(self, function: F, definition: _Definition, replace: bool) -> F:
        self._tables.add_op(definition, replace)
        self._types.append((function, self.operator(definition.name)))
        return function

    def _target(self, op: Target) -> tuple[str | Operator, Operator]:
        """The key of a rule, and the operator that it now stands for."""
        if isinstance(op, str | Operator):
            return op, self.operator(op) if isinstance(op, str) else op
        for function, operator in reversed(self._types):
            if function is op:
                return operator, operator
        raise ArgumentTypeError(f"a rule is for a name, an Operator or a function that defined one, not for {op!r}")

    def _rule(self, op: Target, function: Function) -> tuple[str | Operator, tuple[Any, ...]]:
        key, operator = self._target(op)
        return key, Parameters(function).for_engine(operator.inputs, operator.const_inputs)


def load_plugin_into(tables: _porcini.Registry, path: str) -> None:
    """Serves the command's `--plugin`."""
    registry = Registry()
    registry._tables = tables
    registry.load_plugin(path)


def _define(
    name: str,
    parameters: Parameters,
    inputs: Sequence[str] | None,
    outputs: Sequence[str],
    const_inputs: Ports,
    attrs: Mapping[str, Any] | None,
    stateful: bool,
) -> _Definition:
    constant: list[str | int] = [const_inputs] if isinstance(const_inputs, str | int) else list(const_inputs)
    if not all(isinstance(port, str) or (isinstance(port, int) and port >= 0) for port in constant):
        raise InvalidError(f"{name}: constant inputs are names, or positions from 0, not {constant}")
    names = parameters.inputs(constant) if inputs is None else _texts(inputs)
    is_variadic = bool(names) and names[-1].endswith("...")
    own = [p.name for p in parameters.positional] if is_variadic else [name.rstrip("?") for name in names]
    all_attrs = parameters.attrs(own) | dict(attrs or {})
    any_attrs, doc = parameters.takes_any_keyword, _doc(parameters.function)
    return _Definition(_text(name), names, _texts(outputs), constant, all_attrs, bool(stateful), any_attrs, doc)


def _differentiate(
    rule: Parameters, operator: Operator, graph: Graph, operands: list[Value | None], attrs: dict[str, Any], facts: Any
) -> list[Any]:
    name, op, primal_attrs, needed, *numbers = facts
    results = [tuple(None if number is None else Value(graph, number) for number in part) for part in numbers]
    settings = {i: port for i, port in enumerate(operator.inputs) if port in operator.const_inputs}
    given = [i for i, x in enumerate(operands) if x is not None and settings.get(i) not in attrs]
    # A rule that was written for constant inputs takes the same arguments when they are not constant.
    if not rule.variadic and len(rule.positional) == len(set(given) - set(settings)) + 3:
        given = [i for i in given if i not in settings]
    elif not rule.variadic and len(rule.positional) == len(operands) + 3:
        given = list(range(len(operands)))
    varying = {port: operands[i] for i, port in settings.items() if port not in attrs and operands[i] is not None}
    node = ForwardNode(graph, name, op, attrs | varying, primal_attrs)
    built = rule.function(
        node, *(operands[i] for i in given), *(part[0] if len(part) == 1 else part for part in results)
    )
    gradients = [None] * len(given) if built is None else as_list(built)
    unanswered = [i for i, port in settings.items() if i not in given and port in varying]
    if len(gradients) not in (len(given), len(given) + len(unanswered)):
        raise InvalidError(f"the rule gave {len(gradients)} gradients for {len(given)} inputs")
    by_position = dict(zip(given + unanswered, gradients, strict=False))
    for i in set(unanswered) - set(by_position):
        if needed[i]:
            raise InvalidError(f"the rule gave no gradient for `{settings[i]}`, which is not constant here")
    return [by_position.get(i) for i in range(len(operands))]


def building(build: Callable[[Graph, list[Value | None], dict[str, Any], Any], list[Any]]) -> Function:
    """A function that adds nodes, as the engine calls it: on the numbers of values."""

    def call(editor: _porcini.Editor, numbers: list[int | None], attrs: dict[str, Any], extra: Any) -> list[int | None]:
        graph = Graph._over(editor)
        operands = [None if number is None else Value(graph, number) for number in numbers]
        return graph._operands(build(graph, operands, attrs, extra), is_elementwise=False)

    return call


def _decorator(register: Callable[[Function], object]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        register(Parameters(function).function)
        return function

    return decorate


def _doc(function: Function) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise wrong_type("a name must be a str", name)
    return name


def _texts(names: object) -> list[str]:
    return [_text(name) for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])]
