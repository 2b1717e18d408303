"""Waves: independent pieces of code that run at the same time, as each is too small to keep the threads busy.

A wave is some rows before its first piece. Each of its rounds is one shared step, whose parts are those of one step of
every piece. They are the parts that the step has when it runs alone, so no bit changes. The last row jumps past the
pieces, or to a step that has failed, which then fails again in the usual way.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.atomics import WORD, compare_exchange, load_acquire, store_release
from netbrew.ops._cpu.code import Code
from netbrew.ops._cpu.entry_points import DONE
from netbrew.ops._cpu.executor import COST, END, HEADER, LENGTH, REPORT, WORK, run_part, split_step
from netbrew.ops._ir import Steps
from netbrew.ops._schema import typical

# The first row's arguments. Distances are in words from them. STOP is that to the first step that mustn't run.
_PIECES, _ROUNDS, _THREADS, _PART_COST, _TO_PIECES, _TO_END, _STOP, _ARGUMENTS = range(8)
# A round has the distance back to those. For each piece it then has that to its step or 0, and the parts up to its own.
_STEP, _PARTS_SO_FAR, _PER_PIECE = range(3)


@jit.inline
def _is_small(cost: int, threads: int, part_cost: int) -> bool:
    """Whether a step leaves half of the threads idle. With fewer than four, none is small enough."""
    return 2 * max(cost, 2 * part_cost) <= threads * part_cost


def suits_a_wave(code: Code, threads: int) -> bool:
    """Whether the code has no jumps, and typically leaves half of the threads idle."""
    costs = itertools.chain([0], (typical(step.cost) for step in code.steps))
    return all(_is_small(cost, threads, Steps.part_cost) for cost in costs) and _rows(code) is not None


def wave(pieces: Sequence[Code], threads: int) -> Code:
    """The rows to put before these pieces. None of them may write what another reads or writes."""
    starts = list(itertools.accumulate((len(code.words) for code in pieces), initial=0))
    rows = [_rows(code) or [] for code in pieces]
    # The pieces' costliest steps meet in one round.
    peaks = [_costliest(code, own) for code, own in zip(pieces, rows, strict=True)]
    rows_from = [max(peaks) - peak for peak in peaks]
    rounds = max(first + len(own) for first, own in zip(rows_from, rows, strict=True))
    round_words = HEADER + 1 + len(pieces) * _PER_PIECE
    to_pieces = _ARGUMENTS + rounds * round_words + HEADER + 1

    code = Code()
    code.put(jit.native(_begin).address, 1, 0, 0)
    code.put(len(pieces), rounds, threads, Steps.part_cost, to_pieces, to_pieces + starts[-1], 0)
    for number in range(rounds):
        code.put(jit.native(_run_round).address, 0, 0, round_words, len(code.words))
        for start, first, own in zip(starts, rows_from, rows, strict=False):
            code.put(to_pieces + start + own[number - first] if 0 <= number - first < len(own) else 0, 0)
    code.put(jit.native(_finish).address, 1, 0, 0, len(code.words))
    return code


def _rows(code: Code) -> list[int] | None:
    """Where its steps start, but for those inside a shared loop. None if it has rows that jump."""
    steps, rows, position = {step.position for step in code.steps}, [], 0
    while position in steps:
        rows.append(position)
        position += code.words[position + LENGTH]
    return rows if position == len(code.words) else None


def _costliest(code: Code, rows: list[int]) -> int:
    costs = {step.position: typical(step.cost) for step in code.steps}
    return max(range(len(rows)), key=lambda at: costs[rows[at]], default=0)


def _begin(words: int, start: int, stop: int, thread: int, report: int) -> int:
    """Size the rounds. If a step has become large, or the run is to end inside the wave, go to the pieces instead."""
    pieces, threads, part_cost = (
        load_acquire(words, _PIECES),
        load_acquire(words, _THREADS),
        load_acquire(words, _PART_COST),
    )
    to_end, request = load_acquire(words, _TO_END), report - REPORT * WORD
    is_worthwhile, row = words + to_end * WORD <= load_acquire(request, END), words + _ARGUMENTS * WORD
    for _ in range(load_acquire(words, _ROUNDS)):
        parts = cost = 0
        for piece in range(pieces):
            entry = row + (HEADER + 1 + piece * _PER_PIECE) * WORD
            step = words + load_acquire(entry, _STEP) * WORD
            if step != words and load_acquire(step, WORK) > 0:
                own, split = split_step(step, threads, part_cost)
                parts, cost = parts + own * split, cost + load_acquire(step, COST)
                is_worthwhile &= _is_small(load_acquire(step, COST), threads, part_cost)
            store_release(entry, _PARTS_SO_FAR, parts)
        store_release(row, WORK, parts)
        store_release(row, COST, cost)
        row += load_acquire(row, LENGTH) * WORD
    store_release(words, _STOP, to_end)
    store_release(words, LENGTH - HEADER, HEADER + (_ARGUMENTS if is_worthwhile else load_acquire(words, _TO_PIECES)))
    return DONE


def _run_round(words: int, start: int, stop: int, thread: int, report: int) -> int:
    first, entry, before = words - load_acquire(words, 0) * WORD, words + WORD, 0
    outcome = report - REPORT * WORD
    while before < stop:
        distance, end = load_acquire(entry, _STEP), load_acquire(entry, _PARTS_SO_FAR)
        for part in range(max(start, before), min(stop, end)):
            limit = load_acquire(first, _STOP)
            if distance < limit and not run_part(first + distance * WORD, part - before, end - before, thread, outcome):
                while distance < limit and not compare_exchange(first, _STOP, limit, distance):
                    limit = load_acquire(first, _STOP)
        entry, before = entry + _PER_PIECE * WORD, end
    return DONE


def _finish(words: int, start: int, stop: int, thread: int, report: int) -> int:
    back = load_acquire(words, 0)
    store_release(words, LENGTH - HEADER, HEADER + load_acquire(words, _STOP - back) - back)
    return DONE
