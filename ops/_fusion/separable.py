"""A depthwise convolution and those around it, a few rows at a time, so that the images between stay in the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from netbrew.ops._bands import in_bands
from netbrew.ops._families.conv.sliding import Convolution
from netbrew.ops._fusion.chain import Chain
from netbrew.ops._fusion.group import Group, Unsuited
from netbrew.ops._steps import Steps
from netbrew.ops._tensor import Tensor
from netbrew.ops.vector.product import Finish, cut

_CACHED = 64 * 1024  # elements of a band's images
_SAVING = 6  # multiplications that it is worth to keep one element in the cache


class _Stage(NamedTuple):
    convolution: Convolution
    W: Tensor
    finish: Finish

    def reach(self, first: int, end: int) -> tuple[int, int]:
        """The rows of the padded input that these rows of the output read."""
        g = self.convolution.geometry
        span = (g.kernel[0] - 1) * g.dilation[0] + 1
        return first * g.stride[0] - g.before[0], (end - 1) * g.stride[0] + span - g.before[0]

    def shape(self, rows: int) -> tuple[int, ...]:
        """Of some rows of the output, as they are stored."""
        return 1, rows, self.convolution.geometry.output[1], self.convolution.units


class _Rows(NamedTuple):
    """What one stage does in one band."""

    above: int  # rows of padding
    read: int
    below: int
    written: int


class Separable(Group):
    """Convolutions that each read the one before. Only the last may add a residual."""

    def __init__(self, *chains: Chain) -> None:
        self.chains = chains
        super().__init__(*chains, lead=chains[0])
        alone = [chain if len(chain.calls) > 1 else chain.lead for chain in chains]
        self.fallback = (alone[0], Separable(*chains[1:])) if len(chains) > 2 else alone

    def lower(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        stages = self._stages(steps, inputs, outputs)
        X, Y, addend = inputs[0].stored, outputs[0].stored, stages[-1].finish.addend

        def band(steps: Steps, rows: tuple[_Rows, ...], x: Tensor, y: Tensor, skip: Tensor | None = None) -> None:
            for stage, (above, read, below, written) in zip(stages, rows, strict=True):
                g, is_last = stage.convolution.geometry, stage is stages[-1]
                g = replace(g, batch=1, input=(read, g.input[1]), output=(written, g.output[1]))
                g = replace(g, before=(above, g.before[1]), after=(below, g.after[1]))
                source = x.reshape(1, *g.input, g.channels)
                x = y.reshape(*stage.shape(written)) if is_last else steps.scratch(stage.shape(written), y.dtype)
                finish = replace(stage.finish, addend=skip if is_last else None)
                replace(stage.convolution, geometry=g).forward(steps, source, stage.W, x, finish)

        cuts = [(slice(*each), *_back_through(stages, *each)) for each in _cuts(stages, steps.threads)]
        results = [Y] if addend is None else [Y, addend.stored]
        bands = [
            (rows, X[n][read], *(image[n][written] for image in results))
            for n in range(Y.shape[0])
            for written, rows, read in cuts
        ]
        in_bands(steps, band, bands)

    def _stages(self, steps: Steps, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[_Stage]:
        stages = []
        for chain, (own, made) in zip(self.chains, self.tensors(inputs, outputs), strict=True):
            how = chain.lead.arguments["how"]
            if own[0].ndim != 4 or not own[0].size or not made[0].size or how.order != self.lead.arguments["how"].order:
                raise Unsuited
            stages.append(_Stage(how.plan(own[0], own[1])[0], own[1], chain.finish(steps, own, made[0])))
        if any(stage.finish.addend for stage in stages[:-1]):
            raise Unsuited
        return stages


def _back_through(stages: list[_Stage], first: int, end: int) -> tuple[tuple[_Rows, ...], slice]:
    """What each stage does for these rows of the last one's output, and the rows that the first one reads."""
    rows = []
    for stage in reversed(stages):
        low, high = stage.reach(first, end)
        written, first, end = end - first, max(low, 0), min(high, stage.convolution.geometry.input[0])
        if first >= end:  # nothing but padding
            raise Unsuited
        rows.append(_Rows(first - low, end - first, high - end, written))
    return tuple(rows[::-1]), slice(first, end)


def _cuts(stages: list[_Stage], threads: int) -> list[tuple[int, int]]:
    """The bands of one image. Refuses where the images fit the cache, the filters don't, or many rows repeat."""
    last, inner = stages[-1].convolution.geometry, stages[:-1]
    heights = [stage.convolution.geometry.output[0] for stage in inner]
    widths = [stage.convolution.geometry.output[1] * stage.convolution.units for stage in inner]
    sizes = [height * width for height, width in zip(heights, widths, strict=True)]
    if last.batch * max(sizes) <= 2 * _CACHED * threads or sum(stage.W.size for stage in stages) > _CACHED:
        raise Unsuited
    count = -(-sum(sizes) // _CACHED)
    count = min(-(-count // threads) * threads if last.batch == 1 else count, max(1, last.output[0] // 2))
    cuts = cut(last.output[0], count)
    made = zip(*(_back_through(stages, *each)[0] for each in cuts), strict=True)
    for stage, height, rows in zip(inner, heights, made, strict=False):
        if (sum(each.written for each in rows) - height) * stage.W.size > _SAVING * height * stage.convolution.units:
            raise Unsuited
    return cuts
