"""Writing and reading a pair's folder."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from netbrew.net._runtime import refuse_swapped
from netbrew.net.pair import _init_nets, _weight_files
from netbrew.net.pair._init_nets import PENDING, Split
from netbrew.proto import (
    INIT_FILE,
    PREDICT_FILE,
    bridged,
    caffe2_pb2,
    drafting_weights,
    parse_net,
    read_net_file,
    write_pair_files,
)
from netbrew.proto.atomic import atomic_read
from netbrew.proto.nets import TEXT_SUFFIXES, net_bytes

Nets = tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]
Weights = Literal["fills", "safetensors"]


def write_pair(
    folder: str | os.PathLike[str], init: caffe2_pb2.NetDef, predict: caffe2_pb2.NetDef, weights: Weights = "fills"
) -> None:
    """Replace all the pair's files or none."""
    if weights == "safetensors":
        write_split(folder, _init_nets.split_net(init, predict), predict)
    else:
        _init_nets.require_room(init, os.fspath(folder))
        write_split(folder, Split(_init_nets.with_fills(init), {}), predict)


def write_split(folder: str | os.PathLike[str], split: Split, predict: caffe2_pb2.NetDef) -> None:
    """`write_pair` for an init net whose weights are already apart. If there are none, they get no file."""
    folder, (init, tensors) = os.fspath(folder), split
    pending = PENDING.encode() if tensors else b""
    _weight_files.close_unused()
    _weight_files.require_files_in(folder, init, but=pending)
    _weight_files.require_files_in(folder, predict)
    with _made(Path(folder)), drafting_weights(folder, tensors) if tensors else contextlib.nullcontext() as draft:
        if draft:
            split.name_file(os.path.basename(draft.target))
        nets = {INIT_FILE: init, PREDICT_FILE: predict}
        contents = {name: net_bytes(net, os.path.join(folder, name), sealed=True) for name, net in nets.items()}
        write_pair_files(folder, contents, lambda: find(folder, PREDICT_FILE), draft)


def load(folder: str | os.PathLike[str]) -> Nets:
    """The init net and the predict net, as `workspace.Predictor` and `to_trainable` take them. Either may be text.

    Weights in a safetensors file stay there: the init net names that file by its full path, and maps it when it is run.
    """

    def paths() -> list[str]:
        return [find(folder, name) or os.path.join(folder, name) for name in (INIT_FILE, PREDICT_FILE)]

    return read_pair(os.path.join(folder, PREDICT_FILE), paths)


def read_pair(main: str, paths: Callable[[], Sequence[str | None]]) -> Nets:
    """An init net and a predict net of one save. `main` is the predict net's file that a writer would replace.

    `paths` finds the two files, again if a writer came between. A net that has no path is empty.
    """

    def read() -> Nets:
        files = [(read_net_file(path), path) if path else (b"", "") for path in paths()]
        init, predict = (parse_net(data, path) if path else caffe2_pb2.NetDef() for data, path in files)
        init_path, predict_path = (path for _, path in files)
        refuse_swapped(init, predict, init_path, predict_path)
        if init_path:  # a net that comes alone is no pair, and is left as it is
            _weight_files.anchor(init, init_path)
            _weight_files.anchor(predict, predict_path)
        return init, predict

    return atomic_read(main, read)


def find(folder: str | os.PathLike[str], name: str) -> str | None:
    """The folder's file of that name, in any letter case, or else its text form."""
    entries = {entry.lower(): entry for entry in sorted(os.listdir(folder))}
    if entries.get(name) != name and bridged(os.fspath(folder)):
        return os.path.join(folder, name)
    names = (name.removesuffix(".pb") + suffix for suffix in (".pb", *TEXT_SUFFIXES))
    return next((os.path.join(folder, entries[each]) for each in names if each in entries), None)


@contextlib.contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Create the folder, and take away what was created if the block fails."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in new:
            with contextlib.suppress(OSError):
                each.rmdir()
        raise
