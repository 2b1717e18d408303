"""`evaluate` for callers who come back: an operator is lowered once for its input types, and then only bound."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from netbrew.ops._cpu.evaluate import run_call
from netbrew.ops._cpu.pool import pool
from netbrew.ops._cpu.runnable import Runnable
from netbrew.ops._cpu.storage import Storage
from netbrew.ops._ir import TensorType, lower
from netbrew.ops._schema import BoundedCache, Call, OperatorError, ValuesNeeded, fresh_seed
from netbrew.proto import caffe2_pb2

_MAX_KEYED_BYTES = 512  # an input up to this size may be a shape or a count, so its value may be part of a key

_runnables: BoundedCache[Hashable, Runnable | None] = BoundedCache(4096)  # None where the inputs' values matter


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
        self.counters: Iterator[int] = iter(fresh_seed, None)
        if op_def.device_option.HasField("random_seed"):
            self.counters = itertools.count() if advances else itertools.repeat(0)

    def run(
        self, inputs: Sequence[Storage], workspace: object = None, into: Mapping[int, Storage] | None = None
    ) -> list[Storage]:
        """Run the operator, and return its wanted outputs.

        `into` has inputs that nobody else can see, by the number of the output that may overwrite each.
        """
        key = self, pool.threads, *[item.type for item in inputs]
        if runnable := _runnables.get(key) or self._runnable(key, inputs):
            return runnable.run(inputs, self.counters, into)
        counter = 0 if self.call.operator.pure else next(self.counters)
        results = run_call(self.call, [item.peek() for item in inputs], self.seed, counter, workspace)
        if len(results) < len(self.wanted):
            raise OperatorError(f"has {len(self.wanted)} outputs, but gave {len(results)}")
        return [Storage.copy_of(result) for result in itertools.compress(results, self.wanted)]

    def _runnable(self, key: Hashable, inputs: Sequence[Storage]) -> Runnable | None:
        """The Runnable for these inputs; None if the operator has to run through Python, as one on strings does."""
        types = [item.type for item in inputs]
        if not self.is_cached or self.call.operator.host or not all(type.is_native for type in types):
            return None
        if runnable := self._cached(key, types, [None] * len(types)):
            return runnable
        is_small = [type.nbytes <= _MAX_KEYED_BYTES and (not type.is_float or len(type.shape) < 2) for type in types]
        # Integers alone are tried first, since floats seldom repeat.
        for chosen in [small and not type.is_float for small, type in zip(is_small, types, strict=True)], is_small:
            values = [item.peek().copy() if known else None for item, known in zip(inputs, chosen, strict=True)]
            contents = (None if value is None else value.tobytes() for value in values)
            if runnable := self._cached((key, *contents), types, values):
                return runnable
        return None

    def _cached(self, key: Hashable, types: Sequence[TensorType], values: Sequence[Any]) -> Runnable | None:
        try:
            return _runnables[key]
        except KeyError:
            pass
        # The first input is the data, which is seldom seen twice.
        known = [
            type.but(value=value, constant=type.constant and at > 0)
            for at, (type, value) in enumerate(zip(types, values, strict=True))
        ]
        try:
            lowered = lower(self.call, known, self.wanted, threads := pool.threads, self.seed)
        except ValuesNeeded:
            return _runnables.add(key, None)
        return _runnables.add(key, Runnable(lowered, known, threads))
