"""The operators that make up attention, as one group whose transposes are only strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbrew.ops._ir import Steps, Tensor, follow_view
from netbrew.ops._library.fused.attending import Matrices, attend
from netbrew.ops._library.fused.group import Group, Unsuited
from netbrew.ops._schema import Call, Shape, Spec


class Attention(Group):
    """BatchMatMul, any Scales, perhaps an Add of a mask, Softmax, perhaps ReplaceNaN, and BatchMatMul.

    Transposes and Scales may come before the three operands, and a Transpose after the result.
    """

    def __init__(self, *calls: Call) -> None:
        self.calls = calls
        self._score, self._mix = (at for at, call in enumerate(calls) if call.operator.name == "BatchMatMul")
        super().__init__(*calls, lead=calls[self._score])

    def layouts(
        self, inputs: Sequence[Spec], outputs: Sequence[Spec], channels_last: Sequence[bool]
    ) -> tuple[list[bool], list[bool]]:
        return [False] * len(inputs), [False]

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        flow = self.flow(inputs)
        scores = flow[self._score][1][0]
        if any(spec.ndim < 3 or not spec.size for at in (self._score, self._mix) for spec in flow[at][0]):
            raise Unsuited
        score, mix = self.calls[self._score].arguments, self.calls[self._mix].arguments
        Q, K = (self._operand(inputs, source) for source in self.sources[self._score])
        Q, K = Q.swapped(score["trans_a"]), K.swapped(score["trans_b"])
        V = self._operand(inputs, self.sources[self._mix][1]).swapped(mix["trans_b"])
        Y = Matrices.of(outputs[0])
        if self._mix + 1 < len(self.calls):
            Y = Y.transposed(np.argsort(self.calls[-1].arguments["axes"]).tolist())
        factor, mask = self._weighing(inputs, flow, scores)
        if mix["trans_a"] or V.factor != 1 or Y.shape[:-2] != scores.shape[:-2]:
            raise Unsuited
        repairs = [call.arguments["value"] for call in self.calls if call.operator.name == "ReplaceNaN"]
        Q = Q._replace(factor=Q.factor * K.factor * factor)
        attend(steps, Q, K, V, mask, repairs[0] if repairs else math.nan, Y)

    def _operand(self, inputs: Sequence[Tensor], source: int | tuple[int, int]) -> Matrices:
        """An input after the Transposes and Scales that lead from it to this place."""
        earlier: list[dict[str, Any]] = []
        while isinstance(source, tuple):
            earlier.insert(0, self.calls[source[0]].arguments)
            source = self.sources[source[0]][0]
        order, factor = list(range(inputs[source].ndim)), 1.0
        for arguments in earlier:
            if "axes" in arguments:
                order = [order[axis] for axis in arguments["axes"]] or order[::-1]
            factor *= arguments.get("scale", 1.0)
        return Matrices(*follow_view(inputs[source], order[-2:]), factor).transposed(order)

    def _weighing(
        self, inputs: Sequence[Tensor], flow: list[tuple[list[Spec], list[Spec]]], scores: Spec
    ) -> tuple[float, Matrices | None]:
        """The factor and the mask between the two products, found by going back from the second."""
        factor, mask, source = 1.0, None, self.sources[self._mix][0]
        while isinstance(source, tuple) and (at := source[0]) != self._score:
            call, (given, made) = self.calls[at], flow[at]
            if made[0].shape != scores.shape or scores.axis(call.arguments.get("axis", -1)) != scores.ndim - 1:
                raise Unsuited
            factor *= call.arguments.get("scale", 1.0)
            for slot, each in enumerate(self.sources[at]):
                if isinstance(each, int):
                    mask = _mask(inputs[each], call.arguments["rule"].shapes(*given)[slot], scores.shape)
                else:
                    source = each
        return factor, mask


def _mask(tensor: Tensor, shape: Shape, scores: Shape) -> Matrices:
    if shape[-1] != scores[-1]:
        raise Unsuited
    return Matrices.of(tensor.reshape(*shape))
