"""netbrew's one thread pool, and the number of threads that plans are made for."""

from __future__ import annotations

import atexit
import operator
import os
import threading

import numpy as np

from netbrew.ops._cpu import executor, jit
from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._cpu.memory import Memory
from netbrew.proto import register_at_fork, usable_cores


class _Workers:
    """Workers around one job slot. They spin in native code while there is work, and sleep on a lock otherwise."""

    def __init__(self, threads: int) -> None:
        words = (executor.MAX_THREADS * executor.MAX_SPLIT + 1) * executor.LINE_WORDS
        self.threads = threads
        self.slot = Memory(words * WORD)
        self._words = self.slot.array((words,), np.dtype(np.int64))
        self._words[:] = 0
        self._serve = jit.native(executor.serve).ctypes
        self._alarms = [threading.Lock() for _ in range(threads - 1)]
        self._workers = [
            threading.Thread(target=self._work, args=(own, alarm), name=f"netbrew-{own}", daemon=True)
            for own, alarm in enumerate(self._alarms, 1)
        ]
        for worker in self._workers:
            worker.start()

    def wake(self) -> None:
        # A worker that is still spinning finds its alarm released later, so no call is lost.
        for alarm in self._alarms:
            if alarm.locked():
                alarm.release()

    def close(self) -> None:
        self._words[executor.CLOSED] = 1
        self.wake()
        for worker in self._workers:
            worker.join()

    def _work(self, own: int, alarm: threading.Lock) -> None:
        while alarm.acquire() and not self._words[executor.CLOSED]:
            self._serve(self.slot.address, own)
            if self._words[executor.CLOSED]:
                return


class _Pool:
    def __init__(self) -> None:
        self.asked: int | None = None  # by set_num_threads
        self.processes = 1  # that share the usable CPUs
        self.threads = _default_threads(self.processes)
        self.forget_workers()

    def forget_workers(self) -> None:
        """Start with no workers, as a forked child must: it has none of its parent's threads."""
        self._workers: _Workers | None = None
        self._lock = threading.RLock()  # Ctrl-C can leave it held, which must not hang that thread's exit

    def borrow(self) -> int:
        """Wake the workers and return their job slot; or 0 if another caller has them, and this one must go alone."""
        if not self._lock.acquire(blocking=False):
            return 0
        try:
            if self._workers is None or self._workers.threads != self.threads:
                self._dismiss()
                self._workers = _Workers(self.threads)
            self._workers.wake()
            return self._workers.slot.address
        except BaseException:
            self._lock.release()
            raise

    def give_back(self) -> None:
        self._lock.release()

    def close(self) -> None:
        """Stop the workers, since none may be in compiled code when the interpreter frees it."""
        with self._lock:
            self._dismiss()

    def _dismiss(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()


def _default_threads(processes: int) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), executor.MAX_THREADS)
    return min(usable_cores() // processes or 1, executor.MAX_THREADS)


pool = _Pool()
register_at_fork(after_in_child=pool.forget_workers)
atexit.register(pool.close)


def get_num_threads() -> int:
    """The most threads that a run uses, the caller's included."""
    return pool.threads


def set_num_threads(threads: int | None) -> None:
    """Set the thread count for later runs. None restores the default: OMP_NUM_THREADS, or else the usable CPUs."""
    if threads is not None and not 1 <= operator.index(threads) <= executor.MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {executor.MAX_THREADS}, not {threads}")
    pool.asked = threads
    pool.threads = _default_threads(pool.processes) if threads is None else int(threads)


def share_cpus(processes: int) -> None:
    """Make the default this process's part of the usable CPUs. A count that the user chose stays."""
    pool.processes = processes
    set_num_threads(pool.asked)
