"""The native loops: the caller executes a command buffer's steps, and the pool's workers take parts of the large ones.

A step is a row of words: a header, then the kernel's arguments. The caller offers a large step in its job slot.
Its parts follow from its size and the number of threads, and whoever claims a part first runs it. So the result doesn't
depend on which threads turn up, and a worker that has lost its core holds nobody back. Callers that run at the
same time divide the workers among them.
"""

from __future__ import annotations

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.arithmetic import link
from netbrew.ops._cpu.atomics import (
    WORD,
    call_entry,
    compare_exchange,
    fetch_add,
    give_way,
    load_acquire,
    relax,
    store_release,
)
from netbrew.ops._cpu.entry_points import DONE

# A step's header. It is skipped if it has no WORK. The next step lies LENGTH words on, which a loop may make negative.
ENTRY, WORK, COST, LENGTH, HEADER = range(5)
# A request: the next step and the end; the job slot; the settings; the patches to apply first; and a failure's details.
CURSOR, END, SLOT, THREADS, PART_COST, TIME_SLICE, WORDS, PATCHES, PATCH_COUNT, REGISTERS, STATUS, REPORT = range(12)
REQUEST_WORDS = REPORT + 2
ALONE, UNASKED = 0, -1  # in place of a job slot
FINISHED, PAUSED, WANTS_WORKERS, FAILED = range(4)  # how a request ends
# A job slot has a line for the offer, one for DEALT, and one for each part. No two lines share a cache line.
LINE_WORDS = 16
TICKET, STEP, ACTIVE = range(3)
DEALT = LINE_WORDS  # the offer's number times _DEALS, plus how many of its parts have been dealt to idle threads
CLAIMED, COMPLETED = range(2)  # a part's line also has a STATUS and a REPORT
# The roster tells the workers how many callers there are, and where their job slots lie.
CLOSED, CALLERS, SLOTS = range(3)
# A ticket counts the offers, and has the step's threads and split in its low bits, so that all are read together.
MAX_THREADS, MAX_SPLIT = 1023, 7
_OFFER, _DEALS = (MAX_THREADS + 1) * (MAX_SPLIT + 1), 1 << 16
IDLE_SPINS = 1 << 14  # about half a millisecond, which bridges the Python between two runs
_CALL_COST = 100  # of a step, beyond its own


@jit.inline
def share_out(cost: int, most_threads: int, part_cost: int) -> tuple[int, int]:
    """How many threads a cost is worth, and into how many parts to cut a share, so that a faster one can take some."""
    if cost < 2 * part_cost or most_threads == 1:
        return 1, 1
    threads = min(most_threads, cost // part_cost)
    return threads, max(1, min(MAX_SPLIT, cost // (threads * 4 * part_cost)))


@jit.inline
def split_step(step: int, most_threads: int, part_cost: int) -> tuple[int, int]:
    """`share_out` for a step, which can't have more parts than it has work."""
    threads, split = share_out(load_acquire(step, COST), most_threads, part_cost)
    work = load_acquire(step, WORK)
    if threads == 1 or work <= 1:
        return 1, 1
    threads = min(threads, work)
    return threads, min(split, work // threads)


@jit.inline
def run_part(step: int, part: int, parts: int, thread: int, outcome: int) -> bool:
    """Call the step's kernel on one part of its work. The STATUS and the REPORT go to the words at `outcome`."""
    work = load_acquire(step, WORK)
    start, stop = 0, work
    if parts > 1:
        align = -16 if work >= 1024 * parts else -1  # long ranges start on a cache line
        start, stop = work * part // parts & align, work if part + 1 == parts else work * (part + 1) // parts & align
    status = call_entry(load_acquire(step, ENTRY), step + HEADER * WORD, start, stop, thread, outcome + REPORT * WORD)
    store_release(outcome, STATUS, status)
    return bool(status == DONE)


@jit.inline
def _line(slot: int, part: int) -> int:
    return slot + (part + 2) * LINE_WORDS * WORD


@jit.inline
def _wait(spins: int) -> None:
    if spins & 255 == 255:
        give_way()
    else:
        relax()


def slot_words(threads: int) -> int:
    """The size of a job slot."""
    return (threads * MAX_SPLIT + 2) * LINE_WORDS


@jit.inline
def _try_part(slot: int, ticket: int, part: int, parts: int, thread: int) -> None:
    line = _line(slot, part)
    claimed = load_acquire(line, CLAIMED)
    if claimed < ticket and compare_exchange(line, CLAIMED, claimed, ticket):
        run_part(load_acquire(slot, STEP), part, parts, thread, line)
        store_release(line, COMPLETED, ticket)


@jit.inline
def _take_parts(slot: int, ticket: int, share: int, thread: int) -> None:
    """Run a share's parts, whose data this thread probably has in its cache, and then others' from their far ends.

    Beyond the next share, one counter deals the parts out. So only a few threads ever look at each.
    """
    threads, split = ticket & MAX_THREADS, ticket // (MAX_THREADS + 1) & MAX_SPLIT
    if share >= threads:
        return
    parts, first = threads * split, ticket // _OFFER * _DEALS
    for number in range(split):
        _try_part(slot, ticket, share * split + number, parts, thread)
    for number in range(split):
        _try_part(slot, ticket, ((share + 1) % threads + 1) * split - 1 - number, parts, thread)
    while threads > 2 and 0 <= load_acquire(slot, DEALT) - first < parts:
        dealt = fetch_add(slot, DEALT, 1) - first
        if dealt < parts:
            _try_part(slot, ticket, parts - 1 - dealt % threads * split - dealt // threads, parts, thread)


@jit.inline
def _share(step: int, threads: int, split: int, slot: int, request: int) -> bool:
    offer = load_acquire(slot, TICKET) // _OFFER + 1
    ticket = offer * _OFFER + split * (MAX_THREADS + 1) + threads
    store_release(slot, DEALT, offer * _DEALS)
    store_release(slot, STEP, step)
    store_release(slot, TICKET, ticket)
    _take_parts(slot, ticket, 0, 0)
    good = True
    for part in range(threads * split):
        _try_part(slot, ticket, part, threads * split, 0)  # it may have been dealt to a worker that has lost its core
        line, spins = _line(slot, part), 0
        while load_acquire(line, COMPLETED) != ticket:
            _wait(spins)
            spins += 1
        if good and load_acquire(line, STATUS) != DONE:
            good = False
            for word in range(STATUS, REQUEST_WORDS):
                store_release(request, word, load_acquire(line, word))
    return good


def execute(request: int) -> int:
    """Run the steps from the cursor on, for about one time slice at most."""
    count = load_acquire(request, PATCH_COUNT)
    if count:
        link(load_acquire(request, WORDS), load_acquire(request, PATCHES), count, load_acquire(request, REGISTERS))
        store_release(request, PATCH_COUNT, 0)
    step, end, slot = load_acquire(request, CURSOR), load_acquire(request, END), load_acquire(request, SLOT)
    ending, left = FINISHED, load_acquire(request, TIME_SLICE)
    if slot > 0:
        store_release(slot, ACTIVE, 1)
    while ending == FINISHED and step < end:
        work, cost = load_acquire(step, WORK), load_acquire(step, COST)
        threads, split = split_step(step, load_acquire(request, THREADS), load_acquire(request, PART_COST))
        if work <= 0:
            step += load_acquire(step, LENGTH) * WORD
        elif left < 0 or (threads > 1 and slot == UNASKED):
            ending = PAUSED if left < 0 else WANTS_WORKERS
        else:
            good, left = True, left - cost - _CALL_COST
            if threads > 1 and slot != ALONE:
                good = _share(step, threads, split, slot, request)
            else:
                for part in range(threads * split):
                    good = good and run_part(step, part, threads * split, 0, request)
            if good:
                step += load_acquire(step, LENGTH) * WORD
            else:
                ending = FAILED
    if slot > 0:
        store_release(slot, ACTIVE, 0)
    store_release(request, CURSOR, step)  # a signal may keep the caller from seeing the result
    return ending


@jit.inline
def seat(thread: int, callers: int) -> tuple[int, int]:
    """Which caller a worker helps, and with which share. Share 0 means none: the callers need that worker's core."""
    return thread % callers, thread // callers


def serve(roster: int, thread: int) -> int:
    """A worker's loop. It returns when it has had no run to help with for a while, or has no seat."""
    watched, seen, seated, spins = 0, 0, 0, 0
    while not load_acquire(roster, CLOSED):
        caller, share = seat(thread, max(load_acquire(roster, CALLERS), 1))
        slot = load_acquire(roster, SLOTS + caller)
        ticket = load_acquire(slot, TICKET)
        if not share:
            break  # the callers need its core, and the first of them to leave wakes it
        if ticket != seen or slot != watched or share != seated:
            _take_parts(slot, ticket, share, thread)
            watched, seen, seated, spins = slot, ticket, share, 0
        elif spins >= IDLE_SPINS and not load_acquire(slot, ACTIVE):
            break
        _wait(spins)
        spins += 1
    return 0
