"""The table of export rules, and the check that a rule has looked at every argument that is set."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._export.builder import Builder
from netbrew.net.onnx._export.values import Value
from netbrew.ops._schema import Call, Parameter, call_by_name, parameters

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[str, Rule] = {}


@dataclasses.dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    ignores: frozenset[str]

    def apply(self, g: Builder, call: Call, inputs: Sequence[Value]) -> list[Value]:
        """The outputs' values. By-products at the end, which ONNX's operator lacks, may be missing."""
        read = {*parameters(self.function), *self.ignores}
        arguments = {name: _watched(value, read) for name, value in call.arguments.items()}
        named = arguments | call.operator.inputs.bind(inputs) | {"num_outputs": len(call.outputs)}
        result = call_by_name(self.function, named, g)
        if unread := [text for name, text in _settings(call.operator.arguments, call.arguments) if name not in read]:
            raise Refusal(f"{' and '.join(unread)} can't be expressed in ONNX")
        return [result] if isinstance(result, Value) else list(result)


def rule(types: str, ignores: str = "") -> Callable[[F], F]:
    """Register a function as the rule for these operators. It gets the builder, then inputs and arguments by name.

    An argument that isn't at its default refuses the operator, unless the function asks for it, or reads it from its
    group, or it is among `ignores`, which are for those that can't change the result.
    """

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(types.split(), Rule(function, frozenset(ignores.split()))))
        return function

    return register


def _watched(value: Any, read: set[str]) -> Any:
    """A copy of a group of arguments that notes which are read, by its own methods too."""
    if isinstance(value, tuple) and value and dataclasses.is_dataclass(value[0]):
        return tuple(_watched(group, read) for group in value)
    if not dataclasses.is_dataclass(value):
        return value

    def note(self: object, name: str) -> Any:
        read.add(name)
        return object.__getattribute__(self, name)

    group = copy.copy(value)
    vars(group).update({name: _watched(member, read) for name, member in vars(value).items()})
    object.__setattr__(group, "__class__", type(type(value).__name__, (type(value),), {"__getattribute__": note}))
    return group


def _settings(declared: Sequence[Parameter], values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The name of each argument that isn't at its default, and how it reads."""
    for parameter in declared:
        value = values[parameter.name]
        if parameter.group:
            for group in value if parameter.numbered else [value]:
                yield from _settings(parameter.group, vars(group))
        elif not _is_default(value, parameter.default):
            yield parameter.name, f"{parameter.argument}={int(value) if isinstance(value, bool) else value!r:.40}"


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, float) and isinstance(default, float):  # a file holds float32
        return value == default or (abs(default) < 1e38 and value == float(np.float32(default)))
    return not isinstance(value, np.ndarray) and bool(value == default)
