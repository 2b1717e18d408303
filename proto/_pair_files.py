"""The bytes of a pair's two files, which are replaced as one.

While they are being replaced, `predict_net.pb` is a bridge that holds both new nets. It stays if the writer is killed.
It is no protobuf message, so other programs refuse it rather than run one net with the other's weights.
"""

import contextlib
import os
import struct
from collections.abc import Callable, Iterator

from netbrew.proto._diagnosis import BRIDGE_MARK
from netbrew.proto.atomic import atomic_write, atomic_writes
from netbrew.proto.limits import check_size

INIT_FILE, PREDICT_FILE = "init_net.pb", "predict_net.pb"
_FILES = (PREDICT_FILE, INIT_FILE)
_SIZES = struct.Struct("<II")


def write_pair_files(folder: str, contents: dict[str, bytes], has_old_pair: Callable[[], object]) -> None:
    """Replace both files, given by name. `has_old_pair` is asked once the other writers are locked out."""
    paths = [os.path.join(folder, name) for name in _FILES]
    parts = [contents[name] for name in _FILES]

    @contextlib.contextmanager
    def bridge() -> Iterator[None]:
        if has_old_pair():
            with atomic_write(paths[0]) as file:
                file.writelines([BRIDGE_MARK, _SIZES.pack(*map(len, parts)), *parts])
        yield

    with atomic_writes(*paths, bridge=bridge) as files:
        for file, part in zip(files, parts, strict=True):
            file.write(part)


def bridged(folder: str) -> dict[str, bytes]:
    """The contents of both files by name, if the folder has a bridge."""
    if not os.path.isfile(path := os.path.join(folder, PREDICT_FILE)):
        return {}
    with contextlib.suppress(PermissionError, struct.error), open(path, "rb") as file:
        if file.read(len(BRIDGE_MARK)) == BRIDGE_MARK:
            return dict(zip(_FILES, map(file.read, _SIZES.unpack(file.read(_SIZES.size))), strict=True))
    return {}


def read_net_file(path: str) -> bytes:
    """The bytes of any net's file, from the bridge if one stands for it."""
    folder, name = os.path.split(path)
    if name in _FILES and (contents := bridged(folder)):
        return contents[name]
    with open(path, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size, path)
        return file.read()


def write_net_file(path: str, data: bytes) -> None:
    """Replace any net's file. If a bridge stands for it, the other net keeps the contents that readers saw."""
    folder, name = os.path.split(path)
    if name in _FILES and (contents := bridged(folder)):
        write_pair_files(folder, contents | {name: data}, lambda: True)
        return
    with atomic_write(path) as file:
        file.write(data)
