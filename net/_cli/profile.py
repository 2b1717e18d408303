"""`netbrew run --profile`: where the time of a run goes."""

from __future__ import annotations

import time
from collections import defaultdict

from netbrew import ops
from netbrew.net._runtime import Runner
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.transforms.show import name_text, names_text, table


def report(net_def: NetDef, runner: Runner, runs: int) -> str:
    """Tables of the time by operator and by type. Run the net once first, so that compiling isn't timed."""
    started = time.perf_counter()
    for _ in range(runs):
        runner.run()
    whole = (time.perf_counter() - started) / runs
    seconds = runner.profile(runs)
    total = sum(seconds) or 1.0

    def cost(taken: float) -> list[str]:
        return [f"{1e3 * taken:.3f}", f"{taken / total:.1%}"]

    by_type: dict[str, list[float]] = defaultdict(list)
    operators = [["op", "type", "output", "ms", "share"]]
    for index, (op, taken) in enumerate(zip(net_def.op, seconds, strict=True)):
        by_type[op.type].append(taken)
        operators.append([str(index), name_text(op.type), names_text(op.output[:1]), *cost(taken)])
    ranked = sorted(by_type.items(), key=lambda row: -sum(row[1]))
    types = [["type", "operators", "ms", "share"]]
    types += [[name_text(name), str(len(each)), *cost(sum(each))] for name, each in ranked]
    footer = f"A whole run: {1e3 * whole:.3f} ms (runs: {runs}, threads: {ops.get_num_threads()})"
    return "\n\n".join([table(operators, "><<>>"), table(types, "<>>>"), footer])
