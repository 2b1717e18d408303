"""Where netbrew spends one workload's step: the time of each operator, and of each type.

An operator's time includes the layout changes that it needs. One that shows no time was fused or left out.
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections.abc import Container

from engines import netdef
from netbrew.ops import get_num_threads
from netbrew.proto import caffe2_pb2
from timing import step_times
from workloads import WORKLOADS, graph_of


def _flops(op: caffe2_pb2.OperatorDef, shapes: dict[str, list[int]], without_gradient: Container[str]) -> int:
    """Of the matrix products and convolutions alone, done the direct way."""
    if op.type in ("FC", "Conv"):
        return 2 * math.prod(shapes[op.output[0]] + shapes[op.input[1]][1:])
    if op.type in ("FCGradient", "ConvGradient"):
        products = 1 if op.input[0] in without_gradient else 2
        return 2 * products * math.prod(shapes[op.input[2]] + shapes[op.input[1]][1:])
    if op.type == "BatchMatMul":
        return 2 * math.prod(shapes[op.input[0]]) * shapes[op.output[0]][-1]
    return 0


def _row(label: str, seconds: float, total: float, flops: int, detail: str = "") -> str:
    rate = f"{1e-9 * flops / seconds:.0f}" if flops and seconds else ""
    return f"{label:38}{1e6 * seconds:10.1f}{seconds / total:8.1%}{rate:>9}  {detail}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS, metavar="workload", help=", ".join(WORKLOADS))
    parser.add_argument("--threads", type=int, default=get_num_threads())
    parser.add_argument("--seconds", type=float, default=1.0, help="profiled, and as many for the plain runs")
    parser.add_argument("--all-blobs", action="store_true", help="leave every blob fetchable")
    parser.add_argument("--top", type=int, help="list only so many operators, the slowest first")
    options = parser.parse_args()

    graph = graph_of(options.workload)
    workspace = netdef.start(options.threads)
    model = netdef.build_model(graph)
    name = netdef.create_net(workspace, graph, model, keep_output_only=not options.all_blobs)
    shapes, _ = workspace.InferShapesAndTypes([model.net])
    runner = workspace.Workspace.current.nets[name]
    runner.run()
    whole = step_times(runner.run, options.seconds)
    times = [statistics.median(runs) for runs in zip(*(runner.profile(1) for _ in whole), strict=True)]

    ops, total = model.net.Proto().op, sum(times)
    flops = [_flops(op, shapes, () if options.all_blobs else graph.inputs) for op in ops]
    order = sorted(range(len(ops)), key=lambda at: -times[at])[: options.top] if options.top else range(len(ops))
    print(f"{'operator':38}{'µs':>10}{'share':>8}{'GFLOP/s':>9}  first inputs -> output")
    for at in order:
        sizes = ["x".join(map(str, shapes.get(blob, "?"))) or "1" for blob in (*ops[at].input[:2], ops[at].output[0])]
        print(_row(f"{at:4} {ops[at].type}", times[at], total, flops[at], f"{', '.join(sizes[:-1])} -> {sizes[-1]}"))

    print()
    members = {kind: [at for at, op in enumerate(ops) if op.type == kind] for kind in {op.type for op in ops}}
    spent = {kind: sum(times[at] for at in group) for kind, group in members.items()}
    for kind, seconds in sorted(spent.items(), key=lambda item: -item[1]):
        print(_row(f"{len(members[kind]):4} {kind}", seconds, total, sum(flops[at] for at in members[kind])))
    print(_row(f"{len(ops):4} in all", total, total, sum(flops)))
    print(_row("     a run without the profiler", statistics.median(whole), total, sum(flops)))


if __name__ == "__main__":
    main()
