"""Gradients of a net's data, which every training script produces and hardly any reads.

Without `keep` they must be fetchable. A run copies aside what they follow from, and the first reader works them out.
From then on the net computes that gradient as it goes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from netbrew.net._runtime.blob import Blob
from netbrew.net._runtime.operation import Compiler, Operation
from netbrew.ops._cpu import run_call
from netbrew.ops._ir import TensorType
from netbrew.ops._schema import Call, new_lock
from netbrew.ops.kit import Array

# Their last output, dX, is a product of its own. Of their first input, X, it needs only the shape.
_SEPARATE = {"FCGradient", "FCTransposedGradient", "ConvGradient", "ConvTransposeGradient"}


class Deferral:
    """An operator's dX, for which a run may leave just what it follows from."""

    def __init__(self, call: Call, operation: Operation) -> None:
        self.call, self._whole = call, operation
        self.name = call.outputs[-1]
        self.copies = [f"{self.name}\0{slot}" for slot in range(1, len(call.inputs))]  # the runner's own blobs
        self.rest = replace(operation, wanted=[*operation.wanted[:-1], False])

    def pays(self, types: Sequence[TensorType], compiler: Compiler) -> bool:
        """Whether deferring saves time. For a few rows, the product is no dearer than a copy of the weights."""
        copies = sum(compiler.move(type).cost for type in types[1:])
        return compiler.operation(self._whole, types).cost > compiler.operation(self.rest, types).cost + copies


class DeferredGradient:
    """What a run leaves in a deferred blob. Implements `blob.Thunk`."""

    def __init__(self, deferral: Deferral, copies: Sequence[Blob]) -> None:
        self.lock = new_lock()
        self._call, self._copies = deferral.call, copies

    def materialize(self, like: Array) -> Array:
        results = run_call(self._call, [np.zeros_like(like), *(blob.peek() for blob in self._copies)])
        gradient: Array = results[len(self._call.outputs) - 1]
        return gradient


def find_deferrals(operations: Sequence[Operation], promised: Container[str]) -> dict[Operation, Deferral]:
    """A deferral for each separate dX that no other operator names, and that isn't among the `promised` blobs."""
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
