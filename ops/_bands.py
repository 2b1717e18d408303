"""Several steps done a band at a time, so that what one hands to the next stays in a core's cache.

A band is lowered like a small operator for one thread. Its rows ride inside one step, whose bands the pool shares.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from netbrew.ops._cpu import bands as native
from netbrew.ops._cpu.memory import aligned
from netbrew.ops._cpu.executor import HEADER, MAX_SPLIT
from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._schema.spec import Spec
from netbrew.ops._ir.steps import Code, Step, Steps
from netbrew.ops._ir.tensor import Buffer, Tensor

Band: TypeAlias = tuple[Any, ...]


def in_bands(
    steps: Steps, lower: Callable[..., None], runs: Sequence[Sequence[Band]], carried: Sequence[Spec] = ()
) -> None:
    """Like `lower(steps, carried, *band)` for each band. No band may read what another writes, or find a fault.

    One thread takes the bands of a run in order, and each finds in the `carried` tensors what the one before left.
    A band has hashable values and tensors, each cut from the same one in all bands. Those that differ only in where
    their tensors start are lowered once.
    """
    rows = _Rows(steps, carried)
    kinds: dict[Hashable, tuple[native.Ranges, int]] = {}
    entries, cost = [], 0
    for band in itertools.chain(*runs):
        if (kind := tuple(item.shape if isinstance(item, Tensor) else item for item in band)) not in kinds:
            kinds[kind] = rows.add(lower, band)
        entries.append((*kinds[kind][0], *(item.offset for item in band if isinstance(item, Tensor))))
        cost += kinds[kind][1]

    threads = min(steps.parts(cost), len(runs))
    memory = steps.scratch((threads, rows.scratch_bytes + aligned(len(rows.words) * WORD)), np.uint8)
    tables = [np.array(each, np.int64) for each in ([0, *itertools.accumulate(map(len, runs))], entries, rows.patches)]
    own = native.Fields(0, memory.shape[1], rows.scratch_bytes, len(entries[0]), *(t.ctypes.data for t in tables))
    before = HEADER + len(own)
    header = native.entry(), len(runs), threads, min(MAX_SPLIT, len(runs) // threads), before + len(rows.words)
    links = [(HEADER, memory.buffer), *((before + at, buffer) for at, buffer in rows.links)]
    step = Step(native.KERNEL, {"tables": tables, "bodies": rows.bodies}, 0, "", cost)  # it keeps those alive
    steps.include(Code([*header, *own, *rows.words], links, steps=[step]))


class _Rows:
    """The rows of each kind of band, one after another."""

    def __init__(self, outer: Steps, carried: Sequence[Spec]) -> None:
        self.outer, self._carried = outer, carried
        self.words: list[int] = []
        self.links: list[tuple[int, Buffer]] = []
        self.patches: list[tuple[int, int]] = []
        self.scratch_bytes = 0
        self.bodies: list[Code] = []
        self._hoisted: dict[Hashable, Code] = {}
        self._same: dict[Buffer, Buffer] = {}  # for what an earlier kind has derived too

    def add(self, lower: Callable[..., None], band: Band) -> tuple[native.Ranges, int]:
        """Lower one more kind. Returns where it lies, and its cost."""
        given = [Tensor(x, Buffer(x.nbytes), 0, x.channels_last) if isinstance(x, Tensor) else x for x in band]
        wholes = {own.buffer: x.buffer for own, x in zip(given, band, strict=True) if isinstance(x, Tensor)}
        body = _Body(self, set(wholes))
        carried = [body.scratch(spec.shape, spec.dtype) for spec in self._carried]  # first, so in one place for all
        lower(body, carried, *given)
        code, first, first_patch = body.each_run, len(self.words), len(self.patches)
        for at, size in code.sizes:
            code.words[at] = int(size)  # which ties the plan to this size
        offsets, end = code.packed_scratch()
        self.words += code.words
        for at, buffer in code.links:
            if buffer in offsets:
                self.words[first + at] += offsets[buffer]
                self.patches.append((first + at, native.SCRATCH))
            else:
                self.links.append((first + at, wholes.get(buffer) or self._same.get(buffer, buffer)))
                self.patches += [(first + at, list(wholes).index(buffer))] if buffer in wholes else []
        self.scratch_bytes = max(self.scratch_bytes, end)
        self.bodies.append(code)
        ranges = native.Ranges(first, len(self.words), first_patch, len(self.patches))
        return ranges, sum(step.cost for step in code.steps)

    def hoist(self, code: Code, sources: list[Tensor]) -> None:
        """Run the code once, before the bands."""
        for buffer in code.scratch:
            buffer.steady = all(source.steady for source in sources)
        code.links = [(at, self._same.get(buffer, buffer)) for at, buffer in code.links]
        key = code.fingerprint(), *(self._same.get(source.buffer, source.buffer) for source in sources)
        if key in self._hoisted:
            self._same.update(zip(code.scratch, self._hoisted[key].scratch, strict=True))
        else:
            self._hoisted[key] = code
            with self.outer.hoist(*sources):
                self.outer.include(code)


class _Body(Steps):
    """What one kind of band is lowered to."""

    def __init__(self, rows: _Rows, moving: set[Buffer]) -> None:
        super().__init__(threads=1)
        self._rows, self._moving = rows, moving

    @contextlib.contextmanager
    def hoist(self, *sources: Tensor | None) -> Iterator[None]:
        """What doesn't follow from the band's own tensors is the same for all bands."""
        given = [source for source in sources if source is not None]
        local = self._moving.union(self.each_run.scratch)
        if self._code is not self.each_run or any(source.buffer in local for source in given):
            yield
            return
        self.threads, self._code = self._rows.outer.threads, Code()
        yield
        self._rows.hoist(self._code, given)
        self.threads, self._code = 1, self.each_run
