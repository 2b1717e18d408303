"""A Concat that adds to a tensor which grows from run to run, such as the keys and values of a decoder."""

from __future__ import annotations

from collections.abc import Sequence

from netbrew.ops._ir import Steps, Strided, Tensor, moves
from netbrew.ops._library.fused.group import Group
from netbrew.ops._schema import Call, Spec


class Append(Group):
    """A Concat whose result is stored with the joined axis outermost.

    If the first input is too, then it is a prefix of the result, and costs nothing where both have one memory.
    """

    def __init__(self, call: Call) -> None:
        super().__init__(call, lead=call)

    @staticmethod
    def axis_of(call: Call) -> int | None:
        """The axis along which an operator appends to its first input, perhaps counted from the end."""
        joining = call.arguments["joining"] if call.operator.name == "Concat" else None
        return None if joining is None or joining.stacks else int(joining.position)

    @staticmethod
    def suits(axis: int, rank: int) -> bool:
        """Whether to append in place. Joining matrices side by side is too common to pay for transposing them."""
        return -rank <= axis < rank and (rank > 2 or axis % rank == 0)

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        return [False] * len(inputs), [False] * len(outputs)

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        Y, split_info = outputs
        Y.buffer.outer_axis = axis = Y.axis(self.lead.arguments["joining"].position)
        outer, inner, start = Y.fold(axis)[0], Y.fold(axis + 1)[1], 0
        for piece in inputs:
            length = piece.shape[axis]
            source, target = Strided(piece, (length * inner, inner, 1)), Strided(Y, (inner, outer * inner, 1), start)
            moves.copy_strided(steps, (outer, length, inner), source, target)
            start += piece.size
        if split_info.wanted:
            moves.copy(steps, split_info.sizes(), split_info)
