"""Caffe2's simple versioned listing of a net: a blob's version counts the writes to it so far."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from netbrew.net.core._blob import Blob, name_of
from netbrew.transforms._graph import NetLike, proto_of

Value: TypeAlias = tuple[str, int]
Listing: TypeAlias = Sequence[tuple[list[Value], list[Value]]]


def get_ssa(
    net: NetLike | list[NetLike], blob_versions: dict[str, int] | None = None
) -> tuple[Listing, dict[str, int]]:
    """Each operator's (inputs, outputs) as (name, version) pairs, and every blob's last version."""
    versions = {} if blob_versions is None else blob_versions
    listing = []
    for proto in map(proto_of, net if isinstance(net, list) else [net]):
        for name in proto.external_input:
            versions.setdefault(name, 0)
        for op in proto.op:
            reads = [(name, versions.setdefault(name, 0)) for name in op.input]
            versions.update({name: versions.get(name, 0) + 1 for name in op.output})
            listing.append((reads, [(name, versions[name]) for name in op.output]))
    return listing, versions


def get_undefined_blobs(ssa: Listing) -> set[str]:
    """The blobs that are read before any write."""
    return {name for reads, _ in ssa for name, version in reads if version == 0}


def get_output_producers(ssa: Listing) -> dict[Value, int]:
    """The position of the operator that writes each value."""
    return {value: position for position, (_, writes) in enumerate(ssa) for value in writes}


def get_op_ids_in_path(
    ssa: Listing, blob_versions: dict[str, int], inputs: Iterable[Blob], outputs: Iterable[Blob]
) -> list[int]:
    """The positions of the operators that compute the last values of `outputs` from those of `inputs`."""
    given = {(name, blob_versions.get(name, 0)) for name in map(name_of, inputs)}
    needed = {(name, blob_versions.get(name, 0)) for name in map(name_of, outputs)} - given
    positions = []
    for position, (reads, writes) in reversed(list(enumerate(ssa))):
        if not needed.isdisjoint(writes):
            positions.append(position)
            needed.update(set(reads) - given)
    return positions[::-1]
