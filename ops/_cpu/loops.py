"""A For as steps. Its row has a small program, which patches the body for each value of the index.

A loop that threads share is one step, and each thread runs a private copy of the body. Any other has its body's steps
between two rows that jump, so those steps can be shared, fail and be interrupted like all others.
"""

from __future__ import annotations

from typing import NamedTuple

from netbrew.ops._cpu import jit
from netbrew.ops._cpu.arithmetic import PATCH_WORDS, ZERO, SizeProgram, compute, link
from netbrew.ops._cpu.atomics import WORD, call_entry, load_acquire, store_release
from netbrew.ops._cpu.code import OWN_START, Code, Patch, Step, packed
from netbrew.ops._cpu.entry_points import DONE, RAISED
from netbrew.ops._cpu.executor import ENTRY, HEADER, LENGTH, WORK
from netbrew.ops._cpu.jit import inline
from netbrew.ops._cpu.memory import aligned
from netbrew.ops._ir import Buffer, For
from netbrew.ops._schema import Kernel


class _Fields(NamedTuple):
    """A loop's first arguments. The instructions, the patches, the registers and the body follow, in that order."""

    iterations: int
    instruction_words: int
    patches: int
    register_words: int
    body_words: int
    chunk: int
    memory: int  # each thread's scratch, and then its copy of the registers and the body
    per_thread: int
    scratch_bytes: int


_FIELDS = len(_Fields._fields)
_INDEX, _MEMORY, _BODY = range(1, 4)  # registers


def add_loop(code: Code, node: For, body: Code, threads: int, condition: int) -> None:
    """Append the loop whose body has been scheduled."""
    program = SizeProgram(lambda size: size is node.index or node.index.number not in size.indices)
    program.reserve(_BODY)
    program.registers[_INDEX] = program.register(node.index)
    own, scratch_bytes = packed(body.scratch if node.chunk else {})
    bases: dict[Buffer, int] = {}
    patches, outer = list[int](), list[Patch]()
    for position, size, base in body.patches:
        is_private = base in own or base is OWN_START
        if not is_private and (size is None or node.index.number not in size.indices):
            outer.append(Patch(position, size, base))
            continue
        if base is not None and not is_private and base not in bases:
            bases[base] = program.reserve()
        start = ZERO if base is None else _BODY if base is OWN_START else _MEMORY if is_private else bases[base]
        offset = own.get(base, 0) if base else 0
        symbolic = ZERO if size is None else program.register(size)
        patches += position, body.words[position], symbolic, program.register(offset), start

    registers = Code(program.registers.copy())
    registers.patches += [Patch(at, size, None) for at, size in program.given if size is not node.index]
    registers.patches += [Patch(at, None, base) for base, at in bases.items()]
    copied = (len(registers.words) + len(body.words)) * WORD
    per_thread = scratch_bytes + aligned(copied)
    row, memory = Code(), Buffer(threads * per_thread) if node.chunk else None
    row.put(node.count * condition, len(program.instructions), len(patches) // PATCH_WORDS, len(registers.words))
    row.put(len(body.words), node.chunk)
    row.put(0, base=memory)
    row.put(per_thread, scratch_bytes, *program.instructions, *patches)
    row.extend(registers)
    steps = Code(body.words, outer, body.steps, {memory: memory.nbytes * condition} if memory else body.scratch)

    code.counts += [node.count * condition, *body.counts]
    if node.chunk:
        code.steps.append(Step(SHARED_LOOP, {}, len(code.words), "", node.cost))
        work = node.count // node.chunk * condition
        code.put(jit.native(run_chunks).address, work, node.cost, HEADER + len(row.words) + len(body.words))
        code.extend(row)
        code.extend(steps)
    else:
        code.put(jit.native(jump).address, 1, 0, 0, 0)
        code.extend(row)
        code.extend(steps)
        code.put(jit.native(jump).address, 1, 0, 0, len(row.words) + len(body.words) + HEADER + 1)


@inline
def _fields(words: int) -> _Fields:
    a, b, c, d = load_acquire(words, 0), load_acquire(words, 1), load_acquire(words, 2), load_acquire(words, 3)
    e, f, g, h = load_acquire(words, 4), load_acquire(words, 5), load_acquire(words, 6), load_acquire(words, 7)
    return _Fields(a, b, c, d, e, f, g, h, load_acquire(words, 8))


@inline
def _registers(words: int, loop: _Fields) -> int:
    return words + (_FIELDS + loop.instruction_words + loop.patches * PATCH_WORDS) * WORD


@inline
def _set_index(words: int, loop: _Fields, registers: int, index: int) -> None:
    """Patch the body that follows these registers. The one numbered `_INDEX` says which takes the index."""
    instructions, body = words + _FIELDS * WORD, registers + loop.register_words * WORD
    patches = instructions + loop.instruction_words * WORD
    store_release(registers, load_acquire(registers, _INDEX), index)
    store_release(registers, _BODY, body)
    compute(instructions, patches, registers)
    link(body, patches, loop.patches, registers)


def run_chunks(words: int, start: int, stop: int, thread: int, report: int) -> int:
    loop = _fields(words)
    memory, shared = loop.memory + thread * loop.per_thread, _registers(words, loop)
    registers = memory + loop.scratch_bytes
    for at in range(loop.register_words + loop.body_words):
        store_release(registers, at, load_acquire(shared, at))
    store_release(registers, _MEMORY, memory)
    body = registers + loop.register_words * WORD
    for index in range(start * loop.chunk, stop * loop.chunk):
        _set_index(words, loop, registers, index)
        step = body
        while step < body + loop.body_words * WORD:
            work = load_acquire(step, WORK)
            if work > 0 and call_entry(load_acquire(step, ENTRY), step + HEADER * WORD, 0, work, 0, report) != DONE:
                return RAISED
            step += load_acquire(step, LENGTH) * WORD
    return DONE


def jump(words: int, start: int, stop: int, thread: int, report: int) -> int:
    """Go to the body for the next index, or past the loop. The first word says how far back the loop's first row is."""
    back = load_acquire(words, 0)
    fields = words + (1 - back) * WORD
    loop, step = _fields(fields), words - HEADER * WORD
    registers = _registers(fields, loop)
    index = load_acquire(registers, load_acquire(registers, _INDEX)) + 1 if back else 0
    target = registers + loop.register_words * WORD
    if index < loop.iterations:
        _set_index(fields, loop, registers, index)
    else:
        target += (loop.body_words + HEADER + 1) * WORD
    store_release(step, LENGTH, (target - step) // WORD)
    return DONE


SHARED_LOOP = Kernel(run_chunks, split="words", fault="")  # for messages
