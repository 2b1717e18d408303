"""`evaluate` for callers who come back: an operator is lowered once for each kind of inputs, and then only relinked."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from netbrew.ops._schema.call import Call
from netbrew.ops._schema.errors import OperatorError
from netbrew.ops._cpu.evaluate import run_call
from netbrew.ops._schema.locks import new_lock
from netbrew.ops._cpu.memory import require_fit
from netbrew.ops._cpu.pool import pool
from netbrew.ops._schema.seeds import fresh_seed
from netbrew.ops._schema.spec import STRING, Spec, ValuesNeeded
from netbrew.ops._ir.steps import Code, Steps
from netbrew.ops._cpu.storage import Kind, Storage, allocate
from netbrew.ops._cpu.commands import LinkedTable, Place, Table
from netbrew.ops._ir.tensor import Buffer, Tensor, layout_matters
from netbrew.ops._cpu import copying as moves
from netbrew.proto import caffe2_pb2

K = TypeVar("K")
V = TypeVar("V")

CACHED_LOWERINGS = 4096
_CACHED_DERIVATIONS = 4  # for each stored tensor
_MAX_KEYED_BYTES = 512  # an input up to this size may be a shape or a count, so its value may be part of a key

_lock = new_lock()


def remember(cache: dict[K, V], key: K, value: V, limit: int) -> V:
    """Add an entry to a cache that is read with no lock. The oldest entry makes room."""
    with _lock:
        evicted = cache.pop(next(iter(cache))) if len(cache) >= limit else None
        cache[key] = value
    del evicted  # only now, since freeing it may run any code
    return value


class _Runnable:
    """Code whose regions are the given buffers, in order, and then one for its scratch. Any thread may run it."""

    def __init__(self, code: Code, regions: Sequence[Buffer], more: Mapping[Buffer, Place]) -> None:
        offsets, self.scratch_bytes = code.packed_scratch()
        require_fit(self.scratch_bytes, "its working memory")
        places = {buffer: (region, 0) for region, buffer in enumerate(regions)} | dict(more)
        places |= {buffer: (-1, offset) for buffer, offset in offsets.items()}
        self._table = Table([(code, places)])
        self._idle: list[LinkedTable] = []

    def run(self, addresses: list[int]) -> None:
        if self.scratch_bytes:
            _scratch, address = allocate(self.scratch_bytes)
            addresses.append(address)
        try:
            table = self._idle.pop()
        except IndexError:
            table = self._table.link(addresses)
        table.run_at(addresses)
        self._idle.append(table)


class _Preparation:
    """What a lowering derives from steady inputs, such as packed weights. The first of those keeps the result."""

    def __init__(self, code: Code, inputs: Sequence[Tensor]) -> None:
        self._sources = code.used(inputs)
        self.offsets, self._nbytes = code.packed_scratch()
        require_fit(self._nbytes, "its working memory")
        places = {inputs[index].buffer: (region, 0) for region, index in enumerate(self._sources)}
        self._table = Table([(code, places | {buffer: (-1, offset) for buffer, offset in self.offsets.items()})])
        self._fingerprint = repr((code.fingerprint(), self._nbytes))  # a string remembers its hash
        self._keeper = Storage.copy_of(None)  # for a preparation that reads no input

    def result(self, inputs: Sequence[Storage]) -> tuple[Any, int]:
        keeper, *others = sources = [inputs[index] for index in self._sources] or [self._keeper]
        key = self._fingerprint, *[None if other is keeper else other for other in others]
        derived = keeper.derived = keeper.derived or {}
        if (found := derived.get(key)) is None:
            found = allocate(self._nbytes)
            self._table.link([*(source.address for source in sources), found[1]]).run()
            remember(derived, key, found, _CACHED_DERIVATIONS)
        return found


class _Lowering:
    """An operator's code for inputs of given kinds. Its regions are the inputs, the outputs, and what else it has."""

    def __init__(self, routine: Routine, kinds: Sequence[Kind], values: Sequence[Any]) -> None:
        call = routine.call
        given = [Spec(kind.shape, kind.dtype, value) for kind, value in zip(kinds, values, strict=True)]
        specs = call.infer(given)
        if any(spec.dtype == STRING for spec in specs):
            raise ValuesNeeded
        last_in, last_out = call.layouts(given, specs, [kind.channels_last for kind in kinds])
        self._turned = [
            index
            for index, (kind, last) in enumerate(zip(kinds, last_in, strict=True))
            if kind.channels_last != last and layout_matters(kind.shape)
        ]
        # The first input is the data, which is seldom seen twice.
        steady = [kind.steady and index > 0 and index not in self._turned for index, kind in enumerate(kinds)]
        wanted = itertools.chain(routine.wanted, itertools.repeat(False))
        inputs = [
            Tensor(spec, Buffer(spec.nbytes, steady=is_steady), 0, last)
            for spec, is_steady, last in zip(given, steady, last_in, strict=True)
        ]
        outputs = [
            Tensor(spec, Buffer(spec.nbytes, wanted=next(wanted)), 0, last)
            for spec, last in zip(specs, last_out, strict=True)
        ]
        steps = Steps(pool.threads, routine.seed)
        call.lower(steps, inputs, outputs)

        linked = {buffer for _, buffer in steps.each_run.links}
        self._kinds = [Kind.of(out.shape, out.dtype, out.channels_last) for out in outputs if out.wanted]
        steps.each_run.scratch += [out.buffer for out in outputs if not out.wanted and out.buffer in linked]
        regions = [tensor.buffer for tensor in (*inputs, *outputs) if tensor.wanted]
        self._turns = routine.turns if steps.turn_buffer else None
        regions += [steps.turn_buffer] if steps.turn_buffer else []
        self._preparation = _Preparation(steps.preparation, inputs) if steps.preparation.scratch else None
        offsets = self._preparation.offsets if self._preparation else {}
        self._code = _Runnable(steps.each_run, regions, {buffer: (len(regions), at) for buffer, at in offsets.items()})

    def run(self, inputs: Sequence[Storage], into: Mapping[int, Storage] | None) -> list[Storage]:
        if self._turned:
            inputs = [_other_layout(item) if index in self._turned else item for index, item in enumerate(inputs)]
        outputs: list[Storage] = []
        addresses = [item.address for item in inputs]
        for kind in self._kinds:
            old = into and into.get(len(outputs))
            memory, address = (old.memory, old.address) if old else allocate(kind.nbytes)
            outputs.append(Storage(kind, memory, address))
            addresses.append(address)
        if self._turns:
            turn = ctypes.c_int64(next(self._turns))
            addresses.append(ctypes.addressof(turn))
        if self._preparation:
            _prepared, address = self._preparation.result(inputs)
            addresses.append(address)
        self._code.run(addresses)
        return outputs


_lowerings: dict[Hashable, _Lowering | None] = {}  # None where the inputs' values matter
_moves: dict[Hashable, tuple[Kind, _Runnable]] = {}


def _other_layout(source: Storage) -> Storage:
    """The same tensor, channels-last if it isn't and the reverse. It is kept, since a gradient will want it again."""
    derived = source.derived = source.derived or {}
    if (twin := derived.get("layout")) is None:
        kind, code = _moves.get(key := (source.kind, pool.threads)) or remember(_moves, key, _move(source.kind), 256)
        twin = Storage(kind, *allocate(kind.nbytes))
        code.run([source.address, twin.address])
        remember(derived, "layout", twin, _CACHED_DERIVATIONS)
    return twin


def _move(kind: Kind) -> tuple[Kind, _Runnable]:
    spec, steps = Spec(kind.shape, kind.dtype), Steps(pool.threads)
    source, target = (Tensor(spec, Buffer(spec.nbytes), 0, kind.channels_last != other) for other in (False, True))
    moves.relayout(steps, source, target)
    code = _Runnable(steps.each_run, [source.buffer, target.buffer], {})
    return Kind.of(kind.shape, kind.dtype, target.channels_last), code


class Routine:
    """A checked operator, to be run on stored tensors from any thread. Its errors don't say where it is.

    It gives the outputs that are `wanted`, by default all. A random operator with a seed of its own draws the numbers
    of its first run in a net each time, or with `advances` those of its next.
    """

    def __init__(self, op_def: caffe2_pb2.OperatorDef, wanted: Sequence[bool] = (), advances: bool = False) -> None:
        self.call = Call(op_def)
        self.wanted = tuple(wanted) or (True,) * len(op_def.output)
        self.is_cached = True  # a caller who won't come back clears this, so that the cache doesn't hold its arguments
        self.seed = op_def.device_option.random_seed
        self.turns: Iterator[int] = iter(fresh_seed, None)
        if op_def.device_option.HasField("random_seed"):
            self.turns = itertools.count() if advances else itertools.repeat(0)

    def run(
        self, inputs: Sequence[Storage], workspace: object = None, into: Mapping[int, Storage] | None = None
    ) -> list[Storage]:
        """`into` has inputs that nobody else can see, by the number of the output that may overwrite each."""
        key = self, pool.threads, *[item.kind for item in inputs]
        if lowering := _lowerings.get(key) or self._lowering(key, inputs):
            return lowering.run(inputs, into)
        turn = 0 if self.call.operator.pure else next(self.turns)
        results = run_call(self.call, [item.peek() for item in inputs], self.seed, turn, workspace)
        if len(results) < len(self.wanted):
            raise OperatorError(f"has {len(self.wanted)} outputs, but gave {len(results)}")
        return [Storage.copy_of(result) for result in itertools.compress(results, self.wanted)]

    def _lowering(self, key: Hashable, inputs: Sequence[Storage]) -> _Lowering | None:
        """None if the operator has to run through Python, as one on strings does."""
        kinds = [item.kind for item in inputs]
        if not self.is_cached or self.call.operator.host or not all(kind.is_native for kind in kinds):
            return None
        if lowering := self._cached(key, kinds, [None] * len(kinds)):
            return lowering
        is_small = [kind.nbytes <= _MAX_KEYED_BYTES and (not kind.is_float or len(kind.shape) < 2) for kind in kinds]
        # Integers alone are tried first, since floats seldom repeat.
        for chosen in [small and not kind.is_float for small, kind in zip(is_small, kinds, strict=True)], is_small:
            values = [item.peek().copy() if known else None for item, known in zip(inputs, chosen, strict=True)]
            contents = (None if value is None else value.tobytes() for value in values)
            if lowering := self._cached((key, *contents), kinds, values):
                return lowering
        return None

    def _cached(self, key: Hashable, kinds: Sequence[Kind], values: Sequence[Any]) -> _Lowering | None:
        try:
            return _lowerings[key]
        except KeyError:
            pass
        try:
            lowering = _Lowering(self, kinds, values)
        except ValuesNeeded:
            lowering = None
        return remember(_lowerings, key, lowering, CACHED_LOWERINGS)
