"""A table of steps: the code of many operators, linked to addresses and walked natively."""

from __future__ import annotations

import bisect
import functools
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from netbrew.ops._schema.errors import NetError
from netbrew.ops._cpu import walker
from netbrew.ops._cpu.pool import pool
from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._schema.symbolic import Count, Size
from netbrew.ops._schema.spec import Array
from netbrew.ops._ir.steps import Code
from netbrew.ops._ir.tensor import Buffer

# Python sees Ctrl-C only between native stretches. This much work takes about 100 ms.
STRETCH_COST = 500_000_000

_FEW_LINKS = 24  # Python patches up to this many faster than NumPy does

Place = tuple[int, int]  # a region of memory, by its number, and an offset in it


class Table:
    """Pieces of code in the order in which they run, each with the places of its buffers."""

    def __init__(self, pieces: Sequence[tuple[Code, Mapping[Buffer, Place]]]) -> None:
        self._codes = [code for code, _ in pieces]
        self._starts: list[int] = []
        self._stretches = [0]
        self._sizes: list[tuple[int, Size]] = []
        words: list[int] = []
        links: list[tuple[int, int, int]] = []
        cost = 0
        for code, places in pieces:
            for step in code.steps:
                if cost > STRETCH_COST:
                    self._stretches.append(len(words) + step.position)
                    cost = 0
                cost += step.cost
            self._starts.append(len(words))
            links += [(len(words) + position, *places[buffer]) for position, buffer in code.links]
            self._sizes += [(len(words) + position, size) for position, size in code.sizes]
            words += code.words
        self._stretches.append(len(words))
        self._words = np.array(words, np.int64)
        self._positions, self._regions, offsets = np.array(links, np.int64).reshape(-1, 3).T
        self._words[self._positions] += offsets
        self._shared = any(
            code.words[step.position + walker.THREADS] > 1 for code in self._codes for step in code.steps
        )

    def link(self, addresses: Sequence[int], counts: Mapping[Count, int] | None = None) -> LinkedTable:
        """A runnable copy for regions at these addresses. The caller keeps that memory alive."""
        return LinkedTable(self, addresses, counts or {})

    @functools.cached_property
    def _links(self) -> list[tuple[int, int, int]]:
        """Each address in the table: its position, its region, and its offset there."""
        columns = self._positions, self._regions, self._words[self._positions]
        return list(zip(*(column.tolist() for column in columns), strict=True))


class LinkedTable:
    """One thread at a time may run it. After `run` has raised, `progress` says how far it got."""

    def __init__(self, table: Table, addresses: Sequence[int], counts: Mapping[Count, int]) -> None:
        self._reached = np.zeros(1, np.int64)
        self._reached_cell = self._reached.data
        self._table = table
        self._words = table._words.copy()
        self._words[table._positions] += np.array(addresses, np.int64)[table._regions]
        if table._sizes:
            self._words[[at for at, _ in table._sizes]] = [size.at(counts[size.count]) for _, size in table._sizes]
        self._address = self._words.ctypes.data
        self._cells = self._words.data
        self._stretches = self._requests(table._stretches)
        self._walk = walker.walk_function()
        self._shared = table._shared

    def rewind(self) -> None:
        """Forget the last run's progress."""
        self._reached_cell[0] = 0

    def progress(self) -> tuple[int, bool]:
        """How many pieces have run to their end since `rewind`, and whether a part of the next has run."""
        if not self._reached[0]:
            return 0, False
        position, starts = (int(self._reached[0]) - self._address) // WORD, [*self._table._starts, len(self._words)]
        finished = bisect.bisect_right(starts, position) - 1
        return finished, position > starts[finished]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a linked table holds memory addresses, so it can't be copied or pickled")

    def run(self) -> None:
        self._run(self._stretches)

    def run_at(self, addresses: Sequence[int]) -> None:
        """Run it with its regions at other addresses, where they then stay."""
        table, cells = self._table, self._cells
        if len(table._positions) > _FEW_LINKS:
            positions = table._positions
            self._words[positions] = table._words[positions] + np.array(addresses, np.int64)[table._regions]
        else:
            for position, region, offset in table._links:
                cells[position] = addresses[region] + offset
        self._run(self._stretches)

    def run_timed(self) -> list[float]:
        """Run the pieces one by one, and return each one's seconds."""
        seconds = []
        for stretch in self._requests([*self._table._starts, len(self._words)]):
            started = time.perf_counter()
            self._run([stretch])
            seconds.append(time.perf_counter() - started)
        return seconds

    def _requests(self, positions: list[int]) -> list[tuple[int, Array]]:
        """A request for the rows between each two positions, with its address."""
        requests = np.zeros((len(positions) - 1, walker.REQUEST_WORDS), np.int64)
        bounds = [self._address + position * WORD for position in positions]
        requests[:, walker.BEGIN], requests[:, walker.END] = bounds[:-1], bounds[1:]
        requests[:, walker.PROGRESS] = self._reached.ctypes.data
        return [(request.ctypes.data, request) for request in requests]

    def _run(self, stretches: list[tuple[int, Array]]) -> None:
        board = pool.borrow() if self._shared else 0
        try:
            for address, request in stretches:
                if self._shared:
                    request[walker.BOARD] = board
                if failed := self._walk(address):
                    raise self._failure(failed, request.tolist())
        finally:
            if board:
                pool.give_back()

    def _failure(self, address: int, request: list[int]) -> NetError:
        finished, _ = self.progress()
        position = (address - self._address) // WORD - self._table._starts[finished]
        step = next(step for step in self._table._codes[finished].steps if step.position == position)
        return step.failure(request[walker.STATUS], request[walker.REPORT :])
