"""A pattern is traced from a function."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import Arguments, TransformError


@dataclass(eq=False)
class Variable:
    """A parameter of the pattern function. How the function uses it decides what it captures."""

    name: str
    is_optional: bool = False
    elements: list[Variable] | None = None  # what it stands for in this trace, if a comprehension goes over it
    is_iterated: bool = False

    def __iter__(self) -> Iterator[Variable | Spread]:  # op.Sum(*xs)
        self.is_iterated = True
        return iter([Spread(self)] if self.elements is None else self.elements)

    def keys(self) -> list[str]:  # op.Conv(x, w, **rest)
        return [f"**{self.name}"]

    def __getitem__(self, key: str) -> Spread:
        return Spread(self)


@dataclass(frozen=True)
class Spread:
    """All further inputs, or all other arguments."""

    variable: Variable


@dataclass(eq=False)
class Step:
    """One operator of a pattern."""

    type: str
    inputs: list[Variable | Output]
    more_inputs: Variable | None
    output_count: int
    constants: dict[str, Any] = field(default_factory=dict)
    captures: dict[str, Variable] = field(default_factory=dict)
    other_arguments: Variable | None = None


@dataclass(frozen=True)
class Output:
    """One output of a pattern's operator."""

    step: Step
    index: int


class Patterns:
    """A pattern function's traces: one, or one for each number of the alike parts that its comprehensions make."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._elements: defaultdict[str, list[Variable]] = defaultdict(list)  # the same ones in all traces
        self._traces: dict[int, Pattern] = {}
        self._repeated = names = list(inspect.signature(function).parameters)[1:]
        pair = self.of(2)
        self._repeated = [name for name in names if pair.variables[name].is_iterated and not pair.only_lists(name)]
        self._traces.clear()
        self.first = self.of(1)
        self.collector = self._find_collector() if self._repeated else None
        """The step that reads all the alike parts. Without one, they are the pattern's results."""

    @property
    def is_repeated(self) -> bool:
        return bool(self._repeated)

    def of(self, count: int) -> Pattern:
        """The trace with so many alike parts."""
        if count not in self._traces:
            for name in self._repeated:
                known = self._elements[name]
                known += (Variable(f"{name}[{number}]") for number in range(len(known), count))
            self._traces[count] = Pattern(self._function, {n: self._elements[n][:count] for n in self._repeated})
        return self._traces[count]

    def _find_collector(self) -> Collector | None:
        one, two = ({(step.type, len(step.inputs)): None for step in self.of(count).steps} for count in (1, 2))
        for (type, fewer), (other, more) in itertools.product(one, two):
            if type == other and more > fewer and (other, more) not in one:
                return Collector(type, 2 * fewer - more, more - fewer)
        if len(self.of(2).results) == len(self.first.results):
            cause = (
                f"the pattern's parts for each of {self._repeated[0]} must be the inputs of one operator, or results"
            )
            raise TransformError(cause, "Write op.Sum(*[... for x in xs]), or return a list.")
        return None


class Collector(NamedTuple):
    """An operator with `fixed` inputs, and `each` more for every alike part."""

    type: str
    fixed: int
    each: int


class Pattern:
    """The operators and variables of a pattern function, found by tracing it."""

    def __init__(self, function: Callable[..., Any], elements: Mapping[str, list[Variable]]) -> None:
        self.steps: list[Step] = []
        self.variables: dict[str, Variable] = {}
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            variable = Variable(parameter.name, parameter.default is None, elements.get(parameter.name))
            self.variables[parameter.name] = variable
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords.update(variable)
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = variable
            else:
                positional += variable if parameter.kind is parameter.VAR_POSITIONAL else [variable]
        result = function(_Tracer(self.steps), *positional, **keywords)
        self.results: list[Output] = list(result) if isinstance(result, tuple | list) else [result]
        if not self.results or not all(isinstance(each, Output) for each in self.results):
            raise TransformError("a pattern must return outputs of its operators, as in lambda op, x: op.Relu(x)")
        self.root = self.results[0].step
        self._check_use()

    def captures(self, bound: Mapping[Any, Any]) -> dict[str, Any]:
        """What a match gives each parameter: a tuple for one that a comprehension goes over."""
        return {
            name: bound[variable] if variable in bound else tuple(bound[each] for each in variable.elements or ())
            for name, variable in self.variables.items()
        }

    def only_lists(self, name: str) -> bool:
        """Whether a parameter's elements only ever stand together, as an operator's last inputs."""
        elements = self.variables[name].elements or []
        users = [step for step in self.steps if not {*step.inputs, *step.captures.values()}.isdisjoint(elements)]
        return all(step.inputs[-len(elements) :] == elements for step in users)

    def _check_use(self) -> None:
        reached = {result.step for result in self.results}
        used: set[object] = set()
        for step in reversed(self.steps):
            if step not in reached:
                raise TransformError(f"the pattern's {step.type} leads to none of the values that it returns")
            reached.update(source.step for source in step.inputs if isinstance(source, Output))
            used.update(step.inputs, step.captures.values(), (step.more_inputs, step.other_arguments))
        forms = {name: [variable, *(variable.elements or ())] for name, variable in self.variables.items()}
        if unused := [name for name, variables in forms.items() if used.isdisjoint(variables)]:
            raise TransformError(f"the pattern doesn't use its parameter {unused[0]}")


class _Tracer:
    """The `op` that a pattern function gets."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps = steps

    def __getattr__(self, type: str) -> Callable[..., Any]:
        if not type[0].isupper():
            raise AttributeError(f'A pattern has no "{type}"; operator types start with a capital')
        return functools.partial(self.add, type)

    def add(self, type: str, /, *inputs: Any, outputs: int | None = None, **arguments: Any) -> Any:
        sources = list(inputs)
        more = sources.pop().variable if sources and isinstance(sources[-1], Spread) else None
        for source in sources:
            if not isinstance(source, Variable | Output):
                cause = f"an input of the pattern's {type} is {source!r}"
                raise TransformError(cause, "Inputs are parameters or outputs, and a *parameter comes last.")
        step = Step(type, sources, more, outputs or 1)
        stated = Arguments(caffe2_pb2.OperatorDef(type=type))
        for name, value in arguments.items():
            if isinstance(value, Spread):
                step.other_arguments = value.variable
            elif ops.is_operator(type) and not stated.matters(name):
                hint = did_you_mean(name, ops.find_operator(type).argument_names)
                raise TransformError(f'the pattern\'s {type} has no argument "{name}"', hint)
            elif not isinstance(value, Variable):
                stated[name] = value
            elif stated.setting(name) != name:
                raise TransformError(f"capture {stated.setting(name)}, which covers {name} and its other spellings")
            else:
                step.captures[name] = value
        step.constants = dict(stated)
        self._steps.append(step)
        return Output(step, 0) if outputs is None else tuple(Output(step, index) for index in range(outputs))
