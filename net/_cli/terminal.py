"""Notes, errors and exit statuses, and the escaping of all that reaches the terminal."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import warnings
from collections.abc import Iterator
from typing import TextIO

# Exit statuses. 1 is left for nets that differ, and the last two are what a shell reports for those signals.
FAILED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141
ALLOW_WRITES = "Pass --allow-writes if you trust it."

# Control characters other than the tab and the line feed, and those that turn the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _Escaping(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        safe, encoding = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), self._stream.encoding or "utf-8"
        self._stream.write(safe.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Escape control characters, which a net's file can put in any message, and print each warning as a note."""
    with (
        contextlib.redirect_stdout(_Escaping(sys.stdout)),
        contextlib.redirect_stderr(_Escaping(sys.stderr)),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        yield


def note(text: str) -> None:
    print(f"netbrew: note: {text}", file=sys.stderr)


def report(error: BaseException) -> None:
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    else:
        text = str(error) or type(error).__name__
    print(f"netbrew: error: {text}", file=sys.stderr)
