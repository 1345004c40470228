"""How a user's function is handed a node's operands and attributes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from porcini._errors import wrong_type

_Kind = inspect.Parameter


class Parameters:
    """What a function takes. Constant inputs go by keyword wherever it allows, and the other inputs by position."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise wrong_type("expected a function", function)
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:
            parameters = [_Kind("inputs", _Kind.VAR_POSITIONAL)]
        self.function = function
        self.positional = [p for p in parameters if p.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)]
        self.variadic = [p.name for p in parameters if p.kind == _Kind.VAR_POSITIONAL]
        self.keyword = [p for p in parameters if p.kind == _Kind.KEYWORD_ONLY]
        self.takes_any_keyword = any(p.kind == _Kind.VAR_KEYWORD for p in parameters)

    def inputs(self, const_inputs: Sequence[str | int]) -> list[str]:
        """The inputs of an operator that is this function."""
        named = [*self.positional, *(p for p in self.keyword if p.name in const_inputs)]
        return [p.name + "?" * (p.default is None) for p in named] + [f"{name}..." for name in self.variadic]

    def attrs(self, inputs: Sequence[str]) -> dict[str, Any]:
        """The attributes of an operator that is this function, each with its default or `None`."""
        spare = [p for p in self.positional[len(inputs) :] if p.kind != _Kind.POSITIONAL_ONLY]
        named = [p for p in [*spare, *self.keyword] if p.name not in inputs]
        return {p.name: None if p.default is p.empty else p.default for p in named}

    def by_keyword(self, inputs: Sequence[str], const_inputs: Sequence[str]) -> list[tuple[int, str]]:
        """The positions and names of the inputs that go by keyword."""
        is_open = self.takes_any_keyword and len(self.positional) < len(inputs)
        keywords = {p.name for p in self.keyword}
        others = set(const_inputs) - {p.name for p in self.positional} if is_open else set()
        return [(index, name) for index, name in enumerate(inputs) if name in keywords | others]

    def for_engine(self, inputs: Sequence[str], const_inputs: Sequence[str]) -> tuple[Any, ...]:
        """What the engine needs to call it on arrays with no Python in between."""
        by_keyword = self.by_keyword(inputs, const_inputs)
        return self.function, by_keyword, [name for name in const_inputs if name not in dict(by_keyword).values()]

    def call(
        self, inputs: Sequence[str], const_inputs: Sequence[str], operands: Sequence[Any], attrs: Mapping[str, Any]
    ) -> list[Any]:
        """Calls it with as much as it takes, and gives its results as a list."""
        by_keyword = dict(self.by_keyword(inputs, const_inputs))
        keywords = {name: value for name, value in attrs.items() if name not in const_inputs}
        keywords |= {by_keyword[i]: x for i, x in enumerate(operands) if i in by_keyword and x is not None}
        arguments = [x for index, x in enumerate(operands) if index not in by_keyword]
        while arguments and arguments[-1] is None:
            arguments.pop()
        if not self.variadic:
            arguments = arguments[: len(self.positional)]
        if not self.takes_any_keyword:
            taken = {p.name for p in [*self.positional[len(arguments) :], *self.keyword]}
            keywords = {name: value for name, value in keywords.items() if name in taken}
        return as_list(self.function(*arguments, **keywords))


def as_list(results: Any) -> list[Any]:
    """One result, several or none, as a list."""
    return list(results) if isinstance(results, tuple | list) else [] if results is None else [results]
