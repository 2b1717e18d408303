"""Copying a NetDef, or a part of it, under new blob names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from netbrew.net.core._ssa import get_op_ids_in_path, get_ssa
from netbrew.ops import BlobError
from netbrew.proto import caffe2_pb2, declarations
from netbrew.transforms._graph import free_inputs, rename_nested, sites

# By operator type: called as (op, prefix, renames) on each copied operator, to rename what its arguments name.
RemapFuncs: TypeAlias = Mapping[str, Callable[[caffe2_pb2.OperatorDef, str, Mapping[str, str]], object]]


def clone(
    source: caffe2_pb2.NetDef,
    name: str,
    renames: Mapping[str, str],
    positions: Iterable[int] | None = None,
    remap_funcs: RemapFuncs | None = None,
) -> caffe2_pb2.NetDef:
    """A copy of `source` with the operators at `positions` (by default all), and its blobs renamed."""
    copy = sites.copy_of(source)
    copy.name = name
    if positions is not None:
        del copy.op[:]
        copy.op.extend(source.op[position] for position in positions)
    name_lists = [names for op in copy.op for names in (op.input, op.output, op.control_input)]
    for names in (*name_lists, copy.external_input, copy.external_output):
        names[:] = [renames.get(blob, blob) for blob in names]
    for op in copy.op:
        if remap_funcs and op.type in remap_funcs:
            remap_funcs[op.type](op, name and name + "/", renames)
        else:
            rename_nested(op, renames)
    declarations.rename(copy, renames)
    return copy


def derive_external_lists(net: caffe2_pb2.NetDef) -> None:
    """Declare as inputs the blobs that are read before any write, and as outputs those left unread."""
    unread: dict[str, None] = {}
    for op in net.op:
        for name in op.input:
            unread.pop(name, None)
        unread.update(dict.fromkeys(op.output))
    net.external_input[:] = free_inputs(net.op)
    net.external_output[:] = list(unread)


def clone_between(
    source: caffe2_pb2.NetDef,
    name: str,
    inputs: Mapping[str, str],
    outputs: Sequence[str],
    remap_funcs: RemapFuncs | None,
) -> caffe2_pb2.NetDef:
    """The operators that compute `outputs` from `inputs`, which are renamed as given. They write under `name/`."""
    ssa, versions = get_ssa(source)
    for blob in (*inputs, *outputs):
        if blob not in versions:
            raise BlobError(f'Cannot clone a part of net "{source.name}": it has no blob "{blob}"')
    positions = get_op_ids_in_path(ssa, versions, inputs, outputs)
    operators = [source.op[position] for position in positions]
    written = [blob for op in operators for blob in op.output]
    for blob in inputs.keys() & written:
        raise BlobError(
            f'Cannot clone a part of net "{source.name}": the outputs need an operator that writes the input "{blob}"'
        )
    shared = dict.fromkeys(blob for blob in free_inputs(operators) if blob not in inputs)
    renames = {blob: f"{name}/{blob}" for blob in written if name and blob not in shared} | dict(inputs)
    part = clone(source, name, renames, positions, remap_funcs)
    part.external_input[:] = list(dict.fromkeys([*inputs.values(), *shared]))
    declarations.restrict(part, set(part.external_input))
    part.external_output[:] = [renames.get(blob, blob) for blob in outputs]
    return part
