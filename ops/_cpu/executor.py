"""The native loops: the caller walks a table of steps, and the pool's workers take parts of the large ones.

A step is a row of words: a header, then the kernel's arguments. The caller offers a large step on a shared board.
Its parts are fixed when it is planned, and whoever claims a part first runs it. So the result doesn't depend on
which threads turn up, and a worker that has lost its core holds nobody back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.entry_points import DONE
from netbrew.ops._cpu.atomics import WORD, call_entry, give_way, peek, store_release, relax, compare_exchange

# A step's header. Its work is cut into SPLIT parts for each of THREADS threads.
ENTRY, WORK, THREADS, SPLIT, LENGTH, HEADER = range(6)
# A request to walk: the rows, the board (or 0, to go alone), where to note the row reached, and a failure's details.
BEGIN, END, BOARD, PROGRESS, STATUS, REPORT = range(6)
REQUEST_WORDS = REPORT + 2
# The board has a line for the offer, and then one for each part. Lines are far enough apart to share no cache line.
LINE_WORDS = 16
TICKET, STEP, ACTIVE, CLOSED = range(4)
CLAIMED, FINISHED = range(2)  # a part's line also has a STATUS and a REPORT
# A ticket counts the offers, and has the step's THREADS and SPLIT in its low bits, so that all are read together.
MAX_THREADS, MAX_SPLIT = 1023, 7
IDLE_SPINS = 1 << 14  # about half a millisecond, which bridges the Python between two runs


@jit.inline
def _run_part(step: int, part: int, thread: int, outcome: int) -> bool:
    work, parts = peek(step, WORK), peek(step, THREADS) * peek(step, SPLIT)
    align = -16 if work >= 1024 * parts else -1  # long ranges start on a cache line
    start = work * part // parts & align
    stop = work if part + 1 == parts else work * (part + 1) // parts & align
    status = call_entry(peek(step, ENTRY), step + HEADER * WORD, start, stop, thread, outcome + REPORT * WORD)
    store_release(outcome, STATUS, status)
    return bool(status == DONE)


@jit.inline
def _line(board: int, part: int) -> int:
    return board + (part + 1) * LINE_WORDS * WORD


@jit.inline
def _wait(spins: int) -> None:
    if spins & 255 == 255:
        give_way()
    else:
        relax()


@jit.inline
def _take_parts(board: int, ticket: int, own: int) -> None:
    """Run this thread's own parts, whose data it probably has in its cache, and then others' from their far ends."""
    threads, split = ticket & MAX_THREADS, ticket // (MAX_THREADS + 1) & MAX_SPLIT
    for turn in range(threads if own < threads else 0):
        for number in range(split):
            part = (own + turn) % threads * split + (split - 1 - number if turn else number)
            line = _line(board, part)
            claimed = peek(line, CLAIMED)
            if claimed < ticket and compare_exchange(line, CLAIMED, claimed, ticket):
                _run_part(peek(board, STEP), part, own, line)
                store_release(line, FINISHED, ticket)


@jit.inline
def _share(step: int, board: int, request: int) -> bool:
    threads, split, offer = peek(step, THREADS), peek(step, SPLIT), (MAX_THREADS + 1) * (MAX_SPLIT + 1)
    ticket = (peek(board, TICKET) // offer + 1) * offer + split * (MAX_THREADS + 1) + threads
    store_release(board, STEP, step)
    store_release(board, TICKET, ticket)
    _take_parts(board, ticket, 0)
    good = True
    for part in range(threads * split):
        line, spins = _line(board, part), 0
        while peek(line, FINISHED) != ticket:
            _wait(spins)
            spins += 1
        if good and peek(line, STATUS) != DONE:
            good = False
            for word in range(STATUS, REQUEST_WORDS):
                store_release(request, word, peek(line, word))
    return good


def _walk(request: int) -> int:
    """Run the steps in order. Return 0, or the address of the one that failed."""
    step, end, board = peek(request, BEGIN), peek(request, END), peek(request, BOARD)
    good = True
    if board:
        store_release(board, ACTIVE, 1)
    while good and step < end:
        if board and peek(step, THREADS) > 1:
            good = _share(step, board, request)
        else:
            for part in range(peek(step, THREADS) * peek(step, SPLIT)):
                good = good and _run_part(step, part, 0, request)
        if good:
            step += peek(step, LENGTH) * WORD
    if board:
        store_release(board, ACTIVE, 0)
    store_release(peek(request, PROGRESS), 0, step)  # a signal may keep the caller from seeing the result
    return 0 if good else step


def _serve(board: int, own: int) -> int:
    """A worker's loop. It returns when no walk has been going on for a while."""
    seen = spins = 0
    while not peek(board, CLOSED) and (spins < IDLE_SPINS or peek(board, ACTIVE)):
        ticket = peek(board, TICKET)
        if ticket != seen:
            _take_parts(board, ticket, own)
            seen, spins = ticket, 0
        _wait(spins)
        spins += 1
    return 0


@functools.cache
def native(function: Callable[..., int]) -> Any:
    """A function of words, compiled."""
    name = jit.unique_name(function.__name__, function)
    return jit.compile_native(jit.renamed(function, name), function.__code__.co_argcount)


def walk_function() -> Callable[[int], int]:
    """`_walk`, compiled. Like every ctypes call, it releases the GIL."""
    return native(_walk).ctypes  # type: ignore[no-any-return]


def serve_function() -> Callable[[int, int], int]:
    return native(_serve).ctypes  # type: ignore[no-any-return]
