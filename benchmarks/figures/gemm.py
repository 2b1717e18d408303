"""An FC layer on one core, as a share of that core's limit: at the CPU's own width, and with Numba held to AVX2."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
from llvmlite import binding

import peak
from child import Child
from engines import netdef
from figures import Figure
from timing import step_times

_SIZE = 512
_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}


def measure(options: Namespace) -> Iterator[Figure]:
    targets = {"this CPU": {}, "AVX2": _AVX2} if binding.get_host_cpu_features().get("avx2") else {"this CPU": {}}
    for target, env in targets.items():
        reached, limit, lanes = Child(_run, options.seconds, options.rounds, threads=1, **env).result()
        label = f"{_SIZE} x {_SIZE} x {_SIZE}, {target}, {lanes} lanes"
        yield Figure(label, 100 * reached / limit, "%", at_least=80, note=f"{reached:.0f} of {limit:.0f} GFLOP/s")


def _run(seconds: float, rounds: int) -> tuple[float, float, int]:
    from netbrew.net import core

    workspace = netdef.start(threads=1)
    rng = np.random.default_rng(0)
    for name, shape in {"X": (_SIZE, _SIZE), "W": (_SIZE, _SIZE), "b": (_SIZE,)}.items():
        workspace.FeedBlob(name, rng.standard_normal(shape, np.float32))
    net = core.Net("gemm")
    net.FC(["X", "W", "b"], "Y")
    workspace.CreateNet(net)
    reached = limit = 0.0
    for _ in range(rounds):
        reached = max(reached, 2e-9 * _SIZE**3 / min(step_times(lambda: workspace.RunNet("gemm"), seconds / 2)))
        limit = max(limit, peak.gflops(seconds / 2))
    return reached, limit, peak.LANES
