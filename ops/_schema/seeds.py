"""Seeds for random operators."""

from __future__ import annotations

import hashlib
import random
import re
from collections import Counter
from collections.abc import Hashable

from netbrew.proto import caffe2_pb2, register_at_fork


class _Source:
    def __init__(self) -> None:
        self.forks = 0  # between the first process and this one
        self.restart(None)

    def restart(self, seed: int | None) -> None:
        self.seed = seed
        self.stream = random.Random(seed)

    def after_fork(self) -> None:
        self.forks += 1
        if self.seed is None:
            self.stream.seed()


random_source = _Source()
register_at_fork(after_in_child=random_source.after_fork)


def set_seed(seed: int | None) -> None:
    """Make the random operators of nets created from now on repeat. A `random_seed` in a device option wins."""
    random_source.restart(seed)


def seed_for(op_def: caffe2_pb2.OperatorDef) -> int:
    """The seed of an operator that runs alone: its own, or else a new one."""
    return op_def.device_option.random_seed if op_def.device_option.HasField("random_seed") else fresh_seed()


def fresh_seed() -> int:
    """The next from the process's stream."""
    return random_source.stream.getrandbits(63)


class NetSeeds:
    """Seeds for the operators of a net and of the nets in it.

    One that `is_counted` draws by an iteration counter, and can be resumed. So its seed follows from its names and not
    from what ran before it, and a script may load, create and run in any order.
    """

    def __init__(self, net_def: caffe2_pb2.NetDef) -> None:
        self._name = net_def.name
        self._twins = Counter[Hashable]()

    def seed(
        self, op_def: caffe2_pb2.OperatorDef, net_def: caffe2_pb2.NetDef, index: int, is_counted: bool
    ) -> int | None:
        """The operator's own; else one from its net's seed and its position, or from `set_seed`; else None."""
        if op_def.device_option.HasField("random_seed"):
            return op_def.device_option.random_seed
        if net_def.device_option.HasField("random_seed"):
            return net_def.device_option.random_seed + (index << 32)
        if random_source.seed is None:
            return None
        if not is_counted:
            return fresh_seed()
        # Blobs that a net names itself start with its name, whose suffix depends on the nets built before it.
        own = rf"(^|/)({re.escape(self._name)}|{re.escape(net_def.name)})(?=/|_blob)"
        names = op_def.type, *(re.sub(own, "", name) for name in op_def.output[:1])
        self._twins[names] += 1
        return mixed(random_source.seed, *names, self._twins[names])


def mixed(*parts: object) -> int:
    """63 bits that depend on all the parts, and are the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1
