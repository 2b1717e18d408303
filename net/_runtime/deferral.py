"""Gradients of a net's data, which every training script produces and hardly any reads.

Without `keep` they must be fetchable. A run copies aside what they follow from, and the first reader works them out.
From then on the net computes that gradient as it goes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.operation import Operation
from netbrew.ops._machine import Call, run_call
from netbrew.ops.kit import Array

# Their dX is a product of its own, which costs far more than a copy of their inputs.
_COSTLY = {"FCGradient", "FCTransposedGradient", "ConvGradient", "ConvTransposeGradient"}


class Deferral:
    """An operator's last output, for which a run may leave just the means."""

    def __init__(self, call: Call, operation: Operation) -> None:
        self._call = call
        self.name = call.outputs[-1]
        self.copies = [f"{self.name}\0{slot}" for slot in range(len(call.inputs))]  # names of the runner's own blobs
        self.rest = Operation(call, operation.index, operation.seed, [*operation.wanted[:-1], False])

    def work_out(self, copies: Sequence[Blob]) -> Array:
        result: Array = run_call(self._call, [blob.peek() for blob in copies])[len(self._call.outputs) - 1]
        return result


def find_deferrals(operations: Sequence[Operation], promised: Container[str]) -> dict[Operation, Deferral]:
    """For each such output that no other operator names, and that isn't among the `promised` blobs."""
    uses = Counter(name for each in operations for name in (*each.call.inputs, *each.call.outputs))
    return {
        operation: Deferral(call, operation)
        for operation in operations
        if isinstance(call := operation.call, Call)
        and call.operator.name in _COSTLY
        and call.output_slots.label(len(call.outputs) - 1) == "dX"
        and uses[call.outputs[-1]] == 1
        and call.outputs[-1] not in promised
    }
