"""A pass that computes only the position which a classifier reads, in the last layers that treat positions apart."""

from __future__ import annotations

from collections.abc import Mapping

from netbrew.transforms import Builder, Graph, Node, Value, graph_pass

_FROM_AN_AXIS_ON = {"FC", "FCTransposed", "LayerNorm", "RMSNorm"}  # they mix only elements from their `axis` on
_UNARY = {"Gelu", "Relu", "Scale", "Sigmoid", "Swish", "Tanh"}
_BINARY = {"Add", "Div", "Mul", "Sub"}


@graph_pass
def pick_early(graph: Graph, ranks: Mapping[str, int]) -> None:
    """Move a Gather of an axis's first or last position up through the operators that only it reads.

    Such an index is right for an operand that is broadcast too, so this rests on the blobs' ranks, and on no size.
    """
    for gather in graph.find("Gather"):
        data, index = gather.inputs
        if not ranks.get(data.name) or ranks.get(index.name) != 0 or gather.args["match_outer"]:
            continue
        picker = _Picker(gather, ranks)
        nodes = picker.only_readers()
        if any(node.type.startswith("FC") for node in nodes) and index.array() in (0, -1):
            picker.move(graph.before(gather), nodes)
            graph.release(*(value for node in nodes for value in node.outputs[1:]))
            graph.prune(*nodes)


class _Picker:
    """Moves one Gather up. Its axis counts from the end, as broadcasting does."""

    def __init__(self, gather: Node, ranks: Mapping[str, int]) -> None:
        self._gather, self._ranks = gather, ranks
        self._rank = ranks[gather.inputs[0].name]
        self._axis = gather.args["axis"] % self._rank - self._rank
        self._results = set(gather.graph.outputs)
        self._picked: dict[Value, Value] = {}

    def only_readers(self) -> list[Node]:
        """The operators of whose results only the gathered position is needed, in order."""
        found, pending = [self._gather], set(filter(None, [self._gather.inputs[0].producer]))
        while pending:  # the latest first, so that its readers have all been judged
            pending.remove(node := max(pending, key=lambda node: node.position))
            is_needed = any(x.name in self._results or (x.readers and x is not node.output) for x in node.outputs)
            if self._keeps_apart(node) and not is_needed:
                readers = node.output.readers
                if all(each in found and node.output not in each.inputs[_data_count(each) :] for each in readers):
                    found.append(node)
                    pending.update(value.producer for value in node.inputs if value.producer)
        return found[:0:-1]

    def move(self, op: Builder, nodes: list[Node]) -> None:
        """Add copies of the operators for that position alone, and have the Gather read those."""
        for node in nodes:
            data = [self._pick(op, value) for value in node.inputs[: _data_count(node)]]
            self._picked[node.output] = op.like(node, [*data, *node.inputs[len(data) :]])[0]
        self._gather.set_input(0, self._picked[self._gather.inputs[0]])

    def _keeps_apart(self, node: Node) -> bool:
        """Whether each position of the axis in the operator's result follows from that position alone."""
        ranks = [self._ranks.get(value.name) for value in node.inputs[: _data_count(node)]]
        if None in ranks or self._rank not in ranks or self._ranks.get(node.output.name) != self._rank:
            return False
        if node.type in _FROM_AN_AXIS_ON:
            return bool(node.args["axis"] % self._rank > self._axis + self._rank)
        return node.type in _UNARY or (node.type in _BINARY and not node.args["broadcast"])

    def _pick(self, op: Builder, value: Value) -> Value:
        """The value with just that position left on the axis, if it has the axis."""
        if value not in self._picked and (axis := self._ranks[value.name] + self._axis) >= 0:
            (row,) = op.like(self._gather, (value, self._gather.inputs[1]), axis=axis, wrap_indices=1)
            self._picked[value] = op.ExpandDims(row, dims=[axis])
        return self._picked.get(value, value)


def _data_count(node: Node) -> int:
    """How many of its inputs have positions. The others are weights or indices."""
    return 2 if node.type in _BINARY else 1
