"""The table of rules. A rule's signature says what it supports, and whatever else a node has is refused."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from netbrew.net.onnx._errors import Refusal
from netbrew.net.onnx._import.builder import Builder
from netbrew.net.onnx._import.values import Value, constant

Flag: TypeAlias = Literal[0, 1]
F = TypeVar("F", bound=Callable[..., Any])
_OF_THE_NODE = ("opset", "outputs")


class Rule:
    """A function of a Builder, the node's inputs and, by keyword, its attributes.

    A `Literal` annotation lists the values that work. An attribute that a later opset made an input is passed as that
    input. The keywords `opset` and `outputs` get the operator's version and the number of outputs.
    """

    def __init__(self, function: Callable[..., Any], ignores: str, constants: str, most_outputs: int | None) -> None:
        self.function = function
        self.ignores, self._constants, self.most_outputs = ignores.split(), constants.split(), most_outputs
        parameters = list(inspect.signature(function).parameters.values())[1:]
        self._inputs = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        self.keywords = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        hints = typing.get_type_hints(function).items()
        self._choices = {name: typing.get_args(hint) for name, hint in hints if typing.get_origin(hint) is Literal}

    def obstacles(
        self, attributes: Mapping[str, Any], defaults: Mapping[str, Any], inputs: Sequence[Value | None]
    ) -> list[str]:
        """The reasons to refuse a node that its attributes and inputs give, before the rule is applied.

        An attribute that the rule doesn't take must have its default value.
        """
        taken = {*self.keywords, *self.ignores, *(each.name for each in self._inputs)}.difference(_OF_THE_NODE)
        reasons = []
        for name, value in attributes.items():
            if name in self._choices and value not in self._choices[name]:
                choices = " or ".join(map(repr, self._choices[name]))
                reasons.append(f"the attribute {name}={value!r} isn't supported, only {choices}")
            elif name not in taken and (name not in defaults or value != defaults[name]):
                shown = f"={value!r}" if isinstance(value, int | float | str | list) else ""
                reasons.append(f"the attribute {name}{shown} isn't supported")
        if len(inputs) > len(self._inputs) and not self._is_variadic:
            reasons.append(f"only {len(self._inputs)} inputs are supported")
        for parameter, value in zip(self._inputs, inputs, strict=False):
            if parameter.name in self._constants and value and value.array is None and value.static_shape != (0,):
                reasons.append(f'"{value.name}" must be a constant')
        return reasons

    def apply(
        self, op: Builder, inputs: Sequence[Value | None], attributes: Mapping[str, Any], opset: int, outputs: int
    ) -> list[Value]:
        if self._is_variadic and None in inputs[len(self._inputs) :]:
            raise Refusal("isn't valid ONNX: one of its inputs has no name")
        given = [*inputs, *[None] * (len(self._inputs) - len(inputs))]
        for index, parameter in enumerate(self._inputs):
            if parameter.name in attributes:
                given[index] = constant(attributes[parameter.name], name=parameter.name)
        known = {**attributes, "opset": opset, "outputs": outputs}
        result = self.function(op, *given, **{name: known[name] for name in self.keywords if name in known})
        return [result] if isinstance(result, Value) else list(result)


RULES: dict[str, Rule] = {}


def rule(type: str = "", ignores: str = "", constants: str = "", most_outputs: int | None = None) -> Callable[[F], F]:
    """Register a rule, by default under its function's name.

    `ignores` has attributes that can't alter the result, and `constants` the inputs that become arguments.
    """

    def register(function: F) -> F:
        RULES[type or function.__name__] = Rule(function, ignores, constants, most_outputs)
        return function

    return register
