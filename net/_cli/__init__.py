"""The `netbrew` command. A subcommand's module is imported only after parsing, so that `--help` answers at once."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

from netbrew.net._cli import parser, terminal


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    options = parser.build().parse_args(argv)
    if options.command == "script":  # the program's output, errors and status are its own
        from netbrew.net._cli import script

        return script.main(options)
    with terminal.guarded():
        try:
            status: int | None = importlib.import_module(f"{__name__}.{options.command}").main(options)
            sys.stdout.flush()
            return status or 0
        except KeyboardInterrupt:
            return terminal.INTERRUPTED
        except (OSError, ValueError, RuntimeError, ImportError, MemoryError) as error:
            from netbrew.proto import is_closed_pipe

            if is_closed_pipe(error):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
                return terminal.PIPE_CLOSED
            terminal.report(error)
            return terminal.FAILED
