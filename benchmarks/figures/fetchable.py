"""A training step that leaves every blob fetchable, over one with keep=[loss]."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator

from figures import Figure
from timing import race


def measure(options: Namespace) -> Iterator[Figure]:
    for workload in "mlp_train", "lenet_train", "resnet20_train", "recommender_train":
        runs = race(workload, dict.fromkeys(["netbrew", "netbrew-all"], sys.executable), options)
        kept, everything = runs["netbrew"]["ms"], runs["netbrew-all"]["ms"]
        yield Figure(workload, everything / kept, "x", at_most=1.3, note=f"{everything:.3f} ms over {kept:.3f}")
