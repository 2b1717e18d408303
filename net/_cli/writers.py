"""A net's file may come from anyone, so its operators write no files unless the user allows that."""

from __future__ import annotations

from netbrew.ops import OperatorError
from netbrew.proto import argument_value
from netbrew.proto.caffe2_pb2 import NetDef, OperatorDef
from netbrew.transforms._net_defs import every_operator


def refuse(net_def: NetDef, role: str) -> None:
    if types := sorted({op.type for op in every_operator(net_def) if _writes_files(op)}):
        cause = f"the {role} has operators that write files: {', '.join(types)}"
        raise OperatorError(cause, "Pass --allow-writes if you trust it.")


def _writes_files(op: OperatorDef) -> bool:
    def has_other_than(name: str, *harmless: object) -> bool:
        return any(argument.name == name and argument_value(argument) not in harmless for argument in op.arg)

    if op.type in ("Print", "Summarize"):
        return has_other_than("to_file", 0)
    if op.type == "CreateDB":
        return has_other_than("mode", 0, b"read", b"READ")
    return op.type in ("Save", "Checkpoint", "Snapshot")
