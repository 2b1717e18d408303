"""Finding the groups of operators that can run as one, on the transform kit's view of the net."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Container, Sequence

from netbrew.ops._library import Attention, Chain, Group, Separable
from netbrew.ops._schema import Call
from netbrew.proto import caffe2_pb2
from netbrew.transforms import Graph

_LONGEST_CHAIN = 8  # so that planning stays linear; real nets have at most a norm, a scale, a sum and a clip
_LONGEST_RUN = 4  # of Scales and Transposes


def fuse(net_def: caffe2_pb2.NetDef, calls: Sequence[Call], private: Container[str]) -> list[Call | Group | None]:
    """The calls, with each group in the place of its last operator and None in the others'. The net isn't changed."""
    products = [index for index, call in enumerate(calls) if Chain.can_lead(call)]
    softmaxes = [index for index, call in enumerate(calls) if call.operator.name == "Softmax"]
    if not products and not softmaxes:
        return list(calls)
    finder = _Finder(net_def, calls, private)
    for index in softmaxes:
        finder.attention(index)
    chains = {index: finder.chain(index) for index in products}
    finder.separables({index: chain for index, chain in chains.items() if calls[index].operator.name == "Conv"})
    return finder.result


class _Finder:
    """Finds the groups and puts them in `result`. Operators are known by their positions."""

    def __init__(self, net_def: caffe2_pb2.NetDef, calls: Sequence[Call], private: Container[str]) -> None:
        self.result: list[Call | Group | None] = list(calls)
        self._calls, self._private = calls, private
        self._graph = Graph(net_def)
        self._nodes = self._graph.nodes
        self._host_steps = list(itertools.accumulate(call.operator.host is not None for call in calls))
        self._writers = defaultdict(list)
        for index, call in enumerate(calls):
            for name in call.outputs:
                self._writers[name].append(index)

    def chain(self, product: int) -> list[int]:
        members = [product]
        while len(members) < _LONGEST_CHAIN and (found := self._reader(members[-1])) and self._is_free(found[0]):
            index, slot = found
            if not Chain.can_follow(self._calls_at(members), self._calls[index], slot):
                break
            if not self._can_wait([*members, index]):
                break
            members.append(index)
        if len(members) > 1:
            self._put(members, Chain(*self._calls_at(members)))
        return members

    def separables(self, convolutions: dict[int, list[int]]) -> None:
        """Join each convolution with groups to the chains before and after it. `convolutions` has their chains."""
        after = {
            first: found[0]
            for first, chain in convolutions.items()
            if (found := self._reader(chain[-1])) and found[0] in convolutions and found[1] == 0
        }
        before = {second: first for first, second in after.items()}
        free = dict(convolutions)
        for index in (index for index in convolutions if self._calls[index].arguments["how"].group > 1):
            firsts = [
                each for each in (before.get(index), index, after.get(index)) if each is not None and each in free
            ]
            members = [member for each in firsts for member in free[each]]
            if index in free and len(firsts) > 1 and self._can_wait(members):
                self._put(members, Separable(*(Chain(*self._calls_at(free.pop(each))) for each in firsts)))

    def attention(self, softmax: int) -> None:
        repairs = self._follower(softmax, "ReplaceNaN")  # of rows that are all masked
        mix, slot = self._reader((repairs or [softmax])[0]) or (softmax, 0)
        if not self._is(mix, "BatchMatMul") or slot != 0:
            return
        masks = self._feeders(softmax, 0, "Add")[:1]
        last = (masks or [softmax])[0]
        for slot in range(len(self._calls[last].inputs)):
            scales = self._feeders(last, slot, "Scale")
            if score := self._feeders(*((scales[-1], 0) if scales else (last, slot)), "BatchMatMul")[:1]:
                break
        else:
            return
        core = [*score, *scales, *masks, softmax, *repairs, mix]
        operands = [self._feeders(*read, "Transpose", "Scale") for read in ((score[0], 0), (score[0], 1))]
        operands.append(self._feeders(mix, 1, "Transpose"))
        result = self._follower(mix, "Transpose")
        for members in sorted(itertools.chain(core, result, *operands)), sorted(core):
            if self._can_wait(members):
                self._put(members, Attention(*self._calls_at(members)))
                return

    def _reader(self, index: int) -> tuple[int, int] | None:
        """The operator and the input that read this one's output, if nothing else ever sees it."""
        value = self._nodes[index].output
        if self._is_visible(index, value.name) or len(readers := value.readers) != 1:
            return None
        slots = [slot for slot, read in enumerate(readers[0].inputs) if read is value]
        return (readers[0].index or 0, slots[0]) if len(slots) == 1 else None

    def _is_visible(self, index: int, name: str) -> bool:
        """Whether this operator's output outlasts the run, or a host step could find it in the workspace."""
        writers = self._writers[name]
        later = bisect.bisect(writers, index)
        is_hidden = later < len(writers) and self._host_steps[writers[later]] == self._host_steps[index]
        return not is_hidden and name not in self._private

    def _follower(self, index: int, type: str) -> list[int]:
        """The only reader of this operator's output, if there is one of this type."""
        return [found[0]] if (found := self._reader(index)) and self._is(found[0], type) else []

    def _feeders(self, index: int, slot: int, *types: str) -> list[int]:
        """The run of operators of these types that leads to this input and nowhere else, the nearest first."""
        run: list[int] = []
        while len(run) < _LONGEST_RUN and (producer := self._nodes[index].inputs[slot].producer) is not None:
            if not self._is(at := producer.index or 0, *types) or self._reader(at) != (index, slot):
                break
            run.append(at)
            index, slot = at, 0
        return run

    def _is(self, index: int, *types: str) -> bool:
        return self._calls[index].operator.name in types and self._is_free(index)

    def _is_free(self, index: int) -> bool:
        return self.result[index] is self._calls[index]

    def _calls_at(self, members: list[int]) -> list[Call]:
        return [self._calls[index] for index in members]

    def _can_wait(self, members: list[int]) -> bool:
        """Whether nothing else writes the members' blobs before the last of them."""
        until = members[-1]
        return self._host_steps[members[0]] == self._host_steps[until] and all(
            writer in members
            for index in members
            for name in (*self._calls[index].inputs, *self._calls[index].outputs)
            for writers in [self._writers[name]]
            for writer in writers[bisect.bisect(writers, index) : bisect.bisect_left(writers, until)]
        )

    def _put(self, members: list[int], group: Group) -> None:
        for index in members:
            self.result[index] = None
        self.result[members[-1]] = group
