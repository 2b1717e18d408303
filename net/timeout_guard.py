"""Ending a process that hangs."""

import faulthandler
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["CompleteInTimeOrDie", "EuthanizeIfNecessary"]


@contextmanager
def CompleteInTimeOrDie(timeout_secs: float) -> Iterator[None]:
    """If the block outlasts the time, print every thread's stack and end the process with status 1."""
    timer = _start_timer(timeout_secs)
    try:
        yield
    finally:
        timer.cancel()


def EuthanizeIfNecessary(timeout_secs: float = 120) -> None:
    """Print every thread's stack and end the process with status 1, if it is still there after this time."""
    _start_timer(timeout_secs)


def _start_timer(seconds: float) -> threading.Timer:
    timer = threading.Timer(seconds, _die, [seconds])
    timer.daemon = True
    timer.start()
    return timer


def _die(seconds: float) -> None:
    try:
        sys.stdout.flush()
        os.write(2, f"Not finished after {seconds} seconds, so the process ends here.\n".encode())
        faulthandler.dump_traceback(2)
    finally:
        os._exit(1)  # an exception would not reach a thread that is stuck
