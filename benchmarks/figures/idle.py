"""The CPU time of a process that has stopped running nets."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Iterator

from child import Child
from engines import ENGINES
from figures import Figure
from timing import step_times
from workloads import graph_of


def measure(options: Namespace) -> Iterator[Figure]:
    at_once, later = Child(_run, options.threads, threads=options.threads).result()
    yield Figure("in the 0.1 s after a run", at_once, "ms", note="workers spin briefly before they sleep")
    yield Figure("in the next second", later, "ms", at_most=5, note="a spinning worker would use 1,000")


def _run(threads: int) -> list[float]:
    step_times(ENGINES["netbrew"](graph_of("mlp_train"), threads), seconds=0, at_least=200)
    used = []
    for seconds in 0.1, 1:
        before = time.process_time()
        time.sleep(seconds)
        used.append(1e3 * (time.process_time() - before))
    return used
