"""A transformer's step at a length that has never come before, over the step that repeats it."""

from __future__ import annotations

import statistics
from argparse import Namespace
from collections.abc import Iterator

import numpy as np

from child import Child
from engines import ENGINES
from figures import Figure
from timing import step_times
from workloads import graph_of

_LEARNING = 2  # steps, after which the plan has the length as a symbol


def measure(options: Namespace) -> Iterator[Figure]:
    for workload in "attention_infer", "attention_train":
        rounds = [
            Child(_run, workload, options.threads, threads=options.threads).result() for _ in range(options.rounds)
        ]
        new, repeated = (statistics.mean(times) for times in np.min(rounds, axis=0).T)
        note = f"{1e3 * new:.2f} ms over {1e3 * repeated:.2f}"
        yield Figure(f"{workload}, a new length", new / repeated, "x", at_most=1.05, note=note)


def _run(workload: str, threads: int) -> list[list[float]]:
    """The seconds of both steps, for each length up to the workload's own, in a random order."""
    graph = graph_of(workload)
    step, (name, data) = ENGINES["netbrew"](graph, threads), next(iter(graph.inputs.items()))
    times = []
    for length in graph.rng.permutation(data.shape[1]) + 1:
        graph.inputs[name] = data[:, :length].copy()
        times.append(step_times(step, 0, at_least=2))
    return times[_LEARNING:]
