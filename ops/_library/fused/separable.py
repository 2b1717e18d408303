"""A depthwise convolution and those around it, a few rows at a time, so that the images between stay in the cache.

A thread goes down a run of such tiles. The rows that the windows of two tiles share are handed on, not made twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from netbrew.ops._cpu import cut
from netbrew.ops._ir import Epilogue, Steps, Tensor, moves
from netbrew.ops._library.conv.sliding import Convolution
from netbrew.ops._library.fused.chain import Chain
from netbrew.ops._library.fused.group import Group, Unsuited
from netbrew.ops._schema import choose, is_static

_CACHED = 64 * 1024  # elements of the filters, or of two tiles' images
_SAVING = 6  # multiplications that it is worth to keep one element in the cache


class _Stage(NamedTuple):
    convolution: Convolution
    W: Tensor
    epilogue: Epilogue

    def reach(self, first: int, end: int) -> tuple[int, int]:
        """The rows of the padded input that these rows of the output read."""
        g = self.convolution.geometry
        span = (g.kernel[0] - 1) * g.dilation[0] + 1
        return first * g.stride[0] - g.before[0], (end - 1) * g.stride[0] + span - g.before[0]

    @property
    def cost(self) -> int:
        g = self.convolution.geometry
        return g.batch * math.prod(g.output) * (self.W.size + 8 * self.convolution.units) // 8

    @property
    def row_size(self) -> int:
        return self.convolution.geometry.output[1] * self.convolution.units

    def lower(self, steps: Steps, rows: _Share, source: Tensor, image: Tensor, addend: Tensor | None = None) -> Tensor:
        """Move the rows that are kept to the top of `image`, and write the new ones below. Returns them all."""
        # In pieces, so that no copy overlaps its source.
        for first in range(0, rows.kept, rows.dropped) if rows.dropped else ():
            end = min(first + rows.dropped, rows.kept)
            moves.copy(steps, image[first + rows.dropped : end + rows.dropped], image[first:end])
        g = self.convolution.geometry
        g = replace(g, batch=1, input=(rows.read, g.input[1]), output=(rows.written, g.output[1]))
        g = replace(g, before=(rows.above, g.before[1]), after=(rows.below, g.after[1]))
        target = image[rows.kept : rows.kept + rows.written].reshape(1, *g.output, self.convolution.units)
        source, epilogue = source.reshape(1, *g.input, g.channels), replace(self.epilogue, addend=addend)
        replace(self.convolution, geometry=g).forward(steps, source, self.W, target, epilogue)
        return image[: rows.kept + rows.written]


class _Share(NamedTuple):
    """What one stage does in one tile."""

    above: int  # rows of padding
    read: int
    below: int
    dropped: int  # of the rows that it held after the tile before
    kept: int  # of those, for this tile too
    written: int


class _Tile(NamedTuple):
    rows: tuple[_Share, ...]
    read: int  # its first row of the first stage's input
    written: int  # and of the last one's output


class Separable(Group):
    """Convolutions that each read the one before. Only the last may add a residual."""

    def __init__(self, *chains: Chain) -> None:
        self.chains = chains
        super().__init__(*chains, lead=chains[0])
        alone = [chain if len(chain.calls) > 1 else chain.lead for chain in chains]
        self.fallback = (alone[0], Separable(*chains[1:])) if len(chains) > 2 else alone

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        stages = self._stages(steps, inputs, outputs)
        X, Y, addend = inputs[0].stored, outputs[0].stored, stages[-1].epilogue.addend

        runs = _runs(stages, steps.threads)
        tiles = [tile for run in runs for tile in run]
        operands = (tensor for stage in stages for tensor in (stage.W, stage.epilogue.scale, stage.epilogue.bias))
        cost = sum(stage.cost for stage in stages)
        invariant = [each.buffer for each in operands if each]
        with steps.loop(Y.shape[0] * len(tiles), invariant, len(runs[0]), cost) as index:
            image, number = divmod(index, len(tiles))
            held = [
                steps.scratch((max(rows.kept + rows.written for rows in own), stage.row_size), Y.dtype)
                for stage, own in zip(stages[:-1], _by_stage(runs), strict=False)
            ]
            read, written = (choose(number, [tile[side] for tile in tiles]) for side in (1, 2))

            def lower_tile(rows: tuple[_Share, ...]) -> None:
                x = _rows(X, image, read, rows[0].read)
                for stage, own, between in zip(stages[:-1], rows, held, strict=False):
                    x = stage.lower(steps, own, x, between)
                ends = (_rows(each.stored, image, written, rows[-1].written) for each in (Y, addend) if each)
                stages[-1].lower(steps, rows[-1], x, *ends)

            for kind in dict.fromkeys(tile.rows for tile in tiles):  # most differ only in where they lie
                steps.branch(choose(number, [int(tile.rows == kind) for tile in tiles]), partial(lower_tile, kind))

    def _stages(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[_Stage]:
        stages = []
        for chain, (own, made) in zip(self.chains, self.tensors(inputs, outputs), strict=True):
            how = chain.lead.arguments["how"]
            if (
                own[0].ndim != 4
                or not is_static(*own[0].shape[1:])
                or not own[0].size
                or not made[0].size
                or how.order != self.lead.arguments["how"].order
            ):
                raise Unsuited
            stages.append(_Stage(how.plan(own[0], own[1])[0], own[1], chain.epilogue(steps, own, made[0])))
        # Whether a net runs in tiles depends on its sizes being static, so they mustn't change a bit, as patches would.
        if any(stage.convolution.suits_winograd for stage in stages) or any(s.epilogue.addend for s in stages[:-1]):
            raise Unsuited
        return stages


def _rows(images: Tensor, image: int, first: int, count: int) -> Tensor:
    _, height, *row = images.shape
    return images.part((image * height + first) * math.prod(row), count, *row)


def _run(stages: list[_Stage], cuts: list[tuple[int, int]]) -> Iterator[_Tile]:
    """The tiles for these ranges of the last stage's rows, one below another."""
    held = [range(0)] * len(stages)  # the rows of each stage's output that the tile before had
    for written in cuts:
        rows, needed = [], range(*written)
        for number in reversed(range(len(stages))):
            kept = len(range(needed.start, held[number].stop))
            dropped, held[number] = len(held[number]) - kept if kept else 0, needed
            low, high = stages[number].reach(needed.start + kept, needed.stop)
            read = range(max(low, 0), min(high, stages[number].convolution.geometry.input[0]))
            if not read or kept >= len(needed):  # nothing but padding, or nothing new
                raise Unsuited
            rows.append(_Share(read.start - low, len(read), high - read.stop, dropped, kept, len(needed) - kept))
            needed = read
        yield _Tile(tuple(rows[::-1]), needed.start, written[0])


def _by_stage(runs: list[list[_Tile]]) -> Iterator[tuple[_Share, ...]]:
    return zip(*(tile.rows for run in runs for tile in run), strict=True)


def _runs(stages: list[_Stage], threads: int) -> list[list[_Tile]]:
    """The runs of one image. Refuses where the images fit the cache, the filters don't, or many rows repeat."""
    last, inner = stages[-1].convolution.geometry, stages[:-1]
    batch = last.batch if is_static(last.batch) else 1
    heights = [stage.convolution.geometry.output[0] for stage in inner]
    sizes = [height * stage.row_size for height, stage in zip(heights, inner, strict=True)]
    if batch * max(sizes) <= _CACHED * threads or sum(stage.W.size for stage in stages) > _CACHED:
        raise Unsuited
    # A tile must be higher than the padding below, or the last one would have nothing new to make.
    most = max(1, last.output[0] // max(2, *(stage.convolution.geometry.after[0] + 1 for stage in stages)))
    # Each run starts afresh, but with more of them a faster thread can take one from a slower.
    for shares in (2 * threads, threads) if threads > 1 and batch < 8 * threads else (1,):
        count = min(most, shares // math.gcd(shares, batch))
        length = min(-(-2 * sum(sizes) // (count * _CACHED)), most // count)
        cuts = cut(last.output[0], count * length)
        runs = [list(_run(stages, cuts[first : first + length])) for first in range(0, len(cuts), length)]
        if all(
            (sum(rows.written for rows in own) - height) * stage.W.size <= _SAVING * height * stage.convolution.units
            for stage, height, own in zip(inner, heights, _by_stage(runs), strict=False)
        ):
            return runs
    raise Unsuited
