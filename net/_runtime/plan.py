"""A segment's layout as one command buffer, whose sizes are bound before a run."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from netbrew.net._runtime.hoisting import Kept
from netbrew.net._runtime.layout import Home, Layout
from netbrew.net._runtime.pieces import Pieces, Shared
from netbrew.net._runtime.program import Program
from netbrew.ops._cpu import CommandBuffer, Executable, Memory, StepFailed
from netbrew.ops._ir import TensorType
from netbrew.ops._schema import NetError, ShapeEnv, SymInt, check_cancellation, layout_matters


class RunCounts:
    """How often each of a plan's nested nets has run in this run. Their code does the counting."""

    def __init__(self, nets: int) -> None:
        self.memory = Memory(8 * nets)
        self._counts = self.memory.array((nets,), np.dtype(np.int64))
        self._reported = 0

    def reset(self) -> None:
        self._counts.fill(0)
        self._reported = 0

    def read(self) -> list[int]:
        counts: list[int] = self._counts.tolist()
        return counts

    def report(self) -> None:
        """Pass the runs since the last report to `check_cancellation`, which may raise."""
        before, self._reported = self._reported, sum(self.read())
        check_cancellation(self._reported - before)


class Plan:
    """A segment's command buffer, for all the input sizes that `bind` accepts. The symbols are those of `env`.

    Its regions of memory are the arena, the RNG counter, `run_counts`, the layout's blobs, and what that hoists.
    """

    def __init__(self, pieces: Pieces, env: ShapeEnv, is_stored: Callable[[str], bool], program: Program) -> None:
        self.threads, self.env, self.deferrals = pieces.compiler.threads, env, pieces.deferrals
        self.is_empty = not pieces.list
        self.inputs = {name: value.type for name, value in pieces.inputs.items()}
        self.layout = layout = Layout(pieces, is_stored, program)
        self.kept: list[Kept] = []  # for what the layout hoists, as of the last run
        self.counted = pieces.counted
        self.run_counts = RunCounts(len(self.counted))

        self._varying = [type for type in dict.fromkeys(layout.results.values()) if not type.is_static]
        sizes = layout.arena_bytes, *layout.room.values(), *(size for type in self._varying for size in type.shape)
        homes: list[Home] = [None, *Shared, *layout.blobs, *layout.hoisted]
        regions = {home: region for region, home in enumerate(homes)}
        code = [
            (own, {buffer: (regions[home], offset) for buffer, (home, offset) in places.items()})
            for own, places in zip(layout.codes(), layout.places(), strict=True)
        ]
        self.executable = Executable(CommandBuffer(code, len(regions), self.threads, env, sizes))
        if self.counted:
            self.executable.on_pause = self.run_counts.report
        self._expected = {name: type.plain() for name, type in self.inputs.items() if type.is_static}
        self.dynamic = [name for name in self.inputs if name not in self._expected]
        self._dynamic_types = [self.inputs[name] for name in self.dynamic]
        self._symbols = {symbol.key: at for at, symbol in enumerate(env.symbols)}
        self._values: list[int] = []
        self._sizes: list[int] = []

    def takes(self, name: str, type: TensorType | None) -> bool:
        """Whether a blob of this type suits it, unless the blob is among the `dynamic` ones, which `bind` checks."""
        return self._expected.get(name, type) is type

    def bind(self, types: Sequence[TensorType | None]) -> bool:
        """Work the sizes out for `dynamic` inputs of these types. False if the plan doesn't hold for them."""
        values = [-1] * len(self._symbols)
        for planned, found in dict.fromkeys(zip(self._dynamic_types, types, strict=True)):
            if found is None or found.dtype != planned.dtype or len(found.shape) != len(planned.shape):
                return False
            if found.channels_last != planned.channels_last and layout_matters(found.shape):
                return False
            if found.outer_axis != planned.outer_axis:
                return False
            for size, actual in zip(planned.shape, found.shape, strict=True):
                if not isinstance(size, SymInt):
                    fits = size == actual
                else:
                    fits = values[at := self._symbols[size.key]] in (-1, actual) and actual >= (size.low or 0)
                    values[at] = actual
                if not fits:
                    return False
        if (sizes := self.executable.bind_sizes([max(value, 0) for value in values])) is None:
            return False
        self._values, self._sizes = values, sizes
        return True

    @property
    def arena_bytes(self) -> int:
        """The arena's size, for the sizes that were last bound."""
        return self._sizes[0]

    def room(self) -> Iterator[tuple[str, int]]:
        """The bytes that each blob of `results` needs, for the sizes that were last bound."""
        return zip(self.layout.results, self._sizes[1:], strict=False)

    def result_types(self) -> dict[str, TensorType]:
        """The types that a run leaves in the blobs, for the sizes that were last bound."""
        sizes = iter(self._sizes[1 + len(self.layout.results) :])
        actual = {type: type.plain(tuple(itertools.islice(sizes, len(type.shape)))) for type in self._varying}
        return {name: actual.get(type, type) for name, type in self.layout.results.items()}

    def unwritten(self) -> list[str]:
        """The results that the last run left alone, as none of the nested nets that write them has run."""
        counts = self.run_counts.read()
        return [name for name, nets in self.layout.written_if.items() if not any(counts[net] for net in nets)]

    def error(self, failure: StepFailed) -> NetError:
        """The user's error for a step that failed."""
        self.env.set_hints(self._values)
        return self.layout.error(failure)

    def wind_up(self, failure: StepFailed | None) -> dict[str, TensorType | None]:
        """Settle a run that has stopped early. Returns what the blobs that it wrote hold: None if nothing of use."""
        if failure is None:
            with contextlib.suppress(StepFailed, KeyboardInterrupt):  # the first cause is the one to raise
                self.executable.finish_atomic()
        finished, is_under_way = self.executable.progress()
        moves = self.layout.moves_due(finished)
        for piece in moves:
            self.executable.run_piece(piece)
        self.env.set_hints(self._values)
        return self.layout.left_behind(finished, is_under_way or failure is not None, failure, moves)
