"""Pattern rules: a pattern, a guard and a replacement. The library sees to everything else."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from netbrew import ops
from netbrew.transforms._analysis import Graph, tidy_weights
from netbrew.transforms._graph import (
    UNREAD,
    Builder,
    Dataflow,
    Node,
    NoInitialValue,
    TransformError,
    UnknownShape,
    Value,
    nested_nets,
    uses_workspace,
)
from netbrew.transforms._rewriting.context import PassContext
from netbrew.transforms._rewriting.patterns import Pattern, Patterns
from netbrew.transforms._rewriting.report import Miss, Report, Skip
from netbrew.transforms._rewriting.search import Bindings, Search
from netbrew.transforms._rewriting.transform import Transform
from netbrew.transforms.autodiff import Rederivation


def rewrite(
    pattern: Callable[..., Any], *, preserves: bool = True, keeps_gradient: bool = False, name: str | None = None
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule from a pattern, and from the function that this decorates, which builds the replacement.

        @rewrite(lambda op, x, w, b=None, *, factor, conv: op.Scale(op.Conv(x, w, b, **conv), scale=factor))
        def fold_scale(op, x, w, b, factor, conv):
            if not w.is_constant:
                return Skip(f"{w} isn't constant")
            return op.Conv(x, op.init.Scale(w, scale=factor), b and op.init.Scale(b, scale=factor), **conv)

    A parameter of the pattern captures an input (an optional one if it defaults to None), an argument (`scale=factor`),
    all further inputs (`*xs`) or all other arguments (`**conv`). Used twice, it must capture the same both times. An
    argument that the pattern omits must be at its default. Add, Mul, Sum and the like match in any order.

    `y, mask = op.Dropout(x, outputs=2)` names further outputs, and so allows the rule to drop them if they are unread.
    A pattern may return several values, and the replacement then returns one for each.

    A comprehension, as in `op.Sum(*[op.Relu(x) for x in xs])`, matches any number of alike parts.

    The replacement gets a Builder, and the captures that it names. `preserves=False` says that results change. In a
    net that has its backward pass, the gradient of what changed is derived again, unless `keeps_gradient`.
    """
    patterns = Patterns(pattern)
    return lambda replacement: Rule(patterns, replacement, preserves, name, keeps_gradient)


class Rule(Transform):
    """A transform that replaces each match of a pattern.

    It goes once through the net and the nets nested in it. A match may include what earlier matches made.
    """

    def __init__(
        self,
        patterns: Patterns,
        replacement: Callable[..., Any],
        preserves: bool,
        name: str | None,
        keeps_gradient: bool = False,
    ) -> None:
        self.preserves = preserves
        self._keeps_gradient = keeps_gradient
        self._patterns, pattern = patterns, patterns.first
        self._replacement = replacement
        self._describe(replacement, name)
        if self.name == "<lambda>":
            self.name = f"for {pattern.root.type} at {replacement.__code__.co_filename.rpartition('/')[2]}"
            self.name += f":{replacement.__code__.co_firstlineno}"
        parameters = list(inspect.signature(replacement).parameters.values())[1:]
        names = [parameter.name for parameter in parameters]
        if not pattern.variables.keys() >= set(names):  # under other names, they go by position
            if len(names) != len(pattern.variables):
                listed = ", ".join(pattern.variables)
                raise TransformError(f"{self._title} takes ({', '.join(names)}), but its pattern captures ({listed})")
            names = list(pattern.variables)
        self._wanted = list(zip(parameters, names, strict=True))

    @property
    def _is_trusted(self) -> bool:
        return not self._keeps_gradient or super()._is_trusted

    def apply_to(self, graph: Dataflow) -> Report:
        """Apply the rule to a Graph, as a pass may want to."""
        report, type = Report(self.name), self._patterns.first.root.type
        roots = [node for level in graph.walk() for node in level.find(type)]
        is_finished = bool(roots) and not self._keeps_gradient and any(node.is_gradient for node in graph)
        # A pattern that the forward pass has isn't meant for the gradients, even if they look alike.
        if not (is_finished and isinstance(graph, Graph) and self._scan_forward_pass(graph, roots, report)):
            self._scan(graph, roots, report, None)
        if not report.applied and not report.misses:
            hint = "" if ops.is_operator(type) else f". {ops.unknown_operator(type)}"
            report.misses.append(Miss(f'net "{graph.net_def.name}"', f"it has no {type}{hint}", 0))
        report.misses.sort(key=lambda miss: -miss.closeness)
        return report

    def _edit(self, context: PassContext) -> Report:
        with context.editing(self._title) as graph, tidy_weights(graph):
            return self.apply_to(graph)

    def _scan_forward_pass(self, graph: Graph, roots: list[Node], report: Report) -> bool:
        """Rewrite the forward pass of a finished net, and say whether the pattern is there."""
        gradients = Rederivation(graph)
        forward = gradients.old.forward
        nested = {level for node in forward if nested_nets(node.op) for body in node.bodies for level in body.walk()}
        own = Report(self.name)
        is_found = self._scan(graph, [n for n in roots if n in forward or n.graph in nested], own, gradients)
        gradients.finish_up(self._title)
        if is_found:
            report.applied, report.misses = own.applied, own.misses
            if self.preserves:  # so it can do the reductions and the updates no harm
                later = (n for n in roots if n not in forward and n.graph is graph and not n.is_gradient)
                self._scan(graph, list(later), report, None)
        return is_found

    def _scan(self, graph: Dataflow, roots: list[Node], report: Report, gradients: Rederivation | None) -> bool:
        """Try each root in turn, and say whether the pattern fitted at any."""
        is_found, barriers = False, functools.cache(_barriers)
        for root in (node for node in roots if not node.is_removed):
            level, search = root.graph, Search(self._patterns, root)
            for pattern, bound in search:
                is_found, match = True, _Match(pattern, bound, gradients)
                if gradients and level is not graph:
                    skip: Skip | None = Skip("the gradient of a nested net can't be derived again")
                elif (skip := self._rewrite(match, barriers(level))) is None:
                    report.applied += 1
                    break
                search.refuse((skip or Skip()).reason)
            else:
                within = "" if level is graph else f' of the nested net "{level.net_def.name}"'
                place = str(root) if root.index is None else f"op {root.index}"
                report.misses.append(Miss(place + within, *search.miss))
        return is_found

    def _rewrite(self, match: _Match, barriers: list[Node]) -> Skip | None:
        if reason := match.obstacle(barriers):
            return Skip(reason)
        op = Builder(match.graph, match.place, match.root)
        try:
            result = self._build(op, match.captures)
        except (UnknownShape, NoInitialValue) as error:
            result = Skip(error.cause)
        if result is None or isinstance(result, Skip):
            op.undo()
            return result or Skip("the rule returned None")
        values = list(result) if isinstance(result, tuple | list) else [result]
        if len(values) != len(match.results) or not all(isinstance(value, Value) for value in values):
            raise TransformError(f"{self._title} must return {len(match.results)} Value(s) or a Skip, not {result!r}")
        if match.is_needed_copy(values):
            return Skip(f"{values[0]} and {match.results[0]} must both hold the value, which takes a Copy")
        if reason := match.graph.stale_snapshot() or match.lacks_gradient(op.added, values):
            op.undo()
            return Skip(reason)
        match.replace(values)
        return None

    def _build(self, op: Builder, captures: dict[str, Any]) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for parameter, name in self._wanted:
            value = captures[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords.update(value)
            elif parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = value
            else:
                positional += value if parameter.kind is parameter.VAR_POSITIONAL else [value]
        return self._replacement(op, *positional, **keywords)


class _Match:
    """Operators that fit a pattern, which may or may not be free to go."""

    def __init__(self, pattern: Pattern, bound: Bindings, gradients: Rederivation | None) -> None:
        self.root: Node = bound[pattern.root]
        self.captures = pattern.captures(bound)
        self._gradients = gradients
        self.nodes: list[Node] = sorted((bound[step] for step in pattern.steps), key=_position)
        self.graph = self.nodes[0].graph
        self.results: list[Value] = [bound[result.step].outputs[result.index] for result in pattern.results]
        self._named = {value for step in pattern.steps for value in bound[step].outputs[: step.output_count]}
        groups = (each if isinstance(each, tuple) else (each,) for each in self.captures.values())
        self._inputs = [value for group in groups for value in group if isinstance(value, Value)]
        # The replacement goes where the last operator is, or ahead of whatever needs a result sooner.
        readers = (node for value in self.results for node in value.readers if node not in self.nodes)
        self.place = min((self.nodes[-1], *readers), key=_position)
        self._going = {*self.nodes, *(gradients.followers(self.nodes, self.results) if gradients else ())}

    def obstacle(self, barriers: list[Node]) -> str | None:
        """Why the matched operators can't be replaced, if they can't."""
        for node in barriers:
            if self.nodes[0].position < node.position < self.nodes[-1].position and node not in self.nodes:
                return f"{node} runs amid the match, and may use any blob of the workspace"
        for value in self._inputs:
            if value.producer in self.nodes:
                return f"{value} is both an input of the match and made inside it"
            if value.producer and value.producer.position >= self.place.position:
                return f"{self.place} needs a result before {value.producer} has written {value}"
        if self._gradients and (reason := self._gradients.obstacle(self.nodes, self.results)):
            return reason
        for node in self.nodes:
            if reason := self._crossing(node):
                return reason
            for value in node.writes:
                if value not in self.results and (reason := self._use_of(value)):
                    return reason
        return None

    def is_needed_copy(self, values: list[Value]) -> bool:
        """Whether the graph would answer the replacement by putting the very same operator back."""
        (node, *others), source = self.nodes, values[0]
        is_bypassed_copy = not others and node.type == "Copy" and node.inputs == (source,)
        return is_bypassed_copy and node.output.is_kept and (source.producer is None or source.is_kept)

    def lacks_gradient(self, added: list[Node], values: list[Value]) -> str | None:
        """Why the replacement can't be differentiated, if it has to be and can't."""
        nodes = [node for node in added if node.graph is self.graph]
        return self._gradients.lacks_gradient(nodes, self.results, values) if self._gradients else None

    def replace(self, values: list[Value]) -> None:
        graph = self.graph
        if self._gradients:
            self._gradients.cut_off(self.nodes, self.results, values)
        for old, new in zip(self.results, values, strict=True):
            graph.replace(old, new)
        for node in reversed(self.nodes):
            for value in node.outputs:
                if value.is_kept:  # it is unread, and the pattern names it
                    del graph.kept[value.name]
            graph.remove(node)
        graph.prune(*(value.producer for value in self._inputs if value.producer))

    def _use_of(self, value: Value) -> str | None:
        if outside := [node for node in value.readers if node not in self._going]:
            return f'"{value.name}" is also read by {outside[0]}'
        if not value.is_kept:
            return None
        reason = self.graph.kept[value.name]
        if reason != UNREAD:
            return f'"{value.name}" is kept: {reason}'
        hint = "to drop it, name it in the pattern with outputs="
        return None if value in self._named else f'"{value.name}" is kept, since {UNREAD}; {hint}'

    def _crossing(self, node: Node) -> str | None:
        """Why the operator can't move to the replacement's place, if so: impure ones keep their order."""
        if node is self.place or node.is_pure:
            return None
        other, last = sorted((node, self.place), key=_position)
        while other is not last:
            if other not in self.nodes and not other.is_pure:
                return f"{node} would change places with {other}, and neither is pure"
            other = other.next
        return None


def _barriers(level: Dataflow) -> list[Node]:
    """The operators that may use blobs which they name nowhere."""
    prying = set(filter(uses_workspace, {node.type for node in level}))
    return [node for node in level if node.type in prying and not nested_nets(node.op)]


def _position(node: Node) -> int:
    return node.position
