"""Finding, in a net that has its backward pass, which operators are whose gradient.

Nothing in a NetDef says so. So the net is differentiated again, and each operator that a gradient rule asks for is
looked up among those that are there.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from netbrew.ops import NetError
from netbrew.ops._schema import ZERO_FOR_INTEGERS
from netbrew.ops.kit import Nesting
from netbrew.proto.caffe2_pb2 import OperatorDef
from netbrew.transforms._analysis import Graph
from netbrew.transforms._graph import (
    Arguments,
    FixedPointCache,
    GradientSlice,
    Node,
    Value,
    is_check,
    parts_of,
    same,
)
from netbrew.transforms.autodiff._backward import BackwardPass, Gradient


def is_like(node: Node, op_def: OperatorDef, outputs: int) -> bool:
    """Whether the node does what this operator would, given the same inputs."""
    if node.type != op_def.type or len(node.outputs) != outputs:
        return False
    if node.op.arg[:] == op_def.arg[:]:
        return True
    own, other = node.args.effective(), Arguments(op_def).effective()
    return all(same(own.get(name), other.get(name)) for name in (own.keys() | other.keys()) - {ZERO_FOR_INTEGERS})


class BackwardMap(BackwardPass):
    """The structure of a net's backward pass, as far as it is the one that the gradient rules give.

    An operator that isn't there, as it was pruned or replaced, has absent values for its outputs.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, FixedPointCache())
        self.forward = dict.fromkeys(_forward_pass(graph))
        self.seeds: dict[Value, Value] = {}
        self.totals: dict[Value, Gradient] = {}
        """The gradient of each forward value that gets one. It may be absent."""
        self.own: defaultdict[Node, list[Node | None]] = defaultdict(list)
        """What each forward operator's rule emitted, in order."""
        self.sums: defaultdict[Value, list[Node | None]] = defaultdict(list)
        """What adds up the gradient of each value, and copies it if it is a leaf's."""
        self.repeats: defaultdict[Node, list[Node]] = defaultdict(list)
        """The operators that compute a forward one again, for the backward pass."""
        self.claimed: set[Node] = set()
        self._origins: dict[Value, Value] = {}
        self._absent: set[Value] = set()
        self._complete: set[Node] = set()
        self._emitted: list[Node | None] = []
        self._index: defaultdict[Hashable, list[Node]] = defaultdict(list)

        self._is_of_higher_order = False
        self._find_repeats()
        for value, seed in self._find_seeds():
            self.seeds[value] = seed
            self._parts[value].append(seed)
        for node in reversed(self.forward):
            self.differentiate(node)
        for leaf in list(self._parts):
            self.totals[leaf] = self._own_copy(leaf, self._total(leaf))
        self.is_whole = not any(self._strangers())
        """Whether the backward pass has nothing but what was recognised."""

    def origin(self, value: Value) -> Value:
        """The forward value of which this is a copy or a repeat, or else itself."""
        return self._origins.get(value, value)

    def gradient_of(self, value: Value) -> Value | GradientSlice | None:
        """The gradient of a forward value, if the net has it in the usual way."""
        total = self.totals.get(value)
        if total is None or not self._absent.isdisjoint(parts_of(total)):
            return None
        return total if isinstance(total, Value) else GradientSlice(*total)

    def knows(self, node: Node) -> bool:
        """Whether all of a forward operator's gradient was found, which may be none."""
        return not self._is_of_higher_order and (self.is_whole or node in self._complete)

    def strange_readers(self, value: Value) -> list[Node]:
        """The readers of a gradient that are no part of the recognised backward pass, such as updates."""
        return [node for node in value.readers if node not in self.claimed and not is_check(node.op)]

    def _find_repeats(self) -> None:
        originals: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in self._graph:
            key = self._key(node.type, node.inputs)
            if node not in self.forward:
                twins = (each for each in originals.get(key, ()) if is_like(each, node.op, len(node.outputs)))
                # A gradient rule may also emit a forward operator, so a repeat stays in the index.
                if node.is_pure and (original := _by_name(node, list(twins))):
                    self.repeats[original].append(node)
                    self._origins.update(zip(node.outputs, map(self.origin, original.outputs), strict=True))
                self._index[key].append(node)
            else:
                originals[key].append(node)
                if node.type == "Copy" and self.forward.keys().isdisjoint(node.output.readers):
                    self._origins[node.output] = self.origin(node.inputs[0])  # saved from being overwritten
        self.claimed.update(node for repeats in self.repeats.values() for node in repeats)

    def _find_seeds(self) -> Iterator[tuple[Value, Value]]:
        graph, found, from_gradients = self._graph, set[Value](), set[Value]()
        for node in graph:
            follows = not from_gradients.isdisjoint(node.reads)
            self._is_of_higher_order |= follows and (node in self.forward or _is_seed(node))
            if _is_seed(node) and not follows:
                self.claimed.add(node)
                found.add(node.inputs[0])
                yield node.inputs[0], node.output
            from_gradients.update(node.writes if follows or node.is_gradient else ())
        for name, value in graph.final.items():
            given = graph.grad_map.get(name) if name in graph.losses else f"{name}_grad"
            if value.producer in self.forward and value not in found and given in graph.inputs:
                yield value, graph.inputs[str(given)]

    def _strangers(self) -> Iterator[Node]:
        """The gradient operators that weren't recognised, but for those that only work on the leaves' gradients."""
        leaves = (self.gradient_of(value) for value in self._graph.inputs.values())
        after = {part for gradient in leaves if gradient for part in parts_of(gradient)[-1:]}
        for node in self._graph:
            if node not in self.claimed and not after.isdisjoint(node.reads):
                after.update(node.writes)
            is_for_updates = not after.isdisjoint(node.writes) and not node.type.endswith(("Gradient", "Fill"))
            if node.is_gradient and node.outputs and node not in self.claimed and not is_for_updates:
                yield node

    def _own_copy(self, leaf: Value, total: Gradient) -> Gradient:
        """The copy that a leaf has of a gradient that it shares, if any."""
        data = parts_of(total)[-1]
        copies = (node for node in self.strange_readers(data) if node.type == "Copy" and node.is_gradient)
        if (copy := next((node for node in copies if node.output.name.startswith(f"{leaf.name}_grad")), None)) is None:
            return total
        self.claimed.add(copy)
        self.sums[leaf].append(copy)
        return copy.output if isinstance(total, Value) else total._replace(values=copy.output)

    def _key(self, type: str, inputs: Sequence[Value]) -> Hashable:
        identities = [id(self.origin(value)) for value in inputs]
        return type, *(sorted(identities) if type == "Sum" else identities)

    # What differentiating does here

    def _apply_rule(self, node: Node, gradients: Sequence[Gradient | None]) -> None:
        self._emitted, before = self.own[node], sum(len(self._parts.get(value, ())) for value in node.inputs)
        try:
            super()._apply_rule(node, gradients)
        except NetError:  # the backward pass ended before it
            return
        is_given = all(self._absent.isdisjoint(parts_of(each)) for each in gradients if each)
        gives = sum(len(self._parts.get(value, ())) for value in node.inputs) > before
        if is_given and gives and None not in self.own[node]:
            self._complete.add(node)

    def _differentiate_nested(self, node: Node, nesting: Nesting) -> None:
        for value in node.writes:
            if value in self._parts:
                self._total(value)
        for value in node.reads:
            self._parts[value] += self._missing(1)

    def _total(self, value: Value) -> Gradient:
        self._emitted = self.sums[value]
        self.totals[value] = total = super()._total(value)
        return total

    def _needs_its_shape(self, bias: Value, layer: Node, gradient: Value) -> bool:
        return self._key("ResizeLike", [gradient, bias]) in self._index

    def _offer_name(self, gradient: Gradient, name: str) -> None:
        pass

    def _add(self, op_def: OperatorDef, inputs: Sequence[Value], outputs: int, forward: Node | None) -> list[Value]:
        candidates = self._index.get(self._key(op_def.type, inputs), [])
        node = next((each for each in candidates if is_like(each, op_def, outputs)), None)
        self._emitted.append(node)
        if node is None:
            return self._missing(outputs)
        candidates.remove(node)
        self.claimed.add(node)
        return list(node.outputs)

    def _missing(self, count: int) -> list[Value]:
        values = [Value(self._graph, "absent") for _ in range(count)]
        self._absent.update(values)
        return values


def _forward_pass(graph: Graph) -> list[Node]:
    """The operators before the first gradient operator, and any others that feed one."""
    backward: set[Node | None] = set()
    for node in graph:  # Caffe2 doesn't mark its sums of gradients
        if node.is_gradient or (node.type == "Sum" and any(value.producer in backward for value in node.inputs)):
            backward.add(node)
    first = min((node.position for node in backward if node), default=0)
    feeding = set(graph.upstream(*(value for node in graph if node.is_gradient for value in node.reads)))
    return [node for node in graph if node not in backward and (node.position < first or node in feeding)]


def _is_seed(node: Node) -> bool:
    """Whether it is the fill from which the backward pass of a loss starts."""
    if node.type != "ConstantFill" or not node.inputs or node.inputs[0].producer is None:
        return False
    loss = re.escape(node.inputs[0].name)
    return bool(re.fullmatch(rf"{loss}_(autogen_)?grad(_\d+)?", node.output.name) and node.args["value"])


def _by_name(repeat: Node, twins: list[Node]) -> Node | None:
    """The forward operator that this one repeats, among several that compute the same."""
    return next(
        (node for node in twins if repeat.output.name.startswith(node.output.name)), twins[0] if twins else None
    )
