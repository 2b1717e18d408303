"""The gradient of an If, a While or a Do.

Each nested net is differentiated like any other, and cut in two. The forward half stays in the operator, and ends by
recording on a tape what the backward half reads. The backward halves go into one operator that plays the tape back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from netbrew.ops._library import gradient_name
from netbrew.ops.kit import Backward, Nesting
from netbrew.proto import caffe2_pb2
from netbrew.proto.arguments import make_argument
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import FixedPointCache, NameAllocator, Node, Value, every_name, sites

# Appends the backward pass from these seeds, writes the graph, and names the dense gradients of its inputs.
Differentiate: TypeAlias = Callable[[Graph, Mapping[str, str], FixedPointCache], dict[str, str]]

_COUNTING = ("Add", "Sub", "Sum", "Iter")


@dataclass
class _Halves:
    """A differentiated nested net, cut into its forward and its backward operators."""

    forward: caffe2_pb2.NetDef
    backward: caffe2_pb2.NetDef
    writes: set[str]
    takes: list[str]  # the blobs whose gradients the backward half reads
    gives: list[str]  # and writes

    def needs(self) -> list[str]:
        """The forward values that the backward half reads, or whose shapes it may need."""
        gradients = set(map(gradient_name, self.takes))
        return list(dict.fromkeys([*(n for n in self.backward.external_input if n not in gradients), *self.takes]))


class NestedGradient:
    """Differentiates one control-flow operator.

    Names in here are those that the nested nets use. The user's operator is untouched until `commit`.
    """

    def __init__(self, node: Node, nesting: Nesting, differentiate: Differentiate, cache: FixedPointCache) -> None:
        self._node = node
        self._nesting = nesting
        self._differentiate = differentiate
        self._cache = cache
        self._parts: list[_Halves] = []
        self._tape = node.graph.fresh(f"{node.type.lower()}_tape")

    def emit(self, g: Backward, gradients: Mapping[str, Value]) -> dict[Value, Value]:
        """From the gradients of what the operator writes, by outer name, to those of the values from before it."""
        nesting = self._nesting
        inner = {outer: name for name, outer in (nesting.bindings or {}).items()}
        given = {inner.get(name, name): gradient for name, gradient in gradients.items()}
        self._parts = parts = self._cut_all(given)

        passed_on = (name for name in given if nesting.runs != "one" or any(name not in p.writes for p in parts))
        wanted = self._shared([*passed_on, *(name for part in parts for name in part.gives)])
        if not wanted:
            self._parts = []
            return {}
        written = set[str]().union(*(part.writes for part in parts))
        invariant = dict.fromkeys(self._shared(name for part in parts for name in part.needs() if name not in written))
        before = {name: self._before(name) for name in (*wanted, *invariant)}
        tape = self._thread_tape(before)

        arguments: dict[str, Any] = {"given": list(given), "wanted": wanted}
        for number, part in enumerate(parts):
            names = [name for name in part.needs() if name not in invariant]
            noted = [make_argument("names", names), make_argument("part", number)]
            part.forward.op.add(type="RecordOnTape", input=[self._tape, *names], output=[self._tape], arg=noted)
            if part.forward.external_input:
                part.forward.external_input.append(self._tape)
            fields = {"net": part.backward, "takes": part.takes, "gives": part.gives}
            arguments |= {f"part_{number}_{field}": value for field, value in fields.items()}
        results = g.emit("ControlFlowGradient", tape, *given.values(), outputs=len(wanted), **arguments)
        return dict(zip(map(before.__getitem__, wanted), results if wanted[1:] else [results], strict=True))

    def commit(self) -> None:
        """Give the operator its forward halves."""
        for net, part in zip(self._nesting.nets.values(), self._parts, strict=False):
            net.CopyFrom(part.forward)
            sites.nest(self._node.graph.net_def, part.forward)
            sites.nest(self._node.graph.net_def, part.backward)
        if self._parts and self._nesting.bindings is not None:
            # The tape has become the first input and output.
            given = {argument.name: argument for argument in self._node.op.arg}
            given["inner_blobs"].strings.append(self._tape.encode())
            given["outer_blobs_idx"].ints[:] = [*(position + 1 for position in given["outer_blobs_idx"].ints), 0]

    def _cut_all(self, given: Iterable[str]) -> list[_Halves]:
        """Differentiate and cut each nested net.

        In a loop, a blob that gets a gradient from one iteration passes it on to the one before.
        """
        seeds, nets = self._cache.names, list(self._nesting.nets.values())
        seeds |= dict.fromkeys(given)
        while True:
            names = self._node.graph.names.child()
            parts = [self._cut(net, list(seeds), names, self._cache[at]) for at, net in enumerate(nets)]
            carried = [name for part in parts for name in part.gives if any(name in each.writes for each in parts)]
            more = [name for name in carried if name not in seeds] if self._nesting.runs == "loop" else []
            if not more or self._counters.issuperset(more):
                # The backward halves have blobs of their own, which leaves "w_grad" free for the net around them.
                self._node.graph.names.reserve(n for part in parts for op in part.forward.op for n in every_name(op))
                return parts
            seeds |= dict.fromkeys(name for name in more if name not in self._counters)

    @functools.cached_property
    def _counters(self) -> set[str]:
        """The blobs that start as integers and stay so. A Cast of one mustn't bring on the gradient of counting."""
        counts: dict[str, bool] = {}
        for node in (node for net in self._nesting.nets.values() for node in Graph(net)):
            for name in (value.name for value in node.writes):
                counts[name] = counts.get(name, True) and node.type in _COUNTING and name in node.op.input
        starts = {name: self._node.captures.get(name) for name, is_counted in counts.items() if is_counted}
        return {name for name, start in starts.items() if start and start.spec and start.dtype.kind in "iu"}

    def _cut(self, net: caffe2_pb2.NetDef, seeds: list[str], names: NameAllocator, cache: FixedPointCache) -> _Halves:
        sites.enter(self._node.graph.net_def, net)
        forward = sites.copy_of(net)
        body = Graph(forward)
        body.names, last = names, body.nodes[-1:]
        seeded = [name for name in seeds if name in body.final and body.final[name].producer]
        found = self._differentiate(body, {name: gradient_name(name) for name in seeded}, cache)

        middle = (last[0].index or 0) + 1 if last else 0
        backward = caffe2_pb2.NetDef(name=f"{net.name}_grad", op=forward.op[middle:])
        del forward.op[middle:]
        sites.inherit(backward, forward)
        writes = {value.name for node in Graph(forward) for value in node.writes}
        for name, gradient in found.items():  # a blob that is only read collects gradient from each iteration
            type, earlier = ("Copy", []) if name in writes else ("Sum", [gradient_name(name)])
            backward.op.add(type=type, input=[*earlier, gradient], output=[gradient_name(name)], is_gradient_op=True)
        backward.external_input.extend(Graph(backward).inputs)
        backward.external_output.extend(map(gradient_name, found))
        return _Halves(forward, backward, writes, [*seeded, *(n for n in found if n not in writes)], list(found))

    def _shared(self, names: Iterable[str]) -> list[str]:
        bindings = self._nesting.bindings
        return [name for name in dict.fromkeys(names) if bindings is None or name in bindings]

    def _before(self, name: str) -> Value:
        """What the blob holds when the operator starts. If nothing has written it, that is an input, or nothing."""
        node, name = self._node, (self._nesting.bindings or {}).get(name, name)
        # Of what the operator reads or writes, it has captured all that existed.
        is_known = name in node.captures or name in node.effects
        held = node.captures.get(name) if is_known else node.graph.held_before(node, name)
        return held or node.graph.inputs.setdefault(name, Value(node.graph, name))

    def _thread_tape(self, start: Mapping[str, Value]) -> Value:
        """Create the tape before the operator, and return it as the operator leaves it."""
        node, graph = self._node, self._node.graph
        op_def = caffe2_pb2.OperatorDef(type="CreateTape", arg=[make_argument("names", list(start))])
        if node.op.HasField("device_option"):
            op_def.device_option.CopyFrom(node.op.device_option)
        creator = graph.link(op_def, start.values(), [self._tape], node)
        creator.site = node.site
        empty, full = creator.output, Value(graph, self._tape, node)
        is_bound = self._nesting.bindings is not None
        node.rewire((empty, *node.inputs) if is_bound else node.inputs, {**node.captures, self._tape: empty})
        node.outputs = (full, *node.outputs) if is_bound else node.outputs
        node.effects = {**node.effects, self._tape: full}
        return full
