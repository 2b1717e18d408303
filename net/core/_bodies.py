"""Adding an If or a While whose nets were built apart."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from netbrew.net.core._blob import BlobReference
from netbrew.net.core._net import Net
from netbrew.proto import caffe2_pb2
from netbrew.transforms._graph import nested_names, rename_nested, sites


def add_control_flow(
    net: Net, type: str, condition: BlobReference, shared: Container[str], bodies: Mapping[str, Net | None]
) -> None:
    """The operator lists all that its nets read, and the `shared` blobs that they write. Others are each net's own."""
    nets: dict[str, Any] = {}
    reads, writes = {str(condition): None}, dict[str, None]()
    for argument, body in bodies.items():
        if body is not None:
            holder = caffe2_pb2.OperatorDef()
            nets[argument] = holder.arg.add(name=argument, n=body.Proto()).n
            sites.inherit(nets[argument], body.Proto())
            read, written = nested_names(holder)
            outer = [name for name in written if name in shared or name in read or name == condition]
            _make_local(holder, [name for name in written if name not in outer])
            reads |= dict.fromkeys(read)
            writes |= dict.fromkeys(outer)
    getattr(net, type)([*map(BlobReference, reads)], [*map(BlobReference, writes)], **nets)


def _make_local(holder: caffe2_pb2.OperatorDef, names: list[str]) -> None:
    """Move the blobs under the net's name, where they overwrite nothing."""
    body = holder.arg[0].n
    origins = [sites.find(body, op_def) for op_def in body.op]
    # A recurrent net's links name blobs too.
    linked = {text for op_def in body.op for argument in op_def.arg for text in argument.strings}
    for name in names:
        if not name.startswith(f"{body.name}/") and name.encode() not in linked:
            rename_nested(holder, {name: f"{body.name}/{name}"})
    for op_def, site in zip(body.op, origins, strict=True):
        if site:
            sites.assign(body, op_def, site)
