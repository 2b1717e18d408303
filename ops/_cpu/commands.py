"""The command buffer: the code of many operators in one array, whose sizes and addresses are bound before a run."""

from __future__ import annotations

import bisect
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from netbrew.ops._cpu import executor, jit
from netbrew.ops._cpu.arithmetic import PATCH_WORDS, ZERO, SizeProgram, compute
from netbrew.ops._cpu.atomics import WORD
from netbrew.ops._cpu.code import OWN_START, Code
from netbrew.ops._cpu.pool import pool
from netbrew.ops._ir import Buffer, KernelCall, Steps
from netbrew.ops._schema import Kernel, NetError, ShapeEnv, is_static

# Python sees Ctrl-C only between time slices. This much work takes about 100 ms.
TIME_SLICE = 500_000_000

Place = tuple[int, int]  # a region of memory, by its number, and an offset in it


class StepFailed(Exception):
    """A kernel has found bad data, or raised. The step is given by its piece, and its number there."""

    def __init__(self, piece: int, step: int, status: int, numbers: list[int]) -> None:
        self.piece, self.step, self._status, self._numbers = piece, step, status, numbers

    def moved(self, piece: int, step: int) -> StepFailed:
        """The same failure, for code in which the step has another place."""
        return StepFailed(piece, step, self._status, self._numbers)

    def error(self, code: Code) -> NetError:
        """What to tell the user. The code is that of the piece."""
        return code.steps[self.step].failure(self._status, self._numbers)


class CommandBuffer:
    """Pieces of code in the order in which they run, each with the places of its buffers in some `regions`.

    Binding it takes values for the symbols of `env`, checks the guards on them, and works out the sizes in `results`.
    """

    def __init__(
        self,
        pieces: Sequence[tuple[Code, Mapping[Buffer, Place]]],
        regions: int,
        threads: int,
        env: ShapeEnv | None = None,
        results: Sequence[int] = (),
    ) -> None:
        self.codes, self.threads = [code for code, _ in pieces], threads
        self.starts: list[int] = []
        program = SizeProgram(lambda size: size.operation is not None and not size.operands)
        self.first_region = program.reserve(regions + 1)
        self.own_start = self.first_region + regions
        self.symbols = [program.register(symbol) for symbol in (env.symbols if env else ())]
        for guard in env.guards if env else ():
            program.require(guard)
        words, patches = list[int](), list[int]()
        for code, places in pieces:
            self.starts.append(start := len(words))
            words += code.words
            for position, size, base in code.patches:
                if base is None:
                    where, offset = ZERO, 0
                else:
                    region, offset = (regions, start * WORD) if base is OWN_START else places[base]
                    where = self.first_region + region
                number, shift = (offset, ZERO) if is_static(offset) else (0, program.register(offset))
                own = ZERO if size is None else program.register(size)
                patches += start + position, code.words[position] + number, own, shift, where
        self.results = np.array(list(map(program.register, results)), np.int64)
        self.words, self.patches = np.array(words, np.int64), np.array(patches, np.int64)
        self.instructions = np.array(program.instructions, np.int64)
        self.registers = np.array(program.registers, np.int64)
        self.addresses = struct.Struct(f"{regions}q")


class Executable:
    """A command buffer's copy, which one thread at a time may bind and run."""

    def __init__(self, commands: CommandBuffer) -> None:
        self._commands = commands
        self._words, self._registers = commands.words.copy(), commands.registers.copy()
        self._begin = self._registers[commands.own_start] = self._words.ctypes.data
        instructions, registers = commands.instructions.ctypes.data, self._registers.ctypes.data
        self._sizes = instructions, instructions + commands.instructions.nbytes, registers
        self._request = request = np.zeros(executor.REQUEST_WORDS, np.int64)
        steps = self._begin, self._begin + self._words.nbytes
        settings = commands.threads, Steps.part_cost, TIME_SLICE
        patching = self._begin, commands.patches.ctypes.data, 0, registers
        request[: executor.STATUS] = *steps, executor.UNASKED, *settings, *patching
        self._cells, self._address = request.data, request.ctypes.data
        self._region_cells = self._registers[commands.first_region :].data
        self._patch_count = len(commands.patches) // PATCH_WORDS
        self._execute = jit.native(executor.execute).ctypes
        self._wants_workers = False
        self.on_pause: Callable[[], None] | None = None  # between time slices. It may raise, to end the run.

    def __reduce__(self) -> NoReturn:
        raise TypeError("an executable holds memory addresses, so it can't be copied or pickled")

    def bind_sizes(self, values: Sequence[int]) -> list[int] | None:
        """Give the symbols these values, and return the results. None if the code doesn't hold for them."""
        commands = self._commands
        self._registers[commands.symbols], self._wants_workers = values, False
        if commands.instructions.size and not jit.native(compute).ctypes(*self._sizes):
            return None
        return self._registers[commands.results].tolist()  # type: ignore[no-any-return]

    def bind_addresses(self, addresses: Sequence[int]) -> None:
        """Say where the regions lie, once any sizes are bound. The caller keeps that memory alive."""
        self._commands.addresses.pack_into(self._region_cells, 0, *addresses)
        self._cells[executor.PATCH_COUNT] = self._patch_count
        self._cells[executor.CURSOR] = self._begin

    def rewind(self) -> None:
        """Go back to the first step."""
        self._cells[executor.CURSOR] = self._begin

    def run(self) -> None:
        """Run the steps from where the last run ended. Raises StepFailed."""
        if self._wants_workers or (ending := self._execute(self._address)):
            self._continue(executor.WANTS_WORKERS if self._wants_workers else ending)

    def run_piece(self, piece: int) -> None:
        """Run one piece alone."""
        start, end, *_ = [*self._commands.starts[piece : piece + 2], len(self._words)]
        self._cells[executor.CURSOR] = self._begin + start * WORD
        self._run_to(end)

    def finish_atomic(self) -> None:
        """After an interruption inside atomic code, run the rest of that, without `on_pause`. Raises StepFailed."""
        position, on_pause = (self._cells[executor.CURSOR] - self._begin) // WORD, self.on_pause
        try:
            self.on_pause = None
            for start, code in zip(self._commands.starts, self._commands.codes, strict=True):
                for words in code.atomic:
                    if words.start < position - start < words.stop:
                        self._run_to(start + words.stop)
        finally:
            self.on_pause = on_pause

    def run_timed(self) -> list[float]:
        """Run the pieces one by one, and return each one's seconds."""
        seconds = []
        for piece in range(len(self._commands.starts)):
            started = time.perf_counter()
            self.run_piece(piece)
            seconds.append(time.perf_counter() - started)
        return seconds

    def progress(self) -> tuple[int, bool]:
        """How many pieces have run to their end since `rewind`, and whether a part of the next has run."""
        position = (self._cells[executor.CURSOR] - self._begin) // WORD
        starts = [*self._commands.starts, len(self._words)]
        finished = bisect.bisect_right(starts, position) - 1
        return finished, position > starts[finished]

    def _run_to(self, end: int) -> None:
        """Run until the cursor has reached this word, or has jumped past it."""
        try:
            self._cells[executor.END] = self._begin + end * WORD
            self.run()
        finally:
            self._cells[executor.END] = self._begin + self._words.nbytes

    def _continue(self, ending: int) -> None:
        """Go on with a run that has paused, failed or asked for workers. They are woken only when it needs them."""
        workers = None
        try:
            while ending != executor.FINISHED:
                if ending == executor.FAILED:
                    raise self._failure()
                if ending == executor.PAUSED and self.on_pause:
                    self.on_pause()
                if ending == executor.WANTS_WORKERS:
                    workers, self._wants_workers = pool.workers(self._commands.threads), True
                if self._wants_workers:  # after a pause too, in which those that were idle go to sleep
                    self._cells[executor.SLOT] = workers.enter() if workers else executor.ALONE
                ending = self._execute(self._address)
        finally:
            self._cells[executor.SLOT] = executor.UNASKED
            if workers:
                workers.leave()

    def _failure(self) -> StepFailed:
        piece, _ = self.progress()
        position = (self._cells[executor.CURSOR] - self._begin) // WORD - self._commands.starts[piece]
        step = next(at for at, step in enumerate(self._commands.codes[piece].steps) if step.position == position)
        return StepFailed(piece, step, self._cells[executor.STATUS], self._request[executor.REPORT :].tolist())


def run_once(
    code: Code, addresses: Mapping[Buffer, int], threads: int, explain: Callable[[StepFailed], NetError] | None = None
) -> None:
    """Run code with no symbolic sizes, whose buffers lie at these addresses. A failure is raised as a NetError."""
    executable = Executable(CommandBuffer([(code, {buffer: (0, at) for buffer, at in addresses.items()})], 1, threads))
    executable.bind_addresses([0])
    try:
        executable.run()
    except StepFailed as failure:
        raise explain(failure) if explain else failure.error(code) from None


def run_kernel(kernel: Kernel, *values: Any, cost: int | None = None) -> None:
    """Call a kernel on arrays, at once. Those that it writes must be contiguous."""
    (code := Code()).call(KernelCall(kernel, values, cost, ""), 1)
    run_once(code, {}, pool.threads)
