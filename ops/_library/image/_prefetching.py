"""Threads that prepare an operator's next batch while the net works on this one.

They prepare a guess, and take nothing from the reader. So its position is always that of the next run, for a checkpoint
and for the other operators that share it, and a wrong guess costs time but changes no result.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from netbrew.ops._library.storage.database import DBReader, Record
from netbrew.ops._schema import mixed

Result = TypeVar("Result")

_MOST_SKIPPED = 64  # batches that others take between two of this operator's, all of which the reader has to hold


class Job(NamedTuple):
    """A record to prepare, and the seed of its augmentation. The result depends on nothing else."""

    record: Record
    seed: int


class Prefetcher(Generic[Result]):
    """A pool of threads that run `prepare(job)` for each record of a batch. They end when it is dropped."""

    def __init__(self, prepare: Callable[[Job], Result], threads: int) -> None:
        self._prepare = prepare
        self._process = os.getpid()
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="netbrew-decode")
        self.close = weakref.finalize(self, _stop, self._pool, self._process)
        self._guesses: dict[Job, Future[Result]] = {}
        self._previous: tuple[int, int] | None = None  # the RNG counter, and the reader's count after that run

    @property
    def is_usable(self) -> bool:
        """Whether its threads exist: not once it is closed, nor in a forked child."""
        return self.close.alive and self._process == os.getpid()

    def batch(self, reader: DBReader, size: int, seed: int, counter: int, again: bool) -> list[tuple[str, Result]]:
        """Each key and result of the reader's next records. `again` says that another batch is likely to follow."""
        before = reader.taken
        jobs = _jobs(reader.take(size), seed, counter)
        guesses, self._guesses = self._guesses, {}
        futures = [guesses.pop(job) if job in guesses else self._pool.submit(self._prepare, job) for job in jobs]
        for wrong in guesses.values():
            wrong.cancel()

        last_counter, last_taken = self._previous or (counter - 1, before)
        self._previous, skipped = (counter, before + size), before - last_taken
        if again and counter == last_counter + 1 and 0 <= skipped <= _MOST_SKIPPED * size:
            for job in _jobs(reader.peek(skipped + size)[skipped:], seed, counter + 1):
                self._guesses[job] = self._pool.submit(self._prepare, job)
        return [(job.record[0], future.result()) for job, future in zip(jobs, futures, strict=True)]


def _jobs(records: Sequence[Record], seed: int, counter: int) -> list[Job]:
    return [Job(record, mixed(seed, counter, slot, record[0])) for slot, record in enumerate(records)]


def _stop(pool: ThreadPoolExecutor, process: int) -> None:
    if process == os.getpid():  # a forked child might wait for ever for the pool's locks
        pool.shutdown(wait=False, cancel_futures=True)
