"""The step that runs other rows once for each band. A unit of its work is a run of bands.

A thread works on a private copy of the rows, in which it moves the addresses to the band and to its own memory.
"""

from __future__ import annotations

from typing import NamedTuple

from netbrew.ops._cpu import walker
from netbrew.ops._cpu.entry_points import DONE, RAISED, Kernel
from netbrew.ops._cpu.atomics import WORD, call_entry, peek, store_release


class Fields(NamedTuple):
    """The step's words between its header and the rows."""

    memory: int  # each thread's scratch, and then its copy of the rows
    per_thread: int
    scratch_bytes: int
    width: int  # of an entry
    runs: int  # where each one starts among the entries, and where the last one ends
    entries: int  # for each band its Ranges, and then its tensors' offsets
    patches: int  # pairs of a word's position and the number of the offset to add to it


class Ranges(NamedTuple):
    first_word: int
    end_word: int
    first_patch: int
    end_patch: int


SCRATCH = -1  # in a patch, for the thread's memory
_FIELDS, _RANGES = len(Fields._fields), len(Ranges._fields)


def _run_bands(words: int, start: int, stop: int, thread: int, report: int) -> int:
    own = Fields(
        peek(words, 0), peek(words, 1), peek(words, 2), peek(words, 3), peek(words, 4), peek(words, 5), peek(words, 6)
    )
    memory = own.memory + thread * own.per_thread
    copy = memory + own.scratch_bytes
    for band in range(peek(own.runs, start), peek(own.runs, stop)):
        entry = own.entries + band * own.width * WORD
        ranges = Ranges(peek(entry, 0), peek(entry, 1), peek(entry, 2), peek(entry, 3))
        for at in range(ranges.first_word, ranges.end_word):
            store_release(copy, at, peek(words, _FIELDS + at))
        for patch in range(ranges.first_patch, ranges.end_patch):
            at, which = peek(own.patches, 2 * patch), peek(own.patches, 2 * patch + 1)
            store_release(copy, at, peek(copy, at) + (memory if which == SCRATCH else peek(entry, _RANGES + which)))
        row = copy + ranges.first_word * WORD
        while row < copy + ranges.end_word * WORD:
            arguments = row + walker.HEADER * WORD
            if call_entry(peek(row, walker.ENTRY), arguments, 0, peek(row, walker.WORK), 0, report) != DONE:
                return RAISED
            row += peek(row, walker.LENGTH) * WORD
    return DONE


KERNEL = Kernel(_run_bands, split="words", fault="")  # for messages


def entry() -> int:
    return int(walker.native(_run_bands).address)
