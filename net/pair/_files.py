"""Writing and reading a pair's folder."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from netbrew.net._runtime.given import refuse_swapped
from netbrew.proto import caffe2_pb2, load_net
from netbrew.proto.atomic import atomic_writes
from netbrew.proto.nets import TEXT_SUFFIXES, net_bytes

INIT_FILE, PREDICT_FILE = "init_net.pb", "predict_net.pb"


def write_pair(folder: str | os.PathLike[str], init: caffe2_pb2.NetDef, predict: caffe2_pb2.NetDef) -> None:
    """Replace both files or neither."""
    nets = {os.path.join(folder, INIT_FILE): init, os.path.join(folder, PREDICT_FILE): predict}
    with _made(Path(folder)), atomic_writes(*nets) as files:
        for file, (path, net) in zip(files, nets.items(), strict=True):
            file.write(net_bytes(net, path))


def load(folder: str | os.PathLike[str]) -> tuple[caffe2_pb2.NetDef, caffe2_pb2.NetDef]:
    """The init net and the predict net, as `workspace.Predictor` and `to_trainable` take them. Either may be text."""
    init_path, predict_path = (find(folder, name) or os.path.join(folder, name) for name in (INIT_FILE, PREDICT_FILE))
    init, predict = load_net(init_path), load_net(predict_path)
    refuse_swapped(init, predict, init_path, predict_path)
    return init, predict


def find(folder: str | os.PathLike[str], name: str) -> str | None:
    """The folder's file of that name, in any letter case, or else its text form."""
    entries = {entry.lower(): entry for entry in sorted(os.listdir(folder))}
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
