"""The safetensors files of loaded pairs, and the Load operators that each bring one weight from them.

A net may come from anyone, and may name any file. So only a file that was found in its own pair's folder is read on
behalf of passes, exporters and savers. To them, such a Load is as pure as a fill.
"""

from __future__ import annotations

import os
import weakref

from netbrew.ops._library.storage.database import SAFETENSORS
from netbrew.ops.kit import BlobError, did_you_mean
from netbrew.proto import LazyTensor, SafetensorsFile, make_argument
from netbrew.proto.caffe2_pb2 import OperatorDef

_admitted: set[str] = set()
_held: weakref.WeakValueDictionary[str, SafetensorsFile] = weakref.WeakValueDictionary()


def admit(path: str) -> SafetensorsFile:
    """Open a pair's file by its real path. While the result is held, Load reads it even if a save has removed it."""
    file = _held[path] = SafetensorsFile.open(path)
    _admitted.add(path)
    return file


def is_admitted(path: str) -> bool:
    """Whether this process has loaded a pair whose weights are at this path."""
    return path in _admitted


def open_tensors(path: str) -> SafetensorsFile:
    """The safetensors file that a Load names."""
    if (file := _held.get(path)) is not None and file.is_intact():
        return file
    if path in _admitted and (not os.path.exists(path) or os.path.realpath(path) != path):
        cause = f"{path} is gone: the pair was saved again, moved or removed after these nets were loaded"
        raise BlobError(cause, "Call pair.load again.")
    return SafetensorsFile.open(path)


def reads_safetensors(op_def: OperatorDef) -> bool:
    """Whether it is a Load with that db_type."""
    if op_def.type != "Load":
        return False
    texts = (text for each in op_def.arg if each.name == "db_type" for text in (each.s, *each.strings))
    return any(text.decode(errors="replace").lower() == SAFETENSORS for text in texts)


def weight_load(blob: str, file: str, key: str) -> OperatorDef:
    """The operator that gives a blob the file's tensor `key`, whatever the blob is later renamed to."""
    arguments = {"db": file, "db_type": SAFETENSORS, "source_blob_names": [key]}
    return OperatorDef(type="Load", output=[blob], arg=[make_argument(*item) for item in arguments.items()])


def is_weight_load(op_def: OperatorDef) -> bool:
    """Whether it is a `weight_load` of a loaded pair."""
    return _source(op_def) is not None


def loaded_weight(op_def: OperatorDef) -> LazyTensor | None:
    """What the operator gives, if it is a `weight_load` of a loaded pair."""
    if (source := _source(op_def)) is None:
        return None
    path, key = source
    if key not in (file := open_tensors(path)):
        raise BlobError(f'there is no blob "{key}" in {path}', did_you_mean(key, file))
    return file[key]


def _source(op_def: OperatorDef) -> tuple[str, str] | None:
    if not reads_safetensors(op_def) or op_def.input or len(op_def.output) != 1:
        return None
    given = {argument.name: argument for argument in op_def.arg}
    if given.keys() != {"db", "db_type", "source_blob_names"} or len(keys := given["source_blob_names"].strings) != 1:
        return None
    path = os.fsdecode(given["db"].s)
    return (path, keys[0].decode(errors="replace")) if path in _admitted else None
