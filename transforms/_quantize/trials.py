"""Trying some of the quantized operators in the float net, to find those that spoil its results.

A layer's own error doesn't tell. A few outliers make up most of a tensor's size, so it looks right while all its other
numbers are rounded away, and only a later operator shows that those mattered.
"""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbrew import ops
from netbrew.ops.kit import Array, is_float
from netbrew.proto import dequantize, quantization_of
from netbrew.transforms._analysis import evaluate
from netbrew.transforms._graph import Node, Value
from netbrew.transforms._quantize.calibration import relative_error
from netbrew.transforms._quantize.running import BatchRunner
from netbrew.transforms._quantize.samples import Batch
from netbrew.transforms._verify import is_run

MAX_ERROR = 0.1  # by default, as a share of the results
_ENOUGH = 64  # numbers to judge by, since a lone score near zero has a large error however good the net is
_MOST_BATCHES = 32  # in a set
_SETS = 3  # of batches. The middle one of their errors counts, so that an unusual batch decides nothing
_GIVING_SIZES = "Concat", "Reshape", "Shape", "Size"


class Candidate(NamedTuple):
    """A quantized operator that stands beside its float one, and reads the same floats."""

    node: Node
    result: Value
    original: Value


class _FloatRun(NamedTuple):
    """A batch, with the float net's choices and results for it."""

    batch: Batch
    choices: dict[Node, Sequence[Any]]
    results: dict[Value, Array]


class Trials:
    """Measures how far chosen quantized operators put the net's results off.

    The results are the net's float outputs, and the floats that it makes a choice by, as ArgMax or a detector does.

    The least change can tip a choice, so each trial goes on with the choices of the float net.
    """

    def __init__(self, runner: BatchRunner) -> None:
        self._runner = runner
        self._runs: list[_FloatRun] = []
        self._seen, self._set_size, self._random = 0, 1, random.Random(0)

    def observe(self, batch: Batch) -> None:
        """Keep a reservoir sample of the batches, with what the float net makes of them."""
        self._seen += 1
        if len(self._runs) < _SETS * self._set_size:
            self._runs.append(self._float_run(batch))
        elif (place := self._random.randrange(self._seen)) < len(self._runs):
            self._runs[place] = self._float_run(batch)
        if self._seen == 1:
            size = sum(array.size for array in self._runs[0].results.values())
            self._set_size = min(_MOST_BATCHES, math.ceil(_ENOUGH / max(size, 1)))

    def _float_run(self, batch: Batch) -> _FloatRun:
        run = _FloatRun({name: array.copy() for name, array in batch.items()}, {}, {})

        def compute(node: Node, inputs: list[Any]) -> Sequence[Any]:
            outputs = evaluate(node, inputs)
            if _is_choice(node, outputs):
                run.choices[node] = outputs
            return outputs

        for value, array in self._runner.run(batch, compute):
            is_result = value.is_kept or any(node in run.choices or not is_run(node.op) for node in value.readers)
            if is_result and value.producer and _is_float(array):
                run.results[value] = array
        return run

    def most_sensitive(self, candidates: Mapping[Node, Candidate], max_error: float) -> Iterator[tuple[Node, float]]:
        """The operators to leave out, worst first and each with its error, until the rest are within `max_error`."""
        chosen = dict(candidates)
        if self._error(candidates, chosen) <= max_error:
            return
        alone = {node: self._error(candidates, {node: each}) for node, each in candidates.items()}
        for node in sorted(alone, key=alone.__getitem__, reverse=True):
            yield node, alone[node]
            del chosen[node]
            if self._error(candidates, chosen) <= max_error:
                return

    def _error(self, candidates: Mapping[Node, Candidate], chosen: Mapping[Node, Candidate]) -> float:
        """The error of the worst result on a typical set of batches, if only the chosen candidates take over."""
        sets = max(1, len(self._runs) // self._set_size)
        return statistics.median_high(self._error_on(self._runs[at::sets], candidates, chosen) for at in range(sets))

    def _error_on(
        self, runs: list[_FloatRun], candidates: Mapping[Node, Candidate], chosen: Mapping[Node, Candidate]
    ) -> float:
        idle = {each.node for node, each in candidates.items() if node not in chosen}
        pairs: dict[Value, list[Array]] = {}
        for run in runs:
            for value, found in self._try(run, idle, {each.result: each.original for each in chosen.values()}):
                if value in run.results and found.shape == (expected := run.results[value]).shape:
                    pairs.setdefault(value, []).append(np.stack([found, expected])[:, np.isfinite(expected)])
        errors = (relative_error(*np.concatenate(parts, axis=1)) for parts in pairs.values())
        return max((math.inf if math.isnan(error) else error for error in errors), default=0.0)

    def _try(self, run: _FloatRun, idle: set[Node], originals: dict[Value, Value]) -> Iterator[tuple[Value, Any]]:
        stand_ins: dict[Value, Array] = {}

        def compute(node: Node, inputs: list[Any]) -> Sequence[Any]:
            if node in idle or node in run.choices:
                return run.choices.get(node, ())
            outputs = dict(zip(node.outputs, evaluate(node, inputs), strict=False))
            for value in outputs.keys() & originals.keys():
                array = outputs[value]
                stand_ins[originals[value]] = dequantize(array) if quantization_of(array.dtype) else array
            return [stand_ins.pop(value, array) for value, array in outputs.items()]

        return self._runner.run(run.batch, compute)


def _is_choice(node: Node, outputs: Sequence[Any]) -> bool:
    """Whether it draws at random, picks by its input's values, or turns them into integers or bools."""
    if not node.is_pure or ops.find_operator(node.type).host:
        return True
    used = (array for value, array in zip(node.outputs, outputs, strict=False) if value.is_used)
    return node.type not in _GIVING_SIZES and not all(map(_is_float, used))


def _is_float(array: Any) -> bool:
    return isinstance(array, np.ndarray) and is_float(array.dtype)
