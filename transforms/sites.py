"""Where in the user's code each operator was added, and errors that say so.

Hooks insert, delete and copy operators, and sites must not leak into saved files. So they are kept here, by the net's
name and the operator's type and outputs.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

from netbrew.ops import NetError
from netbrew.ops._schema import new_lock, user_frame
from netbrew.proto import caffe2_pb2

__all__ = ["assign", "assign_all", "current", "explain", "find", "inherit", "outline", "record", "site_of"]

E = TypeVar("E", bound=NetError)
_Key = tuple[str, ...]

# A program may build nets for ever, so the oldest are forgotten.
_MAX_NETS = 512
_MAX_LOOSE_OPERATORS = 50_000
_MAX_TWINS = 4  # operators with the same type and outputs; their inputs tell most of them apart

_nets: OrderedDict[str, dict[_Key, tuple[tuple[_Key, str], ...]]] = OrderedDict()
_lock = new_lock()


def record(net_name: str, op_def: caffe2_pb2.OperatorDef) -> None:
    """Note the calling user's line. An operator that isn't in a net yet goes under the name ""."""
    assign(net_name, op_def, current())


def current() -> str:
    """The calling user's line."""
    frame, _ = user_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def assign(net_name: str, op_def: caffe2_pb2.OperatorDef, site: str) -> None:
    """Give the operator this site, in place of the line that is running."""
    assign_all(net_name, [(op_def.type, op_def.input, op_def.output, site)])


def assign_all(net_name: str, operators: Iterable[tuple[str, Iterable[str], Iterable[str], str]]) -> None:
    """Each operator is given by its type, inputs, outputs and site."""
    with _lock:
        table = _table(net_name)
        if not net_name and len(table) > _MAX_LOOSE_OPERATORS:
            table.clear()
        for type, inputs, outputs, site in operators:
            key, entry = (type, *outputs), (tuple(inputs), site)
            # Loose operators of one name are mostly unrelated, so the latest wins.
            earlier = table.get(key, ()) if net_name else ()
            if entry not in earlier:
                table[key] = (*earlier, entry)[-_MAX_TWINS:]


def inherit(new_net_name: str, old_net_name: str) -> None:
    """Let a net that got operators from another know their sites."""
    with _lock:
        if new_net_name != old_net_name and old_net_name and (old := _nets.get(old_net_name)):
            _table(new_net_name).update(old)


def site_of(net_def: caffe2_pb2.NetDef, index: int) -> str | None:
    """`find` for the operator at this position."""
    return find(net_def.name, net_def.op[index])


def find(net_name: str, op_def: caffe2_pb2.OperatorDef) -> str | None:
    """Where the operator was added, if that is known. It goes by its type and blobs, never by its position."""
    key, inputs = (op_def.type, *op_def.output[:]), tuple(op_def.input[:])
    twins = _nets.get(net_name, {}).get(key, ()) if net_name else ()
    loose = _nets.get("", {}).get(key, ())
    exact = [site for read, site in twins if read == inputs] or [site for read, site in loose if read == inputs]
    return " or ".join(dict.fromkeys(exact or [site for _, site in twins])) or None


def explain(error: E, net_def: caffe2_pb2.NetDef, index: int) -> E:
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


def outline(net_def: caffe2_pb2.NetDef) -> caffe2_pb2.NetDef:
    """A copy with just what `explain` reads, and so without any weights."""
    copy = caffe2_pb2.NetDef(name=net_def.name)
    for op_def in net_def.op:
        copy.op.add(type=op_def.type, input=op_def.input, output=op_def.output)
    return copy


def _table(net_name: str) -> dict[_Key, tuple[tuple[_Key, str], ...]]:
    table = _nets.setdefault(net_name, {})
    _nets.move_to_end(net_name)
    if len(_nets) > _MAX_NETS:
        _nets.popitem(last=False)
    return table
