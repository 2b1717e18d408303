"""Fuzz netbrew. From the folder tests: NUMBA_BOUNDSCHECK=1 python -m fuzz FIRST COUNT

A child process runs the cases, and notes each one's number before it starts. If it crashes or hangs, another carries
on with the next. A COUNT of 1 replays a case: it is printed first, and nothing catches what it raises.
"""

import argparse
import collections
import contextlib
import faulthandler
import mmap
import os
import resource
import signal
import sys
import tempfile
import time
import traceback

import numpy as np
import pytest
from fuzz import cases, seeds
from fuzz.checks import Finding, Skipped

from netbrew.ops import NetError
from netbrew.ops._cpu import entry_points
from netbrew.ops._cpu.commands import Executable

CPU_SECONDS, WALL_SECONDS, MOST_GROWTH = 5, 120, 2**28
_SHOWN = 2  # findings of one sort
_COMPILING = 20  # a kernel for new types takes as long as 500 cases, so only one case in so many may ask for it


class Campaign:
    def __init__(self, options):
        self.options = options
        self.current = np.frombuffer(mmap.mmap(-1, 8), np.int64)  # shared with the child
        self.journal = tempfile.TemporaryFile("w+", buffering=1)  # noqa: SIM115
        self.findings = collections.Counter()
        self.reached_kernel = False

    def run(self):
        """Returns how many cases ended in each way."""
        first, end = self.options.first, self.options.first + self.options.count
        while first < end:
            if not (child := os.fork()):
                try:
                    self._work(first, end)
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
                break
            number = int(self.current[0])
            cause = "hang" if -status in (signal.SIGPROF, signal.SIGALRM) else f"crash with status {status}"
            print(f"\nFINDING in {self._kind(number)} case {number}: {cause}", flush=True)
            print(f"{self._kind(number)}: FINDING", file=self.journal)
            first = number + 1
        self.journal.seek(0)
        return collections.Counter(self.journal.read().splitlines())

    def _kind(self, number):
        return self.options.kind or cases.kind_of(number)

    def _work(self, first, end):
        faulthandler.enable()
        for timer in signal.SIGPROF, signal.SIGALRM:
            faulthandler.register(timer, all_threads=False, chain=True)
        resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
        bench = cases.Bench(patch := pytest.MonkeyPatch())
        self._watch_kernels(patch)
        for number in range(first, end):
            self.current[0], self.reached_kernel = number, False
            outcome = self._outcome(bench, number) + (", in a kernel" if self.reached_kernel else "")
            print(f"{self._kind(number)}: {outcome}", file=self.journal)
            if number % 20_000 == 0:
                print(f"case {number}, after {time.process_time():.0f} s", flush=True)

    def _outcome(self, bench, number):
        _set_timers(CPU_SECONDS, WALL_SECONDS)
        peak = _peak_bytes()
        try:
            announce = (lambda case: print(case, flush=True)) if self.options.count == 1 else lambda case: None
            outcome = bench.run(self._kind(number), number, self.options.operators, announce)
            if _peak_bytes() > peak + MOST_GROWTH:
                raise MemoryError(f"the process grew by {_peak_bytes() - peak:,} bytes")
        except Exception as error:
            self._report(error, number)
            return "FINDING"
        return outcome

    def _report(self, error, number):
        cause = error.__cause__ or error
        frame = traceback.extract_tb(cause.__traceback__)[-1]
        notes = "\n".join(getattr(error, "__notes__", ()))
        is_vague = isinstance(cause, Finding | NetError | AssertionError)  # its line says little
        operator = notes.partition('type: "')[2].partition('"')[0] * is_vague
        sort = f"{type(cause).__name__} at {os.path.basename(frame.filename)}:{frame.lineno} {operator}"
        self.findings[sort] += 1
        if self.findings[sort] <= _SHOWN:
            print(f"\nFINDING in {self._kind(number)} case {number}: {sort}\n{str(error)[:500]}\n{notes[:2500]}")
            if self.options.count == 1:
                traceback.print_exception(error)
            sys.stdout.flush()

    def _watch_kernels(self, patch):
        compile, execute = entry_points._compile, Executable.run

        def compile_untimed(kernel, dtypes):
            if kernel.entry_points and self.options.count > 1 and self.current[0] // 100 % _COMPILING:
                raise Skipped("needs a kernel for new types")
            _set_timers(0, 0)
            try:
                return compile(kernel, dtypes)
            finally:
                _set_timers(CPU_SECONDS, WALL_SECONDS)

        def note_run(executable):
            self.reached_kernel |= bool(len(executable._words))
            execute(executable)

        patch.setattr(entry_points, "_compile", compile_untimed)
        patch.setattr(Executable, "run", note_run)


def _set_timers(cpu_seconds, wall_seconds):
    """Their signals end the process, even in native code."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, wall_seconds)


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("first", type=int, help="the first case's number, which is its seed")
    parser.add_argument("count", type=int)
    parser.add_argument("--kind", choices=cases.KINDS, help="by default each number has its own kind")
    parser.add_argument("--operators", nargs="+", default=seeds.OPERATORS, help="whose samples to mutate")
    options = parser.parse_args()
    seeds.prepare(options.operators if options.count > 1 else ())  # once, for all children
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        outcomes = Campaign(options).run()
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:>9,} {outcome}")
    return any("FINDING" in outcome for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
