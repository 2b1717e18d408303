"""Attention, a head at a time: its scores never leave the cache, and its transposes are only strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbrew.ops._ir import Contraction, Epilogue, Loop, Steps, Strided, Tensor, lower_call, moves
from netbrew.ops._library.activation.softmax import softmax_rows
from netbrew.ops._library.elementwise.pointwise import POLYNOMIAL
from netbrew.ops._library.fused.group import Group, Unsuited
from netbrew.ops._schema import Call, Shape, Spec, at_least, is_same, least, select, size_function, typical

_SCORES = 48 * 1024  # of one tile, if it can have this many queries:
_LEAST_QUERIES = 48
_FEW_TILES = 2  # of a head, which each pick out its keys and values for themselves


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
        copy = steps.scratch(
            (*others, select(at_least(width, 128), (width + 15) // 32 * 32 + 16, width)), self.tensor.dtype
        )
        moves.copy_strided(steps, self.shape, Strided(self.tensor, self.strides), Strided(copy, copy.strides))
        return self._replace(tensor=copy, strides=copy.strides)

    def matrix(self, batch: Shape, number: int, row: int = 0) -> Tensor:
        """The memory from a row of one matrix on, when the stack is broadcast to this batch."""
        start = row * self.strides[-2]
        own = reversed(list(zip(self.shape[:-2], self.strides, strict=False)))
        for count, (size, stride) in zip(reversed(batch), own, strict=False):
            number, position = divmod(number, count)
            start += 0 if is_same(size, 1) or size != count else position * stride
        return self.tensor.part(start, self.tensor.size - start)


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


class _Work(NamedTuple):
    heads: int
    queries: int
    keys: int
    threads: int


@size_function
def _tiles(work: _Work) -> tuple[int, int]:
    """The number and the height of the tiles of a head's queries, which fit the cache and keep the threads busy."""
    to_share = 1 if work.heads >= 8 * work.threads else work.threads // math.gcd(work.threads, work.heads)
    to_fit = max(1, min(work.queries // _LEAST_QUERIES, -(-work.queries * work.keys // _SCORES)))
    height = max(1, -(-work.queries // (-(-to_fit // to_share) * to_share)))
    return -(-work.queries // height), height


def _attend(steps: Steps, Q: _View, K: _View, V: _View, mask: _View | None, repair: Call | None, Y: _View) -> None:
    """Y = repair(softmax(factor Q K + mask)) V, where Q has the factor."""
    batch, (queries, head_size), (keys, width) = Y.shape[:-2], Q.shape[-2:], V.shape[-2:]
    with steps.hoist():
        factors = steps.scratch((keys,), Y.tensor.dtype)
        moves.fill(steps, factors, Q.factor)
    heads = math.prod(batch)
    cost = heads * keys * ((queries + 4) * (head_size + width) // 8 + POLYNOMIAL * queries)
    tiles, rows = _tiles(_Work(heads, queries, keys, steps.parts(cost)))
    if typical(tiles) > _FEW_TILES:
        K, V = K.gathered(steps), V.gathered(steps)
    (q_down, q_across), (k_down, k_across), (v_down, v_across), (y_down, y_across) = (
        view.strides[-2:] for view in (Q, K, V, Y)
    )

    with steps.loop(heads * tiles, chunk=1, cost=cost) as index:
        head, tile = divmod(index, tiles)
        first = least(tile * rows, queries - rows)  # the last tile steps back to be whole, and writes some rows again
        scores = steps.scratch((rows, keys), Y.tensor.dtype)

        def score(epilogue: Epilogue) -> None:
            loops = [Loop(rows, a=q_down, c=keys)], [Loop(head_size, a=q_across, b=k_down)], Loop(keys, b=k_across, c=1)
            operands = Q.matrix(batch, head, first), K.matrix(batch, head), scores
            steps.add(Contraction(*operands, *loops, epilogue=epilogue, a_size=rows * head_size))

        if mask is None:
            score(Epilogue(factors))
        else:
            steps.branch(
                at_least(mask.shape[-2], 2),
                lambda: score(Epilogue(factors, addend=mask.matrix(batch, head, first))),
                lambda: score(Epilogue(factors, bias=mask.matrix(batch, head))),
            )
        softmax_rows(steps, scores, scores)
        if repair:
            lower_call(steps, repair, [scores], [scores])

        def mix(target: Tensor, down: int, across: int) -> None:
            loops = [Loop(rows, a=keys, c=down)], [Loop(keys, a=1, b=v_down)], Loop(width, b=v_across, c=across)
            steps.add(Contraction(scores, V.matrix(batch, head), target, *loops))

        if is_same(tiles * rows, queries):
            mix(Y.matrix(batch, head, first), y_down, y_across)
        else:  # a long sum is added up in its target, which two threads mustn't do to the rows that they share
            mix(mixed := steps.scratch((rows, width), Y.tensor.dtype), width, 1)
            target = Strided(Y.matrix(batch, head, first), (y_down, y_across))
            moves.copy_strided(steps, mixed.shape, Strided(mixed, mixed.strides), target)
