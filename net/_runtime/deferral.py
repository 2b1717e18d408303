"""Gradients of a net's data, which every training script produces and hardly any reads.

Without `keep` they must be fetchable. A run copies aside what they follow from, and the first reader works them out.
From then on the net computes that gradient as it goes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from netbrew.net._runtime.blob import Blob, Form
from netbrew.net._runtime.operation import Operation, lower_move
from netbrew.ops._machine import Call, new_lock, run_call
from netbrew.ops.kit import Array

# Their last output, dX, is a product of its own. Of their first input, X, it needs only the shape.
_SEPARATE = {"FCGradient", "FCTransposedGradient", "ConvGradient", "ConvTransposeGradient"}


class Deferral:
    """An operator's dX, for which a run may leave just the means."""

    def __init__(self, call: Call, operation: Operation) -> None:
        self.call, self._whole = call, operation
        self.name = call.outputs[-1]
        self.copies = [f"{self.name}\0{slot}" for slot in range(1, len(call.inputs))]  # the runner's own blobs
        self.rest = Operation(call, operation.index, operation.seed, [*operation.wanted[:-1], False])

    def pays(self, forms: tuple[Form, ...], threads: int) -> bool:
        """For a batch of a few rows, the product is no dearer than a copy of the weights."""
        moves = [lower_move(form, form.channels_last, threads) for form in forms[1:]]
        lowerings = self._whole.lower(forms, threads), self.rest.lower(forms, threads), *moves
        whole, *instead = (sum(step.cost for step in each.steps.each_run.steps) for each in lowerings)
        return whole > sum(instead)


class Means:
    """What a run leaves in a deferred blob. Implements `blob.Pending`."""

    def __init__(self, deferral: Deferral, copies: Sequence[Blob]) -> None:
        self.lock = new_lock()
        self._call, self._copies = deferral.call, copies

    def work_out(self, like: Array) -> Array:
        results = run_call(self._call, [np.zeros_like(like), *(blob.peek() for blob in self._copies)])
        gradient: Array = results[len(self._call.outputs) - 1]
        return gradient


def find_deferrals(operations: Sequence[Operation], promised: Container[str]) -> dict[Operation, Deferral]:
    """For each such output that no other operator names, and that isn't among the `promised` blobs."""
    uses = Counter(name for each in operations for name in (*each.call.inputs, *each.call.outputs))
    return {
        operation: Deferral(call, operation)
        for operation in operations
        if isinstance(call := operation.call, Call)
        and call.operator.name in _SEPARATE
        and call.output_slots.label(len(call.outputs) - 1) == "dX"
        and uses[call.outputs[-1]] == 1
        and call.outputs[-1] not in promised
    }
