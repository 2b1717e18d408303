"""Time netbrew beside its peers on the same nets, and check that all compute the same thing.

Each engine runs in a process of its own, the engines take turns, and an engine's figure is its best round's median
step. A step includes feeding and fetching. The first step's time includes importing the engine and building the net.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

import timing
from engines import ENGINES, family
from workloads import WORKLOADS

DEFAULT_ENGINES = "netbrew,netbrew-all,caffe2,torch,torch-nhwc,jax,ort,openvino"


def lead(runs: dict[str, timing.Run]) -> tuple[str, float] | None:
    """The fastest peer, and how many times faster netbrew is."""
    peers = [engine for engine in runs if family(engine) != "netbrew"]
    if not peers or "netbrew" not in runs:
        return None
    fastest = min(peers, key=lambda engine: runs[engine]["ms"])
    return fastest, runs[fastest]["ms"] / runs["netbrew"]["ms"]


def _hardware() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def parse_options(
    description: str, workloads: Collection[str], engines: Collection[str], default_engines: str, peers: str
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", help=f"default: all, which are {', '.join(workloads)}")
    parser.add_argument("--engines", default=default_engines, help=f"some of {','.join(engines)}")
    parser.add_argument("--peers-python", default=sys.executable, help=f"a Python with {peers}")
    timing.add_options(parser)
    parser.add_argument("--json", type=Path, help="write the figures to this file, for report.py")
    parser.add_argument("--need", type=float, default=0, help="fail unless netbrew is this many times faster on each")
    options = parser.parse_args()
    options.workloads, options.engines = options.workloads or list(workloads), options.engines.split(",")
    for name in sorted({*options.workloads} - {*workloads} | {*options.engines} - {*engines}):
        parser.error(f"there is no workload or engine {name}: --help lists them")
    return options


def run_all(
    race: Callable[[str, argparse.Namespace], dict[str, timing.Run]], options: argparse.Namespace, first: str
) -> NoReturn:
    """Race on each workload, print the figures and exit. `first` is the label for the time that starting takes."""
    settings = {name: getattr(options, name) for name in ("threads", "rounds", "seconds")}
    figures: dict[str, Any] = {"hardware": _hardware(), **settings, "versions": {}, "workloads": {}}

    ratios = {}
    for workload in options.workloads:
        runs = figures["workloads"][workload] = race(workload, options)
        for engine, run in runs.items():
            figures["versions"][family(engine)] = run.pop("versions")
            costs = f"{run['ms']:10.3f} ms   {first} {run['first']:5.1f} s   peak {run['mb']:5.0f} MB"
            print(f"{workload:20}{engine:15}{costs}", flush=True)
        if found := lead(runs):
            ratios[workload] = found[1]
        if options.json:  # after each workload, so that an interrupted run leaves what it had
            options.json.write_text(json.dumps(figures, indent=1) + "\n")
    if ratios:
        print("over the fastest peer:", ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items()))
    sys.exit(min(ratios.values(), default=0) < options.need)


def _race(workload: str, options: argparse.Namespace) -> dict[str, timing.Run]:
    return timing.race_on_net(workload, options.engines, options.threads, options, options.peers_python)


def main() -> None:
    options = parse_options(__doc__, WORKLOADS, ENGINES, DEFAULT_ENGINES, "torch, jax, onnx, onnxruntime and openvino")
    if "caffe2" in options.engines and not options.caffe2_python:
        print("Skipping the real Caffe2, which needs --caffe2-python.")
        options.engines.remove("caffe2")
    run_all(_race, options, first="first step")


if __name__ == "__main__":
    main()
