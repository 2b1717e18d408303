"""How large and how deep nets and tensors may be."""

from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.proto.errors import FormatError

__all__ = ["MAX_BYTES", "MAX_NESTING", "MAX_RANK", "check_nesting", "check_size", "too_deep"]

MAX_BYTES = 2**31 - 1
"""Of one protobuf message: a net, or a record of a database."""
MAX_NESTING = 32
"""Levels of nets within a net. Each takes three of the 100 levels of messages that protobuf parses."""
MAX_RANK = 32


def check_size(nbytes: int, name: str, fix: str = "keep the weights in a minidb") -> None:
    """Refuse a message of this many bytes if protobuf can't hold it. `name` starts the error."""
    if nbytes > MAX_BYTES:
        raise FormatError(f"{name}: {nbytes:,} bytes is over protobuf's limit of 2 GB; {fix}")


def check_nesting(net: NetDef, name: str, depth: int = 0) -> None:
    """Refuse a net that nests too deep.

    Call it before protobuf copies the net, which it does by recursion in C. `depth` nets lie around this one.
    """
    level = [net]
    for _ in range(depth, MAX_NESTING + 1):
        arguments = [argument for each in level for op in each.op for argument in op.arg[:]]
        arguments += [argument for each in level for argument in each.arg[:]]
        level = [inner for each in arguments for inner in ([each.n] if each.HasField("n") else each.nets[:])]
        if not level:
            return
    raise too_deep(name)


def too_deep(name: str) -> FormatError:
    """The error for nets that nest beyond the limit."""
    return FormatError(f"{name} nests too deeply: the limit is {MAX_NESTING} levels of nets within nets")
