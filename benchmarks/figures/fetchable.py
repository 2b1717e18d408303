"""A training step that leaves every blob fetchable, over one with keep=[loss]."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator

from figures import Figure
from timing import race_on_net


def measure(options: Namespace) -> Iterator[Figure]:
    for workload in "mlp_train", "lenet_train", "resnet20_train", "recommender_train":
        runs = race_on_net(workload, ["netbrew", "netbrew-all"], options.threads, options)
        kept, everything = runs["netbrew"]["ms"], runs["netbrew-all"]["ms"]
        yield Figure(workload, everything / kept, "x", at_most=1.3, note=f"{everything:.3f} ms over {kept:.3f}")
