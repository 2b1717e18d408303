"""What a caller relies on in a net: the order of its inputs and outputs, and the roles in its file."""

from __future__ import annotations

from typing import TYPE_CHECKING

from netbrew.proto import declarations
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms._analysis.placeholders import STORED, roles_in_file
from netbrew.transforms._graph import arguments_of, is_gradient, results_of, written_blobs

if TYPE_CHECKING:
    from netbrew.transforms._analysis.graph import Graph


class Interface:
    """A net's inputs and outputs in order, and its declared roles.

    Where a net leaves these to the order of its operators, an edit could change them by accident.
    """

    def __init__(self, net_def: NetDef, init_net: NetDef | None) -> None:
        self.arguments = arguments_of(net_def, init_net)
        self.results = results_of(net_def)
        self._blobs = written_blobs(net_def)
        self._roles = roles_in_file(net_def, init_net)
        self._filled = written_blobs(init_net)

    def rename(self, old: str, new: str) -> None:
        """Follow an edit of the net."""
        self.arguments, self.results = ([new if n == old else n for n in ns] for ns in (self.arguments, self.results))
        self._roles = {new if name == old else name: role for name, role in self._roles.items()}
        self._filled.update([new] * (old in self._filled))

    def restore(self, graph: Graph) -> None:
        """Declare in the graph's NetDef, which has just been written, whatever would otherwise have changed."""
        net_def = graph.net_def
        after = Interface(net_def, graph.init_net)
        read = {*net_def.external_input, *(name for name, value in graph.inputs.items() if value.is_used)}
        new = (name for name in graph.inputs if name in after._filled and name not in self._filled)
        made = {name: graph.analysis.declared.get(name, STORED) for name in new}
        roles = {name: role for name, role in (self._roles | made).items() if name in read}
        if roles != after._roles:
            declarations.record_roles(net_def, roles)
        declarations.restrict(net_def, read)

        if graph.losses or any(map(is_gradient, net_def.op)):
            return  # a training net is fed and fetched by name
        if not net_def.external_input and is_reordered(self.arguments, after.arguments):
            net_def.external_input.extend(sorted(read, key=_order_in([*self.arguments, *graph.inputs]).__getitem__))
        if not net_def.external_output:
            net_def.external_output.extend(self._results_to_declare(graph, after.results))

    def _results_to_declare(self, graph: Graph, implied: list[str]) -> list[str]:
        """The external outputs to declare: none if the unread blobs are the right ones, in the right order."""
        lasting = [name for name in self.results if name in graph.kept and name in graph.final]
        added = [name for name in implied if name not in self.results]
        if len(lasting) == len(self.results):  # so an inner blob that has lost its readers replaces none
            added = [name for name in added if name not in self._blobs]
        if added:  # a new head takes the place of what it reads, but a check or a merge doesn't
            lasting = [name for name in lasting if name in implied]
        return [] if lasting + added == implied else lasting + added


def is_reordered(before: list[str], after: list[str]) -> bool:
    """Whether the names that both lists have stand in different orders."""
    shared = set(before).intersection(after)
    return [name for name in before if name in shared] != [name for name in after if name in shared]


def _order_in(names: list[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(dict.fromkeys(names))}
