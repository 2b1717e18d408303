"""Attention, a head at a time: its scores never leave the cache, and its transposes are only strides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbrew.ops._bands import in_bands
from netbrew.ops._schema.call import Call
from netbrew.ops._library.activation.softmax import softmax_rows
from netbrew.ops._library.fused.group import Group, Unsuited
from netbrew.ops._schema.spec import Array, Shape, Spec
from netbrew.ops._ir.steps import Steps
from netbrew.ops._ir.tensor import Tensor
from netbrew.ops._cpu import copying as moves
from netbrew.ops._cpu.copying import Strided
from netbrew.ops._cpu.contraction import Epilogue, Loop, Contraction, cut
from netbrew.ops.vector.simd import LANES

_SCORES = 48 * 1024  # of one band, if it can have this many queries:
_LEAST_QUERIES = 48
_FEW_BANDS = 2  # of a head, which each pick out its keys and values for themselves


class _View(NamedTuple):
    """A stack of matrices in a tensor, times a factor."""

    tensor: Tensor
    shape: Shape
    strides: Shape
    factor: float = 1.0

    @staticmethod
    def of(tensor: Tensor) -> _View:
        return _View(tensor, tensor.shape, tensor.strides)

    def transposed(self, axes: Sequence[int]) -> _View:
        axes = axes or range(len(self.shape))[::-1]
        return self._replace(shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))

    def swapped(self, is_swapped: bool) -> _View:
        rank = len(self.shape)
        return self.transposed([*range(rank - 2), rank - 1, rank - 2]) if is_swapped else self

    def gathered(self, steps: Steps) -> _View:
        """A copy with each matrix in one piece. Long rows lie an odd number of cache lines apart."""
        *others, width = self.shape
        copy = steps.scratch((*others, width if width < 128 else (-(-width // 16) | 1) * 16), self.tensor.dtype)
        moves.copy_strided(steps, self.shape, Strided(self.tensor, self.strides), Strided(copy, copy.strides))
        return self._replace(tensor=copy, strides=copy.strides)

    def starts(self, batch: Shape) -> Array:
        """Where each matrix lies, when the stack is broadcast to this batch."""
        steps = [stride * (size > 1) for size, stride in zip(self.shape[:-2], self.strides, strict=False)]
        return np.ravel(np.tensordot([0] * (len(batch) - len(steps)) + steps, np.indices(batch), 1))

    def rows(self, start: int, first: int, end: int) -> Tensor:
        """The run of memory that holds some rows of the matrix at `start`."""
        down, across = self.strides[-2:]
        stop = start + (end - 1) * down + (self.shape[-1] - 1) * across + 1
        return self.tensor.reshape(-1)[start + first * down : stop]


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
        Y = _View.of(outputs[0])
        if self._mix + 1 < len(self.calls):
            Y = Y.transposed(np.argsort(self.calls[-1].arguments["axes"]).tolist())
        factor, mask = self._weighing(inputs, flow, scores)
        if mix["trans_a"] or V.factor != 1 or Y.shape[:-2] != scores.shape[:-2]:
            raise Unsuited
        repair = next((call for call in self.calls if call.operator.name == "ReplaceNaN"), None)
        _attend(steps, Q._replace(factor=Q.factor * K.factor * factor), K, V, mask, repair, Y)

    def _operand(self, inputs: Sequence[Tensor], source: int | tuple[int, int]) -> _View:
        if isinstance(source, int):
            return _View.of(inputs[source])
        view, arguments = self._operand(inputs, self.sources[source[0]][0]), self.calls[source[0]].arguments
        if "axes" in arguments:
            return view.transposed(arguments["axes"])
        return view._replace(factor=view.factor * arguments["scale"])

    def _weighing(
        self, inputs: Sequence[Tensor], flow: list[tuple[list[Spec], list[Spec]]], scores: Spec
    ) -> tuple[float, _View | None]:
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


def _mask(tensor: Tensor, shape: Shape, scores: Shape) -> _View:
    if shape[-1] != scores[-1]:
        raise Unsuited
    return _View.of(tensor.reshape(*shape))


def _attend(steps: Steps, Q: _View, K: _View, V: _View, mask: _View | None, repair: Call | None, Y: _View) -> None:
    """Y = repair(softmax(factor Q K + mask)) V, where Q has the factor."""
    batch, (queries, depth), (keys, width) = Y.shape[:-2], Q.shape[-2:], V.shape[-2:]
    by_query = mask is not None and mask.shape[-2] > 1
    with steps.hoist():
        factors = steps.scratch((keys,), Y.tensor.dtype)
        moves.fill(steps, factors, Q.factor)

    def band(
        steps: Steps, _: object, rows: int, q: Tensor, k: Tensor, v: Tensor, y: Tensor, m: Tensor | None = None
    ) -> None:
        scores = steps.scratch((rows, keys), y.dtype)
        (q_down, q_across), (k_down, k_across) = Q.strides[-2:], K.strides[-2:]
        (v_down, v_across), (y_down, y_across) = V.strides[-2:], Y.strides[-2:]
        finish = Epilogue(factors, addend=m) if by_query else Epilogue(factors, bias=m)
        loops = [Loop(rows, a=q_down, c=keys)], [Loop(depth, a=q_across, b=k_down)], Loop(keys, b=k_across, c=1)
        Contraction(q, k, scores, *loops).lower(steps, finish)
        softmax_rows(steps, scores, scores)
        if repair:
            repair.lower(steps, [scores], [scores])
        loops = [Loop(rows, a=keys, c=y_down)], [Loop(keys, a=1, b=v_down)], Loop(width, b=v_across, c=y_across)
        Contraction(scores, v, y, *loops).lower(steps)

    heads = math.prod(batch)
    parts = steps.parts(heads * queries * keys * (depth + width) // LANES)
    to_share = 1 if heads >= 8 * parts else parts // math.gcd(parts, heads)
    to_fit = max(1, min(queries // _LEAST_QUERIES, -(-queries * keys // _SCORES)))
    cuts = [each for each in cut(queries, -(-to_fit // to_share) * to_share, 6) if each[1] > each[0]]
    if len(cuts) > _FEW_BANDS:
        K, V = K.gathered(steps), V.gathered(steps)
    views = Q, K, V, Y, *filter(None, [mask])
    bands = []
    for starts, (first, end) in itertools.product(np.transpose([view.starts(batch) for view in views]).tolist(), cuts):
        some = first, end
        ranges = some, (0, depth), (0, keys), some, some if by_query else (0, 1)
        bands.append(
            (end - first, *(view.rows(at, *rows) for view, at, rows in zip(views, starts, ranges, strict=False)))
        )
    in_bands(steps, band, [[each] for each in bands])
