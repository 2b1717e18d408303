"""Checks on which files a net reads and writes. Its file may come from anyone, so these come before running it."""

from __future__ import annotations

import os
from pathlib import Path

from netbrew.ops import OperatorError
from netbrew.ops._library import weight_files
from netbrew.proto import argument_value, real_path_within
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._graph import every_operator, nested_names

ALLOW = "Pass allow_writes=True if you trust it."

_READING = "CreateDB", "DBExists", "ImageInput", "Load", "TensorProtosDBInput"


def confine(init: NetDef, predict: NetDef, folder: str | os.PathLike[str], allow_writes: bool) -> None:
    """Raise if either net of a model could read outside the folder, or writes a file without leave."""
    for net_def, title in (init, "init net"), (predict, "predict net"):
        refuse_reads_outside(net_def, title, folder)
        if not allow_writes:
            refuse_writes(net_def, title)


def refuse_writes(net_def: NetDef, title: str, hint: str = ALLOW) -> None:
    """Raise if any operator, at any depth, writes a file. `title` is how the error names the net."""
    if types := sorted({op.type for op in every_operator(net_def) if _writes_files(op)}):
        raise OperatorError(f"the {title} has operators that write files: {', '.join(types)}", hint)


def refuse_reads_outside(net_def: NetDef, title: str, folder: str | os.PathLike[str]) -> None:
    """Raise if any operator could read a file outside the folder, whose contents would then pass for weights."""
    operators, home = list(every_operator(net_def)), Path(os.path.realpath(folder))
    # A reader that is loaded from a database brings a path of its own.
    unchecked = {name for op in operators if op.type != "CreateDB" for name in (*op.output, *nested_names(op)[1])}
    loads_all = any(op.type == "Load" and _has_other_than(op, "load_all", 0) for op in operators)
    for op in (op for op in operators if op.type in _READING):
        if op.input and (loads_all or not unchecked.isdisjoint(op.input)):
            raise OperatorError(f'the {title} has a {op.type} whose reader "{op.input[0]}" may lead to any file')
        named = (argument for argument in op.arg if argument.name in ("db", "dbs", "db_name"))
        for path in (os.fsdecode(text) for argument in named for text in (argument.s, *argument.strings) if text):
            if weight_files.reads_safetensors(op) and weight_files.is_admitted(path):
                continue  # it lies in the folder that its pair was loaded from
            if real_path_within(path, folder) is None:
                cause = f"the {title} has a {op.type} that reads {path!r}, outside the model's folder {home}"
                raise OperatorError(cause, "Move the file into that folder.")


def _writes_files(op: OperatorDef) -> bool:
    if op.type in ("Print", "Summarize"):
        return _has_other_than(op, "to_file", 0)
    if op.type == "CreateDB":
        return _has_other_than(op, "mode", 0, b"read", b"READ")
    return op.type in ("Save", "Checkpoint", "Snapshot")


def _has_other_than(op: OperatorDef, name: str, *harmless: object) -> bool:
    return any(argument.name == name and argument_value(argument) not in harmless for argument in op.arg)
