"""Matching a pattern against the data flow around one operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from netbrew.transforms._graph import Node, Value, same
from netbrew.transforms._rewriting.patterns import Output, Pattern, Patterns, Step, Variable

Bindings: TypeAlias = dict[Variable | Step, Any]  # a Node for each step

_COMMUTATIVE = frozenset({"Add", "And", "EQ", "Max", "Mean", "Min", "Mul", "NE", "Or", "Sum", "Xor"})
_MAX_PERMUTED = 4


class Search:
    """The ways in which a pattern fits with its root at one node. `miss` tells of the attempt that got furthest."""

    def __init__(self, patterns: Patterns, root: Node) -> None:
        self._patterns = patterns
        self._pattern = patterns.first
        self._root = root
        self._best = (-1.0, "")

    def __iter__(self) -> Iterator[tuple[Pattern, Bindings]]:
        """Those with the most alike parts come first."""
        if not self._patterns.is_repeated:
            yield from self._matches(1, {})
        elif self._patterns.collector:
            for count in self._counts(*self._patterns.collector):
                yield from self._matches(count, {})
        else:
            yield from reversed(list(self._grown()))

    @property
    def miss(self) -> tuple[str, float]:
        closeness, reason = self._best
        return reason, min(1.0, closeness)

    def _matches(self, count: int, given: Bindings) -> Iterator[tuple[Pattern, Bindings]]:
        self._pattern = pattern = self._patterns.of(count)
        for bound in self._results(pattern.results, given):
            if all(self._bind_arguments(step, bound) for step in pattern.steps):
                yield pattern, bound

    def _counts(self, type: str, fixed: int, each: int) -> list[int]:
        """How many alike parts there may be, going by the operators near the root that could collect them."""
        near, edge = {self._root}, {self._root}
        for _ in self._patterns.first.steps[1:]:
            edge = {value.producer for node in edge for value in node.inputs if value.producer} - near
            near |= edge
        counts = {(len(node.inputs) - fixed) // each for node in near if node.type == type}
        return sorted({max(count, 1) for count in counts} or [1], reverse=True)

    def _grown(self) -> Iterator[tuple[Pattern, Bindings]]:
        """A match with one alike part, with two, and so on. Each keeps the parts of the one before."""
        given: Bindings = {}
        for count in itertools.count(1):
            if (found := next(self._matches(count, given), None)) is None:
                return
            yield found
            pattern, bound = found
            given = {
                each: bound[each] for v in pattern.variables.values() for each in v.elements or () if each in bound
            }

    def refuse(self, reason: str) -> None:
        """Note why a full match wasn't used."""
        if self._best[0] <= 1:
            self._best = 2, reason

    def _note(self, score: float, reason: str) -> None:
        if (closeness := score / len(self._pattern.steps)) > self._best[0]:
            self._best = closeness, reason

    def _fail(self, bound: Bindings, reason: str) -> None:
        self._note(sum(isinstance(key, Step) for key in bound) - 0.5, reason)

    def _results(self, results: Sequence[Output], bound: Bindings) -> Iterator[Bindings]:
        searches = [functools.partial(self._result, each, is_root=not at) for at, each in enumerate(results)]
        return map(dict, _in_turn(searches, bound))

    def _result(self, result: Output, bound: Bindings, is_root: bool) -> Iterator[Bindings]:
        nodes = [self._root] if is_root else self._near(result.step, bound)
        if not nodes:
            self._fail(bound, f"no {result.step.type} reads the same values")
        for node in nodes:
            if result.index < len(node.outputs):
                yield from self._node(result.step, node, bound)
            else:
                self._fail(bound, f"{node} has no output {result.index}")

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
            yield from _in_turn([functools.partial(self._input, node, *pair) for pair in pairs], bound)

    def _input(self, node: Node, source: Variable | Output, value: Any, bound: Bindings) -> Iterator[Bindings]:
        if isinstance(source, Variable):
            if bound.get(source, value) == value:
                yield {**bound, source: value}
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
            yield from self._node(source.step, value.producer, bound)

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


def _in_turn(searches: Sequence[Callable[[Bindings], Iterator[Bindings]]], bound: Bindings) -> Iterator[Bindings]:
    """The bindings that pass each search in turn. It doesn't recurse, as an operator may have thousands of inputs."""
    stack: list[Iterator[Bindings]] = [iter([bound])]
    while stack:
        if (found := next(stack[-1], None)) is None:
            stack.pop()
        elif len(stack) > len(searches):
            yield found
        else:
            stack.append(searches[len(stack) - 1](found))


def _orders(node: Node) -> Iterator[tuple[Value, ...]]:
    """The inputs as they are, and then in each other order that gives the same result."""
    commutes = node.type in _COMMUTATIVE and len(node.inputs) <= _MAX_PERMUTED
    if commutes and not (node.op.arg and node.args.get("broadcast")):  # that broadcasts only the second
        return iter(dict.fromkeys(itertools.permutations(node.inputs)))
    return iter([node.inputs])


def _short(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else repr(value)[:60]
