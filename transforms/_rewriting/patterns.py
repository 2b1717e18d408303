"""A pattern is traced from a function, and matched against the data flow around one operator."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from netbrew import ops
from netbrew.ops._schema import did_you_mean
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import Arguments, Node, TransformError, Value, same

_COMMUTATIVE = frozenset({"Add", "And", "EQ", "Max", "Mean", "Min", "Mul", "NE", "Or", "Sum", "Xor"})
_MAX_PERMUTED = 4


@dataclass(eq=False)
class Variable:
    """A parameter of the pattern function. How the function uses it decides what it captures."""

    name: str
    is_optional: bool = False

    def __iter__(self) -> Iterator[Spread]:  # op.Sum(*xs)
        yield Spread(self)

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


Bindings: TypeAlias = dict[Variable | Step, Any]  # a Node for each step


class Pattern:
    """The operators and variables of a pattern function, found by tracing it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.steps: list[Step] = []
        self.variables: dict[str, Variable] = {}
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            variable = self.variables[parameter.name] = Variable(parameter.name, parameter.default is None)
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

    def _check_use(self) -> None:
        reached = {result.step for result in self.results}
        used: set[object] = set()
        for step in reversed(self.steps):
            if step not in reached:
                raise TransformError(f"the pattern's {step.type} leads to none of the values that it returns")
            reached.update(source.step for source in step.inputs if isinstance(source, Output))
            used.update(step.inputs, step.captures.values(), (step.more_inputs, step.other_arguments))
        if unused := [name for name, variable in self.variables.items() if variable not in used]:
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


class Search:
    """The ways in which a pattern fits with its root at one node. `miss` tells of the attempt that got furthest."""

    def __init__(self, pattern: Pattern, root: Node) -> None:
        self._pattern = pattern
        self._root = root
        self._best = (-1.0, "")

    def __iter__(self) -> Iterator[Bindings]:
        for bound in self._results(self._pattern.results, {}):
            if all(self._bind_arguments(step, bound) for step in self._pattern.steps):
                yield bound

    @property
    def miss(self) -> tuple[str, float]:
        score, reason = self._best
        return reason, min(1.0, score / len(self._pattern.steps))

    def refuse(self, reason: str) -> None:
        """Note why a full match wasn't used."""
        self._note(len(self._pattern.steps) + 1, reason)

    def _note(self, score: float, reason: str) -> None:
        if score > self._best[0]:
            self._best = score, reason

    def _fail(self, bound: Bindings, reason: str) -> None:
        self._note(sum(isinstance(key, Step) for key in bound) - 0.5, reason)

    def _results(self, results: Sequence[Output], bound: Bindings) -> Iterator[Bindings]:
        if not results:
            yield dict(bound)
            return
        step, index = results[0].step, results[0].index
        nodes = self._near(step, bound) if bound else [self._root]
        if not nodes:
            self._fail(bound, f"no {step.type} reads the same values")
        for node in nodes:
            if index >= len(node.outputs):
                self._fail(bound, f"{node} has no output {index}")
                continue
            for extended in self._node(step, node, bound):
                yield from self._results(results[1:], extended)

    def _near(self, step: Step, bound: Bindings) -> list[Node]:
        """Candidates for a step that the root doesn't depend on: the readers of what is bound already."""
        if step in bound:
            return [bound[step]]
        values: list[Value] = []
        for source in step.inputs:
            if isinstance(source, Output):
                values += (value for node in self._near(source.step, bound) for value in node.outputs)
            elif bound.get(source):
                values.append(bound[source])
        return list(dict.fromkeys(node for value in values for node in value.readers if node.type == step.type))

    def _node(self, step: Step, node: Node, bound: Bindings) -> Iterator[Bindings]:
        if step in bound or any(node is other for other in bound.values()):
            if bound.get(step) is node:
                yield bound
            else:
                self._fail(bound, f"the pattern shares its {step.type} in another way than the net shares {node}")
            return
        bound = {**bound, step: node}
        count = len(step.inputs)
        least = count - sum(isinstance(source, Variable) and source.is_optional for source in step.inputs)
        if len(node.inputs) < least or (len(node.inputs) > count and not step.more_inputs):
            self._fail(bound, f"{node} has {len(node.inputs)} inputs, and the pattern's has {count}")
            return
        for inputs in _orders(node):
            pairs: list[tuple[Variable | Output, Any]] = list(itertools.zip_longest(step.inputs, inputs[:count]))
            if step.more_inputs:
                pairs.append((step.more_inputs, inputs[count:]))
            yield from self._inputs(node, pairs, bound)

    def _inputs(self, node: Node, pairs: list[tuple[Variable | Output, Any]], bound: Bindings) -> Iterator[Bindings]:
        if not pairs:
            yield bound
            return
        source, value = pairs[0]
        if isinstance(source, Variable):
            if bound.get(source, value) == value:
                yield from self._inputs(node, pairs[1:], {**bound, source: value})
            else:
                other = bound[source]
                how = " (another version of that blob)" * (str(other) == str(value))
                self._fail(bound, f"{node} reads {value}{how}, but the pattern's {source.name} is {other}")
        elif value is None or value.producer is None or value.producer.type != source.step.type:
            origin = value.producer if value and value.producer else "outside the net"
            self._fail(bound, f"{node} reads {value} from {origin}, and not from {source.step.type}")
        elif value not in value.producer.outputs[source.index : source.index + 1]:
            self._fail(bound, f"{value} isn't output {source.index} of {value.producer}")
        else:
            for extended in self._node(source.step, value.producer, bound):
                yield from self._inputs(node, pairs[1:], extended)

    def _bind_arguments(self, step: Step, bound: Bindings) -> bool:
        node: Node = bound[step]
        if not (node.op.arg or step.constants or step.captures or step.other_arguments):
            return True
        args, wanted = node.args, dict(step.constants)
        for name, variable in step.captures.items():
            wanted[name] = bound.setdefault(variable, args.get(name))
        others = {name: args[name] for name in args if name not in wanted}
        if step.other_arguments:
            others = bound.setdefault(step.other_arguments, others)
            wanted |= {name: value for name, value in others.items() if args.matters(name)}
        for name in (*wanted, *(name for name in args if name not in wanted and args.matters(name))):
            found, expected = args.get(name), wanted[name] if name in wanted else args.default(name)
            if not same(found, expected):
                said = f"has {name}={_short(expected)}" if name in wanted else "leaves it at its default"
                self._note(len(self._pattern.steps), f"{node} has {name}={_short(found)}, but the pattern {said}")
                return False
        return True


def _orders(node: Node) -> Iterator[tuple[Value, ...]]:
    """The inputs as they are, and then in each other order that gives the same result."""
    commutes = node.type in _COMMUTATIVE and len(node.inputs) <= _MAX_PERMUTED
    if commutes and not (node.op.arg and node.args.get("broadcast")):  # that broadcasts only the second
        return iter(dict.fromkeys(itertools.permutations(node.inputs)))
    return iter([node.inputs])


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else repr(value)[:60]
