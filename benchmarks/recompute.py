"""What the pass `recompute` saves in memory and costs in time, on two training nets of 50 layers.

    python benchmarks/recompute.py [--rounds 10]

Steps run on one thread with keep=["loss"]. The arena is the plan's memory for all that isn't kept. The peak is how far
a new process grows during its first steps. Times are CPU time, the best of the rounds, with the two nets taking turns.
"""

import argparse
import time

import numpy as np

from child import Child, peak_mb, resident_mb
from netbrew import ops
from netbrew.net import brew, optimizer, workspace
from netbrew.net.model_helper import ModelHelper
from netbrew.transforms import passes


def mlp(model):
    top = "data"
    for depth in range(49):
        top = brew.relu(model, brew.fc(model, top, f"fc{depth}", 256, 256, weight_init=("MSRAFill", {})), f"fc{depth}")
    return brew.fc(model, top, "logits", 256, 10)


def residual(model):
    def layer(top, name, channels=32):
        top = brew.conv(model, top, name, channels, 32, 3, pad=1, no_bias=True)
        return brew.spatial_bn(model, top, f"{name}_bn", 32, is_test=False)

    top = brew.relu(model, layer("data", "stem", channels=3), "stem_bn")
    for block in range(24):
        branch = brew.relu(model, layer(top, f"a{block}"), f"a{block}_bn")
        top = brew.relu(model, model.Sum([layer(branch, f"b{block}"), top], f"block{block}"), f"block{block}")
    return brew.fc(model, brew.average_pool(model, top, "pooled", global_pooling=True), "logits", 32, 10)


NETS = {"mlp": (mlp, (4096, 256)), "residual": (residual, (32, 3, 32, 32))}


def create(name, recomputes):
    """The net's runner, in the current workspace."""
    model = ModelHelper(name)
    _, loss = model.SoftmaxWithLoss([NETS[name][0](model), "label"], ["softmax", "loss"])
    model.AddGradientOperators([loss], net_transformer_fun=passes.recompute if recomputes else None)
    optimizer.build_sgd(model, 1e-3)
    workspace.RunNetOnce(model.param_init_net)
    return workspace.Workspace.current.create_net(model.net, keep=["loss"])


def feed(name, batch=None):
    rng, (usual, *shape) = np.random.default_rng(0), NETS[name][1]
    workspace.FeedBlob("data", rng.standard_normal((batch or usual, *shape), np.float32))
    workspace.FeedBlob("label", rng.integers(10, size=batch or usual, dtype=np.int32))


def memory(name, recomputes):
    """Megabytes of arena, and of growth."""
    feed(name, batch=1)
    runner = create(name, recomputes)
    runner.run()  # loads the kernels
    feed(name)
    before = resident_mb()
    for _ in range(2):
        runner.run()
    return len(runner.arena.bytes) / 2**20, peak_mb() - before


def step_times(name, rounds):
    """Milliseconds without and with recomputation."""
    feed(name)
    runners, best = [create(name, recomputes) for recomputes in (False, True)], [np.inf, np.inf]
    for _ in range(1 + rounds):
        for index, runner in enumerate(runners):
            start = time.process_time()
            runner.run()
            best[index] = min(best[index], 1000 * (time.process_time() - start))
    workspace.ResetWorkspace()
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    ops.set_num_threads(1)
    print(f"{'':20}{'plain':>10}{'recompute':>10}{'ratio':>8}")
    for name in NETS:
        times = step_times(name, rounds)  # first, so that no child has to compile
        arenas, peaks = zip(*(Child(memory, name, each, threads=1).result() for each in (False, True)), strict=True)
        for label, (plain, lean) in {"arena MB": arenas, "peak MB": peaks, "step ms": times}.items():
            print(f"{name:10}{label:10}{plain:10.1f}{lean:10.1f}{lean / plain:8.2f}")


if __name__ == "__main__":
    from recompute import main as imported_main  # a child finds `memory` by its module's name

    imported_main()
