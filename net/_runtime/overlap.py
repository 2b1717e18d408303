"""Inter-operator parallelism: finding the neighbouring pieces that can run at the same time, in a wave."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence

from netbrew.net._runtime.pieces import Piece, Value
from netbrew.ops._cpu import suits_a_wave
from netbrew.ops._ir import Steps
from netbrew.ops._schema import Operator, is_built_in, typical


def find_waves(pieces: Sequence[Piece], inputs: Container[str | None], threads: int) -> Iterator[range]:
    """The ranges of pieces that are worth overlapping, once each value has its span and its home.

    `inputs` are the blobs that the segment reads as they were before the run.
    """
    first = 0
    while first < len(pieces):
        count = _count_independent(pieces[first : first + threads], inputs, threads)
        working = [code for piece in pieces[first : first + count] if (code := piece.compiled.code).steps]
        if (
            len(working) > 1
            and sum(typical(step.cost) for code in working for step in code.steps) >= 2 * Steps.part_cost
        ):
            yield range(first, first + count)
        first += max(count, 1)


def is_check(piece: Piece) -> bool:
    """Whether the piece may fail on bad data. A user's kernel may raise without saying so."""
    return piece.compiled.may_fail or bool(_own_operators(piece))


def _own_operators(piece: Piece) -> list[Operator]:
    """The user's operators in the piece, which may be several that were fused."""
    operators = (part.operation.call.operator for part in piece.parts or [piece])
    return [operator for operator in operators if not is_built_in(operator)]


def _count_independent(pieces: Sequence[Piece], inputs: Container[str | None], threads: int) -> int:
    read, written, follows_a_check = set[Hashable](), set[Hashable](), False
    for count, piece in enumerate(pieces):
        if piece.nested or not suits_a_wave(piece.compiled.code, threads):
            return count
        if not all(operator.pure for operator in _own_operators(piece)):  # its side effects are unknown
            return count
        reads = {_memory_of(piece.inputs[at]) for at in piece.compiled.reads}
        writes = {_memory_of(value) for value in piece.outputs if value.has_memory}
        if not (written.isdisjoint(reads | writes) and read.isdisjoint(writes)):
            return count
        # A step that fails is run again, so its inputs must last.
        checks = is_check(piece)
        if checks and not reads.isdisjoint(writes):
            return count
        # When a check fails, the blobs after it are to stay as they were. Those that a check writes are at risk anyway.
        blobs = [name for name in writes if isinstance(name, str)]
        if follows_a_check and blobs and (not checks or any(name in inputs for name in blobs)):
            return count
        read, written, follows_a_check = read | reads, written | writes, follows_a_check or checks
    return len(pieces)


def _memory_of(value: Value) -> Hashable:
    return value.span.home or value.span
