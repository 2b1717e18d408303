"""Finding the chains of operators that can run as one, on the transform kit's view of the net."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Container, Sequence

from netbrew.ops._call import Call
from netbrew.ops._fusion import Fused
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Graph


def fuse(net_def: caffe2_pb2.NetDef, calls: Sequence[Call], private: Container[str]) -> list[Call | Fused | None]:
    """The calls, with each chain in the place of its last operator and None in the others'. The net isn't changed."""
    result: list[Call | Fused | None] = list(calls)
    leaders = [index for index, call in enumerate(calls) if Fused.can_lead(call)]
    if not leaders:
        return result
    graph = Graph(net_def)
    nodes = graph.nodes
    writers = defaultdict(list)
    for index, call in enumerate(calls):
        for name in call.outputs:
            writers[name].append(index)
    host_steps = list(itertools.accumulate(call.operator.host is not None for call in calls))

    def can_wait(members: list[int], until: int) -> bool:
        """Whether nothing else touches the members' blobs before position `until`."""
        return host_steps[members[0]] == host_steps[until] and all(
            writer in members
            for index in members
            for name in (*calls[index].inputs, *calls[index].outputs)
            for writer in writers[name][bisect.bisect(writers[name], index) : bisect.bisect_left(writers[name], until)]
        )

    for leader in leaders:
        chain: Call | Fused = calls[leader]
        members = [leader]
        while len(readers := (value := nodes[members[-1]].output).readers) == 1:
            is_visible = graph.final.get(value.name) is value and value.name not in private
            slots, index = [n for n, read in enumerate(readers[0].inputs) if read is value], readers[0].index or 0
            if is_visible or len(slots) != 1 or result[index] is not calls[index]:
                break
            if not Fused.can_follow(chain, calls[index], slots[0]) or not can_wait(members, index):
                break
            chain = Fused(chain, calls[index], slots[0])
            result[members[-1]], result[index] = None, chain
            members.append(index)
    return result
