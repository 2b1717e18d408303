"""Symbolic sizes as a small program over registers, and the native loops that run it and patch in the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from netbrew.ops._cpu.atomics import WORD, as_float, as_word, call_entry, load_acquire, store_release
from netbrew.ops._cpu.entry_points import entry_point
from netbrew.ops._cpu.jit import inline
from netbrew.ops._schema import (
    CHOOSE,
    DIVIDE,
    FLOAT_ADD,
    FLOAT_DIVIDE,
    FLOAT_MULTIPLY,
    MAX,
    MIN,
    NONNEGATIVE,
    TO_FLOAT,
    Guard,
    SymInt,
    key_of,
)

# An instruction is one of these, the register that it writes, the number of its operands, and those. They are
# registers, but a polynomial has, for each term, its factor, the number of its atoms and then their registers.
TERMS, CALL, AT_LEAST_ZERO, IS_ZERO, IS_NOT_ZERO = range(5)
QUOTIENT, LEAST, GREATEST, SIGN, CHOICE, AS_FLOAT, FLOAT_SUM, FLOAT_PRODUCT, FLOAT_QUOTIENT = range(5, 14)
_GUARDS = {">=": AT_LEAST_ZERO, "==": IS_ZERO, "!=": IS_NOT_ZERO}
_OPCODES = {
    DIVIDE: QUOTIENT,
    MIN: LEAST,
    MAX: GREATEST,
    NONNEGATIVE: SIGN,
    CHOOSE: CHOICE,
    TO_FLOAT: AS_FLOAT,
    FLOAT_ADD: FLOAT_SUM,
    FLOAT_MULTIPLY: FLOAT_PRODUCT,
    FLOAT_DIVIDE: FLOAT_QUOTIENT,
}
_LARGEST = 2.0**62
PATCH_WORDS = 5  # a word's position, a number, and three registers. The word becomes the sum of those four.
ZERO = 0  # the register that holds 0


class SizeProgram:
    """Instructions that work out sizes from those for which `is_given` holds. The caller puts those in registers."""

    def __init__(self, is_given: Callable[[SymInt], bool]) -> None:
        self.instructions: list[int] = []
        self.registers = [0]  # what they hold at first
        self.given: list[tuple[int, SymInt]] = []
        self._is_given = is_given
        self._known: dict[object, int] = {0: ZERO}

    def reserve(self, count: int = 1) -> int:
        """The first of some new registers."""
        self.registers += [0] * count
        return len(self.registers) - count

    def register(self, size: int | SymInt) -> int:
        """The register that has the size after a run."""
        pending = [size]
        while pending:  # a long net's offsets nest too deep for recursion
            if key_of(each := pending[-1]) in self._known:
                pending.pop()
            elif missing := [part for part in self._parts(each) if key_of(part) not in self._known]:
                pending += missing
            else:
                self._known[key_of(each)] = self._add(pending.pop())
        return self._known[key_of(size)]

    def require(self, guard: Guard) -> None:
        """Have a run fail here unless the guard holds."""
        operand = self.register(guard.size)
        self.instructions += _GUARDS[guard.relation], ZERO, 1, operand

    def _parts(self, size: int | SymInt) -> Sequence[int | SymInt]:
        if not isinstance(size, SymInt) or self._is_given(size):
            return ()
        return size.operands or [size.env.sizes[at] for atoms, _ in size.terms for at in atoms]

    def _add(self, size: int | SymInt) -> int:
        target = self.reserve()
        if not isinstance(size, SymInt):
            self.registers[target] = _word(size)
        elif self._is_given(size):
            self.given.append((target, size))
        elif size.operation is None:
            terms = ((factor, [self._known[size.env.sizes[at].key] for at in atoms]) for atoms, factor in size.terms)
            operands = [word for factor, atoms in terms for word in (_word(factor), len(atoms), *atoms)]
            self.instructions += TERMS, target, len(operands), *operands
        else:
            operands = [self._known[key_of(operand)] for operand in size.operands]
            if kernel := size.operation.kernel:
                operands = [entry_point(kernel, ()), self.reserve(len(operands) + 2), *operands]
            self.instructions += CALL if kernel else _OPCODES[size.operation], target, len(operands), *operands
        return target


def _word(number: int) -> int:
    return min(max(number, -(2**63)), 2**63 - 1)


@inline
def _operand(registers: int, operands: int, number: int) -> int:
    return int(load_acquire(registers, load_acquire(operands, number)))


@inline
def _polynomial(registers: int, operands: int, count: int) -> tuple[int, bool]:
    """Its value, and whether that is exact."""
    total, reach, at = 0, 0.0, 0
    while at < count:
        term, atoms = load_acquire(operands, at), load_acquire(operands, at + 1)
        size = abs(float(term))
        for atom in range(at + 2, at + 2 + atoms):
            factor = _operand(registers, operands, atom)
            term, size = term * factor, size * abs(float(factor))
        total, reach, at = total + term, reach + size, at + 2 + atoms
    return total, reach < _LARGEST


@inline
def _call(registers: int, operands: int, count: int) -> int:
    """A size function. The operands are its address, spare registers, which result to take, and its arguments."""
    spare = registers + load_acquire(operands, 1) * WORD
    for number in range(3, count):
        store_release(spare, number - 1, _operand(registers, operands, number))
    call_entry(load_acquire(operands, 0), spare + 2 * WORD, 0, 0, 0, spare)
    return int(load_acquire(spare, _operand(registers, operands, 2)))


@inline
def _binary(opcode: int, a: int, b: int) -> int:
    if opcode == QUOTIENT:
        return a // b if b else 0
    if opcode == LEAST or opcode == GREATEST:  # noqa: SIM109
        return min(a, b) if opcode == LEAST else max(a, b)
    x, y = as_float(a), as_float(b)
    return int(as_word(x + y if opcode == FLOAT_SUM else x * y if opcode == FLOAT_PRODUCT else x / y))


@inline
def compute(at: int, end: int, registers: int) -> int:
    """Run the instructions between these addresses. Returns 0 if a guard fails or a size overflows, and else 1."""
    while at < end:
        opcode, count, operands = load_acquire(at, 0), load_acquire(at, 2), at + 3 * WORD
        result, is_good = 0, True
        if opcode == TERMS:
            result, is_good = _polynomial(registers, operands, count)
        elif opcode == CALL:
            result = _call(registers, operands, count)
        else:
            first = _operand(registers, operands, 0)
            if opcode < QUOTIENT:
                is_good = first >= 0 if opcode == AT_LEAST_ZERO else (first == 0) == (opcode == IS_ZERO)
            elif opcode == SIGN:
                result = int(first >= 0)
            elif opcode == CHOICE:
                result = _operand(registers, operands, 1 + min(max(first, 0), count - 2))
            elif opcode == AS_FLOAT:
                result = as_word(float(first))
            else:
                result = _binary(opcode, first, _operand(registers, operands, 1))
        if not is_good:
            return 0
        store_release(registers, load_acquire(at, 1), result)
        at = operands + count * WORD
    return 1


@inline
def link(words: int, patches: int, count: int, registers: int) -> None:
    """Apply the patches to the words."""
    for number in range(count):
        patch = patches + number * PATCH_WORDS * WORD
        parts = _operand(registers, patch, 2) + _operand(registers, patch, 3) + _operand(registers, patch, 4)
        store_release(words, load_acquire(patch, 0), load_acquire(patch, 1) + parts)
