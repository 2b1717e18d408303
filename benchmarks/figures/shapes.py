"""A step whose shapes keep changing, over one with fixed shapes; and the growth of memory over many such steps."""

from __future__ import annotations

import functools
import itertools
import statistics
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from child import Child, resident_mb
from engines import ENGINES
from figures import Figure
from graph import Array, Graph
from timing import step_times
from workloads import graph_of

Batch = dict[str, Array]
_CYCLE = 50


def measure(options: Namespace) -> Iterator[Figure]:
    for workload, change in ("mlp_train", f"{_CYCLE} batch sizes"), ("recommender_train", "new id counts"):
        run = functools.partial(_in_child, workload, options)
        # They take turns, since a shared machine's speed changes from one minute to the next.
        rounds = [[run(changing, 0)[0] for changing in (False, True)] for _ in range(options.rounds)]
        (fixed, ms), (_, early, late) = map(min, zip(*rounds, strict=True)), run(True, options.steps)
        yield Figure(f"{workload}, {change}", ms / fixed, "x", at_most=1.5, note=f"{ms:.3f} ms over {fixed:.3f}")
        note = f"{early:.0f} MB after the first tenth, {late:.0f} at the end"
        yield Figure(f"{workload}, growth in {options.steps:,} steps", late - early, "MB", at_most=5, note=note)


def _in_child(workload: str, options: Namespace, changing: bool, steps: int) -> Any:
    return Child(_run, workload, changing, options.threads, options.seconds, steps, threads=options.threads).result()


def _run(workload: str, changing: bool, threads: int, seconds: float, steps: int) -> list[float]:
    """The milliseconds of a step, and the resident memory early in `steps` steps and after them."""
    graph = graph_of(workload)
    make_batches = _lookup_batches if graph.sparse else _row_batches
    batches = itertools.cycle(make_batches(graph, changing))
    run = ENGINES["netbrew"](graph, threads)

    def step() -> None:
        graph.inputs = next(batches)
        run()

    memory = []
    for count in max(_CYCLE, steps // 10), steps - steps // 10:
        for _ in range(count):
            step()
        memory.append(resident_mb())
    # The mean, since a median would hide a slow step that comes now and then.
    return [1e3 * statistics.mean(step_times(step, seconds, _CYCLE)), *memory]


def _row_batches(graph: Graph, changing: bool) -> list[Batch]:
    """Sizes on both sides of the usual one, which is also their mean."""
    usual = len(next(iter(graph.inputs.values())))
    offsets = [offset for offset in range(-_CYCLE // 2, _CYCLE // 2 + 1) if offset]
    picks = [graph.rng.randint(usual, size=usual + changing * offset) for offset in graph.rng.permutation(offsets)]
    return [{name: value[rows] for name, value in graph.inputs.items()} for rows in picks]


def _lookup_batches(graph: Graph, changing: bool) -> list[Batch]:
    """New ids on every step, and uneven lengths with the usual mean. Only if `changing` does their sum vary."""
    batches = [dict(graph.inputs) for _ in range(10_000)]
    for table, ids, lengths in (op.inputs for op in graph.ops if op.type == "SparseLengthsSum"):
        rows, usual = len(graph.inputs[lengths]), int(graph.inputs[lengths][0])
        choices = graph.rng.randint(2 * usual + 1, size=(1000, rows), dtype=np.int32)
        if not changing:
            choices[:, 1::2] = 2 * usual - choices[:, ::2]
        stream = graph.rng.randint(len(graph.params[table]), size=500_000, dtype=np.int64)
        for batch in batches:  # views, to keep the batches small beside the memory that is being watched
            batch[lengths] = choices[graph.rng.randint(len(choices))]
            batch[ids] = stream[graph.rng.randint(len(stream) - 2 * usual * rows) :][: batch[lengths].sum()]
    return batches
