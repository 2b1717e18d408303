"""How netbrew and its peers scale with threads, and how a Predictor's throughput does with callers.

It is meant for a quiet machine with many cores. Each figure comes from processes of their own, as in compare.py.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import sys

import timing
from child import Child
from engines import ENGINES
from workloads import WORKLOADS, graph_of

DEFAULT_WORKLOADS = "mlp_train", "resnet20_train", "recommender_train", "attention_train", "resnet50_infer"
SERVED = "mobilenet2_infer"


def doublings(most: int) -> list[int]:
    return [*(2**power for power in range((most - 1).bit_length())), most]


def calls_per_second(callers: int, threads: int, seconds: float) -> float:
    """Of a Predictor that so many threads call at once."""
    step = ENGINES["netbrew"](graph_of(SERVED), threads)
    with concurrent.futures.ThreadPoolExecutor(callers) as pool:
        for duration in seconds / 2, seconds:  # the first round makes each caller's plan
            rounds = list(pool.map(timing.step_times, [step] * callers, [duration] * callers))
    return sum(len(times) / sum(times) for times in rounds)


def race(workload: str, threads: int, options: argparse.Namespace) -> dict[str, timing.Run]:
    return timing.race_on_net(workload, options.engines.split(","), threads, options, options.peers_python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=DEFAULT_WORKLOADS, help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--engines", default="netbrew", help=f"some of {','.join(ENGINES)}")
    parser.add_argument("--peers-python", default=sys.executable, help="a Python with the other engines")
    timing.add_options(parser)
    options = parser.parse_args()

    for workload in options.workloads:
        alone = race(workload, 1, options)
        for threads in doublings(options.threads):
            for engine, run in (race(workload, threads, options) if threads > 1 else alone).items():
                figures = f"{run['ms']:10.3f} ms {alone[engine]['ms'] / run['ms']:6.2f}x   peak {run['mb']:5.0f} MB"
                print(f"{workload:20}{engine:12}{threads:4} threads{figures}", flush=True)
    for callers in doublings(options.threads):
        arguments = calls_per_second, callers, options.threads, options.seconds
        rate = max(Child(*arguments, threads=options.threads).result() for _ in range(options.rounds))
        print(f"{SERVED:20}{'netbrew':12}{callers:4} callers{rate:10.1f} calls/s", flush=True)


if __name__ == "__main__":
    main()
