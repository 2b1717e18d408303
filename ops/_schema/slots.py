"""The named places of an operator's inputs and outputs, and calling a function with the names that it asks for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netbrew.ops._schema.errors import OperatorError


@dataclass(frozen=True)
class Slots:
    """Some names, of which the first `least` must be filled, and perhaps one more for any number of further blobs."""

    names: tuple[str, ...]
    least: int
    rest: str = ""

    @staticmethod
    @functools.cache
    def parse(text: str) -> Slots:
        """Read "Y mask? *more"."""
        words = text.split()
        rest = words.pop()[1:] if words and words[-1].startswith("*") else ""
        return Slots(tuple(word.rstrip("?") for word in words), sum(not word.endswith("?") for word in words), rest)

    @staticmethod
    def of_parameters(parameters: Iterable[inspect.Parameter]) -> Slots:
        positional = (p for p in parameters if p.kind <= p.VAR_POSITIONAL)
        words = (f"*{p.name}" if p.kind is p.VAR_POSITIONAL else p.name + "?" * (p.default is None) for p in positional)
        return Slots.parse(" ".join(words))

    def require(self, count: int, noun: str) -> None:
        most = len(self.names)
        if count < self.least or (count > most and not self.rest):
            wanted = (
                f"at least {self.least}" if self.rest else most if most == self.least else f"{self.least} to {most}"
            )
            listing = f" ({self})" if self.names or self.rest else ""
            raise OperatorError(f"takes {wanted} {noun}{'s' * (wanted != 1)}{listing}, but has {count}")

    def label(self, index: int) -> str:
        return self.names[index] if index < len(self.names) else f"{self.rest}[{index - len(self.names)}]"

    def select(self, names: str, count: int) -> list[int]:
        """The positions that the names cover. "Xs" covers all of `*Xs`, and "Xs[0]" the first."""
        chosen = names.split()
        labels = map(self.label, range(count))
        return [index for index, label in enumerate(labels) if label in chosen or label.partition("[")[0] in chosen]

    def bind(self, values: Sequence[Any]) -> dict[str, Any]:
        """The values by name, with None for the slots left empty and a list for the rest."""
        named = dict.fromkeys(self.names) | dict(zip(self.names, values, strict=False))
        return {**named, self.rest: list(values[len(self.names) :])} if self.rest else named

    def __contains__(self, name: str) -> bool:
        return name in self.names or name.partition("[")[0] == self.rest

    def __str__(self) -> str:
        names = [name + "?" * (index >= self.least) for index, name in enumerate(self.names)]
        return ", ".join([*names, f"*{self.rest}"] if self.rest else names)


@functools.cache
def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def call_by_name(function: Callable[..., Any], named: Mapping[str, Any], *leading: Any) -> Any:
    """Call with `leading` first, and then with the entries of `named` that the function has parameters for."""
    positional, keywords = list(leading), {}
    for name, parameter in list(parameters(function).items())[len(leading) :]:
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords.update({key: value for key, value in named.items() if key not in parameters(function)})
        elif name not in named and parameter.default is parameter.empty:
            raise TypeError(f"{function.__qualname__} asks for {name}, but there is only {', '.join(named)}")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            positional += named[name]
        elif parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = named.get(name, parameter.default)
        else:
            positional.append(named.get(name, parameter.default))
    return function(*positional, **keywords)
