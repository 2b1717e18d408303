"""A net with its init net, read from and written to the places that a command line names."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from netbrew.net._cli import databases, values
from netbrew.net._cli.terminal import ALLOW_WRITES
from netbrew.net.pair._files import Weights, find, read_pair, write_pair
from netbrew.net.pair._init_nets import has_weights_file
from netbrew.ops._library import Database
from netbrew.ops._schema import did_you_mean
from netbrew.proto import INIT_FILE, PREDICT_FILE, is_minidb_at, require_utf8, save_net
from netbrew.proto.caffe2_pb2 import NetDef
from netbrew.proto.nets import TEXT_SUFFIXES
from netbrew.transforms._analysis import refuse_writes
from netbrew.transforms.show import names_text

_NET_SUFFIXES = (".pb", *TEXT_SUFFIXES)


@dataclass
class Model:
    net: NetDef
    init_net: NetDef  # with no operator, if there was none to read
    weights: Weights = "fills"  # how they are written

    @staticmethod
    def read(path: str, init_path: str | None, inputs: Sequence[str] = ()) -> Model:
        """Read a net's file, a pair's folder or a database; or import an ONNX model for the `--input` shapes."""
        if is_onnx(path):
            _refuse_init(path, init_path)
            return _imported(path, inputs)
        if init_path and (database := _database_at(init_path)):
            databases.read_predictor(database)  # It says what any other database holds.
            raise ValueError(f"{init_path} is an exported predictor, and no init net; give it as NET")
        if database := _database_at(path):
            init_net, net = databases.read_predictor(database)
            _refuse_init(path, init_path)
        elif os.path.isdir(path):
            if not find(path, PREDICT_FILE):
                raise FileNotFoundError(f"{path} is a folder with no {PREDICT_FILE}; name the net's file")
            main = os.path.join(path, PREDICT_FILE)
            init_net, net = read_pair(main, lambda: (init_path or find(path, INIT_FILE), find(path, PREDICT_FILE)))
        else:
            init_net, net = read_pair(path, lambda: (init_path, path))
        return Model(net, init_net, "safetensors" if has_weights_file(init_net) else "fills")

    def require_utf8(self) -> None:
        require_utf8(self.net)
        require_utf8(self.init_net, "init net")

    def refuse_writes(self) -> None:
        """Raise if running either net would write a file."""
        refuse_writes(self.init_net, "init net", ALLOW_WRITES)
        refuse_writes(self.net, "net", ALLOW_WRITES)

    def write(self, target: str) -> None:
        if is_folder(target):
            self.net.name = self.net.name or "predict"  # an empty net with no name would be an empty file
            self.init_net.name = self.init_net.name or f"{self.net.name}_init"
            write_pair(target, self.init_net, self.net, self.weights)
        elif self.init_net.op:
            raise ValueError(f"{target} can hold only one net, and there is an init net too; name a folder")
        else:
            save_net(self.net, target)


def is_onnx(path: str) -> bool:
    return path.lower().endswith(".onnx") and not os.path.isdir(path)


def is_folder(target: str) -> bool:
    """Whether the target is for a pair. A name that suits neither a pair nor a net is refused."""
    if os.path.isdir(target) or target.endswith(("/", os.sep)):
        return True
    if is_onnx(target):
        raise ValueError(f"{target}: only netbrew convert writes ONNX; save the net in a folder, and convert that")
    suffix = Path(target).suffix.lower()
    if suffix[1:].isalpha() and suffix not in _NET_SUFFIXES:
        raise ValueError(f"{target}: nets are saved as .pb or .pbtxt; for a folder of that name, end it with /")
    return suffix not in _NET_SUFFIXES


def _refuse_init(path: str, init_path: str | None) -> None:
    if init_path:
        raise ValueError(f"{path} holds its own weights, so it takes no --init")


def _database_at(path: str) -> Database | None:
    """The database at the path, if there is one. A minidb goes by any name, so it is told by its first bytes."""
    if not os.path.isdir(path):
        return Database("minidb", path) if is_minidb_at(path) else None
    return database if (database := Database("lmdb", path)).exists() and not find(path, PREDICT_FILE) else None


def _imported(path: str, inputs: Sequence[str]) -> Model:
    from netbrew.net.onnx import import_model, parse_model  # it needs an extra

    names = [each.name for each in parse_model(path).graph.input]
    given = values.parse(inputs, names, lambda name: did_you_mean(name, names) or f"It has {names_text(names)}.")
    init_net, net = import_model(path, given)
    return Model(net, init_net)
