"""Where in the user's code each operator was added, and errors that say so.

Hooks insert, delete and copy operators, and sites must not leak into saved files. So each NetDef object has a table
attached, which goes by an operator's type and outputs. A copy of a net has no sites until it inherits them.
"""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from netbrew.ops import NetError
from netbrew.ops._schema import BoundedCache, user_frame
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph.attachments import Attachments
from netbrew.transforms._graph.nested import nested_nets

E = TypeVar("E", bound=NetError)
_Key: TypeAlias = tuple[str, ...]  # an operator's type and outputs
_Entry: TypeAlias = tuple[tuple[str, ...], str]  # its inputs and its site

_MAX_LOOSE_OPERATORS = 50_000
_MAX_TWINS = 4  # operators with the same type and outputs; their inputs tell most of them apart


@dataclass
class _Table:
    """The sites of one net. The tables of its nested nets go by name, and are copied before they are changed."""

    twins: dict[_Key, tuple[_Entry, ...]] = field(default_factory=dict)
    nested: dict[str, _Table] = field(default_factory=dict)
    # Protobuf makes a new object for a nested net unless the last is still held, and that one would have no table.
    entered: dict[int, NetDef] = field(default_factory=dict)

    def copy(self) -> _Table:
        return _Table(dict(self.twins), dict(self.nested))


_tables = Attachments[_Table]()
# An operator from CreateOperator has no net yet, and protobuf copies it into one unseen. The latest of a key wins.
_loose: BoundedCache[_Key, _Entry] = BoundedCache(_MAX_LOOSE_OPERATORS)


def current() -> str:
    """The calling user's line."""
    frame, _ = user_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def record_loose(op_def: OperatorDef) -> None:
    """Note the calling user's line for an operator that is in no net yet."""
    _loose.add((op_def.type, *op_def.output), (tuple(op_def.input), current()))


def assign(net_def: NetDef, op_def: OperatorDef, site: str) -> None:
    """Give an operator of the net this site."""
    twins, key, entry = _table(net_def).twins, (op_def.type, *op_def.output[:]), (tuple(op_def.input[:]), site)
    if entry not in (earlier := twins.get(key, ())):
        twins[key] = (*earlier, entry)[-_MAX_TWINS:]


def find(net_def: NetDef, op_def: OperatorDef) -> str | None:
    """Where the operator was added, if that is known. It goes by its type and blobs, never by its position."""
    key, inputs = (op_def.type, *op_def.output[:]), tuple(op_def.input[:])
    twins = table.twins.get(key, ()) if (table := _tables.get(net_def)) else ()
    exact = [site for read, site in twins if read == inputs]
    if not exact and (loose := _loose.get(key)) and loose[0] == inputs:
        return loose[1]
    return " or ".join(dict.fromkeys(exact or [site for _, site in twins])) or None


def site_of(net_def: NetDef, index: int) -> str | None:
    """`find` for the operator at this position."""
    return find(net_def, net_def.op[index])


def inherit(new: NetDef, old: NetDef) -> None:
    """Let a net that got operators from another know their sites."""
    if new is not old and (source := _tables.get(old)):
        table = _table(new)
        table.twins.update(source.twins)
        table.nested.update(source.nested)


def copy_of(net_def: NetDef) -> NetDef:
    """A copy of the net that has its sites."""
    new = copy.deepcopy(net_def)
    inherit(new, net_def)
    return new


def nest(outer: NetDef, inner: NetDef) -> None:
    """Let a net know the sites of one that is copied into an argument of its operators."""
    if table := _tables.get(inner):
        _table(outer).nested[inner.name] = table.copy()


def enter(outer: NetDef, inner: NetDef) -> None:
    """Attach its sites to a net that lies in an argument of the outer one. Those that it gains stay with the outer."""
    table = _table(outer)
    own = table.nested.get(inner.name, _Table()).copy()
    table.nested[inner.name] = _Table(own.twins, own.nested)  # so that no heir of the outer net holds its parts
    table.entered[id(inner)] = inner
    _tables.set(inner, own)


def explain(error: E, net_def: NetDef, index: int) -> E:
    """The error of one operator, with its place, its site, and the writers of the inputs that the error mentions."""
    op_def = net_def.op[index]
    notes = [f"Added at {site}."] if (site := site_of(net_def, index)) else []
    for name in dict.fromkeys(name for name in op_def.input if f'"{name}"' in error.cause):
        writer = next((at for at in reversed(range(index)) if name in net_def.op[at].output), None)
        if writer is not None:
            notes.append(f'"{name}" was last written by op {writer} ({net_def.op[writer].type}).')
    if net_def.name:
        place = f'op {index} of net "{net_def.name}"'
    elif len(net_def.op) == 1 and op_def.output:
        place = f'output "{op_def.output[0]}"'
    else:
        place = f"op {index}"
    return error.at(f"{op_def.type} ({place})", " ".join(notes))


def outline(net_def: NetDef) -> NetDef:
    """A copy with just what `explain` reads, and so without any weights. Its nested nets can be outlined next."""
    new = NetDef(name=net_def.name)
    for op_def in net_def.op:
        new.op.add(type=op_def.type, input=op_def.input, output=op_def.output)
    _tables.sweep()
    inherit(new, net_def)
    if (table := _tables.get(net_def)) and table.nested:
        for inner in (inner for op_def in net_def.op for inner in nested_nets(op_def)):
            enter(net_def, inner)
    return new


def _table(net_def: NetDef) -> _Table:
    return _tables.get(net_def) or _tables.set(net_def, _Table())
