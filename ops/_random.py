"""Seeds for random operators."""

from __future__ import annotations

import random

from netbrew.proto import caffe2_pb2

_source = random.Random()


def set_seed(seed: int | None) -> None:
    """Make the random operators of nets created from now on repeat. A `random_seed` in a device option wins."""
    _source.seed(seed)


def seed_for(op_def: caffe2_pb2.OperatorDef, net_def: caffe2_pb2.NetDef | None = None, index: int = 0) -> int:
    """The operator's own seed; else one from the net's seed and its position; else a new one."""
    if op_def.device_option.HasField("random_seed"):
        return op_def.device_option.random_seed
    if net_def is not None and net_def.device_option.HasField("random_seed"):
        return net_def.device_option.random_seed + (index << 32)
    return _source.getrandbits(63)
