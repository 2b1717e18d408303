"""Training throughput of several MPI ranks of one thread each, against one rank's. Each rank has a whole batch."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import time

from engines.netdef import _add_operator
from graph import Graph
from netbrew.net import core, data_parallel_model, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.net.modeling.parameter_info import ParameterTags
from workloads import WORKLOADS, graph_of

WARM_UP = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    trainable = [name for name in WORKLOADS if name.endswith("_train")]
    parser.add_argument("workload", nargs="?", default="resnet20_train", choices=trainable)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=100, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    parser.add_argument("--bucket-bytes", type=int)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    graph = graph_of(options.workload)
    if options.as_rank:
        train(graph, options)
        return

    rounds = [{count: launch(count) for count in (1, options.ranks)} for _ in range(options.rounds)]
    best = {count: min(each[count] for each in rounds) for count in rounds[0]}
    batch = len(next(iter(graph.inputs.values())))
    print(f"{options.workload}, batch {batch} on each rank\n{'ranks':>5} {'ms a step':>10} {'examples/s':>11} speed-up")
    for count, seconds in best.items():
        print(f"{count:5} {1e3 * seconds:10.2f} {count * batch / seconds:11.0f} {count * best[1] / seconds:7.2f}x")


def launch(count: int) -> float:
    """The seconds that a step takes on this many ranks."""
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [mpiexec, "-n", str(count), sys.executable, *sys.argv, "--as-rank"]
    return float(subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "1"}))


def train(graph: Graph, options: argparse.Namespace) -> None:
    def add_forward_pass(model: ModelHelper, loss_scale: float) -> list[core.BlobReference]:
        for name, value in {**graph.params, **graph.stats}.items():
            blob = model.param_init_net.GivenTensorFill([], name, shape=list(value.shape), values=value)
            model.AddParameter(blob, tags=None if name in graph.params else ParameterTags.COMPUTED_PARAM)
        for op in graph.ops:
            _add_operator(model.net, graph, op)
        return [model.Scale(graph.output, "loss", scale=loss_scale)]

    rendezvous, model = data_parallel_model.MPIRendezvous(), ModelHelper("bench")
    data_parallel_model.Parallelize_CPU(
        model,
        lambda model: None,
        add_forward_pass,
        optimizer_builder_fun=lambda model: optimizer.build_sgd(model, graph.rate, momentum=graph.momentum, nesterov=0),
        devices=[0],
        rendezvous=rendezvous | ({"bucket_bytes": options.bucket_bytes} if options.bucket_bytes else {}),
    )
    batch = {f"cpu_0/{name}": value for name, value in graph.inputs.items()}
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net, input_blobs=batch, keep=["cpu_0/loss"])

    def seconds_for(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            for name, value in batch.items():
                workspace.FeedBlob(name, value)
            workspace.RunNet(model.net)
            workspace.FetchBlob("cpu_0/loss")
        return time.perf_counter() - started

    seconds_for(WARM_UP)
    seconds = seconds_for(options.steps)
    if rendezvous["shard_id"] == 0:
        print(seconds / options.steps)


if __name__ == "__main__":
    main()
