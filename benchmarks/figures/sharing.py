"""The speed that the slower of two processes on the same cores keeps. A fair share is 50%."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from child import Child
from engines import ENGINES
from figures import Figure
from timing import step_times
from workloads import graph_of

_PATIENCE = 120  # seconds to wait for the other process


def measure(options: Namespace) -> Iterator[Figure]:
    def slowest(workload: str, processes: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = workload, options.threads, options.seconds, folder, processes
            children = [Child(_run, *arguments, threads=options.threads) for _ in range(processes)]
            return float(max(child.result() for child in children))

    for workload in "mlp_train", "resnet20_train", "mobilenet2_infer":
        alone, shared = (min(slowest(workload, processes) for _ in range(options.rounds)) for processes in (1, 2))
        yield Figure(workload, 100 * alone / shared, "%", at_least=35, note=f"{shared:.3f} ms, and {alone:.3f} alone")


def _run(workload: str, threads: int, seconds: float, folder: str, processes: int) -> float:
    """The mean step in milliseconds. A median would miss the steps in which the other process had the cores."""
    step = ENGINES["netbrew"](graph_of(workload), threads)

    def meet(stage: str) -> None:
        """Keep the cores busy until every process has come this far."""
        Path(folder, f"{stage}-{os.getpid()}").touch()
        deadline = time.monotonic() + _PATIENCE
        while len(list(Path(folder).glob(f"{stage}-*"))) < processes:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the other process wasn't {stage} after {_PATIENCE} s")
            step_times(step, 0.05, at_least=1)

    step()
    meet("ready")
    times = step_times(step, seconds)
    meet("done")
    return 1e3 * statistics.mean(times)
