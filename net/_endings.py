"""Telling a program that is done with an object from one that fails while it holds it.

Caffe2's scripts finish a database by dropping it, or by ending. But a failing script drops it and ends too, and Python
tells neither a finalizer nor an exit handler which it is. What it leaves to go by is read here.
"""

from __future__ import annotations

import builtins
import dis
import functools
import re
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType

_exit_status: list[object] = []  # what an exit function was last given


class Watch:
    """How the program has fared since the watch was made."""

    def __init__(self) -> None:
        self._handled = id(sys.exception())  # The exception itself would keep its frames' variables alive.
        self._uncaught = getattr(sys, "last_value", None)
        self._script = _script_frame()
        self._calls = {(id(frame), frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe())}

    def is_handling_an_error(self) -> bool:
        """Whether the caller is in an `except` or `finally` block, for an error that has come since."""
        error = sys.exception()
        return error is not None and id(error) != self._handled and not isinstance(error, StopIteration | EOFError)

    def is_deliberate(self, dropper: FrameType) -> bool:
        """Whether the frame drops the object by a statement of the program's, or since a function that had it is done.

        Otherwise it may be freeing what is left of a failure, as a pool of workers or the garbage collector does.
        """
        if (id(dropper), dropper.f_lasti) in self._calls:
            return True
        is_own = dropper.f_globals.get("__name__", "").partition(".")[0] not in sys.stdlib_module_names
        return is_own and _instruction(dropper).startswith(("DELETE_", "STORE_", "POP_TOP"))

    def ended_well(self) -> bool | None:
        """At exit: whether the script ran to its end, or gave no error status. None if the status can't be known."""
        if getattr(sys, "last_value", None) is not self._uncaught:
            return False
        if self._script is None or _instruction(self._script).startswith("RETURN_"):
            return True
        return _exit_status[0] in (None, 0) if _exit_status else None


def is_dropping_an_error(frame: FrameType) -> bool:
    """Whether the frame is leaving an `except` block, and so frees the variables of the functions that failed."""
    # `except ... as name` goes on to set the name to None and delete it.
    nearby = " ".join(name for step in range(-5, 3) if (name := _instruction(frame, step)) != "EXTENDED_ARG")
    clears_name = _instruction(frame).startswith("STORE_") and re.search(
        r"POP_EXCEPT LOAD_\w+ STORE_\w+ DELETE_", nearby
    )
    return _instruction(frame) == "POP_EXCEPT" or bool(clears_name)


def _instruction(frame: FrameType, step: int = 0) -> str:
    """The name of the frame's current instruction, or of a neighbour if there is one."""
    code, at = frame.f_code.co_code, frame.f_lasti + 2 * step
    return dis.opname[code[at]] if 0 <= at < len(code) else ""


def _script_frame() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != ("__main__", "<module>"):
        frame = frame.f_back
    return frame


@functools.cache
def record_exits() -> None:
    """By the time of the exit handlers, the SystemExit is gone. Only a wrapper can see its status."""
    for module, name in (sys, "exit"), (builtins, "exit"), (builtins, "quit"):
        if plain := getattr(module, name, None):
            setattr(module, name, _recording(plain))


def _recording(plain_exit: Callable[..., object]) -> Callable[..., object]:
    def exit(*status: object) -> object:
        _exit_status[:] = status or [None]
        return plain_exit(*status)

    return exit
