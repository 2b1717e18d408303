"""How a step is timed, and the options that say for how long."""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from child import Child, peak_mb
from engines import DISTRIBUTIONS, ENGINES, family
from graph import Unsupported
from workloads import graph_of

Run = dict[str, Any]  # "ms", "first" (in seconds), "mb", "versions" and "results"
TOLERANCE = 2e-3  # of the largest result


def add_options(parser: argparse.ArgumentParser) -> None:
    from netbrew.ops import get_num_threads  # here, since the peers' Pythons import this file too

    parser.add_argument("--threads", type=int, default=get_num_threads(), help="default: every usable core")
    parser.add_argument("--seconds", type=float, default=1.5, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=3, help="on a noisy machine one round can be off by 2x")
    parser.add_argument("--caffe2-python", help="a Python 3.9 with torch 1.10, which holds the real Caffe2")


def step_times(step: Callable[[], object], seconds: float, at_least: int = 5) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < deadline:
        before = time.perf_counter()
        step()
        times.append(time.perf_counter() - before)
    return times


def agree(results: Any, reference: Any, tolerance: float = TOLERANCE) -> bool:
    return bool(np.allclose(results, reference, rtol=0, atol=tolerance * np.abs(reference).max()))


def versions(engine: str) -> dict[str, str]:
    return {name: metadata.version(name) for name in DISTRIBUTIONS[family(engine)]}


def race(
    workload: str, engines: list[str], start: Callable[[str], Child], rounds: int, tolerance: float = TOLERANCE
) -> dict[str, Run]:
    """Each engine's best figures. The engines take turns, and must agree on the results.

    `start` gives an engine's process, whose result is a Run, or None if the engine doesn't do this kind of work.
    """
    found: dict[str, list[Run]] = {}
    for turn in range(rounds):
        for engine in list(found if turn else engines):
            if run := start(engine).result():
                found.setdefault(engine, []).append(run)
    best = {}
    for engine, runs in found.items():
        judge = list(found)[-1]
        if not all(agree(run["results"], found[judge][0]["results"], tolerance) for run in runs):
            sys.exit(f"{workload}: {engine} and {judge} disagree")
        figures = {figure: min(run[figure] for run in runs) for figure in ("ms", "first", "mb")}
        best[engine] = {**figures, "versions": runs[0]["versions"]}
    return best


def race_on_net(
    workload: str, engines: list[str], threads: int, options: argparse.Namespace, peers_python: str = sys.executable
) -> dict[str, Run]:
    """`race` on one of the nets of fixed shape."""

    def start(engine: str) -> Child:
        python = {"netbrew": sys.executable, "caffe2": options.caffe2_python}.get(family(engine), peers_python)
        return Child(measure, workload, engine, threads, options.seconds, threads=threads, python=python)

    return race(workload, engines, start, options.rounds)


def measure(workload: str, engine: str, threads: int, seconds: float) -> Run | None:
    graph = graph_of(workload)
    started = time.perf_counter()
    try:
        step = ENGINES[engine](graph, threads)
    except Unsupported:
        return None
    results = [np.array(step())]
    first = time.perf_counter() - started
    for _ in range(3):  # new batches show that inputs are read anew, and later losses that the updates are right
        for value in graph.inputs.values():
            if value.dtype == np.float32:
                value[...] = graph.draw(*value.shape)
        results.append(np.array(step()))
    return {
        "ms": 1e3 * statistics.median(step_times(step, seconds)),
        "first": first,
        "mb": peak_mb(),
        "versions": versions(engine),
        "results": np.ravel(results).tolist(),
    }
