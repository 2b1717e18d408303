"""Lowerings that are written with other operators, as gradients are."""

from __future__ import annotations

from collections.abc import Sequence

from netbrew.ops._ir import lower_inline
from netbrew.ops._schema import Call
from netbrew.ops.kit import Backward, Steps, Tensor
from netbrew.proto.caffe2_pb2 import OperatorDef


class Inline(Backward):
    """Adds whole operators to a lowering: `op.Mul(A, B)` returns scratch, and `op.into(Y).Mul(A, B)` writes Y.

    They bring their own checks and kernels. The runtime doesn't see them, so a target must not share an input's
    memory unless the operator that writes it allows that.
    """

    def __init__(self, steps: Steps, targets: Sequence[Tensor] = ()) -> None:
        super().__init__(OperatorDef(), self._lower)
        self._steps = steps
        self._targets = targets

    def into(self, *targets: Tensor) -> Inline:
        """The same, with tensors for the first outputs. They may have any shape of the right size."""
        return Inline(self._steps, targets)

    def _lower(self, op_def: OperatorDef, inputs: Sequence[Tensor], count: int) -> list[Tensor]:
        op_def.input.extend(map(_blob_name, inputs))
        op_def.output.extend(f"result {number}" for number in range(count))
        call = Call(op_def)
        specs = call.infer(inputs)
        outputs = [target.reshape(*spec.shape) for target, spec in zip(self._targets, specs, strict=False)]
        outputs += [self._steps.scratch(spec.shape, spec.dtype) for spec in specs[len(outputs) :]]
        for spare in outputs[count:]:
            spare.wanted = False
        # A lowering labels its inputs, so it gets twins of ours.
        twins = [Tensor(each, each.buffer, each.offset, each.channels_last) for each in inputs]
        lower_inline(self._steps, call, twins, outputs)
        return outputs[:count]


def _blob_name(tensor: Tensor) -> str:
    """The name in a label such as `X "image"`, so that an inner operator's message names the user's blob."""
    return tensor.label.partition(" ")[2].strip('"') or "scratch"
