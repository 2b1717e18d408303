"""One operator, scheduled for inputs of given types, that any thread may run on tensors in Storage."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from netbrew.ops._cpu.code import Code, packed
from netbrew.ops._cpu.commands import CommandBuffer, Executable, StepFailed, run_once
from netbrew.ops._cpu.memory import allocate
from netbrew.ops._cpu.pool import pool
from netbrew.ops._cpu.schedule import schedule
from netbrew.ops._cpu.storage import Storage
from netbrew.ops._ir import Lowered, Tensor, TensorType, lower_copy
from netbrew.ops._schema import BoundedCache, require_fit


class Runnable:
    """One lowered operator's command buffer, which gets new memory on each run.

    Its regions are the inputs, the wanted outputs, and then the RNG counter, what is hoisted, and the scratch.
    """

    def __init__(self, lowered: Lowered, types: Sequence[TensorType], threads: int) -> None:
        code, hoisted = schedule(lowered.nodes, threads)
        self.types = [
            each.but(value=None) for each, out in zip(lowered.output_types, lowered.outputs, strict=True) if out.wanted
        ]
        pairs = enumerate(zip(types, lowered.input_types, strict=True))
        self._relaid = [at for at, (given, needed) in pairs if given.channels_last != needed.channels_last]
        self._draws, self._code = lowered.counter is not None, code
        self._hoisted = _Hoisted(hoisted, lowered.inputs, threads) if hoisted.scratch else None

        linked = code.buffers()
        unread = {out.buffer: out.nbytes for out in lowered.outputs if not out.wanted and out.buffer in linked}
        offsets, self._scratch_bytes = packed(code.scratch | unread)
        require_fit(self._scratch_bytes, "its working memory")
        whole = (tensor.buffer for tensor in (*lowered.inputs, *lowered.outputs) if tensor.wanted)
        regions = [{buffer: 0} for buffer in (*whole, *filter(None, [lowered.counter]))]
        regions += filter(None, (self._hoisted.offsets if self._hoisted else None, offsets))
        places = {buffer: (region, at) for region, own in enumerate(regions) for buffer, at in own.items()}
        self._commands = CommandBuffer([(code, places)], len(regions), threads)
        self._idle: list[Executable] = []

    def run(
        self, inputs: Sequence[Storage], counters: Iterator[int], into: Mapping[int, Storage] | None = None
    ) -> list[Storage]:
        """The wanted outputs. `into` has the memory for some, by their numbers."""
        if self._relaid:
            inputs = [other_layout(item) if at in self._relaid else item for at, item in enumerate(inputs)]
        outputs: list[Storage] = []
        addresses = [item.address for item in inputs]
        for type in self.types:
            old = into and into.get(len(outputs))
            memory, address = (old.memory, old.address) if old else allocate(type.nbytes)
            outputs.append(Storage(type, memory, address))
            addresses.append(address)
        if self._draws:
            counter = ctypes.c_int64(next(counters))
            addresses.append(ctypes.addressof(counter))
        if self._hoisted:
            _result, address = self._hoisted.result(inputs)
            addresses.append(address)
        if self._scratch_bytes:
            _scratch, address = allocate(self._scratch_bytes)
            addresses.append(address)
        try:
            executable = self._idle.pop()
        except IndexError:
            executable = Executable(self._commands)
        executable.bind_addresses(addresses)
        try:
            executable.run()
        except StepFailed as failure:
            raise failure.error(self._code) from None
        self._idle.append(executable)
        return outputs


class _Hoisted:
    """What a schedule computes from constant inputs, such as packed weights. The first of those keeps the result."""

    def __init__(self, code: Code, inputs: Sequence[Tensor], threads: int) -> None:
        linked = code.buffers()
        self._code, self._threads = code, threads
        self._sources = {at: tensor.buffer for at, tensor in enumerate(inputs) if tensor.buffer in linked}
        self.offsets, self._nbytes = packed(code.scratch)
        require_fit(self._nbytes, "its working memory")
        self._fingerprint = repr(code.fingerprint(list(self._sources.values())))  # a string remembers its hash
        self._keeper = Storage.copy_of(None)  # for code that reads no input

    def result(self, inputs: Sequence[Storage]) -> tuple[Any, int]:
        keeper, *others = sources = [inputs[at] for at in self._sources] or [self._keeper]
        key = self._fingerprint, *[None if other is keeper else other for other in others]
        if (found := keeper.derived and keeper.derived.get(key)) is None:
            _, address = found = allocate(self._nbytes)
            given = {buffer: source.address for buffer, source in zip(self._sources.values(), sources, strict=False)}
            run_once(self._code, given | {buffer: address + at for buffer, at in self.offsets.items()}, self._threads)
            keeper.keep(key, found)
        return found  # type: ignore[return-value]


_relayouts: BoundedCache[Hashable, Runnable] = BoundedCache(256)


def other_layout(source: Storage) -> Storage:
    """The same tensor, channels-last if it isn't and the reverse. It is kept, since a gradient will want it again."""
    twin: Storage | None = source.derived.get("layout") if source.derived else None
    if twin is None:
        type, threads = key = source.type, pool.threads
        if (runnable := _relayouts.get(key)) is None:
            lowered = lower_copy(type, not type.channels_last, threads)
            runnable = _relayouts.add(key, Runnable(lowered, [type], threads))
        twin = source.keep("layout", runnable.run([source], iter(()))[0])
    return twin
