"""The bytes of a pair's two files, which are replaced as one.

While they are being replaced, `predict_net.pb` is a bridge that holds both new nets. It stays if the writer is killed.
It is no protobuf message, so other programs refuse it rather than run one net with the other's weights.

A safetensors file beside them is named after its contents, so no net can meet another save's weights. It is put in
place before the nets that name it, and is removed after the last of them.
"""

import contextlib
import hashlib
import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping

from netbrew.proto._diagnosis import BRIDGE_MARK
from netbrew.proto._drafts import Draft, drafting, require_writable
from netbrew.proto._safetensors import LazyTensor, safetensors_chunks
from netbrew.proto._system import REPLACES_MAPPED_FILES, open_to_read, remove
from netbrew.proto.atomic import atomic_write, atomic_writes
from netbrew.proto.errors import FormatError
from netbrew.proto.limits import check_size

INIT_FILE, PREDICT_FILE = "init_net.pb", "predict_net.pb"
_FILES = (PREDICT_FILE, INIT_FILE)
_SIZES = struct.Struct("<II")
_BLOCK_BYTES = 1 << 20
_WEIGHTS_FILE = re.compile(r"weights-[0-9a-f]{16}\.safetensors")
_NET_FILE = re.compile(r"(init|predict)_net\.\w+", re.IGNORECASE)


@contextlib.contextmanager
def drafting_weights(folder: str, tensors: Mapping[str, LazyTensor]) -> Iterator[Draft]:
    """A complete draft of a pair's safetensors file, with its name as the target and the init net's permissions."""
    require_writable(os.path.join(folder, PREDICT_FILE))
    with drafting(os.path.join(folder, INIT_FILE), folder=folder) as draft:
        digest = hashlib.sha256()
        for chunk in safetensors_chunks(tensors):
            digest.update(chunk)
            draft.file.write(chunk)
            del chunk
        draft.sync()
        draft.target = os.path.join(folder, f"weights-{digest.hexdigest()[:16]}.safetensors")
        yield draft


def write_pair_files(
    folder: str, contents: dict[str, bytes], has_old_pair: Callable[[], object], weights: Draft | None = None
) -> None:
    """Replace both files, given by name. `has_old_pair` is asked once the other writers are locked out."""
    paths = [os.path.join(folder, name) for name in _FILES]
    parts = [contents[name] for name in _FILES]

    @contextlib.contextmanager
    def bridge() -> Iterator[None]:
        try:
            if weights and (REPLACES_MAPPED_FILES or not _is_in_place(weights)):
                weights.publish()
            if has_old_pair():
                with atomic_write(paths[0]) as file:
                    file.writelines([BRIDGE_MARK, _SIZES.pack(*map(len, parts)), *parts])
            yield
        finally:
            _remove_unused_weights(folder)

    with atomic_writes(*paths, bridge=bridge) as files:
        for file, part in zip(files, parts, strict=True):
            file.write(part)


def _is_in_place(weights: Draft) -> bool:
    """Whether an earlier save has left the same bytes. The name is no proof of that, as the file may be damaged."""
    if not os.path.isfile(weights.target):
        return False
    with open_to_read(weights.target) as old, open_to_read(weights.path) as new:
        while (block := new.read(_BLOCK_BYTES)) == old.read(_BLOCK_BYTES):
            if not block:
                return True
    return False


def _remove_unused_weights(folder: str) -> None:
    """Remove the safetensors files of earlier saves, but for those that a net of the pair still names."""
    with contextlib.suppress(OSError, FormatError):
        names = os.listdir(folder)
        unused = set(filter(_WEIGHTS_FILE.fullmatch, names))
        for net_file in filter(_NET_FILE.fullmatch, names) if unused else ():
            if os.path.isfile(path := os.path.join(folder, net_file)):
                data = read_net_file(path)
                unused = {name for name in unused if name.encode() not in data}
        for name in unused if not bridged(folder) else ():
            with contextlib.suppress(OSError):
                require_writable(path := os.path.join(folder, name))
                remove(path)


def bridged(folder: str) -> dict[str, bytes]:
    """The contents of both files by name, if the folder has a bridge."""
    if not os.path.isfile(path := os.path.join(folder, PREDICT_FILE)):
        return {}
    with contextlib.suppress(PermissionError, struct.error), open_to_read(path) as file:
        if file.read(len(BRIDGE_MARK)) == BRIDGE_MARK:
            return dict(zip(_FILES, map(file.read, _SIZES.unpack(file.read(_SIZES.size))), strict=True))
    return {}


def read_net_file(path: str) -> bytes:
    """The bytes of any net's file, from the bridge if one stands for it."""
    folder, name = os.path.split(path)
    if name in _FILES and (contents := bridged(folder)):
        return contents[name]
    with open_to_read(path) as file:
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
