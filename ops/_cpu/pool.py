"""netbrew's one thread pool, and the number of threads that plans are made for."""

from __future__ import annotations

import atexit
import operator
import os
import sys
import threading
import warnings

import numpy as np

from netbrew.ops._cpu import executor, jit
from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._cpu.memory import Memory
from netbrew.proto import register_at_fork, usable_cores


def _zeroed_words(count: int) -> Memory:
    memory = Memory(count * WORD)
    memory.bytes[:] = 0
    return memory


class Workers:
    """Threads that spin in native code while there is work, and sleep on a lock otherwise.

    Each thread that runs nets has a job slot. It must hold on to this object while it uses its slot.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._slots = {threading.get_ident(): (first := _zeroed_words(executor.slot_words(threads)))}
        self._callers: dict[int, int] = {}  # their slots' addresses, by thread
        self._lock = threading.RLock()  # Ctrl-C can leave it held, which must not hang that thread's next run
        self._roster = _zeroed_words(executor.SLOTS + threads)
        words = self._roster.array((executor.SLOTS + threads,), np.dtype(np.int64))
        words[executor.SLOTS :] = first.address  # on ARM, a worker may see a new count of callers before their slots
        self._words = words.data
        self._serve = jit.native(executor.serve).ctypes
        self._alarms = [threading.Lock() for _ in range(threads - 1)]
        self._workers: list[threading.Thread] = []
        try:
            for own, alarm in enumerate(self._alarms, 1):
                worker = threading.Thread(target=self._work, args=(own, alarm), name=f"netbrew-{own}", daemon=True)
                worker.start()
                self._workers.append(worker)
        except RuntimeError as error:  # the threads that there are take the others' parts
            message = f"netbrew runs on {len(self._workers) + 1} threads, and not {threads}: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def enter(self) -> int:
        """Give the calling thread its part of the workers, and return its job slot: ALONE if there is none left."""
        caller = threading.get_ident()
        with self._lock:
            if len(self._callers) == self.threads and caller not in self._callers:
                return executor.ALONE
            if caller not in self._slots:
                self._slots[caller] = self._spare_slot()
            self._callers[caller] = address = self._slots[caller].address
            self._publish()
        return address

    def leave(self) -> None:
        """Pass the calling thread's workers on to the other callers."""
        with self._lock:
            self._callers.pop(threading.get_ident(), None)
            self._publish()

    def close(self) -> None:
        """Stop the threads. A caller that is still running does the rest of its parts by itself."""
        self._words[executor.CLOSED] = 1
        with self._lock:
            self._wake(1)
        for worker in self._workers:
            worker.join()

    def _spare_slot(self) -> Memory:
        """A new job slot, or that of a thread which has ended. None is ever freed, as a worker may be watching it."""
        for ended in self._slots.keys() - sys._current_frames().keys():
            return self._slots.pop(ended)
        return _zeroed_words(executor.slot_words(self.threads))

    def _publish(self) -> None:
        for at, address in enumerate(self._callers.values(), executor.SLOTS):
            self._words[at] = address
        self._words[executor.CALLERS] = count = len(self._callers)
        if count:
            self._wake(count)

    def _wake(self, first: int) -> None:
        # A worker that is still spinning finds its alarm released later, so no call is lost.
        for alarm in self._alarms[first - 1 :]:
            if alarm.locked():
                alarm.release()

    def _work(self, own: int, alarm: threading.Lock) -> None:
        while alarm.acquire() and not self._words[executor.CLOSED]:
            self._serve(self._roster.address, own)
            if self._words[executor.CLOSED]:
                return


class _Pool:
    def __init__(self) -> None:
        self.asked: int | None = None  # by set_num_threads
        self.processes = 1, 1  # that share the usable CPUs, and the container's quota
        self.threads = _default_threads(self.processes)
        self.forget_workers()

    def forget_workers(self) -> None:
        """Start with no workers, as a forked child must: it has none of its parent's threads."""
        self._workers: Workers | None = None
        self._lock = threading.RLock()  # Ctrl-C can leave it held, which must not hang that thread's exit

    def workers(self, threads: int) -> Workers | None:
        """The workers, for code that has scratch for this many threads. None if the count has changed since."""
        if (workers := self._workers) is not None and workers.threads == threads:
            return workers
        with self._lock:
            if threads != self.threads:
                return None
            if self._workers is None or self._workers.threads != threads:
                self._dismiss()
                self._workers = Workers(threads)
            return self._workers

    def close(self) -> None:
        """Stop the workers, since none may be in compiled code when the interpreter frees it."""
        with self._lock:
            self._dismiss()

    def _dismiss(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()


def _default_threads(processes: tuple[int, int]) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), executor.MAX_THREADS)
    return min(usable_cores(*processes), executor.MAX_THREADS)


pool = _Pool()
register_at_fork(after_in_child=pool.forget_workers)
atexit.register(pool.close)


def get_num_threads() -> int:
    """The most threads that a run uses, the caller's included."""
    return pool.threads


def set_num_threads(threads: int | None) -> None:
    """Set the thread count for later runs. None restores the default: OMP_NUM_THREADS, or else the usable cores."""
    if threads is not None and not 1 <= operator.index(threads) <= executor.MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {executor.MAX_THREADS}, not {threads}")
    pool.asked = threads
    pool.threads = _default_threads(pool.processes) if threads is None else int(threads)


def share_cpus(on_its_cpus: int, on_its_machine: int) -> None:
    """Make the default this process's part of the usable CPUs. A count that the user chose stays."""
    pool.processes = on_its_cpus, on_its_machine
    set_num_threads(pool.asked)
