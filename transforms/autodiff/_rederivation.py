"""Deriving the backward pass again, after operators of a finished training net were replaced.

The gradient operators of all the others stay, and only read other gradients.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from netbrew.ops import NetError
from netbrew.ops._schema import Call
from netbrew.ops.kit import Backward, Nesting
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import UNREAD, FixedPointCache, GradientSlice, Node, TransformError, Value, parts_of
from netbrew.transforms.autodiff._backward import BackwardPass, Gradient
from netbrew.transforms.autodiff._recognition import BackwardMap, is_like
from netbrew.transforms.autodiff._updates import Updates

NOTHING_TO_TRAIN = "nothing_to_train"
"""The name of a StopGradient that only saves work."""

_WAY_OUT = "Apply it before the gradients are added, as the first hook."


class Rederivation(BackwardPass):
    """Follows the replacements of forward operators, and then brings the backward pass and the updates up to date."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, FixedPointCache())
        self.old = old = BackwardMap(graph)
        self._updates = Updates(graph, old)
        self._others = set(graph).difference(old.forward)
        self._owners: defaultdict[Value, list[Value]] = defaultdict(list)  # the values whose gradient each one is
        for value, total in old.totals.items():
            self._owners[parts_of(total)[-1]].append(value)
        self._replaced: dict[Value, Value] = {}
        self._cut_off: set[Node] = set()
        self._totals: dict[Value, Gradient] = {}
        self._earlier: Iterator[Node | None] = iter(())
        self._in_use: set[Node] = set()

    # Before and during a replacement

    def followers(self, nodes: Iterable[Node], results: Sequence[Value]) -> set[Node]:
        """The operators of the backward pass that go if these forward ones, which compute `results`, do."""
        old, found = self.old, set[Node | None]()
        for node in nodes:
            found.update(old.own.get(node, ()), old.repeats.get(node, ()))
            found.update(*(old.sums.get(value, ()) for value in node.writes if value not in results))
        return {node for node in found if node}

    def obstacle(self, nodes: Sequence[Node], results: Sequence[Value]) -> str | None:
        """Why the gradient of these operators can't be replaced, if it can't."""
        old, inner = self.old, {value for node in nodes for value in node.writes}.difference(results)
        for node in nodes:
            if node in self._others or (node in old.forward and not old.knows(node)):
                return f"the backward pass has more than the usual gradient of {node}, so it can't be derived again"
        for total in filter(None, map(old.gradient_of, results)):
            for reader in old.strange_readers(parts_of(total)[-1]):
                if reader.is_gradient and reader.outputs:
                    return f"{reader} works on its gradient in a way of its own, which can't be derived again"
        followers = self.followers(nodes, results)
        for value in (value for node in followers for value in node.outputs):
            lasts = old.origin(value) in results or not inner.issuperset(self._owners.get(value, ()))
            if not lasts and (strangers := old.strange_readers(value)):
                return f'"{value.name}" is also read by {strangers[0]}'
            if not lasts and value.is_kept and self._graph.kept[value.name] != UNREAD:
                return f'"{value.name}" is kept: {self._graph.kept[value.name]}'
        return None

    def lacks_gradient(self, nodes: Sequence[Node], results: Sequence[Value], new: Sequence[Value]) -> str | None:
        """Why new operators can't be differentiated where the ones that gave `results` were, if they can't."""
        reached = {
            value for old, value in zip(results, new, strict=True) if old in self.old.totals or self._is_new(old)
        }
        for node in reversed(nodes):
            if not reached.isdisjoint(node.outputs):
                g = Backward(node.op, lambda op_def, inputs, outputs: [Value(self._graph, "")] * outputs)
                given = [value if value in reached else None for value in node.outputs]
                try:
                    found = Call(node.op).differentiate(g, node.inputs, node.outputs, given)
                except NetError as error:
                    return f"its {node.type} {error.cause}"
                reached.update(value for value, gradient in zip(node.inputs, found, strict=True) if gradient)
        return None

    def cut_off(self, nodes: Sequence[Node], results: Sequence[Value], new: Sequence[Value]) -> None:
        """Let the backward pass go of operators that are about to be replaced."""
        self._replaced.update(zip(results, new, strict=True))
        followers = self.followers(nodes, results)
        for value in (value for node in followers for value in node.outputs):
            if (origin := self.old.origin(value)) in results and origin is not value:
                _redirect(value.readers, value, origin)
        for node in followers:
            node.rewire((), {})
        self._cut_off |= followers

    def _is_new(self, value: Value) -> bool:
        return value.producer is not None and value.producer not in self.old.forward

    # Afterwards

    def finish_up(self, culprit: str) -> None:
        """Differentiate the new operators, and connect their gradients."""
        graph, old = self._graph, self.old
        if not self._replaced:
            return
        self._thaw()
        before, forward = set(graph), [node for node in graph if node not in self._others]
        self._successor = max((n for n in old.claimed if not n.is_removed), key=_position, default=forward[-1]).next
        for loss, seed in old.seeds.items():
            self._parts[self._latest(loss)].append(seed)
        for node in reversed(forward):
            self.differentiate(node)
        for leaf in list(self._parts):
            self._total(leaf)
        try:
            self._reconnect()
        except TransformError as error:
            raise TransformError(f"{culprit} can't derive the backward pass again: {error.cause}", _WAY_OUT) from None
        for value, name in self._scratch_names.items():
            value.name = value.name or graph.fresh(name)
        graph.sort()
        self._sweep(before)

    def _thaw(self) -> None:
        """Let the backward pass go on where it ended for want of a parameter, if there now is one."""
        graph = self._graph
        learning = {graph.inputs[name] for name in graph.new_weights if name in graph.parameters}
        for node in graph if learning else ():
            if node not in self._others and not learning.isdisjoint(node.reads):
                learning.update(node.writes)
                if node.type == "StopGradient" and node.op.name == NOTHING_TO_TRAIN:
                    node.type, node.op.name = "Copy", ""

    def _reconnect(self) -> None:
        """Have the readers of each old gradient read the new one, and train the parameters that now have one."""
        graph, old = self._graph, self.old
        for name, leaf in list(graph.inputs.items()):
            if name in graph.parameters and leaf in self._totals and leaf not in old.totals:
                self._updates.add(leaf, self._dense(leaf))
        moves: dict[Value, Value] = {}
        for value in old.totals:
            if (was := old.gradient_of(value)) is None or value in self._replaced or _is_gone(value):
                continue
            if value not in self._totals and value.producer is None:
                self._updates.remove(value)
            data = parts_of(was)[-1]
            if value.producer and any(owner.producer is None for owner in self._owners[data]):
                continue  # its readers are a weight's update
            now = self._successor_of(value, was) if data.is_kept or not old.claimed.issuperset(data.readers) else None
            if now and moves.setdefault(data, now) is not now:
                raise TransformError(f'"{data.name}" is the gradient of several blobs, and theirs now differ')
        for data, now in moves.items():
            if now is not data:
                _redirect(
                    [node for node in data.readers if node not in old.claimed and node.index is not None], data, now
                )
                now.name = data.name if now in self._scratch_names else now.name
                if graph.final.get(data.name) is data:
                    graph.final[data.name] = now

    def _successor_of(self, value: Value, was: Value | GradientSlice) -> Value | None:
        """What takes the place of a value's gradient, or of its rows if it is sparse."""
        data, total = cast(Value, parts_of(was)[-1]), self._totals.get(value)
        if total is None:
            is_wanted = self.old.strange_readers(data) or self._graph.kept.get(data.name) != UNREAD
            like = value if isinstance(was, Value) else data
            return cast(Value, self._builder(value.producer).filled(like, 0)) if is_wanted else None
        now: Value
        if isinstance(was, Value):
            now = self._builder(value.producer).dense(total, value)
        elif isinstance(total, Value) or total.indices is not was.indices:
            raise TransformError(f"the sparse gradient of {value} would have other rows")
        else:
            now = cast(Value, total.values)
        if (copy := data.producer) and copy.type == "Copy" and copy in self.old.sums[value]:
            copy.rewire((now,), {})
            return data
        return now

    def _dense(self, leaf: Value) -> Value:
        gradient = self._builder(leaf.readers[0]).dense(self._totals[leaf], leaf)
        self._offer_name(gradient, f"{leaf.name}_grad")
        own = (
            gradient
            if gradient.name.startswith(f"{leaf.name}_grad")
            else self._builder(gradient.producer).Copy(gradient)
        )
        self._offer_name(own, f"{leaf.name}_grad")
        return own  # type: ignore[no-any-return]

    def _sweep(self, before: set[Node]) -> None:
        """Remove the old gradient operators that have no part any more, and the new ones that nothing needs."""
        graph, sources = self._graph, list[Node]()
        for node in reversed(graph):
            is_stale = node in self._cut_off or (node in self.old.claimed and node not in self._in_use)
            if is_stale or (node not in before and node.is_gradient):
                graph.release(*(value for value in node.outputs if is_stale and _is_only_unread(value)))
                for check in (
                    {each for value in node.outputs for each in value.readers} if node in self._cut_off else ()
                ):
                    graph.remove(check)  # no other reader is left
                if node in self._cut_off or not any(value.is_used for value in node.outputs):
                    sources += (value.producer for value in node.inputs if value.producer)
                    graph.remove(node)
        graph.prune(*sources)

    def _latest(self, value: Value) -> Value:
        while self._replaced.get(value, value) is not value:
            value = self._replaced[value]
        return value

    # What differentiating does here

    def _apply_rule(self, node: Node, gradients: Sequence[Gradient | None]) -> None:
        self._earlier = iter(self.old.own.get(node, ()))
        try:
            super()._apply_rule(node, gradients)
        except NetError:
            if node not in self.old.forward:  # for an old one, the backward pass has always ended here
                raise
        self._earlier = iter(())

    def _differentiate_nested(self, node: Node, nesting: Nesting) -> None:
        """Its gradient stays as it is. Whatever lies before it wasn't recognised, so it wasn't replaced."""
        for value in node.writes:
            if value in self._parts:
                self._total(value)

    def _total(self, value: Value) -> Gradient:
        self._earlier = iter(self.old.sums.get(value, ()))
        self._totals[value] = total = super()._total(value)
        self._earlier = iter(())
        return total

    def _needs_its_shape(self, bias: Value, layer: Node, gradient: Value) -> bool:
        if layer in self.old.forward:
            return any(node and node.type == "ResizeLike" for node in self.old.own.get(layer, ()))
        readers = (node for node in bias.readers if node not in self._others)
        return bias.producer is not None or any(node.type != layer.type for node in readers)

    def _add(self, op_def: OperatorDef, inputs: Sequence[Value], outputs: int, forward: Node | None) -> list[Value]:
        node, origin = next(self._earlier, None), self.old.origin
        if not node or node in self._cut_off or len(node.inputs) != len(inputs) or not is_like(node, op_def, outputs):
            return super()._add(op_def, inputs, outputs, forward)
        # Where it reads a recomputed value, it goes on doing so.
        pairs = zip(node.inputs, inputs, strict=True)
        node.rewire(tuple(own if origin(own) is origin(wanted) else wanted for own, wanted in pairs), {})
        self._in_use.add(node)
        return list(node.outputs)


def _redirect(readers: Iterable[Node], old: Value, new: Value) -> None:
    """Have these operators read another value, wherever that is written."""
    for node in readers:
        captures = {name: new if value is old else value for name, value in node.captures.items()}
        node.rewire(tuple(new if value is old else value for value in node.inputs), captures)


def _is_gone(value: Value) -> bool:
    return value.producer is not None and value.producer.is_removed


def _is_only_unread(value: Value) -> bool:
    return value.is_kept and value.graph.kept[value.name] == UNREAD


def _position(node: Node) -> int:
    return node.position
