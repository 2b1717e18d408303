"""The ranks of an imported net's inputs, where its placeholders can't tell: empty, a scalar looks like a vector."""

from __future__ import annotations

from collections.abc import Mapping

from netbrew.proto import make_argument
from netbrew.proto.caffe2_pb2 import NetDef

_ARGUMENTS = "scalar_inputs", "vector_inputs"  # of the net, by rank. Caffe2 ignores them.


def record_ranks(net: NetDef, ranks: Mapping[str, int]) -> None:
    for rank, argument in enumerate(_ARGUMENTS):
        if names := [name for name in ranks if ranks[name] == rank]:
            net.arg.append(make_argument(argument, names))


def recorded_rank(net: NetDef, name: str) -> int | None:
    lists = (each for each in net.arg if each.name in _ARGUMENTS and name.encode() in each.strings)
    return next((_ARGUMENTS.index(each.name) for each in lists), None)
