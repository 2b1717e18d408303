"""This process's place among the MPI ranks, and the one thread that talks to the others.

Before any data moves, the ranks compare what they are about to do, and a rank that exits says so in the same way. So
ranks that are out of step get an error, where MPI alone would hang or mix up their tensors.
"""

from __future__ import annotations

import atexit
import faulthandler
import functools
import hashlib
import importlib
import itertools
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

import numpy as np

from netbrew.ops._cpu import share_cpus
from netbrew.ops._library.collective.messages import gather_objects
from netbrew.ops._schema import NetError
from netbrew.proto import usable_cpus, yield_core

Work: TypeAlias = Callable[[Any], Any]  # gets the communicator

DEFAULT_TIMEOUT = 300.0
_SPIN_SECONDS = 0.05
_LEAVING = "the end of the program"
_STANDARD_ERROR = 2  # sys.stderr may have no file under it


class RankError(NetError):
    """The ranks are out of step, or one is missing."""


class World:
    """Collectives run one at a time, in the order in which they were started."""

    def __init__(self, mpi: Any) -> None:
        self.rank: int = mpi.COMM_WORLD.rank
        self.size: int = mpi.COMM_WORLD.size
        self._mpi = mpi
        self._comm: Any = None
        self._fault: Exception | None = None  # the first one ends all communication
        self._is_stuck = self._is_awaited = False
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Future[Any]]] = queue.SimpleQueue()
        # Not an executor's thread: those are gone by the time `_leave` runs.
        threading.Thread(target=self._serve, name="netbrew-mpi", daemon=True).start()
        self.connected = self._submit(self._connect)
        atexit.register(self._leave, os.getpid())

    def start(self, plan: Sequence[str], work: Work) -> Future[Any]:
        """Do `work` in the background, once every rank has come with the same `plan`."""

        def job() -> object:
            self._agree(plan)
            return work(self._comm)

        return self._submit(job)

    def wait(self, pending: Future[Any], seconds: float) -> Any:
        self._is_awaited = True
        try:
            return pending.result(min(seconds, threading.TIMEOUT_MAX))
        except TimeoutError:
            self._is_stuck = True
            raise RankError(
                f"rank {self.rank} waited {seconds:g} s for the other ranks",
                "One of them is stuck, or slow. timeout_sec, as in the rendezvous, sets the limit.",
            ) from None
        finally:
            self._is_awaited = False

    def _submit(self, job: Callable[[], object]) -> Future[Any]:
        pending: Future[Any] = Future()
        self._jobs.put((job, pending))
        return pending

    def _serve(self) -> None:
        while True:
            job, pending = self._jobs.get()
            try:
                if self._fault:
                    raise self._fault
                pending.set_result(job())
            except Exception as error:
                self._fault = error
                pending.set_exception(error)

    def _connect(self) -> None:
        self._comm = self._mpi.COMM_WORLD.Dup()  # so that the user's own messages never meet these
        machine, own = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED), usable_cpus()
        share_cpus(sum(not own.isdisjoint(cpus) for cpus in gather_objects(machine, own)), machine.size)
        machine.Free()

    def _agree(self, plan: Sequence[str]) -> None:
        digest = np.frombuffer(hashlib.blake2b("\n".join(plan).encode(), digest_size=8).digest(), np.int64)
        digests = np.empty(self.size, np.int64)
        request, started = self._comm.Iallgather(digest, digests), time.perf_counter()
        while not request.Test():  # MPI's own wait would spin on a core that the backward pass needs
            waited = time.perf_counter() - started
            if self._is_awaited and waited < _SPIN_SECONDS:  # the core is idle, and waking it would take long
                yield_core()
            else:
                time.sleep(min(waited / 16, 0.005))
        if (digests != digest).any():
            raise _disagreement(gather_objects(self._comm, list(plan)))

    def _leave(self, pid: int) -> None:
        if self.size == 1 or os.getpid() != pid or self._mpi.Is_finalized():
            return
        if self._is_stuck:
            _abort(self._mpi)
        error = self.start([_LEAVING], lambda comm: None).exception()
        if error and not isinstance(error, RankError):  # then the others don't know of it
            _abort(self._mpi)


def _disagreement(plans: list[list[str]]) -> RankError:
    other = next(rank for rank, plan in enumerate(plans) if plan != plans[0])
    pairs = itertools.zip_longest(plans[0], plans[other], fillvalue="nothing more")
    first, second = next((first, second) for first, second in pairs if first != second)
    if _LEAVING in (first, second):
        gone, left, waiting = (0, other, second) if first == _LEAVING else (other, 0, first)
        cause = f"rank {gone} has ended, but rank {left} is waiting for it in {waiting}"
        return RankError(cause, "Every rank must run the net the same number of times.")
    return RankError(
        f"the ranks differ: rank 0 has {first} where rank {other} has {second}",
        "Every rank must build the same nets, and run them in the same order.",
    )


def join(seconds: float) -> World:
    """The process's one World. The first call waits that long for the other ranks."""
    if "mpi4py.MPI" not in sys.modules:
        _wait_for_all_ranks_to_start(seconds)
    return _world()


def _wait_for_all_ranks_to_start(seconds: float) -> None:
    """MPI_Init waits for ever for a rank that died before it, and holds the GIL. Only faulthandler can end that."""
    faulthandler.dump_traceback_later(min(seconds, 1e9), exit=True, file=_STANDARD_ERROR)
    try:
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
        raise RankError(
            f"several ranks need mpi4py and an MPI library: {error}",
            'Install mpi4py with pip install ".[mpi]", and if the machine has no MPI, pip install mpich.',
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


@functools.cache
def _world() -> World:
    from mpi4py import MPI

    if not MPI.Is_initialized() or MPI.Is_finalized():  # any other call would end the process
        raise RankError("MPI isn't running", "Leave mpi4py.rc.initialize at its default, and don't call MPI.Finalize.")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise RankError("MPI was started without support for threads", "Leave mpi4py.rc.thread_level at its default.")
    abort_on_exceptions()
    return World(MPI)


@functools.cache
def abort_on_exceptions() -> None:
    """From now on an uncaught exception ends all ranks. Python alone would wait for the others in MPI_Finalize."""
    report = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        report(*exception)
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
            _abort(mpi)

    sys.excepthook = report_and_abort


def _abort(mpi: Any) -> None:
    print(f"netbrew: rank {mpi.COMM_WORLD.rank} failed, so all ranks are stopped.", file=sys.stderr, flush=True)
    sys.stdout.flush()
    time.sleep(0.2)  # mpiexec drops the output that it hasn't passed on yet
    mpi.COMM_WORLD.Abort(1)
