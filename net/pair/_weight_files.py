"""Tying a pair's nets to the safetensors files in their folder, and to no others."""

import os
from collections.abc import Iterator

from netbrew.ops import OperatorError
from netbrew.ops._library import weight_files
from netbrew.proto import FormatError, SafetensorsFile, real_path_within
from netbrew.proto.caffe2_pb2 import Argument, NetDef
from netbrew.transforms._graph import Attachments, every_operator

_open_files = Attachments[list[SafetensorsFile]]()


def anchor(net: NetDef, source: str) -> None:
    """Give the net's safetensors files their full paths, and keep them open while the net lives.

    `source` is the net's own file. They must lie in its folder.
    """
    folder, paths = os.path.dirname(source), dict[bytes, str]()
    files = []

    def anchored(name: bytes) -> bytes:
        if name not in paths:
            if (path := _inside(folder, name)) is None:
                raise FormatError(f"{source} loads {os.fsdecode(name)!r}, which is outside its folder")
            if not os.path.exists(path):
                raise FormatError(f"{source} has its weights in {path}, which is missing")
            files.append(weight_files.admit(path))
            paths[name] = path
        return os.fsencode(paths[name])

    for argument in _path_arguments(net):
        if argument.s:
            argument.s = anchored(argument.s)
        argument.strings[:] = list(map(anchored, argument.strings))
    if files:
        _open_files.set(net, files)


def close_unused() -> None:
    """Close the files of the nets that nothing holds any more, so that removing one frees its space."""
    _open_files.sweep()


def require_files_in(folder: str, net: NetDef, but: bytes = b"") -> None:
    """Refuse a net that couldn't be loaded from this folder, as it names a safetensors file that isn't there."""
    for name in (name for each in _path_arguments(net) for name in (each.s, *each.strings) if name not in (b"", but)):
        if (path := _inside(folder, name)) is None or not os.path.isfile(path):
            cause = f'net "{net.name}" loads {os.fsdecode(name)!r}, which is not in {folder}'
            raise OperatorError(
                cause,
                "Copy that file there. Only weights that pair.save wrote and pair.load found move with their nets.",
            )


def _path_arguments(net: NetDef) -> Iterator[Argument]:
    loads = filter(weight_files.reads_safetensors, every_operator(net))
    return (argument for op_def in loads for argument in op_def.arg if argument.name in ("db", "dbs"))


def _inside(folder: str, name: bytes) -> str | None:
    """The real path of the file, if that is in the folder."""
    return real_path_within(os.fsdecode(name), folder, start=folder)
